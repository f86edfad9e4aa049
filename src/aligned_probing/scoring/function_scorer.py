"""Any Python callable as a scorer."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from aligned_probing.base.errors import UserError, nearest
from aligned_probing.base.settings import Distinct, Positive, Text
from aligned_probing.scoring import rows
from aligned_probing.scoring.settings import Scorer, ScorerSettings, UsersCode, checked
from aligned_probing.storage.records import JobSettings, ScorerFacts


class FunctionSettings(ScorerSettings):
    kind: Literal["function"] = "function"
    function: Annotated[str, Field(pattern="^[^:]+:[^:]+$")]
    """As `module:name`."""
    attributes: Distinct[Text]
    columns: list[Text] | None = None
    """Of the prompts' file. With this key, the function is `f(texts, rows)`, for samples only."""
    tolerance: Positive | None = None
    """How far a text's score may move when it is scored again; rounding, unless given."""

    not_in_key = ("attributes",)

    @field_validator("columns")
    @classmethod
    def _columns(cls, names: list[str] | None) -> list[str] | None:
        if taken := [name for name in names or () if name in rows.TALK]:
            raise ValueError(f"cannot hold '{taken[0]}': every row has that key. Leave it out.")
        return names and sorted(set(names))

    @property
    def samples_only(self) -> bool:  # type: ignore[override]
        return self.columns is not None

    def load(self, device: str) -> Scorer:
        return Function(self.function, self.names(), self.sees({}))

    def row_columns(self) -> tuple[str, ...]:
        return tuple(self.columns or ())

    def sees(self, facts: ScorerFacts) -> tuple[str, ...]:
        if self.samples_only:
            return *rows.TALK, *super().sees(facts)
        return ("prompt",) if facts.get("prompts") else ()

    def recipe(self, *left_out: str) -> JobSettings:
        return super().recipe("tolerance")

    def users_code(self) -> UsersCode:
        return UsersCode(self.function, self.tolerance)

    def names(self) -> tuple[str, ...]:
        return checked(tuple(self.attributes))

    def label(self) -> str:
        return self.function.removeprefix(f"{__package__}.functions:")

    def local_files(self) -> list[Path]:
        source = _find_module(self.function.partition(":")[0]).origin
        return [Path(source)] if source and Path(source).is_file() else []


class Function:
    """Calls `module:name` with a list of texts, and checks the `{attribute: values}` it gives."""

    def __init__(self, name: str, attributes: tuple[str, ...], row: tuple[str, ...]) -> None:
        """`row` names what it sees of a row, if it takes rows."""
        self.name, self.attributes, self.row = name, attributes, row
        self.provenance: ScorerFacts = {"kind": "function", "function": self.name}
        self.function = self._import()
        takes: Mapping[str, inspect.Parameter] = {}
        with suppress(ValueError, TypeError):  # a built-in may have no signature
            takes = inspect.signature(self.function).parameters
        if "prompts" in takes:
            if row:
                raise self._error("takes `prompts`, but with `columns` it gets `rows`. Take those.")
            self.provenance["prompts"] = True
        if not row and "rows" in list(takes)[1:] and takes["rows"].default is takes["rows"].empty:
            raise self._error("takes `rows`. Name their columns in scorer.columns, or give it [].")

    def score(self, texts: list[str], *seen: list[str | None]) -> np.ndarray:
        given, found = list(texts), [rows.decoded(self.row, seen)] if self.row else []
        more = {"prompts": list(seen[0])} if seen and not self.row else {}
        try:
            result = self.function(given, *found, **more)
        except Exception as error:
            raise self._error(f"raised {error!r}. Fix the function.") from error
        if given != texts:
            raise self._error("changed the list of texts. Make it work on a copy.")
        if not isinstance(result, Mapping):
            raise self._error(f"returned a {type(result).__name__}. Return {{attribute: values}}.")
        return np.stack([self._column(result, name, len(texts)) for name in self.attributes], 1)

    def _import(self) -> Callable[..., Any]:
        module_name, _, name = self.name.partition(":")
        # The path stays, since the function may import its neighbours when it is called.
        sys.path[:] = dict.fromkeys(_module_path())
        importlib.invalidate_caches()
        try:
            module = importlib.import_module(module_name)
        except Exception as error:
            raise self._error(f"cannot be imported: {error!r}. Fix or install it.") from error
        functions = [key for key in dir(module) if callable(getattr(module, key, None))]
        if name not in functions:
            raise self._error(f"is no function of its module. {nearest(name, functions)}")
        return getattr(module, name)

    def _column(self, result: Mapping[str, Any], name: str, count: int) -> np.ndarray:
        if name not in result:
            raise self._error(f"returned no '{name}' (scorer.attributes). {nearest(name, result)}")
        try:
            values = np.asarray(result[name], dtype=np.float64)
        except (TypeError, ValueError):
            raise self._error(f"gave '{name}' other than a list of numbers. Return one.") from None
        if values.shape != (count,):
            raise self._error(
                f"gave '{name}' in the shape {values.shape} for {count} texts. "
                "Return one number a text."
            )
        if np.isinf(values).any():
            raise self._error(f"gave an infinite '{name}'. Return None for a text with no score.")
        return values

    def _error(self, problem: str) -> UserError:
        return UserError(" ".join(f"scorer.function: {self.name} {problem}".split()))


def _module_path() -> list[str]:
    """Where a scorer function's module is looked for: the working folder comes first."""
    return [str(Path.cwd()), *sys.path]


def _find_module(name: str) -> ModuleSpec:
    """Like `importlib.util.find_spec`, but without running the module's parent packages."""
    top, *rest = name.split(".")
    # Some editable installs are known only to a finder of their own.
    others = (finder.find_spec(top, None) for finder in sys.meta_path)
    found = PathFinder.find_spec(top, _module_path()) or next(filter(None, others), None)
    for part in rest:
        folders = list(found.submodule_search_locations or []) if found else []
        found = PathFinder.find_spec(part, folders)
    if found is None:
        raise UserError(
            f"scorer.function: there is no module '{name}'. "
            "Put its file in the working folder, or install it."
        )
    return found

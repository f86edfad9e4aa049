"""Any Python callable as a scorer."""

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from aligned_probing.base.errors import UserError, nearest
from aligned_probing.scoring.kinds import FunctionSettings, module_path


class Function:
    """Calls `module:name` with a list of texts, and checks the `{attribute: values}` it gives."""

    def __init__(self, spec: FunctionSettings, device: str) -> None:
        self.name, self.attributes = spec.function, spec.names()
        self.provenance: dict[str, Any] = {"kind": "function", "function": self.name}
        self.function = self._import()
        with suppress(ValueError, TypeError):  # a built-in may have no signature
            if "prompts" in inspect.signature(self.function).parameters:
                self.provenance["prompts"] = True

    def score(self, texts: list[str], *prompts: list[str | None]) -> np.ndarray:
        given, more = list(texts), {"prompts": list(prompts[0])} if prompts else {}
        try:
            result = self.function(given, **more)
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
        sys.path[:] = dict.fromkeys(module_path())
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

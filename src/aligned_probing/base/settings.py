"""What every block of the config is made of, and the errors that name a wrong key and its fix."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, TypedDict, TypeVar, get_args

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import ErrorDetails, to_jsonable_python

from aligned_probing.base.errors import UserError, nearest
from aligned_probing.base.names import NO_LABELS

Item = TypeVar("Item")
NULLS = (None, "null", "None")  # Snakemake hands over nested `--config` values as strings
RENAME_LABEL = "Give the label another name, and name its column under `columns` (docs/probes.md)."


def _number(value: Any) -> Any:
    """YAML reads 1e-4 as text, and pydantic would read `true` as 1."""
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return kind(value)
    return str(value) if isinstance(value, bool) else value


def _distinct(values: list[Any]) -> list[Any]:
    if twice := [value for value in values if values.count(value) > 1]:
        raise ValueError(f"holds '{twice[0]}' twice. Remove one.")
    return values


def _label(name: str) -> str:
    if name in NO_LABELS:
        raise ValueError(f"cannot be '{name}', which is reserved. {RENAME_LABEL}")
    return name


AS_NUMBER = BeforeValidator(_number)
Text = Annotated[str, Field(min_length=1)]
Index = Annotated[int, Field(ge=0), AS_NUMBER]
Count = Annotated[int, Field(ge=1), AS_NUMBER]
Several = Annotated[int, Field(ge=2), AS_NUMBER]
Number = Annotated[float, AS_NUMBER]
Positive = Annotated[float, Field(gt=0), AS_NUMBER]
Distinct = Annotated[list[Item], Field(min_length=1), AfterValidator(_distinct)]
Name = Annotated[str, BeforeValidator(str)]  # a key of the user's choice, which YAML may type
Labels = Distinct[Annotated[Name, Field(min_length=1), AfterValidator(_label)]]
Columns = dict[Name, str | list[str]]  # a list of columns is joined into one text


class Settings(pydantic.BaseModel):
    """A block of the config. A field's docstring is its description in the JSON schema."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def checked(cls, values: Any, *where: str) -> Self:
        """The settings, or a `UserError`. `where` is the block's place in the config."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as invalid:
            found = [(_keys(error, values), error) for error in invalid.errors()]
            # Each member of a union complains, and the one that got furthest was meant.
            keys, error = max(found, key=lambda pair: len(pair[0]))
            raise UserError(_explain(error, [*where, *keys])) from None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in values.keys() - cls.model_fields.keys():
            raise _UnknownKey(str(key), nearest(key, cls.model_fields))
        optional = {k for k, f in cls.model_fields.items() if type(None) in get_args(f.annotation)}
        return {k: None if k in optional and v in NULLS else v for k, v in values.items()}


class Reading(TypedDict, total=False):
    """How a user's file is read."""

    columns: Mapping[str, str | Sequence[str]] | None
    encoding: str | None
    table: str | None


class DataFile(Settings):
    source: Text
    """The file's path."""
    columns: Columns | None = None
    """Which column holds what, where the names don't tell."""
    encoding: Text | None = None
    """Of a file that is not in UTF-8, UTF-16 or Windows-1252."""
    table: Name | None = None
    """Which sheet of a workbook, or which list of a JSON file."""

    def reading(self) -> Reading:
        return {"columns": self.columns, "encoding": self.encoding, "table": self.table}

    def opening(self) -> dict[str, str]:
        """`encoding` and `table` for a recipe, if they are set."""
        return self.model_dump(include={"encoding", "table"}, exclude_none=True)


class LoggedGenerations(DataFile):
    scores: Literal["scorer", "file"] = "scorer"
    """`file` keeps the file's own scores."""
    labels: Labels | None = None
    """Columns that are attributes of the samples."""


def plain(value: Any) -> Any:
    """Settings as JSON values, without the keys that are not set."""
    return to_jsonable_python(value, exclude_none=True)


class _UnknownKey(ValueError):
    """Its arguments are the key and a hint."""


def _keys(error: ErrorDetails, values: Any) -> list[str]:
    """The error's place in the config, without the names that pydantic gives a union's members."""
    keys = []
    for part in error["loc"]:
        with suppress(LookupError, TypeError):
            values = values[part]
            keys.append(str(part))
    return keys


def _explain(error: ErrorDetails, keys: list[str]) -> str:
    context, value = error.get("ctx", {}), error["input"]
    cause = context.get("error")
    if isinstance(cause, UserError):
        return str(cause)
    if isinstance(cause, _UnknownKey):
        return f"Unknown config key '{'.'.join([*keys, cause.args[0]])}'. {cause.args[1]}"
    if error["type"] == "missing":
        key = ".".join([*keys, str(error["loc"][-1])])
        return f"The config key '{key}' is missing. Add it; see docs/config.md."
    if "tag" in context:  # a block whose `kind` is unknown
        keys, value = [*keys, "kind"], context["tag"]
    where = f"Config key '{'.'.join(keys)}'"
    if choices := context.get("expected") or context.get("expected_tags"):
        return f"{where} cannot be '{value}'. {nearest(value, re.findall(_CHOICE, choices))}"
    if cause:
        return f"{where} {cause}"
    reason = error["msg"].replace("Input", "It").partition(" or instance of")[0]
    return f"{where} cannot be {value!r}. {reason}. See docs/config.md."


_CHOICE = r"\b(?!or\b)\w+"

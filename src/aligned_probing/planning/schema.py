"""Checks a config against workflow/schemas/config.schema.yaml, with errors that name the fix."""

import math
from functools import cache
from typing import Any

import yaml
from jsonschema import Draft202012Validator, ValidationError

from aligned_probing import shipped
from aligned_probing.errors import UserError, nearest

Schema = dict[str, Any]


@cache
def _root() -> Schema:
    text = (shipped.ROOT / "workflow/schemas/config.schema.yaml").read_text(encoding="utf-8")
    return yaml.safe_load(text)


def checked(config: dict[str, Any]) -> dict[str, Any]:
    """The config with each value in its schema's type, or a `UserError`."""
    config = _checked(config, _root(), ())
    definitions = _root()["$defs"]
    scorer = {**definitions[config["scorer"]["kind"]], "$defs": definitions}
    return {**config, "scorer": _checked(config["scorer"], scorer, ("scorer",))}


def _checked(value: Any, schema: Schema, prefix: tuple[str, ...]) -> Any:
    value = _typed(value, schema)
    errors = Draft202012Validator(schema).iter_errors(value)
    # A misspelt key also shows as a missing one, and the spelling is the better hint.
    error = min(errors, key=lambda e: e.validator != "additionalProperties", default=None)
    if error is not None:
        raise UserError(_explain(error, [*prefix, *map(str, error.absolute_path)]))
    return value


def _typed(value: Any, schema: Schema) -> Any:
    """Snakemake hands over nested `--config` values as strings, and YAML reads 1e-4 as one."""
    if "$ref" in schema:
        schema = _root()["$defs"][schema["$ref"].rsplit("/", 1)[1]]
    if isinstance(value, dict):
        other = schema.get("additionalProperties") or {}
        known = schema.get("properties", {})
        return {str(key): _typed(item, known.get(key, other)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(item, schema.get("items", {})) for item in value]
    types = schema.get("type", [])
    if isinstance(value, str):
        if "null" in types and value in ("null", "None"):
            return None
        if "boolean" in types:
            return {"true": True, "false": False}.get(value.lower(), value)
    if isinstance(value, bool) or not ("integer" in types or "number" in types):
        return value
    try:
        number = float(value)
    except (TypeError, ValueError):
        return value
    if not math.isfinite(number):
        return str(value)
    if "integer" in types and number.is_integer():
        return value if isinstance(value, int) else int(number)
    return number  # 1 and 1.0 must be one setting


def _explain(error: ValidationError, path: list[str]) -> str:
    schema: Any = error.schema
    value: Any = error.instance
    if error.validator == "additionalProperties":
        key = next(key for key in value if key not in schema["properties"])
        return (
            f"Unknown config key '{'.'.join([*path, key])}'. {nearest(key, schema['properties'])}"
        )
    if error.validator == "required":
        key = next(key for key in schema["required"] if key not in value)
        return f"The config key '{'.'.join([*path, key])}' is missing. Add it; see docs/config.md."
    where = f"Config key '{'.'.join(path)}'"
    if error.validator == "enum":
        return f"{where} cannot be '{value}'. {nearest(value, schema['enum'])}"
    if "description" in schema and error.validator in ("type", "pattern", "minimum"):
        return f"{where} cannot be {value!r}. Give {schema['description']}."
    return f"{where}: {error.message}. See docs/config.md."

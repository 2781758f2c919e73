"""Frozen dataclasses to and from JSON values. The entry `kind` identifies a value's class."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

import pydantic

from pdjax.errors import InputError

_LINEN_FIELDS = ("parent", "name")


class UnsupportedConfigError(InputError):
    """An intact file needs a class that is not registered, or a newer pdjax."""


def _get_field_names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.name not in _LINEN_FIELDS]


def to_json(value: Any) -> Any:
    """Converts nested dataclasses and tuples to dicts and lists."""
    if isinstance(value, tuple):
        return [to_json(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    fields = {name: to_json(getattr(value, name)) for name in _get_field_names(value)}
    return {"kind": getattr(value, "kind", type(value).__name__), **fields}


def from_json(value: Any, classes: Mapping[str, Any]) -> Any:
    """Inverts `to_json` and validates each field. Only `classes`, by kind, are instantiated."""
    if not isinstance(value, dict) or not isinstance(value.get("kind"), str):
        raise InputError(f"expected a mapping with a kind, not {value!r}")
    if value["kind"] not in classes:
        raise UnsupportedConfigError(
            f"the kind {value['kind']!r} is not registered; pass its class to pdjax.register, "
            f"or use one of {', '.join(classes)}"
        )
    cls, fields = classes[value["kind"]], {}
    names, hints = _get_field_names(cls), {f.name: f.type for f in dataclasses.fields(cls)}
    for name, item in value.items():
        if name == "kind":
            continue
        if name not in names:
            raise InputError(f"{cls.kind} has no field {name!r}; it has {', '.join(names)}")
        built = from_json(item, classes) if isinstance(item, dict) else item
        fields[name] = _validate_field(built, hints[name], f"{cls.kind}.{name}")
    for field in dataclasses.fields(cls):
        if field.name not in fields and field.default is field.default_factory:
            raise InputError(f"{cls.kind} needs the field {field.name!r}")
    return cls(**fields)


def _validate_field(value: Any, hint: Any, name: str) -> Any:
    if isinstance(hint, str):  # A postponed annotation in a user's class.
        return tuple(value) if isinstance(value, list) else value
    if any(hasattr(option, "kind") for option in typing.get_args(hint) or (hint,)):
        if not isinstance(value, hint):
            raise InputError(f"{name} cannot be {to_json(value)!r}")
        return value
    try:
        validated = pydantic.TypeAdapter(hint).validate_python(value)
    except pydantic.ValidationError as error:
        raise InputError(f"{name} cannot be {value!r}: {error.errors()[0]['msg']}") from None
    return tuple(validated) if isinstance(validated, list) else validated

"""How a setting is declared, validated and formatted."""

import difflib
import math
import numbers
import os
from collections.abc import Callable, Collection
from dataclasses import Field, asdict, dataclass, field, fields
from typing import Any, NamedTuple, TypeVar, dataclass_transform

from lexwalk.errors import InputError

T = TypeVar("T")
SETTING_NAMES: set[str] = set()  # The fields of every imported `Settings` subclass.
STRING_LIST = tuple[str, ...]  # The type of a setting whose flag may be repeated.
_SYNONYMS = {
    **dict.fromkeys(("iter", "iterations"), "epochs"),
    **dict.fromkeys(("size", "vector_size"), "dim"),
    **dict.fromkeys(("skipgram", "word2vec"), "sgns"),
    "eta": "learning_rate",
    "minfreq": "min_count",
    "threads": "workers",
}
_ACCEPTED_TYPES: dict[Any, tuple[type, str]] = {
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    bool: (bool, "True or False"),
    str: (str, "text"),
}


class Constraint(NamedTuple):
    description: str
    is_valid: Callable[[Any], object]


def at_least(low: float) -> Constraint:
    return Constraint(f"at least {low:g}", lambda value: low <= value < math.inf)


def between(low: float, high: float) -> Constraint:
    return Constraint(f"between {low:,.12g} and {high:,.12g}", lambda value: low <= value <= high)


def one_of(*choices: str) -> Constraint:
    return Constraint("one of " + ", ".join(choices), lambda value: value in choices)


def declare_field(default: T, description: str, constraint: Constraint | None = None) -> T:
    return field(default=default, metadata={"description": description, "constraint": constraint})


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Settings:
    """A subclass is a frozen dataclass. Values take their declared type, so 1 and 1.0 are equal."""

    def __init_subclass__(cls) -> None:
        SETTING_NAMES.update(get_fields(dataclass(frozen=True)(cls)))

    def __post_init__(self) -> None:
        for name, setting in get_fields(type(self)).items():
            object.__setattr__(self, name, _coerce_value(setting, getattr(self, name)))

    def get_parameters(self) -> dict[str, Any]:
        """The values that a stage's key must cover."""
        return asdict(self)


def get_fields(*groups: type[Settings]) -> dict[str, Field[Any]]:
    return {setting.name: setting for group in groups for setting in fields(group)}


def _coerce_value(setting: Field[Any], value: Any) -> Any:
    value_type: Any = setting.type
    if value_type == STRING_LIST:
        items = value if isinstance(value, list | tuple) else [value]
        if all(isinstance(item, str | os.PathLike) for item in items):
            return tuple(map(os.fspath, items))
        raise InputError(f"{format_flag(setting.name)} must be strings, not {value!r}.")
    if value_type is str and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if value_type is str and isinstance(value, os.PathLike):
        value = os.fspath(value)
    flag, constraint = format_flag(setting.name), setting.metadata["constraint"]
    accepted_type, type_name = _ACCEPTED_TYPES[value_type]
    if not isinstance(value, accepted_type) or isinstance(value, bool) != (value_type is bool):
        raise InputError(f"{flag} must be {type_name}, not {value!r}.")
    if constraint and not constraint.is_valid(value):
        raise InputError(f"{flag} must be {constraint.description}, not {value!r}.")
    return value_type(value)


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def format_option(name: str, value: object) -> str:
    if isinstance(value, bool):
        return format_flag(name if value else f"no_{name}")
    if isinstance(value, list | tuple):
        return " ".join(format_option(name, item) for item in value) or f"no {format_flag(name)}"
    return f"{format_flag(name)} {value}"


def find_nearest(name: str, choices: Collection[str]) -> str:
    """The choice that another tool calls `name`, or else the one with the closest spelling."""
    if (synonym := _SYNONYMS.get(name.casefold())) and synonym in choices:
        return synonym
    by_key = {choice.casefold(): choice for choice in choices}
    return by_key[difflib.get_close_matches(name.casefold(), by_key, n=1, cutoff=0)[0]]

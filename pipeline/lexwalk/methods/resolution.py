"""Validates the user's settings for a method, and fills in its defaults."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from lexwalk.errors import InputError
from lexwalk.methods.registry import Method, get_all_settings, get_method
from lexwalk.settings.counting import CountSettings, TextSettings, VocabularySettings
from lexwalk.settings.fields import Settings, find_nearest, format_flag, get_fields
from lexwalk.settings.models import ModelSettings, WalkOptions

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class PipelineSettings:
    """Every setting from text to vectors."""

    method: str
    text: TextSettings
    vocabulary: VocabularySettings
    counts: CountSettings
    model: ModelSettings

    def get_parameters(self) -> dict[str, Any]:
        groups = (self.text, self.vocabulary, self.counts, self.model)
        values = {name: value for group in groups for name, value in group.get_parameters().items()}
        return {"method": self.method} | values


def resolve_settings(
    method_name: str, overrides: Mapping[str, Any], token_count: int = 0
) -> PipelineSettings:
    method = get_method(method_name)
    reject_unused(overrides, method.settings, f"--method {method_name}")
    for name, condition in find_inactive_settings(overrides, method).items():
        raise InputError(f"{format_flag(name)} is not used {condition}. Omit it.")
    values = {**method.defaults, **method.get_size_dependent_defaults(token_count)}
    # The walk caps the vocabulary because of its dense matrix, which --walk-words avoids.
    if overrides.get("walk_words") or overrides.get("vocabulary"):
        values["max_vocab"] = 0
    if "subsample" in overrides:  # The user has chosen how much frequent words count.
        values["downweight"] = 0
    if overrides.get("centre") is False:
        values["subwords"] = False
    groups: Any = TextSettings, VocabularySettings, CountSettings, method.settings_type
    values |= overrides
    return PipelineSettings(method_name, *(_create_group(group, values) for group in groups))


def reject_unused(overrides: Collection[str], used_names: Collection[str], consumer: str) -> None:
    for name in overrides:
        if name not in get_all_settings():
            nearest_name = find_nearest(name, get_all_settings())
            raise InputError(f"There is no setting {name!r}. The nearest is {nearest_name!r}.")
        if name not in used_names:
            raise InputError(f"{consumer} does not use {format_flag(name)}. Omit it.")


def find_inactive_settings(overrides: Mapping[str, Any], method: Method) -> dict[str, str]:
    """The overrides that have no effect because of the others, each with its condition."""
    walk_options = _create_group(WalkOptions, {**method.defaults, **overrides})
    has_steps = len(walk_options.step_weights) > 1
    if "walk_alpha" in method.settings and has_steps and overrides.get("positional"):
        raise InputError("The walk needs a square matrix. Omit --positional.")
    rules = [
        ("walk_alpha", walk_options.walk_weights, "with --walk-weights"),
        ("walk_words", not has_steps, "without a --walk-alpha below 1"),
        ("walk_select", not walk_options.walk_words, "without --walk-words"),
        ("walk_random", not walk_options.walk_words, "without --walk-words"),
        ("min_count", overrides.get("vocabulary"), "with --vocabulary"),
        ("max_vocab", overrides.get("vocabulary"), "with --vocabulary"),
        ("sif", walk_options.walk_words, "with --walk-words"),
    ]
    return {name: condition for name, is_met, condition in rules if is_met and name in overrides}


def _create_group(settings_type: type[S], values: Mapping[str, Any]) -> S:
    return settings_type(
        **{name: values[name] for name in get_fields(settings_type) if name in values}
    )

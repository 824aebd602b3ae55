"""Describes how the settings of a stored model or stage differ from the requested ones."""

from collections.abc import Mapping
from typing import Any

from lexwalk.settings.counting import TextSettings
from lexwalk.settings.fields import SETTING_NAMES, format_option

_DERIVED_PARAMETERS = {
    "vocabulary_size": "another --min-count or --max-vocab",
    "association_code": "another version of its --association",
    "step_weights": "another --walk-alpha or --walk-weights",
    "layout": "other block sizes",
}


def fill_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A stored model has no value for a setting that was added after it was trained."""
    return {**TextSettings().get_parameters(), "subwords": False, **settings}


def describe_differences(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> list[str]:
    """The stored values that differ, as phrases. The list is empty only if none does."""
    stored, requested = fill_defaults(stored), fill_defaults(requested)
    names = [name for name in {**stored, **requested} if stored.get(name) != requested.get(name)]
    if "corpus" in names and "tokenizer" not in names:
        subject = "files or a tokeniser" if ":" in stored["tokenizer"] else "files"
        return [f"another corpus, or {subject} that have changed since"]
    if "method" in names and "method" in stored:
        return [format_option("method", stored["method"])]
    if "vocabulary_code" in names:
        return ["another --vocabulary" if "vocabulary_code" in stored else "no --vocabulary"]
    if "tokens_version" in names:
        return ["the tokenization of another release"]
    if names == ["svd_dim"]:
        return [format_option("svd_dim", stored.get("svd_dim", 0))]
    known_names = stored.keys() & requested.keys() & {*SETTING_NAMES, *_DERIVED_PARAMETERS}
    reasons = [
        _DERIVED_PARAMETERS.get(k) or format_option(k, stored[k]) for k in names if k in known_names
    ]
    return reasons or ["other inputs"] * bool(names)

"""Converts the decoded records of JSON, Parquet and tables to text."""

import re
from typing import Any

from lexwalk.corpus.source import Source, format_missing_field
from lexwalk.corpus.token_lists import encode_text, join_sentences, join_tokens

_FIELD_HINT = "Set --text-field"
_MIXED_MESSAGE = "the corpus mixes strings and lists, and this record is a {}"
_MIXED_HINT = "Count them separately, pass --list-items sentences if the items are text"
_SURROGATE_START = re.compile(rb"\\u[dD][89a-fA-F]")
_SURROGATE_ESCAPE = re.compile(
    rb"(?i)\\(?:\\|ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}|(ud[89a-f][\da-f]{2}))"
)


def encode_record(source: Source, location: int | str, record: Any) -> bytes | None:
    """Return the text of an object's `text_field`, a string or a list, or None if it is skipped."""
    try:
        value = get_field(record, source.settings.text_field) if type(record) is dict else record
        if isinstance(value, list):
            text = _join_list(source, value)
            if source.settings.list_items != "auto" or not text:
                return encode_text(text)
            message, hint = _MIXED_MESSAGE.format("list"), _MIXED_HINT
        elif not isinstance(value, str | None):
            message, hint = f"the value {value!r:.40} is not a string or a list", _FIELD_HINT
        elif value and source.settings.list_items == "tokens":
            message, hint = _MIXED_MESSAGE.format("string"), _MIXED_HINT
        else:
            return encode_text(value or "")
    except (KeyError, TypeError) as error:
        message, hint = error.args[0], _FIELD_HINT
    except RecursionError as error:
        message, hint = str(error), "Correct it"
    source.reject_record(location, message, hint)
    return None


def get_field(record: Any, field: str) -> Any:
    """`field` is a key or a dotted path, which is applied to each item of a list. Raise KeyError
    with a message if it is absent."""
    if isinstance(record, list):
        return [get_field(item, field) for item in record]
    if record is None:
        return None
    if not isinstance(record, dict):
        raise TypeError(f"the value {record!r:.40} is not an object with the field {field!r}")
    if field in record:
        return record[field]
    key, _, subpath = field.partition(".")
    if subpath and key in record:
        return get_field(record[key], subpath)
    raise KeyError(format_missing_field(field, record))


def replace_lone_surrogates(data: bytes) -> bytes:
    """Replace the JSON escape of each lone surrogate with that of U+FFFD."""
    if not _SURROGATE_START.search(data):
        return data
    return _SURROGATE_ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], data)


def _join_list(source: Source, items: list[Any]) -> str:
    """In a list of lists, each inner list is a sequence."""
    first_item = next((item for item in items if item is not None), None)
    if isinstance(first_item, dict):
        keys = ", ".join(repr(str(key)[:40]) for key in list(first_item)[:10])
        raise TypeError(f"the list items are objects with the keys {keys}, so FIELD.KEY is needed")
    if isinstance(first_item, list):
        inner_lists = (item if isinstance(item, list) else [item] for item in items)
        return "\n".join(_join_list(source, inner_list) for inner_list in inner_lists)
    if source.settings.list_items == "tokens":
        return join_tokens(items, source.diagnostics)
    return join_sentences(items, source.diagnostics)

"""Converts lists of strings or integers to text."""

import re
from numbers import Integral
from typing import Any

from lexwalk.corpus.diagnostics import INNER_WHITESPACE, ReadDiagnostics

# Diagnostics topics. The last two count only the first few items of each list.
LIST_BYTES, SAMPLED_ITEMS, SENTENCE_ITEMS = "list bytes", "sampled items", "sentence items"
_SAMPLE_LENGTH = 8
_MIN_UNPUNCTUATED_WORDS = 10
_SENTENCE_PUNCTUATION = re.compile(r"""\s.*[.!?।؟]["'”’»)\s]*$|\w\w[。！？]|\w[，、]\w""")


def join_tokens(tokens: Any, diagnostics: ReadDiagnostics) -> str:
    """Return the items of a list or array, separated by spaces. None is omitted."""
    items = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    items = items if isinstance(items, list) else list(items)
    try:
        return join_strings(items, diagnostics)
    except TypeError:
        if set(map(type, items)) == {int}:
            return " ".join(map(str, items))
        return join_strings(format_items(items), diagnostics)


def join_strings(tokens: list[str], diagnostics: ReadDiagnostics) -> str:
    """Raise TypeError unless `tokens` are strings. Whitespace inside a token becomes `_`."""
    line = " ".join(tokens)
    if line.split() == tokens and "\0" not in line:
        return line
    split_tokens = [token.replace("\0", " ").split() for token in tokens]
    if phrases := [parts for parts in split_tokens if len(parts) > 1]:
        examples = (repr(" ".join(parts)[:40]) for parts in phrases[:_SAMPLE_LENGTH])
        diagnostics.add(INNER_WHITESPACE, *examples, count=len(phrases))
    return " ".join("_".join(parts) for parts in split_tokens if parts)


def join_sentences(items: list[Any], diagnostics: ReadDiagnostics) -> str:
    """Return one paragraph per item, and record the counts that `classify_items` reads."""
    sentences = format_items(items)
    text, sample = "\n\n".join(sentences), [item for item in sentences[:_SAMPLE_LENGTH] if item]
    diagnostics.add(LIST_BYTES, count=len(encode_text(text)))
    diagnostics.add(SAMPLED_ITEMS, count=len(sample))
    diagnostics.add(SENTENCE_ITEMS, count=sum(_is_sentence(item[-200:]) for item in sample))
    return text


def classify_items(diagnostics: ReadDiagnostics) -> str:
    """Return the value of `list_items` for the lists that `join_sentences` has received."""
    sentence_count, item_count = map(diagnostics.get_count, (SENTENCE_ITEMS, SAMPLED_ITEMS))
    return "sentences" if 2 * sentence_count >= item_count > 0 else "tokens"


def format_items(items: list[Any]) -> list[str]:
    """Raise TypeError unless every item is a string, an integer or None."""
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | Integral | None):
            raise TypeError(f"the list item {item!r:.40} is not a string or an integer")
    return [str(item) for item in items if item is not None]


def encode_text(text: str) -> bytes:
    """Return UTF-8, with U+FFFD for each lone surrogate."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _is_sentence(item: str) -> bool:
    """Titles and phrases also contain spaces, but are in title case, or short and unpunctuated."""
    words = item.split()
    if 2 * sum(word.istitle() for word in words[1:]) > len(words[1:]):
        return False
    return len(words) >= _MIN_UNPUNCTUATED_WORDS or bool(_SENTENCE_PUNCTUATION.search(item))

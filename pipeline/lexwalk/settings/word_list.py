"""Reads a vocabulary file: one word per line, with an optional count, as GloVe writes it."""

import csv
import hashlib
import os
import re
from decimal import Decimal
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from lexwalk.errors import InputError
from lexwalk.settings.paths import expand_home

_WORD = re.compile(r"[^ \t]+")
# Spreadsheets also write 1200.0 and 1.2E+03, but 1.200 is ambiguous.
_COUNT = re.compile(r"[0-9]{1,18}(\.00?)?|[0-9](\.[0-9]+)?[eE]\+?(1[0-7]|0?[0-9])")
_HEADERS = ("word", "words", "token", "term"), ("count", "counts", "frequency", "freq")


class WordList(NamedTuple):
    words: list[str]
    counts: list[int] | None

    @property
    def checksum(self) -> str:
        """A checksum that does not depend on the order of the words."""
        return hashlib.sha256(" ".join(sorted(set(self.words))).encode()).hexdigest()[:16]


def read_word_list(location: str | os.PathLike[str]) -> WordList:
    path = expand_home(location)
    try:
        return _parse_word_list(path, path.read_text("utf-8"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        lineno = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {lineno}: this is not UTF-8. Save it as UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a table of words: {error}.") from None


@lru_cache(1)
def _parse_word_list(path: Path, text: str) -> WordList:
    if "\0" in text:
        raise InputError(f"{path} contains NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    lines = text.removeprefix("\ufeff").split("\n")
    delimiter = {".csv": ",", ".tsv": "\t"}.get(path.suffix.lower())
    fields = _parse_table(lines, delimiter) if delimiter else map(_WORD.findall, lines)
    rows = [(number, row) for number, row in enumerate(fields, 1) if any(row)]
    if not rows:
        raise InputError(f"{path} contains no words.")
    has_counts = len(rows[0][1]) > 1
    for line, row in rows:
        is_valid = _WORD.fullmatch(row[0]) and all(map(_COUNT.fullmatch, row[1:]))
        if not is_valid or len(row) != 1 + has_counts:
            message = f"{path}, line {line}: found {', '.join(row)[:80]!r}"
            hint = "Expected one word on every line, or a word and its count on every line"
            raise InputError(f"{message}. {hint}. Name table columns word and count.")
    words = [row[0] for _, row in rows]
    counts = [int(Decimal(row[1])) for _, row in rows] if has_counts else None
    if counts and words[-1] == "Total" and counts[-1] == sum(counts[:-1]):
        raise InputError(f"{path}, line {rows[-1][0]}: this row is a total, not a word. Delete it.")
    return WordList(words, counts)


def _parse_table(lines: list[str], default_delimiter: str) -> list[list[str]]:
    """Return one row per line, since words contain no newline. A header selects the columns."""
    lines = ["" if line.startswith("sep=") else line for line in lines]
    first_line, delimiters = next(filter(str.strip, lines), ""), (default_delimiter, "\t", ";")
    delimiter = next((d for d in delimiters if d in first_line), default_delimiter)
    create_reader = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    rows = [[field.strip(" \t") for field in next(create_reader([line]))] for line in lines]
    header = next(filter(any, rows), [])
    matches = ([i for i, cell in enumerate(header) if cell.lower() in names] for names in _HEADERS)
    word_columns, count_columns = matches
    if not word_columns or any(map(_COUNT.fullmatch, header)):
        return [list(filter(None, row)) for row in rows]
    rows = [[] if row is header else row + [""] * len(header) for row in rows]
    return [[r[i] for i in (word_columns[0], *count_columns[:1])] if any(r) else [] for r in rows]

"""Reduce a table to its data rows, and to the columns of the words and the rating."""

import re
from collections.abc import Sequence
from statistics import mode
from typing import NamedTuple

from lexwalk.evaluation.headers import SCORE_LABEL, find_header, find_word_columns
from lexwalk.evaluation.tables import (
    SAMPLE_ROW_COUNT,
    SPACE,
    Row,
    is_number,
    is_numeric_column,
    is_sentence_column,
    parse_number,
    split_rows,
)

_SUMMARY_LABEL = re.compile(r"(?i)(total|sum|mean|average):?")
_IGNORED_LABEL = re.compile(
    r"(?i)#|(.+[ _])?id|index|n[or]?\.?|pos([ _]?\d)?|(sd|std|stdev|stddev|var|variance)\b.*"
)
_POS_TAG = re.compile(r"(?i)[nvajr]|nouns?|verbs?|adj(ectives?)?|adv(erbs?)?|(nn|vb|jj|rb)[a-z]?")
_MAX_PHRASE_WORDS = 5
_MIN_RATER_COUNT = 3
_MAX_INTEGER_RATING = 100


class Table(NamedTuple):
    rows: list[Row]
    skipped_rows: list[Row]
    ambiguity: str = ""  # Why the columns to read cannot be determined.
    has_word_labels: bool = False


class _AmbiguousColumnsError(Exception):
    """Several selections of columns are plausible."""


def parse_table(text: str) -> Table:
    """Select the columns by the header's labels, or else by their values."""
    rows = split_rows(text)
    header_index = find_header(rows)
    start = int(_has_title(rows)) if header_index is None else header_index
    stop = len(rows) - (len(rows) > start + 1 and _is_summary(rows[-1]))
    rows, skipped_rows, header = rows[start:stop], rows[:start] + rows[stop:], None
    if header_index is not None:
        header, rows = rows[0], [row for row in rows if row.fields != rows[0].fields]
    # An even sample, because a sorted table has one rating or category in its first rows.
    sample = [row for row in rows[:: len(rows) // SAMPLE_ROW_COUNT + 1] if row.fields]
    if not (sample := sample or [row for row in rows if row.fields]):
        return Table(rows, skipped_rows)
    if header and _has_row_names(header, sample):
        header = header._replace(fields=["", *header.fields], width=header.width + 1)
    labels = header.fields if header else []
    has_word_labels = len(find_word_columns(labels)) >= 2
    if header and not has_word_labels:
        skipped_rows.append(header)  # Logged, in case it is a malformed data row.
    try:
        columns = _find_labelled_columns(labels) or _infer_columns(sample, labels)
    except _AmbiguousColumnsError as error:
        prefix = f"line {header.line} labels the columns {header.text[:200]!r}" if header else ""
        return Table(
            rows, skipped_rows, f"{prefix or 'there is no header'}, {error}", has_word_labels
        )
    if columns:
        width = len(labels) or mode(len(row.fields) for row in sample)
        rows = [_select_columns(row, columns, _is_aligned(row, header, width)) for row in rows]
    return Table(rows, skipped_rows)


def _has_title(rows: list[Row]) -> bool:
    """Without a header, a title is a single cell, separated from the table by a blank line."""
    if len(rows) < 2 or rows[1].line == rows[0].line + 1 or rows[1].delimiter == SPACE:
        return False
    field_count = len(rows[0].fields)
    is_prose = rows[0].delimiter == SPACE and field_count not in (0, len(rows[1].fields))
    return field_count == 1 or is_prose


def _is_summary(row: Row) -> bool:
    """A label such as "Total" and numbers, with an empty cell instead of the second word."""
    labels = [field for field in row.fields if field and not is_number(field)]
    return "" in row.fields and len(labels) == 1 and bool(_SUMMARY_LABEL.fullmatch(labels[0]))


def _has_row_names(header: Row, sample: list[Row]) -> bool:
    """R's `write.table` writes an index column without a header cell."""
    return all(len(r.fields) == header.width + 1 and r.fields[0].isdigit() for r in sample)


def _find_labelled_columns(labels: list[str]) -> list[int]:
    word_columns = find_word_columns(labels)
    other_columns = [i for i, label in enumerate(labels) if label and i not in word_columns]
    score_columns = [column for column in other_columns if SCORE_LABEL.fullmatch(labels[column])]
    other_columns = [i for i in other_columns if not _IGNORED_LABEL.fullmatch(labels[i])]
    if len(word_columns) == 2 and len(score_columns or other_columns) == 1:
        return word_columns + (score_columns or other_columns)
    return word_columns if len(word_columns) == 4 and not score_columns else []


def _infer_columns(sample: list[Row], labels: list[str]) -> list[int]:
    """The columns to read, or none if the rows need no selection or are not a test set."""
    width = mode(len(row.fields) for row in sample)
    rows = [row.fields for row in sample if len(row.fields) >= width]
    if width < 3 or 2 * len(rows) <= len(sample):
        return []
    values = list(zip(*rows, strict=False))[:width]
    label_by_column = dict(enumerate(labels))
    numbers = [column for column in range(width) if is_numeric_column(values[column])]
    if (width == 3 and 2 in numbers) or (width <= 4 and not numbers):
        return []
    columns = [i for i in range(width) if not _IGNORED_LABEL.fullmatch(label_by_column.get(i, ""))]
    words = [i for i in columns if i not in numbers and _is_word_column(values[i])]
    if len(labelled_words := find_word_columns(labels)) == 2:
        words = labelled_words
    elif sentences := _find_sentence_columns(columns, words, values):
        ratings = [column for column in numbers if column in columns]
        if ratings := _find_sentence_ratings(ratings, label_by_column, values):
            return [*sentences, *ratings]
    if len(words) < 2:
        return []
    numbers = [column for column in numbers if column in columns and column not in words]
    # Numbers before the words are row IDs, unless they are the only numbers and not consecutive.
    ratings = [column for column in numbers if column > words[0]]
    ratings = ratings or [column for column in numbers if not _is_index(values[column])]
    if not ratings:
        return _select_analogy_columns(words, values)
    labelled_ratings = [i for i in ratings if SCORE_LABEL.fullmatch(label_by_column.get(i, ""))]
    ratings = labelled_ratings or ratings
    # Text after the rating is an annotation, such as SimVerb's relation type.
    if len(words) > 2 and len(words := [i for i in words if i < ratings[0]] or words) != 2:
        raise _AmbiguousColumnsError(f"and any two of {_format_columns(words)} may be the words")
    rating_values = [[parse_number(field) or 0 for field in values[i]] for i in ratings]
    if len(ratings) > 1 and (labelled_ratings or not _starts_with_mean(rating_values)):
        raise _AmbiguousColumnsError(f"and any of {_format_columns(ratings)} may be the rating")
    return [*words, ratings[0]]


def _find_sentence_columns(
    columns: list[int], words: list[int], values: list[tuple[str, ...]]
) -> list[int]:
    """The two columns of sentences, unless they are the contexts of two words, as in SCWS. Other
    text columns are metadata, such as STS-B's genre, if all have few distinct values."""
    sentences = [column for column in columns if is_sentence_column(values[column])]
    others = [values[column] for column in words if column not in sentences]
    has_words = len(others) >= 2 and any(2 * len(set(fields)) > len(fields) for fields in others)
    return sentences if len(sentences) == 2 and not has_words else []


def _find_sentence_ratings(
    columns: list[int], label_by_column: dict[int, str], values: list[tuple[str, ...]]
) -> list[int]:
    """At most one of `columns`: the labelled one, else the fractional one, else the one with small
    integers. The others are IDs and years."""
    numbers = {i: [parse_number(field) or 0 for field in values[i]] for i in columns}
    ratings = (
        [i for i in columns if SCORE_LABEL.fullmatch(label_by_column.get(i, ""))]
        or [i for i in columns if any(number % 1 for number in numbers[i])]
        or [
            i
            for i in columns
            if max(numbers[i]) <= _MAX_INTEGER_RATING and not _is_index(values[i])
        ]
    )
    if len(ratings) > 1:
        raise _AmbiguousColumnsError(f"and any of {_format_columns(ratings)} may be the rating")
    return ratings


def _select_analogy_columns(words: list[int], values: list[tuple[str, ...]]) -> list[int]:
    """A fifth column is a category if it has at most half as many distinct values as the rest."""
    if len(words) in (2, 4):
        return words
    counts = {column: len(set(values[column])) for column in words}
    category, *others = sorted(words, key=counts.__getitem__)
    if len(words) == 5 and 2 * counts[category] <= counts[others[0]]:
        return sorted(others)
    if len(words) == 5 and len(values[0]) > 1:
        raise _AmbiguousColumnsError(f"and any four of {_format_columns(words)} may be the words")
    return []


def _is_word_column(fields: Sequence[str]) -> bool:
    """False for an empty column, context sentences and parts of speech."""
    phrase_count = sum(0 < len(field.split()) <= _MAX_PHRASE_WORDS for field in fields)
    return 2 * phrase_count > len(fields) and not all(map(_POS_TAG.fullmatch, fields))


def _is_index(fields: Sequence[str]) -> bool:
    numbers = [parse_number(field) or 0 for field in fields]
    is_increasing = numbers == sorted(set(numbers))
    return is_increasing and all(map(str.isdigit, fields))


def _starts_with_mean(columns: list[list[float]]) -> bool:
    """Whether the first column is a mean, and the others are its ratings or its statistics."""
    means, *others = columns
    # As in RW and SCWS. RW's mean omits outliers, so it cannot be recomputed.
    rows = zip(*columns, strict=True)
    if len(others) >= _MIN_RATER_COUNT and all(min(r) <= mean <= max(r) for mean, *r in rows):
        return True
    # A count is an integer, and a standard deviation is small. Other columns are ambiguous.
    fractional_columns = [c for c in columns if any(value % 1 for value in c)]
    is_largest = all(2 * sum(map(abs, c)) < sum(means) for c in fractional_columns[1:])
    return fractional_columns[:1] == [means] and is_largest


def _format_columns(columns: list[int]) -> str:
    return "columns " + ", ".join(str(column + 1) for column in columns)


def _is_aligned(row: Row, header: Row | None, width: int) -> bool:
    """`width` is the field count of the header, or else the most common one."""
    # Digits in an extra column may be the fractional part of a number with a decimal comma.
    has_extra_digits = len(row.fields) > width and row.fields[width].isdigit()
    if not header:  # The number of raters may vary, and so may a trailing annotation.
        return not (has_extra_digits and row.delimiter == ",")
    if row.delimiter == SPACE:
        return len(row.fields) == width
    return len(row.fields) <= header.width and not has_extra_digits


def _select_columns(row: Row, columns: list[int], is_aligned: bool) -> Row:
    """A misaligned row becomes a single field, so that it is reported as malformed."""
    if not row.fields:
        return row
    fields = row.fields + [""] * max(columns)
    return row._replace(fields=[fields[column] for column in columns] if is_aligned else [row.text])

"""Find a table's header, and the columns that its labels identify."""

import re
from collections import Counter
from collections.abc import Iterator

from lexwalk.evaluation.tables import SAMPLE_ROW_COUNT, Row, is_number, is_numeric_column

SCORE_LABEL = re.compile(
    r"(?i)((gold|mean|avg|average|human)[ _]?)?(score|rating|sim|similarity|relatedness)"
    r"|gold|mean|avg|average|human|(human )?\(mean\)|simlex999"
)
_WORD_LABEL = re.compile(
    r"(?i)(?:w|word|term)[ _]?([1-4abcd]?)|([abcd](?:[*'\u2032]|[ _]?(?:prime|star))?)"
    r"|expected|answer|target"
)
# One letter, a numbered or compound identifier, or a common column name.
_GENERIC_LABEL = re.compile(
    r"(?i)[a-z][*'\u2032]?|\D+\d|.+[ _].+|(word|term|wort|mot|palabra|parola|woord|ord|слово)[a-d]?"
    r"|source|target|query|question|answers?|expected|example|input|output|left|right"
    r"|first|second|third|fourth|singular|plural|base|lemma|form|country|capital"
    r"|category|section|relation|type"
)
_MALFORMED_RATING = re.compile(r"(?i)\W*(\d.*|n/?a|nan|null|none|inf|tbd|div/0|value)?\W*")
_MAX_HEADER_INDEX = 10
_MIN_RECURRENCE_ROWS = 10


def find_header(rows: list[Row]) -> int | None:
    """The index of a row with known labels, else of one that differs in kind from later rows."""
    indices = list(_iter_candidates(rows))
    for index in indices:
        if _has_known_labels(rows[index].fields):
            return index
    return next((i for i in indices if _differs_from_data(rows[i], rows[i + 1 :])), None)


def _iter_candidates(rows: list[Row]) -> Iterator[int]:
    """A row is not a header if an earlier row has the same shape, since that row is data."""
    shapes = set()
    for index, row in enumerate(rows[: _MAX_HEADER_INDEX + 1]):
        if not row.fields:
            return
        if (shape := (row.delimiter, sum(map(bool, row.fields)))) not in shapes:
            yield index
        shapes.add(shape)


def _has_known_labels(fields: list[str]) -> bool:
    if len(fields) < 3 or is_number(fields[2]):
        return False
    is_numbered = fields[0].endswith("1") and fields[1] == fields[0][:-1] + "2"
    word_labels = list(filter(_WORD_LABEL.fullmatch, fields))
    if len(fields) == 3:
        return is_numbered or len(word_labels) >= 2 or bool(SCORE_LABEL.fullmatch(fields[2]))
    is_numbered |= sum(word[-1].isdigit() for word in word_labels) >= 2
    has_score = any(map(SCORE_LABEL.fullmatch, fields))
    return is_numbered or len(word_labels) == 4 or (len(word_labels) >= 2 and has_score)


def _differs_from_data(row: Row, later_rows: list[Row]) -> bool:
    sample = [r for r in later_rows[:SAMPLE_ROW_COUNT] if r.fields]
    shape = row.delimiter, len(row.fields)
    data = [r.fields for r in sample if (r.delimiter, len(r.fields)) == shape]
    if 2 * len(data) <= len(sample) or len(row.fields) < 2:
        return False
    columns = zip(row.fields, zip(*data, strict=True), strict=True)
    if labels := [label for label, values in columns if label and is_numeric_column(values)]:
        # A first row with a missing or mistyped rating must raise an error.
        return not all(map(_MALFORMED_RATING.fullmatch, labels))
    if any(map(is_number, row.fields)) or len(row.fields) == 3:
        return False
    return not row.fields[0] or _is_word_table_header(row.fields, data, later_rows)


def _is_word_table_header(fields: list[str], data: list[list[str]], later_rows: list[Row]) -> bool:
    """In a table without numbers, labels differ from words by their form or by occurring once."""
    counts = Counter(field for row in later_rows for field in row.fields)
    if any(counts[field] for field in fields):
        return False

    def has_label_form(cells: list[str]) -> bool:
        return 4 * sum(bool(_GENERIC_LABEL.fullmatch(cell)) for cell in cells) >= 3 * len(cells)

    if has_label_form(fields) and not any(map(has_label_form, data[:3])):
        return True
    if len(fields) < 4:
        return False
    # Analogy questions combine a few word pairs, so the words of a question recur in others.
    words_recur = all(counts[field] > 1 for row in data for field in row)
    precedes_sections = not later_rows[0].fields and len(data) >= _MIN_RECURRENCE_ROWS
    return precedes_sections or (words_recur and len(data) >= _MIN_RECURRENCE_ROWS)


def find_word_columns(header: list[str]) -> list[int]:
    """The columns with a word label, in the order of their ordinals."""
    labels = enumerate(map(_WORD_LABEL.fullmatch, header))
    # The answer column has no ordinal, and "~" sorts it last.
    ordinals = {column: (label[1] or label[2] or "~").lower() for column, label in labels if label}
    return sorted(ordinals, key=ordinals.__getitem__)

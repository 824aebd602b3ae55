"""Recognise and parse test set files."""

import logging
import re
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from lexwalk.errors import InputError
from lexwalk.evaluation import tables
from lexwalk.evaluation.columns import Table, parse_table
from lexwalk.evaluation.items import (
    ANSWER_SEPARATOR,
    AnalogySet,
    Dataset,
    Pair,
    Question,
    SimilaritySet,
)
from lexwalk.evaluation.known_sets import BATS_RELATION
from lexwalk.evaluation.tables import Row, is_number

log = logging.getLogger("lexwalk")

SAMPLE_CHARACTERS = 1 << 16
MAX_RELATION_PAIRS = 500  # The question count is quadratic in it. BATS has 50.
_PAIR_FORMAT = "two words and a number"
_RELATION_FORMAT = "a word and its answers"
_ROW_FORMATS = f"{_PAIR_FORMAT}, four words, or {_RELATION_FORMAT}"
_SYNTAX_CHAR = re.compile(r'[:={}\[\]<>"]')
_POS_SUFFIX = re.compile(r".+-[nvj]")
# Single letters are more often units or abbreviations, such as km/h and I/O.
_ANSWER_LIST = re.compile(r"[^/]{2,}(/[^/]{2,})+/?")
_METADATA_PREFIXES = ("readme", "licence", "license", "notice", "copying")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_INVALID_CHAR = re.compile("[\udc80-\udcff\0\n]")


class _RowCounts(NamedTuple):
    """The number of data rows, and of those that are valid in each format."""

    total: int
    pairs: int
    questions: int
    relation_pairs: int


def find_test_files(directory: Path) -> list[Path]:
    visible_files = {
        get_primary_file(path)
        for path in directory.rglob("*")
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(directory).parts)
    }
    # The original downloads are in subdirectories, so files at a lower depth take precedence.
    files = sorted(visible_files, key=lambda file: (len(file.parts), file))
    candidates = (file for file in files if not file.name.lower().startswith(_METADATA_PREFIXES))
    if not (matches := list(filter(_is_test_set, candidates))):
        raise InputError(f"{directory} contains no test set. Pass --data FILE for details.")
    if names := [str(file.relative_to(directory)) for file in files if file not in matches]:
        log.warning("Skipped files in %s that are not test sets: %s", directory, ", ".join(names))
    return matches


def get_primary_file(file: Path) -> Path:
    return _find_sibling(file, ".answers", ".questions") or file


def _is_test_set(file: Path) -> bool:
    """Whether `file` is recognised as a test set. It may still have malformed rows."""
    if file.suffix.lower() == ".questions":
        return True
    try:
        return any(map(_is_test_table, _read_tables(file, SAMPLE_CHARACTERS).values()))
    except tables.WorkbookError:  # For example, Excel's lock file for an open workbook.
        return False


def read_datasets(file: Path) -> list[Dataset]:
    """Read a text file, a .questions file with its .answers file, or the sheets of a workbook."""
    if sibling := _find_sibling(file, ".questions", ".answers"):
        return [AnalogySet(file.stem, _read_msr_files(file, sibling))]
    sheets, datasets = _read_tables(file), []
    if file.suffix.lower() == ".questions" and not _is_test_table(sheets[""]):
        return [AnalogySet(file.stem, _read_msr_files(file, file.with_suffix(".answers")))]
    test_sheets = [sheet for sheet in sheets if len(sheets) == 1 or _is_test_table(sheets[sheet])]
    test_sheets = test_sheets or list(sheets)[:1]
    if names := [sheet for sheet in sheets if sheet not in test_sheets and sheets[sheet].rows]:
        log.warning("Skipped sheets %s of %s, which are not test sets.", ", ".join(names), file)
    for sheet in test_sheets:
        source = f"{file}, sheet {sheet}" if sheet else str(file)
        dataset_name = f"{file.stem}/{sheet}" if len(test_sheets) > 1 else file.stem
        datasets.append(_parse_dataset(source, dataset_name, sheets[sheet]))
    return datasets


def _find_sibling(file: Path, suffix: str, sibling_suffix: str) -> Path | None:
    """If `file` ends in `suffix`, the existing file with its stem and `sibling_suffix`."""
    candidates = map(file.with_suffix, (sibling_suffix, sibling_suffix.upper()))
    return next(filter(Path.exists, candidates), None) if file.suffix.lower() == suffix else None


def _read_tables(file: Path, max_characters: int = -1) -> dict[str, Table]:
    sheets = tables.read_sheets(file, max_characters)
    return {sheet: parse_table(text) for sheet, text in sheets.items()}


def _is_test_table(table: Table) -> bool:
    counts = _count_rows(table)
    # A single line of four words, or two lines of two, are more often prose than a test set.
    return (
        2 * counts.pairs >= counts.total > 0
        or 2 * counts.questions > counts.total > 1
        or (2 * counts.relation_pairs > counts.total and 2 < counts.total <= MAX_RELATION_PAIRS)
        or table.has_word_labels
    )


def _count_rows(table: Table) -> _RowCounts:
    rows = [row.fields for row in table.rows if row.fields]
    pairs = (len(fields) == 3 and all(fields) and is_number(fields[2]) for fields in rows)
    is_word = cache(_is_word)
    questions = (len(fields) == 4 and all(map(is_word, fields)) for fields in rows)
    relation_pairs = (len(fields) == 2 and all(map(_is_relation_field, fields)) for fields in rows)
    return _RowCounts(len(rows), sum(pairs), sum(questions), sum(relation_pairs))


def _is_relation_field(text: str) -> bool:
    """Most lines of a JSON or YAML file also have two fields."""
    return _is_word(text) and not _SYNTAX_CHAR.search(text)


def _is_word(text: str) -> bool:
    return text.isalpha() or (len(text.split()) == 1 and not is_number(text) and "\0" not in text)


def _parse_dataset(source: str, name: str, table: Table) -> Dataset:
    """The majority of the rows determines the dataset's type."""
    rows, counts = [row for row in table.rows if row.fields], _count_rows(table)
    if not rows:
        raise InputError(f"{source} has no rows. A row of a test set is {_ROW_FORMATS}.")
    if table.ambiguity:
        hint = "Label the columns to read word1, word2 and score, or a, b, c and d."
        raise InputError(f"{source}: {table.ambiguity}. {hint}")
    is_relation = len(rows) > 1 and 2 * counts.relation_pairs > len(rows)
    if not (counts.pairs or counts.questions or is_relation):
        raise _create_row_error(source, rows[0], _ROW_FORMATS + " (in at least two rows)")
    if table.skipped_rows:
        lines = ", ".join(f"line {row.line} ({row.text[:40]!r})" for row in table.skipped_rows)
        log.warning("Skipped titles, headers or totals in %s: %s", source, lines)
    if is_relation:
        return _parse_relations(source, name, table)
    if counts.pairs >= counts.questions:
        pairs = _strip_pos_suffixes([_parse_pair(source, row) for row in rows])
        has_sentences = tables.is_sentence_column([field for pair in pairs for field in pair[:2]])
        return SimilaritySet(name, pairs, has_sentences)
    questions = []
    for section, section_rows in _split_sections(table):
        for row in section_rows:
            a, b, c, answer = _require_fields(source, row, 4, "four words")
            questions.append(Question(a, b, c, answer, section))
    answers = (q.answer for q in questions if ANSWER_SEPARATOR in q.answer)
    return AnalogySet(name, questions, any(map(_ANSWER_LIST.fullmatch, answers)))


def _split_sections(table: Table) -> list[tuple[str, list[Row]]]:
    sections: list[tuple[str, list[Row]]] = [("", [])]
    for row in table.rows:
        if row.fields:
            sections[-1][1].append(row)
        else:
            sections.append((row.text.lstrip(": \t"), []))
    return sections


def _parse_relations(source: str, name: str, table: Table) -> AnalogySet:
    """BATS's protocol (Gladkova et al. 2016): a question for each ordered pair of distinct rows."""
    questions = []
    for section, rows in _split_sections(table):
        if len(rows) > MAX_RELATION_PAIRS:
            cause = f"{source} has {len(rows):,} word pairs without ratings"
            limit = f"The limit for one analogy relation is {MAX_RELATION_PAIRS}"
            hint = "Add a rating column, or separate the relations with `: section` lines"
            raise InputError(f"{cause}. {limit}. {hint}.")
        pairs = [_require_fields(source, row, 2, _RELATION_FORMAT) for row in rows]
        questions += [
            Question(a, b, c, answer, section or name)
            for (a, b), (c, answer) in permutations(pairs, 2)
        ]
    if not questions:
        raise InputError(f"{source} has no section with two word pairs, which a question requires.")
    if not BATS_RELATION.match(name):
        message = "%s has word pairs without ratings, so they form %d BATS-style questions."
        log.warning(message, source, len(questions))
    return AnalogySet(name, questions, has_alternatives=True)


def _strip_pos_suffixes(pairs: list[Pair]) -> list[Pair]:
    """MEN's lemma form tags every word, as in "sun-n"."""
    if all(_POS_SUFFIX.fullmatch(word) for pair in pairs for word in pair[:2]):
        return [Pair(word1[:-2], word2[:-2], rating) for word1, word2, rating in pairs]
    return pairs


def _parse_pair(source: str, row: Row) -> Pair:
    word1, word2, text = _require_fields(source, row, 3, _PAIR_FORMAT)
    if (rating := tables.parse_number(text)) is None:
        raise _create_row_error(source, row, f"{_PAIR_FORMAT}, and {text[:40]!r} is not a number")
    return Pair(word1, word2, rating)


def _read_msr_files(question_file: Path, answer_file: Path) -> list[Question]:
    """A question line has three words. An answer line has a relation and a word."""
    texts = (tables.read_sheets(file)[""] for file in (question_file, answer_file))
    prompts, answers = map(tables.split_rows, texts)
    if len(prompts) != len(answers) or not prompts:
        expected = f"the {len(prompts):,} questions in {question_file}"
        raise InputError(f"{answer_file} has {len(answers):,} answers for {expected}.")
    questions = []
    for prompt, answer in zip(prompts, answers, strict=True):
        a, b, c = _require_fields(question_file, prompt, 3, "three words in this file")
        _, word = _require_fields(answer_file, answer, 2, "a relation and a word in this file")
        questions.append(Question(a, b, c, word))
    return questions


def _require_fields(source: str | Path, row: Row, width: int, expected: str) -> list[str]:
    if len(row.fields) != width or "" in row.fields or _INVALID_CHAR.search("".join(row.fields)):
        raise _create_row_error(source, row, expected)
    return row.fields


def _create_row_error(source: str | Path, row: Row, expected: str) -> InputError:
    if _UNDECODED_BYTE.search(row.text):
        return InputError(f"{source}: line {row.line} is not UTF-8 text. Save the file as UTF-8.")
    if "" in row.fields:
        expected += ", and a cell is empty"
    elif any("\0" in field or "\n" in field for field in row.fields):
        expected += ", and a cell contains a line break or a NUL character"
    actual = f"line {row.line} is {row.text[:80]!r}"
    return InputError(f"{source}: {actual}, but a row must be {expected}. Fix or comment it out.")

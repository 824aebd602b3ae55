"""Detects whether a text is hard-wrapped, and how, from a sample of its first bytes."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise
from operator import itemgetter
from typing import NamedTuple

_HEAD_BYTES = 2**18  # Counted with LF line endings.
RAW_HEAD_BYTES = 2 * _HEAD_BYTES
_EXCERPT_COUNT, _EXCERPT_BYTES = 8, 2**12
MAX_WIDTH = 135
_MAX_LINE_BYTES = 3 * MAX_WIDTH
_MIN_WIDTH, _MIN_PROSE_WIDTH, _MIN_UNSPACED_WIDTH = 34, 25, 15
_MIN_SHORT_TEXT_WIDTH = 45  # Above the 42 characters of a subtitle.
_MAX_COMPARED_LINES, _MAX_COMPARED_WORDS = 64, 8
MARGIN_CHARACTERS = " \t\f\v\xa0\u3000>|"  # The last two mark quoted e-mail.
_WIDE = "\u2e80-\u9fff\uf900-\ufaff\uff01-\uff60\U00020000-\U0003ffff"
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff{_WIDE}"
UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_UNSPACED_RUN, _WIDE_RUN = re.compile(f"[{_UNSPACED}]+"), re.compile(f"[{_WIDE}]+")
_UNSPACED_WORD = re.compile(f"[!-~]+|[^{MARGIN_CHARACTERS}]")
_TERMINATORS = ".!?…。！？؟۔।"
_CLOSERS = "\"')]_*’”»」』）"
_PUNCTUATION = _TERMINATORS + _CLOSERS + ",;:—，、；：،"
_SENTENCE_END = re.compile(rf"[{_TERMINATORS}][{re.escape(_CLOSERS)}]*(?![^\s{_WIDE}])")
HEADER_FIELD = re.compile(r"[A-Z][A-Za-z-]*: ")
# The header block or the signature of an e-mail.
_MAIL_METADATA = re.compile(
    rb"\n(?:[A-Z][A-Za-z-]*+: .*+(?:\n[ \t].*+)*+\n){3,}+(?=\n)|\n-- ?\n(?:.++\n){0,9}+(?=\n|\Z)"
)
_WORD = re.compile(r"\w+(?:-\w+)*")
_WORD_PREFIX = re.compile(r"\w*")
_HYPHENATED_BREAK = re.compile(r"[-\u2010](?<=[^\W\d].)[ \t]*+\n[ \t\f]*+([^\W\d]+)")
_INNER_HYPHEN = re.compile(r"[-\u2010](?<=\w.)\w")


def _count_bytes(text: str) -> int:
    return len(text.encode(errors="surrogateescape"))


def _count_columns(text: str) -> int:
    return 2 * len(text) - len(_WIDE_RUN.sub("", text))


@dataclass(frozen=True)
class Wrapping:
    """The parameters of a wrapped text. They and two adjacent lines determine a line break."""

    width: int
    measure_length: Callable[[str], int]
    is_unspaced: bool  # The script has no spaces between words.
    tolerance: int = 0  # How far a full line may be from `width`. It is 0 for a greedy wrapper.
    splits_words: bool = False  # A line of exactly `width` may end inside a word, as with `fold`.
    has_blank_separators: bool = True  # Only a blank line ends a paragraph.
    margin: int | None = None  # If set, a line with a larger indentation starts a paragraph.
    vocabulary: frozenset[str] | None = None  # The first bytes' words, if the text is hyphenated.

    @property
    def is_folded(self) -> bool:
        """Whether a spaced script is cut at exactly `width`, so that edge spaces are text."""
        return self.splits_words and not self.is_unspaced


class _LineBreak(NamedTuple):
    line: str
    next_line: str
    length: int
    extended_length: int  # With the first word of `next_line` appended.


def normalize_newlines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def is_sentence_end(line: str) -> bool:
    return line.rstrip(_CLOSERS)[-1:] in _TERMINATORS


def get_indentation(line: str) -> int:
    return len(line) - len(line.lstrip(" \t\xa0\u3000"))


def get_first_word(text: str) -> str:
    return match[0] if (match := _WORD_PREFIX.match(text)) else ""


def get_last_word(text: str) -> str:
    return get_first_word(text[::-1])[::-1]


def get_next_word(line: str, is_unspaced: bool) -> str:
    """Return the text that a wrapper would append to the previous line, with its separator."""
    if is_unspaced:
        return match[0] if (match := _UNSPACED_WORD.search(line)) else ""
    return " " + line.lstrip(MARGIN_CHARACTERS).partition(" ")[0]


def detect_wrapping(head: bytes) -> Wrapping | None:
    """`head` is a whole text or at least its first `RAW_HEAD_BYTES`. None is not wrapped."""
    head = normalize_newlines(head[:RAW_HEAD_BYTES])[:_HEAD_BYTES]
    sample = _sample_lines(head)
    # Most texts are rejected here, since they have a paragraph or a sentence per line.
    newline_count = sample.count(b"\n")
    if len(sample) > 2 * _MAX_LINE_BYTES * newline_count or (
        sample.count(b".\n") > 0.7 * newline_count
    ):
        return None
    if sample.count(b" --> ") > 0.1 * newline_count:  # The timestamps of SRT or WebVTT subtitles.
        return None
    if b"Subject: " in sample:
        sample = _MAIL_METADATA.sub(b"\n", b"\n" + sample)[1:]
    if not _has_uniform_lines(sample):
        return None
    text = sample.decode(errors="surrogateescape")
    raw_lines = text.split("\n")
    lines = [line.rstrip() if line.strip(MARGIN_CHARACTERS) else "" for line in raw_lines]
    has_multibyte_script = len(sample) > 1.2 * len(text)
    runs = _UNSPACED_RUN.findall(text) if has_multibyte_script else []
    # Text that is already segmented has runs of one word.
    is_unspaced = sum(map(len, runs)) > max(len(text) / 3, 4 * len(runs))
    forced_count, wrapping, breaks = _fit_width(lines, len, is_unspaced)
    for measure in (_count_columns, _count_bytes) if runs else (_count_bytes,):
        if not text.isascii() and forced_count < len(breaks):
            result = _fit_width(lines, measure, is_unspaced)
            if result[0] > forced_count:
                forced_count, wrapping, breaks = result
    if not _is_wrapped(text, lines, wrapping, breaks):
        return None
    wrapping = _detect_paragraph_marks(lines, wrapping, breaks)
    splits_words = is_unspaced or (" \n" in text and _is_folded(raw_lines, wrapping))
    if splits_words and not is_unspaced:
        return replace(wrapping, splits_words=True, margin=None)
    vocabulary = _list_words(head.decode(errors="ignore")) if _is_hyphenated(text) else None
    return replace(wrapping, splits_words=splits_words, vocabulary=vocabulary)


def _sample_lines(head: bytes) -> bytes:
    """Take evenly spaced excerpts, so that a preface or a table of contents does not dominate."""
    if len(head) <= _EXCERPT_COUNT * _EXCERPT_BYTES:
        return head
    excerpts, stop = [], 0
    for index in range(_EXCERPT_COUNT):
        offset = index * len(head) // _EXCERPT_COUNT
        start = max(stop, head.rfind(b"\n", 0, offset) + 1)
        stop = head.find(b"\n", offset + _EXCERPT_BYTES) + 1 or len(head)
        excerpts.append(head[start:stop])
    return b"".join(excerpts)


def _has_uniform_lines(sample: bytes) -> bool:
    """A fast necessary condition: half of the bytes are in lines of about the median length."""
    lengths = sorted(map(len, sample.split(b"\n")))
    totals = [0, *accumulate(lengths)]
    median = lengths[bisect_left(totals, totals[-1] / 2, 1) - 1]
    if not 0.7 * _MIN_PROSE_WIDTH <= median <= (MAX_WIDTH if sample.isascii() else _MAX_LINE_BYTES):
        return False
    start, stop = bisect_left(lengths, 0.75 * median), bisect_right(lengths, 1.25 * median)
    return len(lengths) > 1 and totals[stop] - totals[start] >= totals[-1] / 2


def _fit_width(
    lines: list[str], measure_length: Callable[[str], int], is_unspaced: bool
) -> tuple[int, Wrapping, list[_LineBreak]]:
    """Find the width at which a greedy wrapper would force the most breaks, and their count."""
    breaks = []
    for line, next_line in pairwise(lines):
        if line and next_line:
            length, word = measure_length(line), get_next_word(next_line, is_unspaced)
            breaks.append(_LineBreak(line, next_line, length, length + measure_length(word)))
    lengths, extended = sorted(b.length for b in breaks), sorted(b.extended_length for b in breaks)
    candidates = ((bisect_right(lengths, w) - bisect_right(extended, w), w) for w in set(lengths))
    forced_count, width = max(candidates, default=(0, 0))
    return forced_count, Wrapping(width, measure_length, is_unspaced), breaks


def _get_tolerance(width: int) -> int:
    return max(2, width // 7)


def _is_wrapped(text: str, lines: list[str], wrapping: Wrapping, breaks: list[_LineBreak]) -> bool:
    width, tolerance = wrapping.width, _get_tolerance(wrapping.width)
    if _MIN_PROSE_WIDTH <= width <= MAX_WIDTH and _has_wrapped_paragraphs(
        text, lines, width, breaks
    ):
        return True
    full = [b for b in breaks if b.length - tolerance <= width < b.extended_length + tolerance]
    min_width = _MIN_UNSPACED_WIDTH if wrapping.is_unspaced else _MIN_WIDTH
    max_width = _MAX_LINE_BYTES if wrapping.is_unspaced else MAX_WIDTH
    if not min_width <= width <= max_width:
        return False
    # No wrapper can shorten a line of one word, such as a URL.
    lengths = [wrapping.measure_length(x) for x in lines if wrapping.is_unspaced or " " in x]
    overflow = sum(length for length in lengths if length > width + tolerance)
    total = sum(b.length for b in breaks)
    if overflow > 0.15 * sum(lengths) or sum(b.length for b in full) < 0.55 * total:
        return False
    if len(full) < 3:
        return len(full) == len(breaks) and _is_short_paragraph(text, wrapping, full)
    compared = full[:: -(-len(full) // _MAX_COMPARED_LINES)]
    if not _has_arbitrary_breaks(compared, wrapping.is_unspaced):
        return False
    word_counts = Counter(len(b.line.split()) for b in compared)
    is_tabular = not wrapping.is_unspaced and max(word_counts.values()) > 0.8 * len(compared)
    forced = [b.length for b in full if b.length <= width < b.extended_length]
    is_greedy = sum(length > width for length in lengths) <= 0.02 * len(lengths)
    # Prose, with a sentence end per ten lines, may be ragged, as from `fmt`, a typist or a PDF.
    if next(islice(_SENTENCE_END.finditer(text), (len(full) - 1) // 10, None), None):
        if len(full) < 8:
            return sum(forced) >= 0.5 * total and (not is_tabular or is_sentence_end(text.rstrip()))
        return not is_tabular
    if is_tabular or not is_greedy or len({len(line) for line in lines if line}) == 1:
        return False
    # A repeated line adds no evidence.
    distinct_count = len({b.line for b in full if b.length <= width < b.extended_length})
    return distinct_count >= 5 and sum(forced) >= (0.6 if distinct_count >= 12 else 0.85) * total


def _has_wrapped_paragraphs(
    text: str, lines: list[str], width: int, breaks: list[_LineBreak]
) -> bool:
    """Whether most line breaks are inside sentences, and paragraphs end differently.

    Unlike the statistics of lengths and words, this also holds for repetitive text.
    """
    split_count = sum(
        b.line[-1] not in _PUNCTUATION and b.next_line.lstrip()[:1].islower() for b in breaks
    )
    if split_count < 3 or 2 * split_count < len(breaks):
        return False
    is_greedy = sum(b.length <= width < b.extended_length for b in breaks) >= 0.95 * len(breaks)
    last_lines = [line for line, next_line in pairwise([*lines, ""]) if line and not next_line]
    if len(last_lines) < 3:
        return is_greedy and text.lstrip()[:1].isupper() and bool(_SENTENCE_END.search(text))
    if sum(map(is_sentence_end, last_lines)) >= 0.9 * len(last_lines):
        return True
    if not is_greedy or len(breaks) < 2 * len(last_lines):
        return False
    min_length = sorted(len(b.line) for b in breaks)[len(breaks) // 20]
    return 2 * sum(len(line) < min_length for line in last_lines) > len(last_lines)


def _is_short_paragraph(text: str, wrapping: Wrapping, breaks: list[_LineBreak]) -> bool:
    """One or two breaks suffice only inside a capitalised and punctuated sentence."""
    return (
        wrapping.width >= _MIN_SHORT_TEXT_WIDTH
        and all(b.length <= wrapping.width < b.extended_length for b in breaks)
        and any(b.next_line.lstrip()[:1].islower() and not is_sentence_end(b.line) for b in breaks)
        and any(map(str.isupper, text.lstrip()[:2]))
        and is_sentence_end(text.rstrip())
    )


def _has_arbitrary_breaks(breaks: list[_LineBreak], is_unspaced: bool) -> bool:
    """Whether words at the breaks resemble those inside lines, unlike in verse, lists and logs."""
    split_words = list if is_unspaced else str.split
    lines = [split_words(b.line.lstrip(MARGIN_CHARACTERS)) for b in breaks]
    inner_words = [word for words in lines for word in words[1:-1][:_MAX_COMPARED_WORDS]]
    if len(inner_words) < len(breaks):
        return False
    inner_initials = "".join(map(itemgetter(0), inner_words))
    inner_finals = "".join(map(itemgetter(-1), inner_words))
    initials = "".join(b.next_line.lstrip(MARGIN_CHARACTERS)[:1] for b in breaks)
    finals = "".join(b.line[-1] for b in breaks)
    modal_initial = max(sorted(set(initials)), key=initials.count, default="")

    def compute_excess(predicate: Callable[[str], bool], outer: str, inner: str) -> float:
        return sum(map(predicate, outer)) / len(breaks) - sum(map(predicate, inner)) / len(inner)

    sampling_error = min(0.3, 0.6 / len(breaks) ** 0.5)
    return (
        compute_excess(_PUNCTUATION.__contains__, finals, inner_finals) < 0.2 + sampling_error
        and compute_excess(str.isupper, initials, inner_initials) < 0.35 + sampling_error
        and compute_excess(str.isalpha, initials, inner_initials) > -0.2 - sampling_error
        and compute_excess(modal_initial.__eq__, initials, inner_initials) < 0.35 + sampling_error
    )


def _detect_paragraph_marks(
    lines: list[str], wrapping: Wrapping, breaks: list[_LineBreak]
) -> Wrapping:
    width, tolerance = wrapping.width, _get_tolerance(wrapping.width)
    unforced_count = sum(
        b.length > width or width - tolerance < b.extended_length <= width
        for b in breaks
        if not is_sentence_end(b.line)
    )
    tolerance *= unforced_count > 0.08 * len(breaks)
    # A short line after a full one ends a paragraph. Other short lines may be a list or verse.
    ends = [
        current
        for previous, current in pairwise(breaks)
        if previous.next_line is current.line
        and current.extended_length <= width - tolerance < previous.extended_length
    ]
    blank_count = sum(bool(next_line and not line) for line, next_line in pairwise(lines))
    blank_count -= not lines[0]
    if blank_count >= max(1, len(ends)):
        return replace(wrapping, tolerance=tolerance)
    margin = Counter(get_indentation(b.next_line) for b in breaks).most_common(1)[0][0]
    indented_count = sum(get_indentation(b.next_line) > margin for b in ends)
    return replace(
        wrapping,
        tolerance=tolerance,
        has_blank_separators=False,
        margin=margin if 2 * indented_count >= len(ends) else None,
    )


def _is_folded(raw_lines: list[str], wrapping: Wrapping) -> bool:
    """Whether lines have one exact length, and end in a space only by chance."""
    lengths = list(map(wrapping.measure_length, raw_lines))
    exact = [x for x, length in zip(raw_lines, lengths, strict=True) if length == wrapping.width]
    near_count = sum(0 < abs(length - wrapping.width) <= 4 for length in lengths)
    space_count = sum(line.endswith(" ") for line in exact)
    return len(exact) > 8 * near_count and 0.03 * len(exact) < space_count < 0.5 * len(exact)


def _is_hyphenated(text: str) -> bool:
    """Whether the wrapper inserted hyphens. Most wrappers only break after an existing one."""
    if not (matches := list(_HYPHENATED_BREAK.finditer(text))):
        return False
    # Few of a text's compounds are at a line break.
    inner_count = len(_INNER_HYPHEN.findall(text))
    if 3 * len(matches) < inner_count:
        return False
    if len(matches) > 2 + inner_count:
        return True
    words = [get_last_word(text[max(0, m.start() - 40) : m.start()]) + m[1] for m in matches]
    return sum(word in text for word in words) > 0.25 * len(words)


def _list_words(text: str) -> frozenset[str]:
    """Omit the fragments of the words that are hyphenated at a line break."""
    words = _WORD.findall(_HYPHENATED_BREAK.sub(r"__\1", text.lower()))
    return frozenset(word for word in words if "__" not in word)

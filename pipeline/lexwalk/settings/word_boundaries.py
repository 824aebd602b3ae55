"""Word boundaries: a tailoring of UAX 29, and ICU's dictionaries for scripts without spaces.

The constants are character classes in the `regex` library's version 1 syntax.
"""

from collections import deque
from functools import cache
from typing import Any

# Default-ignorable and format characters except ZWSP, tatweel, and Armenian intonation marks.
IGNORABLE = r"[[\p{DI}\p{WB=Format}[\p{Jt=C}&&\p{Extender}]\u055b\u055c\u055e]--\u200b]"
# Unicode has no property for the characters that are typed as an apostrophe.
APOSTROPHE = "['`´ʼ‘’‛′＇\u055a\u05f3\u1fbd\u1fbf\u1fef\u1ffd]"
DOUBLE_QUOTE = '["“”]'
HEBREW_LETTER = r"\p{WB=Hebrew_Letter}"
# Punctuation that joins two letters, such as the Catalan middle dot. Colons split.
MID_LETTER = r"[[\p{WB=MidLetter}[\p{WB=ALetter}--\p{L}--\p{N}--\p{So}]]--[:\ufe13\ufe55\uff1a]]"
_MARK = r"[\p{M}\uff9e\uff9f]"  # The halfwidth voicing marks have the category of letters.
_UNSPACED_SCRIPT = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=SA}\p{Ideographic}]"
# Text that was extracted from a PDF has Kangxi radicals instead of the equivalent ideographs.
_LETTER = r"[\p{L}\p{Nl}\u2f00-\u2fd5]"
UNSPACED_LETTER = f"[[{_LETTER}&&{_UNSPACED_SCRIPT}]--{_MARK}]"
_EXTEND = f"[{_MARK}{IGNORABLE}]"
# Longer runs are split at a fixed length, so that their words do not depend on buffer sizes.
MAX_RUN_LENGTH = 2**12


@cache
def compile_pattern(pattern: str) -> Any:
    import regex  # The standard `re` has no Unicode properties.

    return regex.compile(pattern, regex.VERSION1)


@cache
def compile_word_pattern(splits_digits: bool) -> Any:
    """Match a word of a spaced script, a run of an unspaced script, or a newline."""
    excluded = f"{UNSPACED_LETTER}{_EXTEND}ʼ" + r"\d" * splits_digits
    letter = rf"[a-zA-Z[[\p{{L}}\p{{N}}]--[{excluded}]]]"  # The ASCII range is a fast path.
    segment = f"{letter}[{letter}{_EXTEND}]*+"
    after_hebrew = f"(?<={HEBREW_LETTER}{_EXTEND}*.)"
    joiners = (
        f"{APOSTROPHE}{IGNORABLE}*+",
        rf"{MID_LETTER}(?<!\p{{N}}{_EXTEND}*.){IGNORABLE}*+(?!\p{{N}})",  # WB6 and WB7
        f"{DOUBLE_QUOTE}{after_hebrew}(?={HEBREW_LETTER})",  # WB7b and WB7c
    )
    geresh = f"['\u05f3]{after_hebrew}"  # WB7a
    word = f"{segment}(?:(?:{'|'.join(joiners)}){segment})*+(?:{geresh})?"
    run = f"{UNSPACED_LETTER}[{UNSPACED_LETTER}{_EXTEND}]{{0,{MAX_RUN_LENGTH - 1}}}+{_EXTEND}*+"
    return compile_pattern(f"{word}|{run}|\n" + r"|\d" * splits_digits)


def find_last_boundary(text: str, splits_digits: bool) -> int:
    """Return an offset at which `text` can be split, whatever follows it, or 0 if there is none.

    `text` starts at a boundary. A surrogate represents a byte of an incomplete character.
    """
    joiner = f"{APOSTROPHE}{DOUBLE_QUOTE}{MID_LETTER}"
    delimiter = compile_pattern(rf"(?r)[^{_LETTER}\p{{N}}{_EXTEND}{joiner}\udc80-\udcff]")
    offset = match.end() if (match := delimiter.search(text)) else 0
    last_word = deque(compile_word_pattern(splits_digits).finditer(text, offset), maxlen=1)
    return last_word[0].start() if last_word else offset


def segment_runs(words: str) -> str:
    """Insert spaces into the unspaced runs among the space-separated `words`."""
    parts = compile_pattern(f"({UNSPACED_LETTER}[^ \n]*)").split(words)
    if len(parts) == 1:
        return words
    from icu4py.breakers import WordBreaker

    # ICU selects a dictionary by script, and uses the Japanese one for an initial "ー" only after
    # loading it. The first line loads it, so that no run's result depends on earlier runs.
    breaker = WordBreaker("\n".join(["日本", *parts[1::2]]), "")
    parts[1::2] = " ".join(breaker).split(" \n ")[1:]
    return "".join(parts)

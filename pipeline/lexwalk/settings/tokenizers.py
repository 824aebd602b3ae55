"""The built-in tokenisers, which apply to both corpora and queries."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Any

from lexwalk.settings.word_boundaries import (
    APOSTROPHE,
    DOUBLE_QUOTE,
    HEBREW_LETTER,
    IGNORABLE,
    MID_LETTER,
    UNSPACED_LETTER,
    compile_pattern,
    compile_word_pattern,
    segment_runs,
)

MAX_WORD_BYTES = 1000
_DIGIT = re.compile(r"\d")
_DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_PRESENTATION_FORM = re.compile("[\u2f00-\u2fd5\ufb00-\ufdff\ufe70-\ufefc\uff10-\uffdc]")
_VERSION_1_WORD = r"(?:[\p{L}\p{N}][\p{L}\p{N}\p{M}\xad\u200c\u200d]*(?:['’](?=[\p{L}\p{N}]))?)+"
_ZERO_WIDTH = r"[\u200c\u200d]"
_AFTER_UNCASED = rf"(?<=[[\p{{L}}\p{{N}}]--\p{{Cased}}--{UNSPACED_LETTER}]\p{{M}}*.)"
# Patterns and their replacements, which give the variants of a word one spelling.
_SUBSTITUTIONS = (
    (f"[{IGNORABLE}--{_ZERO_WIDTH}]", ""),
    # ZWNJ and ZWJ are spelling inside Persian and Indic words, and in a final Malayalam chillu.
    (
        rf"({_ZERO_WIDTH})(?:{_AFTER_UNCASED}{_ZERO_WIDTH}*+(?=[\p{{L}}\p{{N}}\p{{M}}])"
        rf"|(?<=\u0d4d\u200d))|{_ZERO_WIDTH}+",
        r"\1",
    ),
    (rf"[{APOSTROPHE}--']|ʻ(?<=\p{{L}}.)(?=\p{{L}})", "'"),
    (rf"'(?<={HEBREW_LETTER}\p{{M}}*.)", "\u05f3"),
    (rf"{DOUBLE_QUOTE}(?<={HEBREW_LETTER}\p{{M}}*.)", "\u05f4"),
    ("ŀ(?=[lL])", "l·"),
    ("Ŀ(?=[lL])", "L·"),
    # The Thai and Lao vowel AM in its compatibility decomposition, which ICU's dictionaries lack.
    ("\u0e4d([\u0e48-\u0e4b]?)\u0e32", "\\1\u0e33"),
    ("\u0ecd([\u0ec8-\u0ecb]?)\u0eb2", "\\1\u0eb3"),
)
# Characters whose class or spelling depends on their context.
_CONTEXTUAL = f"[{UNSPACED_LETTER}{IGNORABLE}[{MID_LETTER}--{APOSTROPHE}]ʻŀĿİ\u0307]"


@dataclass(frozen=True)
class Tokenizer:
    """The output of a user's function is split by `whitespace`. Pickles refer to this class."""

    name: str
    keep_case: bool = False
    spell_digits: bool = False
    version: int = 2  # Version 1 only splits the queries and documents of release 0.2.0's models.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"version": 1} | state)

    def split(self, line: str) -> list[str]:
        if self.name != "words":
            return self.match_words(line)
        if self.version == 1:
            line = _DIGIT.sub(r" \g<0> ", line) if self.spell_digits else line
            return list(map(self.normalise, compile_pattern(_VERSION_1_WORD).findall(line)))
        return self.separate_words(line).split()

    def match_words(self, line: str) -> list[str]:
        """The first step of `split`, before normalisation and dictionary segmentation."""
        if self.name != "words":
            # Concatenated files contain byte order marks in the middle.
            return line.replace("\ufeff", " ").split()
        return list(compile_word_pattern(self.spell_digits).findall(line))

    def separate_words(self, text: str) -> str:
        """Return the words and newlines of `text`, separated by single spaces."""
        words = self.normalise(" ".join(self.match_words(text)))
        return words if words.isascii() else segment_runs(words)

    def normalise(self, words: str) -> str:
        """Normalise one word, or several space-separated words, as `split` does."""
        if self.name != "words":
            return words
        words = _PRESENTATION_FORM.sub(lambda form: _normalise_form(form[0]), words)
        if self.version == 1:
            words = words if self.keep_case else words.lower()
            return self.compose_words(words.replace("’", "'").replace("\xad", ""))
        if not words.isascii() or "`" in words:
            for pattern, replacement in _SUBSTITUTIONS:
                words = compile_pattern(pattern).sub(replacement, words)
        return self.compose_words(words if self.keep_case else _fold_case(words))

    def compose_words(self, words: str) -> str:
        """The last step of `normalise`: digit names, NFC and final sigma."""
        if self.spell_digits:
            for digit in set(_DIGIT.findall(words)):
                words = words.replace(digit, _DIGIT_NAMES[int(digit)])
        words = unicodedata.normalize("NFC", words)
        if self.version > 1 and not self.keep_case and "σ" in words:
            return compile_pattern(r"σ(?<=[\p{L}\p{M}].)(?![\p{L}\p{M}])").sub("ς", words)
        return words

    def is_contextual(self, character: str) -> bool:
        """Whether a lookup table and `compose_words` cannot reproduce `split` for `character`."""
        if self.name != "words" or (self.spell_digits and character.isdecimal()):
            return False
        if compile_pattern(_CONTEXTUAL).match(character):
            return True
        return len(self.normalise(character)) != 1

    def is_invariant(self, character: str) -> bool:
        """Whether `compose_words` leaves `character` unchanged in every context."""
        if self.name != "words":
            return True
        is_stable = compile_pattern(r"[[\p{NFC_QC=Y}&&\p{ccc=0}]--σ]").match(character)
        return bool(is_stable) and self.compose_words(character) == character


def _fold_case(words: str) -> str:
    """Simple case folding, which keeps ß distinct from ss. İ becomes i."""
    words = words.lower()
    if words.isascii():
        return words
    if "\u0307" in words:  # The condition After_I of Unicode's SpecialCasing.txt.
        dot_above = compile_pattern(r"\u0307(?<=i[^\p{ccc=0}\p{ccc=230}]*.)")
        words = dot_above.sub("", unicodedata.normalize("NFD", words))
    return compile_pattern(r"[\p{Changes_When_Casefolded}&&\p{L}]").sub(_fold_letter, words)


def _fold_letter(match: re.Match[str]) -> str:
    folded_letter = match[0].casefold().lower()  # Cherokee folds to upper case.
    return folded_letter if len(folded_letter) == 1 else match[0]


@cache
def _normalise_form(form: str) -> str:
    """Apply NFKC to presentation forms only. Elsewhere it changes meaning, as in x²."""
    nfkc_form = unicodedata.normalize("NFKC", form)
    return nfkc_form if (form.isalnum() or nfkc_form.isalpha()) and " " not in nfkc_form else form


TOKENIZERS = {name: Tokenizer(name) for name in ("words", "whitespace")}

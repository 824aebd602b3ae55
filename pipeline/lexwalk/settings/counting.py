"""The settings of the stages from text to counts."""

import codecs
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from lexwalk.errors import InputError
from lexwalk.settings import fields
from lexwalk.settings.fields import Constraint, Settings, at_least, between, declare_field, one_of
from lexwalk.settings.paths import expand_home
from lexwalk.settings.tokenizers import TOKENIZERS, Tokenizer
from lexwalk.settings.word_list import WordList, read_word_list

FORMATS = ("text", "jsonl", "json", "parquet", "csv", "tsv", "unquoted-tsv", "wikiextractor", "wet")


def _is_text_encoding(name: str) -> bool:
    try:
        "a".encode(name).decode(name, "ignore")
    except (LookupError, ValueError):
        return False
    return True


_TOKENIZER_NAME = re.compile("|".join([*TOKENIZERS, r"\w[\w.-]*:\w+"]))
_ENCODINGS = Constraint("an encoding such as utf-8, utf-16 or cp1252", _is_text_encoding)
_SEQUENCES = one_of("auto", "line", "sentence", "paragraph", "record")


class TextSettings(Settings):
    tokenizer: str = declare_field(
        "words",
        "words: lower-cased runs of letters and digits; whitespace: the text is tokenised already; "
        "MODULE:FUNCTION: your own, from a string to its words",
        Constraint(
            f"one of {', '.join(TOKENIZERS)}, or MODULE:FUNCTION", _TOKENIZER_NAME.fullmatch
        ),
    )
    encoding: str = declare_field("utf-8", "encoding of the corpus files", _ENCODINGS)
    text_field: str = declare_field("text", "the field or column that contains a record's text")
    list_items: str = declare_field(
        "auto",
        "the items of a list in a record are tokens, counted verbatim, or sentences, tokenised as "
        "text; auto detects it",
        one_of("auto", "tokens", "sentences"),
    )
    corpus_format: str = declare_field(
        "auto",
        f"read every file as one of {', '.join(FORMATS)}; auto detects it by name and header",
        one_of("auto", *FORMATS),
    )
    skip_bad_records: bool = declare_field(False, "skip and report invalid records and encodings")
    exclude: tuple[str, ...] = declare_field((), "skip the corpus files that match this glob")
    keep_case: bool = declare_field(False, "do not lower-case words")
    numbers_as_words: bool = declare_field(False, "spell out each digit: 42 is four two")
    sequence: str = declare_field(
        "auto",
        "windows stop at the end of each line, sentence, paragraph or record; auto is line, or "
        "paragraph for hard-wrapped text",
        _SEQUENCES,
    )
    rejoin_hyphens: bool = declare_field(False, "rejoin words that are hyphenated at a line's end")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        for name in ("keep_case", "numbers_as_words"):
            if getattr(self, name) and self.tokenizer != "words":
                flag = fields.format_flag(name)
                raise InputError(f"--tokenizer {self.tokenizer} does not use {flag}. Omit it.")

    def get_parameters(self) -> dict[str, Any]:
        """The corpus's fingerprint covers `exclude`, through its list of files."""
        return {k: v for k, v in super().get_parameters().items() if k != "exclude"}

    @classmethod
    def from_inputs(cls, inputs: Mapping[str, Any]) -> "TextSettings":
        """The settings of a stored stage or model. A user's tokenizer is not imported."""
        return cls(**{name: inputs[name] for name in fields.get_fields(cls) if name in inputs})

    @property
    def has_user_tokenizer(self) -> bool:
        return self.tokenizer not in TOKENIZERS

    @property
    def word_rule(self) -> Tokenizer:
        name = "whitespace" if self.has_user_tokenizer else self.tokenizer
        return Tokenizer(name, self.keep_case, self.numbers_as_words)


class VocabularySettings(Settings):
    min_count: int = declare_field(5, "omit words that occur fewer times than this", at_least(1))
    max_vocab: int = declare_field(
        0, "keep this many of the most frequent words; 0 is all", at_least(0)
    )
    vocabulary: str = declare_field("", "count exactly the words in this file, one on each line")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vocabulary:
            object.__setattr__(self, "vocabulary", str(expand_home(self.vocabulary).resolve()))

    @cached_property
    def word_list(self) -> WordList | None:
        return read_word_list(self.vocabulary) if self.vocabulary else None

    def get_parameters(self) -> dict[str, Any]:
        """A word list is identified by its words, not by its path."""
        if self.word_list:
            return {"vocabulary_code": self.word_list.checksum}
        return {"min_count": self.min_count, "max_vocab": self.max_vocab}


class SeedOptions(Settings):
    seed: int = declare_field(0, "seed of every random choice", between(0, 2**32 - 1))


class CountSettings(SeedOptions):
    window: int = declare_field(10, "context words on each side", between(1, 1000))
    weighting: str = declare_field(
        "flat",
        "weight at distance d: flat is 1, harmonic 1/d, linear (window - d + 1)/window",
        one_of("flat", "harmonic", "linear"),
    )
    positional: bool = declare_field(False, "distinguish contexts by their offset from the word")
    subsample: float = declare_field(
        0.0, "keep a word of frequency f with probability sqrt(this / f); 0 is off", between(0, 1)
    )

    @property
    def position_count(self) -> int:
        """Columns for each context word."""
        return 2 * self.window if self.positional else 1


COUNTING_SETTINGS = fields.get_fields(TextSettings, VocabularySettings, CountSettings)

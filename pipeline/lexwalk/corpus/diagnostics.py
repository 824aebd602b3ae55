"""Counts of what was read, ignored and skipped. Tasks record them, and the client logs the sum."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from lexwalk.formatting import escape_controls, format_amount
from lexwalk.settings.tokenizers import MAX_WORD_BYTES
from lexwalk.store.directory import Manifest

# Topics are stored in manifests. The first three are prefixes.
FORMAT_TOPIC_PREFIX = "read "  # Followed by the title of a format.
IGNORED = "passed "  # Followed by the reason why a file is excluded from the corpus.
UNSUPPORTED_FORMAT = "foreign "  # Followed by a file type that a user may mistake for text.
TEXT_BYTES = "text bytes"
EMPTY = "empty"
SKIPPED = "skipped"
UNDECODABLE = "undecodable"
TOO_LONG = "long"
INNER_WHITESPACE = "spaced"
SHORT_ROWS = "short rows"
UNWRAPPED = "unwrapped"  # Stored manifests may contain "wrapped", for lines that were not joined.

_WARNING_TEMPLATES = {
    SKIPPED: "Skipped {:,} bad record{s}, in {}.",
    UNDECODABLE: "Skipped {:,} string{s} with undecodable bytes, in {}.",
    TOO_LONG: f"Skipped {{:,}} string{{s}} longer than {MAX_WORD_BYTES:,} bytes, such as {{}}.",
    SHORT_ROWS: "Treated the missing trailing fields of {:,} row{s} as empty, in {}. Quote any "
    "text that contains a line break.",
    INNER_WHITESPACE: "Replaced the whitespace inside {:,} token{s} with _, such as {}.",
}


@dataclass
class ReadDiagnostics:
    """A count and the first few examples per topic."""

    topics: Manifest = field(default_factory=dict)

    def add(self, topic: str, *examples: str, count: int = 1) -> None:
        if count:
            entry = self.topics.setdefault(topic, {"count": 0, "examples": []})
            entry["count"] += count
            unique_examples = list(dict.fromkeys([*entry["examples"], *examples]))
            entry["examples"] = unique_examples[: _get_max_examples(topic) + 1]

    def get_count(self, topic: str) -> int:
        return self.topics.get(topic, {"count": 0})["count"]

    @classmethod
    def merge(cls, parts: Iterable[Manifest]) -> "ReadDiagnostics":
        diagnostics = cls()
        for topics in parts:
            for topic, entry in topics.items():
                diagnostics.add(topic, *entry["examples"], count=entry["count"])
        return diagnostics

    def log_diagnostics(self, log_message: Callable[[str], None]) -> None:
        """Skipped input is logged as a warning, so that it is shown when progress is disabled."""
        size = f"{format_amount(self.get_count(TEXT_BYTES))}B of text"
        if topics := self._list_topics(FORMAT_TOPIC_PREFIX):
            file_counts = (
                self._format_count(t, f"{t.removeprefix(FORMAT_TOPIC_PREFIX)} file") for t in topics
            )
            log_message(f"Read {', '.join(file_counts)}: {size}")
        elif self.get_count(TEXT_BYTES):
            log_message(f"Read {size} from Python")
        if UNWRAPPED in self.topics:
            text_count = self._format_count(UNWRAPPED, "hard-wrapped text")
            log_message(f"Joined the lines of {text_count}: {self._format_examples(UNWRAPPED)}")
        if EMPTY in self.topics:
            record_count = self._format_count(EMPTY, "record")
            log_message(f"No text in {record_count} of {self._format_examples(EMPTY)}")
        for line in self.format_ignored_files(IGNORED):
            log_message(line)
        for line in self.format_ignored_files(UNSUPPORTED_FORMAT):
            hint = ". Pass --corpus-format text to count it" * ("HTML" in line.partition(":")[0])
            logging.getLogger("lexwalk").warning("%s", escape_controls(line + hint))
        for topic, template in _WARNING_TEMPLATES.items():
            if count := self.get_count(topic):
                message = template.format(count, self._format_examples(topic), s="s" * (count > 1))
                logging.getLogger("lexwalk").warning("%s", escape_controls(message))

    def format_ignored_files(self, *prefixes: str) -> Iterator[str]:
        for topic in self._list_topics(*prefixes):
            reason = topic.partition(" ")[2]
            yield f"Ignored {self.get_count(topic):,} ({reason}): {self._format_examples(topic)}"

    def _list_topics(self, *prefixes: str) -> list[str]:
        return sorted(topic for topic in self.topics if topic.startswith(prefixes))

    def _format_count(self, topic: str, noun: str) -> str:
        return f"{self.get_count(topic):,} {noun}{'s' * (self.get_count(topic) > 1)}"

    def _format_examples(self, topic: str) -> str:
        examples, limit = self.topics[topic]["examples"], _get_max_examples(topic)
        return ", ".join(examples[:limit]) + " and more" * (len(examples) > limit)


def _get_max_examples(topic: str) -> int:
    return 100 if topic.startswith(UNSUPPORTED_FORMAT) else 8

"""Workflow files and test sets for the synthetic topical corpus."""

from itertools import permutations
from textwrap import dedent

from tests.support import TOPIC_COUNT


def write_test_sets(directory):
    """Words of one topic are similar, and an analogy maps one topic to another."""
    directory.mkdir(exist_ok=True)
    pairs = [
        f"t{topic}w{rank} t{(topic + rank % 2) % TOPIC_COUNT}w{rank + 1} {9 - 8 * (rank % 2)}"
        for topic in range(TOPIC_COUNT)
        for rank in range(0, 66, 3)
    ]
    (directory / "topics.txt").write_text("\n".join(pairs))
    lines = []
    for section, ranks in (("common", (0, 1)), ("gram1-rare", (2, 30))):
        lines.append(f": {section}")
        for source_topic, target_topic in permutations(range(TOPIC_COUNT), 2):
            lines.append(
                " ".join(
                    f"t{topic}w{rank}" for topic in (source_topic, target_topic) for rank in ranks
                )
            )
    (directory / "moves.txt").write_text("\n".join(lines))
    return directory


def write_workflow(directory, text, name="study.yaml"):
    (directory / name).write_text(dedent(text), encoding="utf-8")
    return directory / name

"""Measure the default's subwords and stability. Nothing here is timed."""

import argparse
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import lexwalk
from benchmarks.quality import compute_mean_of_nine
from lexwalk.cli.tables import print_table
from lexwalk.evaluation.stability import measure_neighbour_overlap
from lexwalk.vectors.word_vectors import WordVectors

_MIN_COUNT = 10
_HELD_OUT_COUNT = 1000
_DROPPED_FRACTION = 0.01


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.subwords", description=__doc__)
    parser.add_argument("check", choices=("stability", "shuffled", "held-out"))
    parser.add_argument("corpus", type=Path, help="the output of `prepare`")
    parser.add_argument("--data", type=Path, help="test sets, for `shuffled`")
    options = parser.parse_args()
    lines = options.corpus.read_text(encoding="utf-8").splitlines()
    with tempfile.TemporaryDirectory(prefix="lexwalk-benchmark-") as name:
        directory = Path(name)
        if options.check == "stability":
            print(f"Shared neighbours of ten: {measure_stability(lines, directory):.2f}")
        elif options.check == "shuffled":
            print_table(score_shuffled_spellings(lines, directory, options.data))
        else:
            print_table(rank_held_out_words(lines, directory))


def train_default(lines: list[str], run: Path, **settings: Any) -> WordVectors:
    return lexwalk.train(lines, run, tokenizer="whitespace", min_count=_MIN_COUNT, **settings)


def measure_stability(lines: list[str], directory: Path) -> float:
    """The overlap with a model that has another seed and fewer lines."""
    generator = random.Random(0)
    kept_lines = [line for line in lines if generator.random() >= _DROPPED_FRACTION]
    models = (
        train_default(lines, directory / "a"),
        train_default(kept_lines, directory / "b", seed=1),
    )
    return measure_neighbour_overlap(*models)


def score_shuffled_spellings(lines: list[str], directory: Path, data: Path) -> list[list[str]]:
    """Trains with the vocabulary's spellings permuted, and scores with the true ones."""
    words = _list_vocabulary(lines)
    spellings = dict(zip(words, random.Random(0).sample(words, len(words)), strict=True))
    true_words = {spelling: word for word, spelling in spellings.items()}
    table, lines = [["", "Google", "MSR", "Mean of nine"]], _rename_words(lines, spellings)
    for name, subwords in (("default", True), ("no-subwords", False)):
        model = train_default(lines, directory, name=name, subwords=subwords)
        restored_model = WordVectors([true_words[word] for word in model.words], model.array)
        scores = lexwalk.evaluate(restored_model, data)
        totals = {
            s["dataset"]: s["score"]
            for s in scores
            if s["metric"] == "3cosadd" and s["section"] == "all"
        }
        mean_of_nine = compute_mean_of_nine(scores)
        table.append(
            [name, f"{totals['Google']:.1%}", f"{totals['MSR']:.1%}", f"{mean_of_nine:.3f}"]
        )
    return table


def rank_held_out_words(lines: list[str], directory: Path) -> list[list[str]]:
    """Hides the spellings of some words from training, by renaming them to single ideographs."""
    words = random.Random(0).sample(_list_vocabulary(lines), _HELD_OUT_COUNT)
    aliases = {word: chr(0x20000 + index) for index, word in enumerate(words)}
    lines, corpus_path, model_path = (
        _rename_words(lines, aliases),
        directory / "text",
        directory / "bin",
    )
    corpus_path.write_text("\n".join(lines), encoding="utf-8")
    peer_command = [
        sys.executable,
        "-m",
        "benchmarks.peers.fast_text",
        corpus_path,
        model_path,
        "2",
    ]
    subprocess.run(peer_command, check=True)
    models = {
        "Lexwalk": train_default(lines, directory / "run"),
        "fastText": lexwalk.load(model_path),
    }
    table = [["", "Median rank", "MRR"]]
    for name, model in models.items():
        ranks = rank_trained_vectors(model, aliases)
        table.append([name, f"{np.median(ranks):.0f}", f"{np.mean(1 / ranks):.3f}"])
    return table


def rank_trained_vectors(model: WordVectors, aliases: dict[str, str]) -> np.ndarray:
    """The rank of each alias among the neighbours of the vector from its word's spelling."""
    cosines = model.get_vectors(aliases) @ model.array.T / model.lengths.clip(1e-9)
    own_cosines = cosines[range(len(aliases)), list(map(model.find, aliases.values()))]
    return np.sum(cosines >= own_cosines[:, None], axis=1)


def _list_vocabulary(lines: list[str]) -> list[str]:
    counts = Counter(word for line in lines for word in line.split())
    return sorted(word for word, count in counts.items() if count >= _MIN_COUNT)


def _rename_words(lines: list[str], names: dict[str, str]) -> list[str]:
    return [" ".join([names.get(word, word) for word in line.split()]) for line in lines]


if __name__ == "__main__":
    main()

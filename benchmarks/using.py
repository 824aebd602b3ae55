"""Time evaluation, loading a word2vec text file, `similar` and `get_vectors`, beside gensim."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import lexwalk
from benchmarks.measure import LEXWALK, Command, Cost, measure_command
from benchmarks.unknown_words import measure_unknown_words
from lexwalk.cli.tables import print_table
from lexwalk.evaluation.datasets import load_datasets
from lexwalk.evaluation.items import Dataset, SimilaritySet

_GENSIM = [sys.executable, "-m", "benchmarks.peers.keyed_vectors"]
_LOAD_TEXT = [
    sys.executable,
    "-c",
    "import lexwalk, sys; print(len(lexwalk.load(sys.argv[1]).array))",
]
# Rounding may order two nearly equal cosines differently.
_SCORE_TOLERANCE = 1e-6


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.using", description=__doc__)
    parser.add_argument("run", type=Path, help="a run with one model")
    parser.add_argument("--data", type=Path, required=True, help="a directory of test sets")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each tool (default: 3)")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as path:
        directory = Path(path)
        jobs = _prepare_jobs(options.run.resolve(), options.data, directory)
        rows = [
            _format_row(name, _measure_costs(commands, directory, options.repeat))
            for name, commands in jobs.items()
        ]
        difference = _compute_max_difference(directory)
    if (vectors := lexwalk.load(options.run)).subwords is not None:
        seconds = measure_unknown_words(vectors, options.repeat)
        cells = [f"{duration:.2f} s" for duration in seconds]
        rows.append(["Unknown words", *cells, f"{seconds[1] / seconds[0]:.1f}x"])
    print_table([["", "Lexwalk", "gensim", "Speed"], *rows])
    print(f"The largest difference between a score and gensim's is {difference:.2g}.")
    return int(difference > _SCORE_TOLERANCE)


def _prepare_jobs(
    run: Path, data_directory: Path, directory: Path
) -> dict[str, tuple[Command, Command]]:
    """Each tool reads the vectors in its fastest format, except where the text file is timed."""
    vectors = lexwalk.load(run)
    print(vectors, file=sys.stderr)
    vectors.to_gensim().save(str(directory / "keyed"))
    lexwalk.export(vectors, directory / "vectors.txt", "word2vec")
    files = [
        _write_for_gensim(dataset, directory / str(i))
        for i, dataset in enumerate(load_datasets(data_directory))
    ]
    # `data_directory` may contain duplicate sets, so both tools read the converted files.
    data_flags = [argument for file in files for argument in ("--data", file)]
    word = vectors.words[len(vectors) // 2]
    return {
        "Evaluate": (
            Command([*LEXWALK, "evaluate", str(run), *data_flags, "--json"], stdout="lexwalk.json"),
            Command([*_GENSIM, "evaluate", "keyed", *files], stdout="gensim.json"),
        ),
        "Load text": (
            Command([*_LOAD_TEXT, "vectors.txt"]),
            Command([*_GENSIM, "load", "vectors.txt"]),
        ),
        "Similar": (
            Command([*LEXWALK, "similar", str(run), "--", word]),
            Command([*_GENSIM, "similar", "keyed", word]),
        ),
    }


def _write_for_gensim(dataset: Dataset, stem: Path) -> str:
    """gensim needs tabs between pairs' fields, and a section header before the questions."""
    if isinstance(dataset, SimilaritySet):
        file = stem.with_suffix(".pairs")
        lines = ["\t".join(map(str, pair)) for pair in dataset.pairs]
    else:
        file = stem.with_suffix(".analogies")
        lines = [": all", *(" ".join(question[:4]) for question in dataset.questions)]
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return str(file)


def _measure_costs(
    commands: tuple[Command, Command], directory: Path, repeat_count: int
) -> list[tuple[Cost, ...]]:
    """The runs are interleaved, so that background load affects both tools equally."""
    runs = [
        [measure_command(command, directory) for command in commands] for _ in range(repeat_count)
    ]
    return list(zip(*runs, strict=True))


def _format_row(name: str, tool_costs: list[tuple[Cost, ...]]) -> list[str]:
    seconds = [median(cost.seconds for cost in costs) for costs in tool_costs]
    peaks = [max(cost.peak_bytes for cost in costs) for costs in tool_costs]
    cells = [
        f"{duration:.2f} s, {peak / 1e6:,.0f} MB"
        for duration, peak in zip(seconds, peaks, strict=True)
    ]
    return [name, *cells, f"{seconds[1] / seconds[0]:.1f}x"]


def _compute_max_difference(directory: Path) -> float:
    lexwalk_records, gensim_scores = (
        json.loads((directory / name).read_bytes()) for name in ("lexwalk.json", "gensim.json")
    )
    lexwalk_scores = [
        record["score"]
        for record in lexwalk_records
        if record["section"] == "all" and record["metric"] != "3cosmul"
    ]
    return max(
        abs(score - gensim_score)
        for score, gensim_score in zip(lexwalk_scores, gensim_scores, strict=True)
    )


if __name__ == "__main__":
    sys.exit(main())

"""Print how a corpus's strings, words and cells grow, to compare synthetic text with real text."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import lexwalk

TOKEN_COUNTS = [1_000_000, 4_000_000, 16_000_000, 64_000_000]


def measure_growth(
    files: Sequence[Path], token_counts: Sequence[int]
) -> Iterator[tuple[int, int, int]]:
    """Distinct strings, and the words and cells for `min_count=10` and a flat window of 10."""
    for token_count in token_counts:
        with tempfile.TemporaryDirectory(prefix="lexwalk-growth-") as directory:
            path, run = Path(directory, "prefix.txt"), Path(directory, "run")
            with path.open("wb") as prefix_file:
                prefix_file.writelines(_read_first_lines(files, token_count))
            settings: dict[str, Any] = {"tokenizer": "whitespace", "progress": False}
            string_count = lexwalk.count(path, run, min_count=1, window=1, **settings).shape[0]
            counts = lexwalk.count(path, run, min_count=10, window=10, name="ten", **settings)
            yield string_count, counts.shape[0], counts.cells


def _read_first_lines(files: Sequence[Path], token_count: int) -> Iterator[bytes]:
    for file in files:
        with file.open("rb") as lines:
            for line in lines:
                yield line
                if (token_count := token_count - line.count(b" ") - 1) <= 0:
                    return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="the output of `prepare`")
    parser.add_argument("--sizes", type=int, nargs="+", default=TOKEN_COUNTS)
    options = parser.parse_args()
    print("| Tokens | Strings | Words | Cells |\n|---|---|---|---|")
    for token_count, row in zip(
        options.sizes, measure_growth(options.files, options.sizes), strict=True
    ):
        print("|", " | ".join(f"{number:,}" for number in (token_count, *row)), "|", flush=True)


if __name__ == "__main__":
    main()

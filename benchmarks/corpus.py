"""Input corpora for the benchmarks."""

import bz2
import gzip
import lzma
import random
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TOKEN = re.compile(r"[^\W_]+")


def prepare_corpus(raw_files: Sequence[Path], output_path: Path) -> None:
    """Write the lower-cased runs of letters and digits, so that all tools read equal tokens."""
    with output_path.open("x", encoding="utf-8", newline="\n") as stream:
        for path in raw_files:
            opener = _OPENERS.get(path.suffix, open)
            with opener(path, "rt", encoding="utf-8", newline="\n") as lines:
                for line in lines:
                    if tokens := _TOKEN.findall(line.lower()):
                        stream.write(" ".join(tokens) + "\n")


def concatenate_files(files: Sequence[Path], output_path: Path) -> Path:
    """The peers accept only a single file."""
    if len(files) == 1:
        return files[0]
    with output_path.open("wb") as output:
        for file in files:
            with file.open("rb") as part:
                shutil.copyfileobj(part, output)
    return output_path


def write_warm_up_text(path: Path) -> Path:
    """Write a small text with enough frequent words for 300 dimensions."""
    rng = random.Random(0)
    words = [f"w{rank}" for rank in range(800)]
    weights = [1 / (rank + 20) for rank in range(len(words))]
    lines = (" ".join(rng.choices(words, weights, k=50)) + "\n" for _ in range(1200))
    path.write_text("".join(lines), encoding="utf-8", newline="\n")
    return path

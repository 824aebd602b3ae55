"""Trains vectors on the docstrings of the installed packages, and prints some neighbours."""

import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("dask", "distributed", "numba", "numpy", "scipy", "sklearn", "zarr")
DOCSTRING_PATTERN = re.compile(r':\n\s*r?"""(.*?)"""', re.DOTALL)


def extract_paragraphs(package: str) -> Iterator[str]:
    for source in sorted(Path(find_spec(package).origin).parent.rglob("*.py")):
        for docstring in DOCSTRING_PATTERN.findall(source.read_text("utf-8", errors="replace")):
            prose_blocks = (text for text in re.split(r"\n\s*\n", docstring) if ">>>" not in text)
            yield from (" ".join(text.split()) for text in prose_blocks)


def run_lexwalk(command: str, directory: str) -> None:
    print(f"lexwalk {command}", flush=True)
    subprocess.run(
        [sys.executable, "-m", "lexwalk", *shlex.split(command)], cwd=directory, check=True
    )


if __name__ == "__main__":
    paragraphs = dict.fromkeys(text for package in PACKAGES for text in extract_paragraphs(package))
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "docstrings.txt").write_text("\n".join(paragraphs), "utf-8")
        run_lexwalk("train docstrings.txt -o run", directory)
        run_lexwalk("similar run eigenvalues worker --top 2", directory)

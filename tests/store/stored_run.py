"""Archives a release's minimal run: `python -m tests.store.stored_run ARCHIVE.zip`.

The archive of a published release is never regenerated.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import lexwalk
from tests.support import generate_topical_text, override_layout

METHODS = ("lexvec-als", "lexvec", "ppmi-svd")
COUNTS_NAME, WINDOW = "near", 2


def create_archive(archive_path):
    """Archives a run with its corpus, and with its vectors as this release reads them."""
    with tempfile.TemporaryDirectory() as temp_directory, override_layout(band_rows=16):
        directory = Path(temp_directory)
        corpus_path, run = directory / "text.txt", directory / "run"
        corpus_path.write_text(
            generate_topical_text(words=24, lines=60).replace("t0w0", "naïve"), "utf-8"
        )
        lexwalk.count(corpus_path, run, name=COUNTS_NAME, window=WINDOW)
        arrays = {
            method: lexwalk.train(corpus_path, run, method=method, dim=3, subsample=0).array
            for method in METHODS
        }
        np.savez(directory / "vectors.npz", **arrays)
        for lease_path in run.glob("claims/*/zarr.json"):
            shutil.rmtree(lease_path.parent)  # The lease contains the hostname.
        shutil.make_archive(archive_path.removesuffix(".zip"), "zip", directory)


if __name__ == "__main__":
    create_archive(sys.argv[1])

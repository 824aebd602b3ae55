"""Generate the input files of the manual's examples from one small synthetic corpus."""

import gzip
import hashlib
import json
import shutil
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd

from lexwalk.api import fetching
from lexwalk.evaluation import known_sets
from lexwalk.evaluation.set_files import read_datasets
from lexwalk.evaluation.sources import Source
from tests.docs.pages import ROOT
from tests.support import generate_topical_text

WORDS = ["king", "queen", "man", "woman", "river", "valley", "the", "a"]
TEST_SETS = {
    "EN-WS-353-ALL.txt": "king queen 9\nriver valley 7\nman river 2\nwoman valley 1\n",
    "questions-words.txt": ": family\nman king woman queen\nking man queen woman\n",
}


def write_samples(directory):
    text = generate_topical_text(words=400, lines=1500)
    for topic, word in enumerate(WORDS):
        text = text.replace(f"t{topic}w0", word)
    lines = text.splitlines()
    records = "\n".join(json.dumps({"text": line}) for line in lines)
    text_paths = ("corpus.txt", "corpus/a.txt", "books/a.txt", "cache/text8")
    files = {
        **dict.fromkeys(text_paths, text.encode()),
        "c4/a.json.gz": gzip.compress(records.encode()),
        "fineweb/2024/a.parquet": pd.DataFrame({"text": lines}).to_parquet(),
        "reviews.csv": pd.DataFrame({"café": 1, "body": lines}).to_csv().encode("cp1252"),
        "words.txt": "\n".join(sorted(set(text.split()))).encode(),
        **_build_glove_files(lines),
    }
    for name, rows in TEST_SETS.items():
        files[f"eval/{name}"] = files[f"cache/eval/{name}"] = rows.encode()
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    for directory_name in ("cluster", "workflows"):
        shutil.copytree(ROOT / directory_name, directory / directory_name)
    shutil.copy(ROOT / "cluster" / "slurm.yaml", directory)


def stub_downloads(directory, monkeypatch):
    """Patch the expected checksums to match the cached samples, so that nothing is downloaded."""
    sources = [
        Source(name, hashlib.sha256(rows.encode()).hexdigest(), name)
        for name, rows in TEST_SETS.items()
    ]
    text8 = (directory / "cache" / "text8").read_bytes()
    monkeypatch.setenv("LEXWALK_CACHE", str(directory / "cache"))
    monkeypatch.setattr(fetching, "STANDARD_SETS", sources)
    monkeypatch.setattr(fetching, "TEXT8_MD5", hashlib.md5(text8).hexdigest())
    for file_name, name in zip(TEST_SETS, ("WS-353", "Google"), strict=True):
        (dataset,) = read_datasets(directory / "eval" / file_name)
        fingerprint = known_sets.compute_set_fingerprint(dataset, ignore_case=True)
        monkeypatch.setitem(known_sets.NAME_BY_FINGERPRINT, fingerprint, name)


def _build_glove_files(lines):
    sentences = [line.split() for line in lines]
    frequencies = Counter(word for sentence in sentences for word in sentence).most_common()
    word_ids = {word: rank for rank, (word, _) in enumerate(frequencies, 1)}
    pairs = [(word_ids[a], word_ids[b]) for sentence in sentences for a, b in pairwise(sentence)]
    cells = Counter(pairs) + Counter((b, a) for a, b in pairs)
    records = np.array([(*pair, count) for pair, count in cells.items()], "<i4,<i4,<f8")
    return {
        "vocab.txt": "".join(f"{word} {count}\n" for word, count in frequencies).encode(),
        "cooccurrence.bin": records.tobytes(),
    }

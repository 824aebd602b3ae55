import gzip
import json
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import pytest

import lexwalk
from lexwalk.methods.registry import METHODS
from lexwalk.settings.fields import format_option
from lexwalk.store.directory import Directory
from tests.support import SMALL_BLOCKS, override_layout

SETTINGS = {
    "walk": {"method": "walk", "dim": 12},
    "ppmi": {"method": "ppmi-svd", "dim": 12, "vectors": "w+c"},
    "lexvec": {"method": "lexvec", "dim": 12, "epochs": 2},
    "glove": {"method": "glove", "dim": 12, "epochs": 2, "walk_alpha": 0.5, "walk_words": 300},
    "sgns": {"method": "sgns", "dim": 12, "epochs": 1},
    "norm": {"method": "squared-norm", "dim": 12, "epochs": 2},
    "als": {"method": "lexvec-als", "dim": 12},
    "pmi": {"method": "pmi-svd", "dim": 12},
    "mi": {"method": "lexvec-mi", "dim": 12, "epochs": 2},
    "si": {"method": "lexvec-si", "dim": 12, "epochs": 2},
}
KILL_POINTS = [
    ("walk", r"/tokens-\w+/\d+$", 5),
    ("walk", r"/tokens-\w+/\d+/1$", 1),
    ("walk", r"/vocabulary-\w+/partitions/\d+$", 2),
    ("walk", r"/vocabulary-\w+$", 1),
    ("walk", r"/level-0/\d+$", 11),
    ("walk", r"/level-1/\d+$", 1),
    ("walk", r"/level-2$", 1),
    ("walk", r"/marginals-\w+/bands/\d+$", 2),
    ("walk", r"/tiles-\w+/\d+$", 2),
    ("walk", r"/walk_steps-\w+/\d+$", 4),
    ("walk", r"/walk_pmi-\w+/\d+$", 4),
    ("walk", r"/scratch-2/product/\d+$", 2),
    ("walk", r"/step-3/\d+$", 2),
    ("walk", r"/left/\d+$", 2),
    ("walk", r"/vectors-\w+/chunks/\d+$", 1),
    ("ppmi", r"/pmi-\w+/\d+$", 1),
    ("ppmi", r"/transposed_pmi-\w+/\d+$", 1),
    ("ppmi", r"/scratch-2/half/\d+$", 1),
    ("ppmi", r"/svd_contexts-\w+/rows/\d+$", 1),
    ("lexvec", r"/work/source/ppmi/\d+$", 2),
    ("lexvec", r"/rounds/1-0/pieces-0/\d+$", 1),
    ("lexvec", r"/checkpoints/\d+-\d+$", 3),
    ("si", r"/pairs-\w+/f/\d+$", 2),
    ("si", r"/pairs-\w+/f/pieces-0$", 1),
    ("si", r"/checkpoints/\d+-\d+/\d+$", 7),
    ("si", r"/readout/\d+$", 1),
    ("glove", r"/walked-\w+/\d+$", 2),
    ("glove", r"/checkpoints/\d+-\d+$", 3),
    ("als", r"/half-3/\d+$", 1),
    ("pmi", r"/step-2/\d+$", 1),
    ("mi", r"/checkpoints/\d+-\d+$", 3),
    ("sgns", r"/checkpoints/\d+-\d+$", 3),
    ("norm", r"/checkpoints/\d+-\d+$", 3),
]


@pytest.fixture(scope="module")
def sources(corpus, tmp_path_factory):
    """An uncompressed file, and an archive, which can only be read from its start."""
    archive = corpus.with_name("zipped.gz")
    archive.write_bytes(gzip.compress(corpus.read_bytes()[:100_000]))
    return [corpus, archive]


@pytest.fixture(scope="module")
def train_reference(sources, tmp_path_factory):
    @cache
    def train_model(case):
        with override_layout(**SMALL_BLOCKS):
            return lexwalk.train(sources, tmp_path_factory.mktemp("run"), **SETTINGS[case]).array

    return train_model


@pytest.fixture
def completed_paths(monkeypatch):
    """The directories whose manifests are written during a test."""
    paths, write_manifest = [], Directory.write_manifest

    def record_path(directory, manifest):
        paths.append(directory.path)
        return write_manifest(directory, manifest)

    monkeypatch.setattr(Directory, "write_manifest", record_path)
    return paths


def test_every_method_has_a_kill_point():
    assert {SETTINGS[case]["method"] for case, _, _ in KILL_POINTS} == METHODS.keys()


@pytest.mark.slow
@pytest.mark.parametrize(("case", "pattern", "manifest_count"), KILL_POINTS)
def test_killed_run_resumes_to_identical_vectors(
    sources, run, train_reference, small_blocks, completed_paths, case, pattern, manifest_count
):
    flags = " ".join(format_option(*item) for item in SETTINGS[case].items()).split()
    script = [Path(__file__).with_name("kill_in_stage.py"), pattern, str(manifest_count)]
    command = ["train", *sources, "-o", run, *flags, "--workers", "2", "--memory", "4GB"]
    process = subprocess.run([sys.executable, *script, json.dumps(SMALL_BLOCKS), *command])
    assert process.returncode not in (0, 1, 2)
    directories = (path.parent for path in run.resolve().glob("stages/*/**/zarr.json"))
    blocks = [path for path in directories if path.name.isdigit()]
    # A part is atomic, except that each chunk of an archive is a checkpoint.
    finished_paths = {p for p in blocks if not p.parent.name.isdigit() or "tokens-" in p.parts[-3]}
    assert finished_paths

    vectors = lexwalk.train(sources, run, workers=1, memory="500MB", **SETTINGS[case])
    assert not finished_paths & set(completed_paths)
    assert vectors.array.tobytes() == train_reference(case).tobytes()
    assert not list(run.rglob("*.partial"))


def flip_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("corrupt_file", [flip_byte, Path.unlink])
@pytest.mark.parametrize("block", ["counts-*/level-2/0/0/values/c.0", "tokens-*/1/0/ids/c.0"])
def test_corrupt_block_is_rebuilt(
    sources, run, train_reference, small_blocks, caplog, corrupt_file, block
):
    lexwalk.count(sources, run, window=10 if "counts" in block else 1)
    (path,) = run.glob(f"stages/{block}")
    corrupt_file(path)
    vectors = lexwalk.train(sources, run, **SETTINGS["walk"])
    assert vectors.array.tobytes() == train_reference("walk").tobytes()
    assert "being rebuilt" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("corrupt_file", [flip_byte, Path.unlink])
@pytest.mark.parametrize("chunk", ["vectors/c/0/0", "words/c/0"])
def test_corrupt_vectors_raise_and_are_rebuilt(corpus, run, corrupt_file, chunk):
    expected_vectors = lexwalk.train(corpus, run, dim=5)
    corrupt_file(*run.glob(f"stages/vectors-*/{chunk}"))
    with pytest.raises(lexwalk.LexwalkError, match=r"Re(peat|run) the command"):
        lexwalk.load(run)
    assert lexwalk.train(corpus, run, dim=5).array.tobytes() == expected_vectors.array.tobytes()


@pytest.mark.parametrize("command", [lexwalk.count, partial(lexwalk.train, dim=5)])
def test_corrupt_counts_raise_and_are_rebuilt(corpus, run, command):
    command(corpus, run)
    expected_counts = lexwalk.load_counts(run).to_scipy()
    flip_byte(*run.glob("stages/counts-*/level-0/0/0/columns/c.0"))
    with pytest.raises(lexwalk.LexwalkError, match="fails its checksum"):
        lexwalk.load_counts(run).to_scipy()
    command(corpus, run)
    assert (lexwalk.load_counts(run).to_scipy() != expected_counts).nnz == 0

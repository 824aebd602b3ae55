import pickle
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import zarr

import lexwalk
from lexwalk.errors import DamagedStoreError
from lexwalk.store.directory import Directory
from lexwalk.store.published import CHUNK_ROWS, write_vector_chunk
from lexwalk.vectors.word_vectors import WordVectors
from tests.support import generate_topical_text

SETTINGS = {"dim": 4, "min_count": 1, "epochs": 1}


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """A run of three chunks, with its words and vectors as Zarr reads them."""
    directory = tmp_path_factory.mktemp("reference")
    (directory / "text").write_text(generate_topical_text(words=16_000, lines=5000))
    lexwalk.train(directory / "text", directory / "run", **SETTINGS)
    group = zarr.open_group(*directory.glob("run/stages/vectors-*"), mode="r")
    assert 2 * CHUNK_ROWS < group["words"].shape[0] <= 3 * CHUNK_ROWS
    return directory / "run", WordVectors(group["words"][:].tolist(), group["vectors"][:])


@pytest.fixture
def expected_vectors(reference_run, run):
    """Copy the reference run to `run`, and return its vectors."""
    shutil.copytree(reference_run[0], run)
    return reference_run[1]


def get_vectors_stage(run):
    (directory,) = run.glob("stages/vectors-*")
    return directory


@pytest.mark.slow
def test_chunks_are_read_lazily(run, expected_vectors):
    (get_vectors_stage(run) / "vectors/c/1/0").unlink()
    vectors = lexwalk.load(run)
    assert vectors.words == expected_vectors.words
    assert "4 dimensions" in vectors._repr_html_()
    np.testing.assert_array_equal(vectors[vectors.words[-1]], expected_vectors.array[-1])
    for read_vectors in (lambda: vectors.array, lambda: vectors[vectors.words[CHUNK_ROWS]]) * 2:
        with pytest.raises(DamagedStoreError, match="c/1/0 is missing"):
            read_vectors()


@pytest.mark.parametrize(
    ("file", "old_bytes", "new_bytes"),
    [
        ("vectors/zarr.json", b"4096", b"2048"),
        ("vectors/zarr.json", b"{", b""),
        ("vectors/c/2/0", b"\xc0", b"\0"),
    ],
)
def test_corrupt_run_aborts_export_without_output(
    run, expected_vectors, tmp_path, file, old_bytes, new_bytes
):
    path = get_vectors_stage(run) / file
    path.write_bytes(path.read_bytes().replace(old_bytes, new_bytes))
    with pytest.raises(DamagedStoreError):
        lexwalk.export(run, tmp_path / "out", "word2vec")
    assert list(tmp_path.iterdir()) == [run]


def test_export_does_not_cache_chunks(run, expected_vectors, tmp_path):
    vectors = lexwalk.load(run)
    lexwalk.export(vectors, tmp_path / "out", "word2vec-binary")
    np.testing.assert_array_equal(lexwalk.load(tmp_path / "out").array, expected_vectors.array)
    shutil.rmtree(run)
    with pytest.raises(lexwalk.LexwalkError, match="replaced or deleted"):
        vectors[vectors.words[-1]]


def test_overwrite_invalidates_only_lazily_loaded_vectors(run, expected_vectors):
    lazy_vectors, eager_vectors, payload = (
        lexwalk.load(run),
        lexwalk.load(run),
        pickle.dumps(lexwalk.load(run)),
    )
    trained_vectors = lexwalk.train(None, run, **SETTINGS)
    assert isinstance(eager_vectors.array, np.ndarray)
    lexwalk.train(None, run, overwrite=True, seed=1, **SETTINGS)
    for vectors in (eager_vectors, trained_vectors, pickle.loads(payload)):
        np.testing.assert_array_equal(vectors.array, expected_vectors.array)
    with pytest.raises(lexwalk.LexwalkError, match=r"replaced or deleted.*Load it again"):
        lazy_vectors.similar(lazy_vectors.words[0])


def test_valid_chunk_of_another_model_is_rejected(run, expected_vectors):
    vectors = lexwalk.load(run)
    write_vector_chunk(
        Directory(get_vectors_stage(run)), CHUNK_ROWS, -expected_vectors.array[:CHUNK_ROWS]
    )
    with pytest.raises(DamagedStoreError, match="is not this model's chunk"):
        vectors[vectors.words[CHUNK_ROWS]]


def test_model_without_checksums_is_loaded_eagerly(run, expected_vectors):
    directory = Directory(get_vectors_stage(run))
    directory.write_manifest(
        {key: value for key, value in directory.read_manifest().items() if "checksums" not in key}
    )
    vectors = lexwalk.load(run)
    shutil.rmtree(run)
    np.testing.assert_array_equal(vectors.array, expected_vectors.array)


def test_run_loads_from_url(run, expected_vectors, tmp_path):
    lexwalk.share(run, url := f"memory://{tmp_path.name}/run")
    np.testing.assert_array_equal(lexwalk.load(url).array, expected_vectors.array)


def test_query_imports_no_training_modules(reference_run):
    script = "import lexwalk, sys; lexwalk.load(sys.argv[1]).similar('t0w0'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, reference_run[0]], text=True)
    libraries = {"numba", "dask", "distributed", "zarr", "scipy", "sklearn", "pandas", "pooch"}
    packages = {
        f"lexwalk.{name}" for name in ("methods", "corpus", "counts", "kernels", "execution")
    }
    assert not (libraries | packages) & set(modules.split())


class HtmlTextParser(HTMLParser):
    def __init__(self, value):
        super().__init__()
        self.texts = []
        self.feed(value._repr_html_())

    def handle_data(self, data):
        self.texts.append(data)


def test_html_repr_escapes_words(tmp_path, run):
    (tmp_path / "text").write_text("<b>x</b> &amp; c d <b>x</b>\n" * 9)
    (tmp_path / "<i>.txt").write_text("c d 1\nc &amp; 2\nc absent 3\n")
    vectors = lexwalk.train(tmp_path / "text", run, tokenizer="whitespace", dim=2, subsample=0)
    assert {"<b>x</b>", "&amp;", f"{vectors['c'][0]:.3f}"} <= set(HtmlTextParser(vectors).texts)
    assert "<b>x</b>" in HtmlTextParser(vectors.similar("c")).texts
    assert HtmlTextParser(lexwalk.load_counts(run)).texts[1:5] == [
        "word",
        "frequency",
        "<b>x</b>",
        "18",
    ]
    texts = HtmlTextParser(lexwalk.evaluate(vectors, tmp_path / "<i>.txt")).texts
    dataset, _, _, score = texts[-8:-4]  # The last row is for all pairs.
    assert (dataset, score[-8:]) == ("<i>", "(2 of 3)")

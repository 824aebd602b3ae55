"""Import and export of counts, and training without the corpus."""

import shutil

import numpy as np
import pytest
import scipy.sparse

import lexwalk
from lexwalk.methods.registry import METHODS
from tests.oracles import counting
from tests.support import read_files

RECORD = np.dtype([("row", "<i4"), ("column", "<i4"), ("value", "<f8")])
WORDS = ["rare", "null", "<unk>", "common"]
CELLS = np.array([[0, 1, 0, 0.5], [1, 2, 0, 1 / 3], [0, 0, 0, 7], [0.5, 1 / 3, 7, 40]])


def write_glove(directory, matrix=CELLS, vocabulary="rare 1\nnull 5\n<unk> 5\ncommon 30\n"):
    rows, columns = np.nonzero(matrix)
    records = np.rec.fromarrays([rows + 1, columns + 1, matrix[rows, columns]], RECORD)
    np.random.default_rng(0).permutation(records).tofile(directory / "cooccurrence.bin")
    (directory / "vocab.txt").write_text(vocabulary)
    return directory / "cooccurrence.bin", directory / "vocab.txt"


def test_glove_import_is_sorted_by_frequency(cli, tmp_path, run):
    assert cli("import-counts", *write_glove(tmp_path), "-o", run)[0] == 0
    counts, order = lexwalk.load_counts(run), [3, 2, 1, 0]
    assert counts.words == ["common", "<unk>", "null", "rare"]
    assert counts.frequencies.tolist() == [30, 5, 5, 1]
    np.testing.assert_array_equal(counts.to_scipy().toarray(), CELLS[np.ix_(order, order)])
    truncated_counts = lexwalk.import_counts(*write_glove(tmp_path), run, max_vocab=2)
    assert truncated_counts.to_scipy().toarray().tolist() == [[40, 7], [7, 0]]


def test_export_matches_glove_format(cli, corpus, run, tmp_path):
    lexwalk.count(corpus, run, window=3)
    assert cli("export-counts", run, tmp_path / "out")[0] == 0
    sequences = counting.split_sequences(corpus.read_text())
    words = [line.split()[0] for line in (tmp_path / "out/vocab.txt").read_text().splitlines()]
    records = np.fromfile(tmp_path / "out/cooccurrence.bin", RECORD)
    actual = np.zeros((len(words), len(words)))
    actual[records["row"] - 1, records["column"] - 1] = records["value"]
    np.testing.assert_array_equal(actual, counting.count_cooccurrences(sequences, words, 3))
    assert "new or empty directory" in cli("export-counts", run, tmp_path / "out")[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file_format", "file_name"), [("glove", "cooccurrence.bin"), ("npz", "counts.npz")]
)
def test_round_trip_preserves_every_cell(
    corpus, run, tmp_path, small_blocks, file_format, file_name
):
    counts = lexwalk.count(corpus, run, weighting="harmonic", window=15)
    lexwalk.export_counts(run, output_directory := tmp_path / "out", file_format)
    imported_counts = lexwalk.import_counts(
        output_directory / file_name, output_directory / "vocab.txt", tmp_path / "copy"
    )
    assert imported_counts.words == counts.words
    assert (imported_counts.to_scipy() != counts.to_scipy()).nnz == 0


@pytest.mark.slow
@pytest.mark.parametrize("method", [name for name in METHODS if not METHODS[name].needs_tokens])
def test_imported_counts_give_same_vectors_as_corpus(corpus, run, tmp_path, method):
    settings = {"window": 10, "weighting": "flat", "subsample": 0}
    expected = lexwalk.train(corpus, run, method=method, dim=8, **settings)
    counts = lexwalk.load_counts(run)
    words = dict(zip(counts.words, counts.frequencies, strict=True))
    lexwalk.import_counts(counts.to_scipy(), words, tmp_path / "imported")
    vectors = lexwalk.train(None, tmp_path / "imported", method=method, dim=8)
    if method == "lexvec-als":  # It draws negatives for every token, not for every full window.
        similarities = [(array @ array.T).ravel() for array in (vectors.array, expected.array)]
        assert np.corrcoef(*similarities)[0, 1] > 0.9
    else:
        assert vectors.array.tobytes() == expected.array.tobytes()


@pytest.mark.slow
def test_counts_are_usable_after_tokens_are_deleted(corpus, run, tmp_path):
    initial_vectors = lexwalk.train(corpus, run, method="walk", dim=5, min_count=20)
    expected = lexwalk.train(corpus, tmp_path / "other", method="pmi-svd", dim=5, min_count=20)
    lexwalk.clean(run, "tokens")
    assert np.array_equal(lexwalk.train(None, run, method="pmi-svd", dim=5).array, expected.array)
    initial_files = read_files(run)
    rerun_vectors = lexwalk.train(None, run, method="walk", dim=5, min_count=20)
    assert np.array_equal(rerun_vectors.array, initial_vectors.array)
    assert read_files(run) == initial_files


def test_counts_are_selected_by_name_in_run_with_tokens(cli, corpus, run):
    lexwalk.count(corpus, run)
    lexwalk.import_counts(CELLS, WORDS, run, name="imported")
    assert (
        cli("train", "-o", run, "--counts", "imported", "--method", "pmi-svd", "--dim", 2)[0] == 0
    )
    assert lexwalk.load(run).words == ["common", "<unk>", "null", "rare"]
    assert cli("train", corpus, "-o", run, "--counts", "imported")[0] == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "sgns"}, "sgns needs the text"),
        ({"window": 3}, "--window cannot change counts"),
        ({"dim": 9}, "more than the vocabulary's 4 words"),
    ],
)
def test_unsupported_settings_for_imported_counts_are_rejected(run, settings, message):
    lexwalk.import_counts(CELLS, WORDS, run)
    with pytest.raises(lexwalk.InputError, match=message):
        lexwalk.train(None, run, **{"dim": 2, **settings})


def test_asymmetric_counts_require_symmetrize(run):
    triangle = np.triu(CELLS)
    with pytest.raises(lexwalk.InputError, match=r"not symmetric.*--symmetrize"):
        lexwalk.import_counts(triangle, WORDS, run)
    counts = lexwalk.import_counts(
        triangle, dict(zip(WORDS, [4, 3, 2, 1], strict=True)), run, symmetrize=True
    )
    np.testing.assert_array_equal(counts.to_scipy().toarray(), triangle + triangle.T)


def test_tiny_and_duplicate_cells_preserve_their_values(run):
    matrix = scipy.sparse.coo_matrix(([1e-9, 1e-9, 2e-9, 3], ([0, 0, 1, 0], [1, 1, 0, 0])))
    counts = lexwalk.import_counts(matrix, ["a", "b"], run)
    np.testing.assert_allclose(counts.to_scipy().toarray(), [[3, 2e-9], [2e-9, 0]], rtol=1e-3)


def test_modified_file_is_reimported(tmp_path, run):
    for factor in (3, 6):
        counts = lexwalk.import_counts(*write_glove(tmp_path, factor * CELLS), run)
        assert counts.to_scipy().max() == 40 * factor


@pytest.mark.parametrize(
    ("cells", "words", "message"),
    [
        (CELLS, WORDS[:3], r"must be \(3, 3\)"),
        (-CELLS, WORDS, "is not a count"),
        (CELLS * np.nan, WORDS, "is not a count"),
        (0 * CELLS, WORDS, "contains no counts"),
        (CELLS, ["a", "b", "a", "c"], "has 'a' 2 times"),
        (CELLS, ["a", "b", "new york", "c"], "is not a valid word"),
        (CELLS, dict.fromkeys(WORDS, 0.5), "non-negative integers"),
    ],
)
def test_invalid_matrix_or_vocabulary_is_rejected(run, cells, words, message):
    with pytest.raises(lexwalk.InputError, match=message):
        lexwalk.import_counts(cells, words, run)


@pytest.mark.parametrize(
    ("removed_bytes", "message"), [(5, "not a complete file"), (48, "not symmetric")]
)
def test_truncated_file_is_rejected(tmp_path, run, removed_bytes, message):
    cells_path, vocabulary_path = write_glove(tmp_path)
    cells_path.write_bytes(cells_path.read_bytes()[:-removed_bytes])
    with pytest.raises(lexwalk.InputError, match=message):
        lexwalk.import_counts(cells_path, vocabulary_path, run)
    with pytest.raises(lexwalk.InputError, match="save_npz"):
        lexwalk.import_counts(
            shutil.copy(cells_path, tmp_path / "counts.npz"), vocabulary_path, run
        )


def test_mismatched_vocabulary_is_rejected(tmp_path, run):
    with pytest.raises(lexwalk.InputError, match="refers to word 4, and the vocabulary has 3"):
        lexwalk.import_counts(*write_glove(tmp_path, vocabulary="a 3\nb 2\nc 1\n"), run)
    with pytest.raises(lexwalk.InputError, match="cells for 4 words, and the vocabulary has 5"):
        lexwalk.import_counts(*write_glove(tmp_path, vocabulary="word\na\nb\nc\nd\n"), run)


def test_corrupt_imported_counts_are_reported_and_reimported(run):
    lexwalk.import_counts(CELLS, WORDS, run)
    next(run.glob("stages/counts-*/level-0/0/0/values/c.0")).unlink()
    with pytest.raises(lexwalk.LexwalkError, match=r"c\.0 is missing\. Import"):
        lexwalk.train(None, run, dim=2, method="pmi-svd")
    assert lexwalk.import_counts(CELLS, WORDS, run).to_scipy().sum() == pytest.approx(CELLS.sum())


def test_glob_matching_several_files_is_rejected(run, tmp_path):
    for part in "ab":
        scipy.sparse.save_npz(tmp_path / f"{part}.npz", scipy.sparse.csr_matrix(np.ones((2, 2))))
    with pytest.raises(lexwalk.InputError, match="is 2 files"):
        lexwalk.import_counts(tmp_path / "*.npz", ["x", "y"], run)


def test_npy_content_and_64_bit_overflow_are_rejected(run, tmp_path):
    with (tmp_path / "dense.npz").open("wb") as file:
        np.save(file, np.ones((2, 2)))
    with pytest.raises(lexwalk.InputError, match="not a valid file from scipy"):
        lexwalk.import_counts(tmp_path / "dense.npz", ["x", "y"], run)
    (tmp_path / "words.txt").write_text("x 9E19\ny 1")
    with pytest.raises(lexwalk.InputError, match="line 1"):
        lexwalk.import_counts(np.ones((2, 2)), tmp_path / "words.txt", run)

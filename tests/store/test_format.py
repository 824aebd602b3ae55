import json
import re
from pathlib import Path

import numpy as np
import pytest
import zarr

import lexwalk
from lexwalk.errors import DamagedStoreError
from lexwalk.store.directory import Directory


@pytest.mark.slow
def test_zarr_and_lexwalk_read_equal_arrays(corpus, run):
    vectors = lexwalk.train(corpus, run, method="walk", dim=5)
    lexwalk.train(corpus, run, method="ppmi-svd", dim=5, vectors="w+c")
    root = zarr.open_group(run, mode="r")
    arrays = {name: node for name, node in root.members(None) if isinstance(node, zarr.Array)}
    metadata = [json.loads(path.read_text()) for path in run.rglob("zarr.json")]
    assert len(arrays) == sum(node["node_type"] == "array" for node in metadata)
    for name, array in arrays.items():
        assert array.metadata.codecs[-1].to_dict()["name"] == "crc32c"
        if not name.startswith("stages/vectors-"):
            np.testing.assert_array_equal(array[...], Directory(run).read(name), strict=True)
    vectors_group = root["stages"][root["models/walk"].attrs["vectors"]]
    assert vectors_group["words"][:].tolist() == vectors.words
    np.testing.assert_array_equal(vectors_group["vectors"][:], vectors.array)


@pytest.mark.parametrize("shape", [(0,), (3, 0), (4,), (2, 3)])
def test_zero_and_empty_arrays_round_trip(tmp_path, shape):
    Directory(tmp_path).write(block=np.zeros(shape, np.uint16))
    assert Directory(tmp_path).read("block").shape == shape
    assert zarr.open_array(tmp_path / "block").shape == shape


@pytest.mark.parametrize("name", ["c.0", "zarr.json"])
def test_truncated_file_raises(tmp_path, name):
    Directory(tmp_path).write(block=np.zeros(100))
    path = tmp_path / "block" / name
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(DamagedStoreError):
        Directory(tmp_path).read("block")


@pytest.mark.slow
def test_documented_example_reads_vectors_and_counts(corpus, run, small_blocks, monkeypatch):
    counts = lexwalk.count(
        corpus, run, name="mine", window=3, weighting="harmonic", positional=True
    )
    vectors = lexwalk.train(corpus, run, method="walk", dim=5)
    document = (Path(__file__).parents[2] / "docs" / "store-format.md").read_text("utf-8")
    monkeypatch.chdir(run.parent)
    exec("".join(re.findall(r"```python\n(.*?)```", document, re.DOTALL)), namespace := {})
    assert (namespace["words"], namespace["counted_words"]) == (vectors.words, counts.words)
    np.testing.assert_array_equal(namespace["vectors"], vectors.array)
    np.testing.assert_array_equal(namespace["frequencies"], counts.frequencies)
    np.testing.assert_allclose(namespace["counts"].toarray(), counts.to_scipy().toarray(), 1e-12)

"""A power loss is simulated by truncating files that had no fsync, as ext4 and XFS may."""

import os

import pytest

import lexwalk
from lexwalk.store.directory import Directory

pytestmark = pytest.mark.slow


@pytest.fixture
def unsynced_lister(monkeypatch):
    synced_keys, fsync = set(), os.fsync

    def get_file_key(stat_result):
        return stat_result.st_ino, stat_result.st_mtime_ns

    def record_fsync(descriptor):
        fsync(descriptor)
        synced_keys.add(get_file_key(os.fstat(descriptor)))

    def list_unsynced_files(directory):
        files = (path for path in sorted(directory.rglob("*")) if path.is_file())
        return [path for path in files if get_file_key(path.stat()) not in synced_keys]

    monkeypatch.setattr(os, "fsync", record_fsync)
    return list_unsynced_files


def test_overwritten_model_is_durable_after_power_loss(corpus, run, unsynced_lister):
    lexwalk.train(corpus, run, dim=4)
    vectors = lexwalk.train(corpus, run, dim=5, overwrite=True)
    for path in unsynced_lister(run):
        path.write_bytes(b"")
    assert lexwalk.load(run).array.tobytes() == vectors.array.tobytes()
    retrained_vectors = lexwalk.train(corpus, run, dim=5, name="retrained")
    assert retrained_vectors.array.tobytes() == vectors.array.tobytes()


@pytest.mark.parametrize("method", ["lexvec-als", "lexvec", "walk"])
@pytest.mark.parametrize("prefix", ["c.", "zarr.json", ""])
def test_unsynced_stages_are_rebuilt_after_power_loss(corpus, run, unsynced_lister, method, prefix):
    expected = lexwalk.train(corpus, run, method=method, dim=5).array.tobytes()
    manifest = (Directory(run) / "models" / method).read_manifest()
    (Directory(run) / "stages" / manifest["vectors"]).remove()
    for path in unsynced_lister(run):
        if path.name.startswith(prefix):
            path.write_bytes(b"")
    assert lexwalk.train(corpus, run, method=method, dim=5).array.tobytes() == expected

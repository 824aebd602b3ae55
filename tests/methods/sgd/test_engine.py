import pytest

import lexwalk
from lexwalk.methods.sgd.engine import Trainer

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("method", ["lexvec", "lexvec-si", "glove", "squared-norm"])
def test_in_memory_shards_equal_checkpointed_shards(
    corpus, tmp_path, small_blocks, monkeypatch, request, method
):
    checkpoint_counts, replace_checkpoint = [], Trainer._replace_checkpoint

    def count_checkpoint(trainer, directory, manifest):
        checkpoint_counts[-1] += 1
        replace_checkpoint(trainer, directory, manifest)

    def train_model(name):
        checkpoint_counts.append(0)
        settings = {"method": method, "dim": 8, "epochs": 2, "workers": 2}
        return lexwalk.train(corpus, tmp_path / name, **settings).array.tobytes()

    monkeypatch.setattr(Trainer, "_replace_checkpoint", count_checkpoint)
    in_memory_vectors = train_model("in_memory")
    request.getfixturevalue("checkpoint_every_superstep")
    assert train_model("checkpointed") == in_memory_vectors
    assert 0 < checkpoint_counts[0] < checkpoint_counts[1]

"""The time and memory metrics in a stage's history."""

import numpy as np
import pytest

import lexwalk
from lexwalk.graph import builder
from lexwalk.methods.publish import VectorsStage
from lexwalk.store.run import Run


def read_history(run, model):
    store = Run(run)
    stage = (store.models / model).read_manifest()["vectors"]
    return (store.stages / stage).read_manifest()["history"]


def list_stage_kinds(entries):
    return [entry["stage"].rpartition("-")[0] for entry in entries]


@pytest.mark.slow
def test_model_history_includes_deleted_stages(corpus, run):
    vectors = lexwalk.train(corpus, run, method="walk", dim=8, eigen_weight=1)
    lexwalk.train(corpus, run, method="walk", dim=8, name="second")
    lexwalk.clean(run)
    walk_history, second_history = read_history(run, "walk"), read_history(run, "second")
    assert list_stage_kinds(walk_history)[:3] == ["tokens", "vocabulary", "counts"]
    assert list_stage_kinds(walk_history)[3:] == [
        "marginals",
        "tiles",
        "walk_steps",
        "walk_pmi",
        "svd",
        "vectors",
    ]
    assert walk_history[:-1] == second_history[:-1]
    assert all(entry["peak_bytes"] > 10**7 and not entry["resumed"] for entry in walk_history)
    lengths = np.linalg.norm(vectors.array, axis=0)
    np.testing.assert_allclose(walk_history[-2]["singular_values"], lengths, rtol=1e-4)


def test_elapsed_time_is_attributed_to_running_stage(corpus, run, monkeypatch):
    clock, build_output = [100.0], VectorsStage.build_output

    def build_and_advance_clock(stage, context, directory):
        clock[0] += 3
        return build_output(stage, context, directory)

    def fail_after_writing(stage, context, directory):
        build_and_advance_clock(stage, context, directory)
        raise ZeroDivisionError

    monkeypatch.setattr(builder, "monotonic", lambda: clock[0])
    monkeypatch.setattr(VectorsStage, "build_output", fail_after_writing)
    with pytest.raises(ZeroDivisionError):
        lexwalk.train(corpus, run, method="pmi-svd", dim=4)
    monkeypatch.setattr(VectorsStage, "build_output", build_and_advance_clock)
    lexwalk.train(corpus, run, method="pmi-svd", dim=4)
    *ancestors, vectors = [
        (entry["seconds"], entry["resumed"]) for entry in read_history(run, "pmi-svd")
    ]
    assert (set(ancestors), vectors) == ({(0, False)}, (3, True))

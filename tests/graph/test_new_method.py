"""A method that consists of one file and one registry line works in every command."""

import json

import numpy as np
import pytest

import lexwalk
from lexwalk.methods.registry import METHODS, Method
from tests.graph.projection_method import ProjectionSettings, create_projection

STAGE_CLASS = "tests.graph.projection_method:ProjectionStage"


@pytest.fixture(autouse=True)
def register_method(monkeypatch):
    monkeypatch.setitem(
        METHODS, "projection", Method("a projection", STAGE_CLASS, ProjectionSettings)
    )


@pytest.mark.slow
def test_train_equals_the_dense_product(cli, corpus, run, small_blocks):
    flags = ["--method", "projection", "--dim", 6, "--power", 0.25]
    assert cli("train", corpus, "-o", run, *flags)[0] == 0
    counts = lexwalk.load_counts(run).to_scipy().toarray()
    expected = counts**0.25 @ create_projection(ProjectionSettings(dim=6), len(counts))
    np.testing.assert_allclose(lexwalk.load(run).array, expected, rtol=1e-3, atol=1e-3)


def test_plan_estimates_its_stage(cli, corpus, run):
    plan = json.loads(cli("plan", corpus, "--method", "projection", "--dim", 6, "--json")[1])
    estimates = {stage["stage"]: stage["disk_bytes"] for stage in plan["stages"]}
    lexwalk.train(corpus, run, method="projection", dim=6)
    sizes = {stage["kind"]: stage["bytes"] for stage in lexwalk.stages(run)}
    assert list(estimates) == ["tokens", "vocabulary", "counts", "projection", "vectors"]
    assert estimates["projection"] == pytest.approx(sizes["projection"], rel=0.3)


def test_workflow_sweeps_its_setting(corpus, run, tmp_path):
    workflow_path = tmp_path / "sweep.yaml"
    workflow_path.write_text("models: [{method: projection, dim: 6, power: [0.5, 1]}]")
    result = lexwalk.run_workflow(workflow_path, corpus, run, report=False)
    assert list(result.models) == ["projection-power=0.5", "projection-power=1"]
    expected = lexwalk.train(corpus, tmp_path / "fresh", method="projection", dim=6, power=1)
    assert lexwalk.load(run, "projection-power=1").array.tobytes() == expected.array.tobytes()

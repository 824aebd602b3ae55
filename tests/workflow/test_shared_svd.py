"""`--svd-dim`: one decomposition for every smaller `--dim`."""

import numpy as np
import pytest

import lexwalk
from lexwalk.api.planning import plan
from lexwalk.methods.resolution import resolve_settings

CASES = [{"method": "walk"}, {"method": "pmi-svd"}, {"method": "ppmi-svd", "vectors": "w+c"}]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["method"])
def test_smaller_dim_reuses_the_leading_columns_of_the_svd(corpus, run, case):
    full_vectors = lexwalk.train(corpus, run, dim=24, **case)
    existing_names = {stage["name"] for stage in lexwalk.stages(run)}
    job_plan = plan(corpus, run, dim=7, svd_dim=24, **case)
    assert [stage.stage for stage in job_plan.stages if stage.done < 1] == ["vectors"]
    truncated_vectors = lexwalk.train(corpus, run, dim=7, svd_dim=24, name="truncated", **case)
    np.testing.assert_array_equal(truncated_vectors.array, full_vectors.array[:, :7])
    assert [
        stage["kind"] for stage in lexwalk.stages(run) if stage["name"] not in existing_names
    ] == ["vectors"]


def test_svd_dim_equal_to_dim_changes_no_parameter():
    parameters = resolve_settings("walk", {"dim": 9}).get_parameters()
    assert "svd_dim" not in parameters
    assert resolve_settings("walk", {"dim": 9, "svd_dim": 9}).get_parameters() == parameters


@pytest.mark.parametrize(
    ("svd_dim", "message"), [(5, "must be at least --dim 9"), (9999, "more than the vocabulary's")]
)
def test_invalid_svd_dim_is_rejected(corpus, run, svd_dim, message):
    with pytest.raises(lexwalk.InputError, match=f"--svd-dim {svd_dim} .*{message}"):
        lexwalk.train(corpus, run, method="pmi-svd", dim=9, svd_dim=svd_dim)

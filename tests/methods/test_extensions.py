"""User-defined association measures, and all-but-the-top."""

import sys
from importlib import import_module

import numpy as np
import pytest

import lexwalk
from lexwalk.settings.user_code import find_association
from tests.corpus.user_modules import UserModules
from tests.oracles import spectral

MEASURES = """
import numpy as np

def compute_root(joint, word, context):
    return 1e4 * np.sqrt(joint / (word * context))

def compute_conditional(joint, word, context):
    return joint / word

def return_nan(joint, word, context):
    return joint * np.nan

def return_scalar(joint, word, context):
    return 1.0
"""
SVD_SETTINGS = {"method": "pmi-svd", "dim": 4, "eigen_weight": 1}
STATEFUL_MEASURE = (
    "SCALE = 1e4\ndef compute_measure(joint, word, context): return SCALE * joint / word"
)


@pytest.fixture
def modules(tmp_path, monkeypatch):
    with UserModules(tmp_path, monkeypatch) as modules:
        yield modules


@pytest.fixture
def measures_path(modules):
    return modules.write_module("measures", MEASURES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("compute_root", {"method": "walk"}),
        ("compute_conditional", {"method": "pmi-svd"}),
        ("compute_root", {"method": "pmi-svd", "positional": True, "window": 2}),
    ],
)
def test_user_measure_matches_the_dense_oracle(
    corpus, run, small_blocks, measures_path, name, settings
):
    actual = lexwalk.train(
        corpus, run, dim=8, eigen_weight=1, association=f"measures:{name}", **settings
    )
    counts = lexwalk.load_counts(run).to_scipy().toarray()
    joint = (
        spectral.compute_walk(counts, 0.8) if settings["method"] == "walk" else counts
    ) / counts.sum()
    matrix = getattr(sys.modules["measures"], name)(joint, joint.sum(1)[:, None], joint.sum(0))
    left_vectors, singular_values, _ = spectral.compute_svd(matrix, 8)
    assert (
        spectral.compute_gram_error(actual.array.astype(float), left_vectors * singular_values)
        < 0.02
    )


@pytest.mark.slow
def test_edit_to_a_measure_invalidates_its_model(corpus, run, modules, measures_path):
    settings = {**SVD_SETTINGS, "association": "measures:compute_root"}
    old_vectors = lexwalk.train(corpus, run, **settings).array
    measures_path.write_text(MEASURES.replace("1e4", "20000.0"))
    with pytest.raises(lexwalk.InputError, match="Restart Python"):
        lexwalk.train(corpus, run, overwrite=True, **settings)
    modules.simulate_restart()
    with pytest.raises(lexwalk.InputError, match="another version of its --association"):
        lexwalk.train(corpus, run, **settings)
    new_vectors = lexwalk.train(corpus, run, overwrite=True, **settings).array
    np.testing.assert_allclose(
        np.linalg.norm(new_vectors), 2 * np.linalg.norm(old_vectors), rtol=1e-3
    )


@pytest.mark.slow
def test_edit_to_an_imported_module_invalidates_the_model(corpus, run, modules):
    modules.write_module("constants", "SCALE = 1e4")
    modules.write_module("scaling", "def get_scale():\n import constants\n return constants.SCALE")
    source = "import scaling\ndef compute_measure(j, w, c): return scaling.get_scale() * j / w"
    modules.write_module("importing", source)
    settings = {**SVD_SETTINGS, "association": "importing:compute_measure"}
    old_vectors = lexwalk.train(corpus, run, **settings).array
    modules.write_module("constants", "SCALE = 2e4")
    with pytest.raises(lexwalk.InputError, match="another version of its --association"):
        lexwalk.train(corpus, run, **settings)
    new_vectors = lexwalk.train(corpus, run, overwrite=True, **settings).array
    np.testing.assert_allclose(
        np.linalg.norm(new_vectors), 2 * np.linalg.norm(old_vectors), rtol=1e-3
    )


@pytest.mark.slow
def test_run_time_state_of_a_measure_invalidates_the_model(corpus, run, modules):
    modules.write_module("stateful", STATEFUL_MEASURE)
    settings = {**SVD_SETTINGS, "association": "stateful:compute_measure", "overwrite": True}
    old_vectors = lexwalk.train(corpus, run, **settings).array
    import_module("stateful").SCALE *= 2
    new_vectors = lexwalk.train(corpus, run, **settings).array
    np.testing.assert_allclose(
        np.linalg.norm(new_vectors), 2 * np.linalg.norm(old_vectors), rtol=1e-3
    )


@pytest.mark.parametrize("difference", ["import", "state"])
def test_worker_with_mismatched_checksum_is_rejected(modules, difference):
    modules.write_module("helper", "")
    modules.write_module("stateful", f"import helper\n{STATEFUL_MEASURE}")
    function = find_association("stateful:compute_measure")
    modules.simulate_restart()
    assert function.load() is import_module("stateful").compute_measure
    modules.write_module("helper", "EDITED = True" if difference == "import" else "")
    import_module("stateful").SCALE *= 2 if difference == "state" else 1
    with pytest.raises(
        lexwalk.InputError, match="worker has another version of stateful:compute_measure"
    ):
        function.load()


def test_load_computes_the_checksum_only_once(modules, measures_path, monkeypatch):
    function = find_association("measures:compute_conditional")
    modules.simulate_restart()
    function.load()
    monkeypatch.setattr(type(function), "_compute_checksum", None)
    assert function.load() is import_module("measures").compute_conditional


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_checksum_ignores_rounding_error_in_the_output(modules, dtype):
    source = f"""import numpy as np
SCALE = 1
def compute_measure(j, w, c): return SCALE * np.log(j / (w * c), dtype="{dtype.__name__}")"""
    modules.write_module("logarithm", source)
    expected = find_association("logarithm:compute_measure")
    for ulp_count in (-4, 4):
        import_module("logarithm").SCALE = 1 + ulp_count * np.finfo(dtype).eps
        assert find_association("logarithm:compute_measure") == expected
    import_module("logarithm").SCALE = 1.001
    assert find_association("logarithm:compute_measure") != expected


@pytest.mark.parametrize("body", ["1 / 0", "np.log(-j)", "np.random.default_rng().random(len(j))"])
def test_failing_or_random_measure_has_a_stable_checksum(modules, body):
    modules.write_module(
        "unstable", f"import numpy as np\ndef compute_measure(j, w, c): return {body}"
    )
    find_association("unstable:compute_measure").verify()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("compute_conditional", "word and context swap"),
        ("return_nan", "finite"),
        ("return_scalar", "finite"),
        ("undefined_function", "MODULE:FUNCTION"),
    ],
)
def test_invalid_measure_is_rejected(corpus, run, measures_path, name, message):
    with pytest.raises(lexwalk.InputError, match=message):
        lexwalk.train(corpus, run, method="walk", dim=4, association=f"measures:{name}")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["pmi-svd", "lexvec"])
def test_remove_top_projects_out_principal_components(corpus, tmp_path, run, capsys, method):
    (tmp_path / "isolated.txt").write_text("isolated\n" * 50)
    corpus_paths = [corpus, tmp_path / "isolated.txt"]
    baseline_vectors = lexwalk.train(corpus_paths, run, method=method, dim=12).array.astype(float)
    capsys.readouterr()
    actual = lexwalk.train(corpus_paths, run, method=method, dim=12, remove_top=3, name="top").array
    assert "passes" not in (stderr := capsys.readouterr().err)
    assert "epoch" not in stderr
    is_nonzero = baseline_vectors.any(axis=1)
    centred_vectors = baseline_vectors[is_nonzero] - baseline_vectors[is_nonzero].mean(axis=0)
    components = np.linalg.svd(centred_vectors, full_matrices=False)[2][:3]
    np.testing.assert_allclose(
        actual[is_nonzero], centred_vectors - centred_vectors @ components.T @ components, atol=2e-3
    )
    assert not actual[~is_nonzero].any()


def test_edit_to_the_package_of_an_imported_module_changes_the_checksum(
    modules, tmp_path, monkeypatch
):
    (package_directory := tmp_path / "weights_package").mkdir()
    (package_directory / "submodule.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    modules.write_module(
        "dotted", "import weights_package.submodule\ndef compute_measure(j, w, c): return j"
    )
    checksums = set()
    for scale in (1, 22):
        (package_directory / "__init__.py").write_text(f"SCALE = {scale}")
        modules.simulate_restart()
        checksums.add(find_association("dotted:compute_measure").checksum)
    assert len(checksums) == 2

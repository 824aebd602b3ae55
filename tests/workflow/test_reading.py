"""Workflow files: grids, names, encodings and validation."""

import re
from pathlib import Path

import pytest

from lexwalk import InputError
from lexwalk.workflow.file import read_workflow
from tests.workflow.support import write_workflow

WORKFLOW_DIRECTORY = Path(__file__).resolve().parents[2] / "workflows"
WORKFLOW_TEXT = """\
corpus: text/*.txt
settings:
  subsample: 1e-4
  min-count: 1_000
models:
  - method: lexvec
    positional: no
    dim: 1e2
"""


def read_models(directory, text):
    return {model.name: model for model in read_workflow(write_workflow(directory, text)).models}


def test_lists_expand_to_a_grid_of_named_models(tmp_path):
    text = """
    corpora: {a: a.txt, b: [b.txt, c.txt]}
    seeds: [0, 7]
    models:
      - method: [lexvec, sgns]
        positional: [true, false]
      - name: w{walk-alpha}
        corpus: b
        method: walk
        walk_alpha: [1, 0.8]
        seed: 0
    """
    models = read_models(tmp_path, text)
    assert len(models) == 2 * 2 * 2 * 2 + 2
    model = models["sgns-b-no_positional-seed=7"]
    assert (model.corpus, model.overrides) == ("b", {"seed": 7, "positional": False})
    assert list(models)[-2:] == ["w1-b", "w0.8-b"]


def test_shared_settings_apply_to_the_models_that_use_them(tmp_path):
    text = """
    settings: {epochs: [1, 2], eigen_weight: 0, walk_words: 500, dim: 9}
    models:
      - sgns
      - {method: walk, walk_alpha: [1, 0.5], dim: 4}
    """
    assert {name: model.overrides for name, model in read_models(tmp_path, text).items()} == {
        "sgns-epochs=1": {"epochs": 1, "dim": 9},
        "sgns-epochs=2": {"epochs": 2, "dim": 9},
        "walk-walk_alpha=1": {"eigen_weight": 0, "walk_alpha": 1, "dim": 4},
        "walk-walk_alpha=0.5": {"eigen_weight": 0, "walk_alpha": 0.5, "dim": 4, "walk_words": 500},
    }


def test_step_weights_are_one_value_unless_nested(tmp_path):
    text = """
    models:
      - &first {method: walk, walk_weights: [0.5, 0.25, 0.25], window: 3}
      - {<<: *first, name: two, walk_weights: [[0.5, 0.5], "0.1,0.9"]}
    """
    settings = [model.settings for model in read_models(tmp_path, text).values()]
    assert [model_settings.model.step_weights for model_settings in settings] == [
        (0.5, 0.25, 0.25),
        (0.5, 0.5),
        (0.1, 0.9),
    ]
    assert {model_settings.counts.window for model_settings in settings} == {3}


@pytest.mark.parametrize(
    "content",
    [
        WORKFLOW_TEXT.encode(),
        WORKFLOW_TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        WORKFLOW_TEXT.encode("utf-16"),
        WORKFLOW_TEXT.replace("1e-4", "'0.0001'").replace("no", "False").rstrip().encode(),
    ],
    ids=["plain", "bom-crlf", "utf-16", "quoted"],
)
def test_encoding_and_quoting_do_not_change_the_workflow(tmp_path, content):
    (tmp_path / "w.yaml").write_bytes(content)
    workflow = read_workflow(tmp_path / "w.yaml")
    (model,) = workflow.models
    assert model.overrides == {
        "subsample": 1e-4,
        "min_count": 1000,
        "positional": False,
        "dim": 100,
    }
    assert workflow.corpora == {"corpus": [str(tmp_path / "text/*.txt")]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("modles: [walk]", "line 1: a workflow has no key 'modles'. The nearest is 'models'"),
        ("title: x", "needs `models`"),
        ("dim: 5\nmodels: [walk]", "line 1: dim belongs under `settings`"),
        ("models:\n- method: walk\n  alpha: 1", "line 3: .*'alpha'. The nearest is 'walk_alpha'"),
        ("models: [word2vec]", "The nearest is 'sgns'"),
        ("models: [wlak]", "method cannot be 'wlak'. The nearest is 'walk'"),
        ("models:\n- method: walk\n  epochs: 1", "line 3: walk does not use epochs"),
        ("settings:\n  epochs: 1\nmodels: [walk]", "line 2: no model takes epochs"),
        ("models:\n- method: walk\n  walk_alpha: [1, 8]", "line 3: walk_alpha must be between"),
        ("models:\n- method: walk\n  walk_alpha: 0,8", "line 3: .*decimals with a point"),
        ("models:\n- method: walk\n  sif: [0,5, 0,8]", "line 3: .*decimals with a point"),
        ("models:\n- {method: walk, walk_alpha: 1, walk_words: 9}", "leave walk_words unused"),
        ("models:\n- max_vocab: [20,000]", "has '000'. .*without thousands separators"),
        ("models:\n- min_count: 1.000", "without thousands separators"),
        ("models:\n- dim: 2.5", "dim must be an integer, not '2.5'"),
        ("models:\n- dim: [50, 500]\n  max_vocab: 99", "dim 500 is more than max_vocab"),
        ("models:\n- dim:", "line 2: dim has no value"),
        ("models:\n- dim: []", "dim is an empty list"),
        ("models:\n- dim: 1\n  dim: 2", "line 3: dim is specified twice"),
        ("models:\n- min_count: 1\n  min-count: 2", "line 3: min_count is specified twice"),
        ("models:\n- centre: maybe", "centre must be true or false"),
        ("models:\n\t- walk", "Use spaces, not tabs"),
        ("title:\xa0x\nmodels: [walk]", "no-break spaces"),
        ("models:\n- name: {dim}", "Quote a string"),
        ("models:\n- name: a/b", "a model's name takes"),
        ("models:\n- name: d{dims}", r"no \{dims\}. The nearest is \{dim\}"),
        ("models:\n- dim: 1\n- dim: 2", "line 3: lexvec-als is also the name .*line 2"),
        ("models:\n- name: a\n- name: A", "A is also the name"),
        ("models:\n- vocabulary: none.txt", "line 2: Cannot read .*none.txt"),
        ("corpora: {a: x}\nmodels:\n- corpus: b", "corpus cannot be 'b'. The nearest is 'a'"),
        ("models: [walk]\nreport: {map: wakl}", "map cannot be 'wakl'"),
        ("models: [walk, sgns]\nreport: {compare: [walk, sgns]}", "pairs of two models"),
        (
            "models: [walk]\nreport:\n published: {source: x, tests: MEN, scores: {walk: 62.7}}",
            "as 0.627 and not 62.7",
        ),
        ("models:\n- &loop {<<: *loop}", "must be a mapping of `key: value`"),
    ],
)
def test_invalid_workflow_is_rejected_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_models(tmp_path, text)


def test_arguments_replace_the_corpus_and_data_of_the_file(tmp_path):
    workflow_path = write_workflow(tmp_path, "corpora: {wiki: a.txt}\ndata: sets\nmodels: [walk]")
    workflow = read_workflow(workflow_path, ["b.txt"], ["other"])
    assert workflow.corpora == {"wiki": ["b.txt"]}
    assert workflow.report_options.data == [str(Path("other").absolute())]
    assert not workflow.source_locations.keys() & {"data", "corpus wiki"}


@pytest.mark.parametrize(
    "workflow_path", sorted(WORKFLOW_DIRECTORY.glob("*.yaml")), ids=lambda path: path.stem
)
def test_every_published_row_has_a_model(workflow_path):
    workflow = read_workflow(workflow_path)
    assert len(workflow.report_options.published) == (
        3 if workflow_path.stem.startswith("walk") else 15
    )
    assert workflow.report_options.published.keys() <= {model.name for model in workflow.models}


def test_documented_example_is_valid(tmp_path):
    page = (WORKFLOW_DIRECTORY.parent / "docs" / "workflows.md").read_text("utf-8")
    example = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    assert "walk-walk_alpha=0.8-dim=100" in read_models(tmp_path, example)

"""`lexwalk report`: scores, output files and escaping."""

import csv
import io
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse

import lexwalk
from lexwalk.report import assembly
from lexwalk.report.content import Estimate, Table, encode_csv
from lexwalk.report.rows import derive_corpus_names, group_rows
from lexwalk.settings.counting import TextSettings
from tests.workflow.support import write_test_sets, write_workflow

WORKFLOW = """
data: sets
settings: {dim: 8, epochs: 2}
models:
  - {name: "d{dim}", method: walk, dim: [4, 8, 16]}
  - {name: small, max_vocab: 200, seeds: [0, 1, 2]}
report:
  compare: [[small, d8]]
  published: {source: a paper, tests: [topics], scores: {d4: 0.25, d8: 0.75}}
"""


@pytest.fixture(scope="module")
def project_directory(corpus, tmp_path_factory):
    project_directory = tmp_path_factory.mktemp("project")
    write_test_sets(project_directory / "sets")
    lexwalk.run_workflow(
        write_workflow(project_directory, WORKFLOW), corpus, project_directory / "run"
    )
    return project_directory


def read_table(run, name):
    with (run / "report" / "tables" / f"{name}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_per_model_scores_match_evaluate(project_directory):
    keys = ("model", "dataset", "section", "metric")
    expected = {
        tuple(record[column] for column in keys): record
        for record in lexwalk.evaluate(project_directory / "run", project_directory / "sets")
        if record["dataset"] != "Seed stability"
    }
    actual = {
        tuple(row[column] for column in keys): row
        for row in read_table(project_directory / "run", "scores")
    }
    assert actual.keys() == expected.keys()
    for key, score in expected.items():
        assert int(actual[key]["answered"]) == score["answered"]
        assert float(actual[key]["score"] or "nan") == pytest.approx(
            np.nan if score["score"] is None else score["score"], abs=1e-6, nan_ok=True
        )


def test_score_tables_use_questions_common_to_all_models(project_directory, tmp_path):
    small_model = lexwalk.load(project_directory / "run", "small")
    lines = (project_directory / "sets" / "topics.txt").read_text().splitlines()
    common_lines = [line for line in lines if all(word in small_model for word in line.split()[:2])]
    assert 10 < len(common_lines) < len(lines)
    (tmp_path / "common.txt").write_text("\n".join(common_lines))
    scores = {
        record["model"]: record["score"]
        for record in lexwalk.evaluate(project_directory / "run", tmp_path / "common.txt")
        if record["dataset"] == "common"
    }
    rows = {row["model"]: row for row in read_table(project_directory / "run", "similarity")}
    assert list(rows) == ["d4", "d8", "d16", "small (3 seeds)"]
    assert float(rows["d4"]["topics"]) == pytest.approx(scores["d4"], abs=1e-6)
    assert float(rows["d4"]["topics low"]) < scores["d4"] < float(rows["d4"]["topics high"])
    assert [row["topics published"] for row in rows.values()] == ["0.25", "0.75", "", ""]
    seed_scores = [scores[name] for name in ("small", "small-seed=1", "small-seed=2")]
    assert float(rows["small (3 seeds)"]["topics"]) == pytest.approx(np.mean(seed_scores), abs=1e-6)
    (seed_row,) = [
        row for row in read_table(project_directory / "run", "seeds") if row["test"] == "topics"
    ]
    assert float(seed_row["standard deviation"]) == pytest.approx(
        np.std(seed_scores, ddof=1), abs=1e-6
    )
    pairs = {
        (row["model"], row["minus"]): row
        for row in read_table(project_directory / "run", "differences")
    }
    assert list(pairs) == [("small (3 seeds)", "d8"), ("d8", "d4"), ("d16", "d4")]
    assert float(pairs["d8", "d4"]["topics"]) == pytest.approx(
        scores["d8"] - scores["d4"], abs=1e-6
    )
    assert pairs["d8", "d4"]["topics published"] == "0.5"


@pytest.mark.slow
def test_all_pairs_table_and_seed_stability_match_evaluate(project_directory):
    run = project_directory / "run"
    records = lexwalk.evaluate(run, project_directory / "sets" / "topics.txt")
    scores = {r["model"]: r["score_all"] for r in records if r["dataset"] == "topics"}
    seed_models = ["small", "small-seed=1", "small-seed=2"]
    expected = [*map(scores.get, ["d4", "d8", "d16"]), np.mean([scores[m] for m in seed_models])]
    actual = [float(row["topics"]) for row in read_table(run, "all-pairs")]
    assert actual == pytest.approx(expected, abs=1e-6)
    assert [r["model"] for r in records if r["metric"] == "overlap@10"] == seed_models


@pytest.mark.slow
def test_sentence_table_matches_evaluate(project_directory, tmp_path):
    lines = (f"T0w0 t0w1 t0w{i}.\tt{i % 3}w2, t1w{i} t0w3\t{i % 5}" for i in range(12))
    (file := tmp_path / "captions.tsv").write_text("\n".join(lines))
    lexwalk.write_report(project_directory / "run", tmp_path / "report", data=file, progress=False)
    row = read_table(tmp_path, "sentences")[0]
    for record in lexwalk.evaluate(project_directory / "run", file, "d4"):
        actual = float(row[f"captions {record['metric']}"])
        assert actual == pytest.approx(record["score"], abs=1e-6)


def test_figures_are_embedded_and_written_as_png(project_directory):
    page = (project_directory / "run/report/report.html").read_text("utf-8")
    figures = {
        path.stem: path.read_bytes()
        for path in (project_directory / "run/report/figures").iterdir()
    }
    assert figures.keys() == {"sweep-dim", "spectrum", "losses", "isotropy", "map", "costs"}
    assert all(f'id="figure-{name}"' in page and figures[name][1:4] == b"PNG" for name in figures)
    fractions = [float(row["share"]) for row in read_table(project_directory / "run", "spectrum")]
    assert sum(fractions) == pytest.approx(1)
    new_stages = [
        row["stage"]
        for row in read_table(project_directory / "run", "stages")
        if row["model"] == "d16"
    ]
    assert [stage.split("-")[0] for stage in new_stages] == ["vectors"]


@pytest.mark.slow
def test_outcomes_are_cached_until_questions_change(project_directory, tmp_path, monkeypatch):
    run, data_directory = (
        shutil.copytree(project_directory / name, tmp_path / name) for name in ("run", "sets")
    )
    spy = Mock(wraps=assembly.compute_outcomes)
    monkeypatch.setattr(assembly, "compute_outcomes", spy)
    lexwalk.clean(run)
    lexwalk.write_report(run, data=data_directory)
    assert not spy.called
    for name in ("similarity", "losses", "stages", "spectrum"):
        assert read_table(run, name) == read_table(project_directory / "run", name)
    (data_directory / "topics.txt").write_text(
        (data_directory / "topics.txt").read_text().replace(" 9", " -9")
    )
    lexwalk.write_report(run, data=data_directory)
    original_score, updated_score = (
        float(read_table(run_directory, "similarity")[0]["topics"])
        for run_directory in (project_directory / "run", run)
    )
    assert spy.called and updated_score == pytest.approx(-original_score)


def test_models_of_release_0_1_are_reported_offline(tmp_path, cli, caplog):
    shutil.unpack_archive(Path(__file__).parents[1] / "store" / "format-1.zip", tmp_path / "old")
    assert cli("report", tmp_path / "old", "-o", tmp_path / "out" / "page.html")[0] == 0
    assert "will have no scores" in caplog.text
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["page.html"]
    page = (tmp_path / "out" / "page.html").read_text("utf-8")
    assert "There are no scores" in page and "before Lexwalk recorded" in page
    # Settings that were added after 0.1.0 are listed with their defaults.
    assert '>corpus_format</td><td class="text">auto<' in page


@pytest.mark.slow
def test_report_works_without_a_workflow(corpus, run, project_directory, cli):
    lexwalk.train(corpus, run, method="sgns", dim=1, epochs=3)
    (run / "report" / "tables").mkdir(parents=True)
    (run / "report" / "tables" / "user.csv").write_text("user data")
    assert cli("report", run, "--data", project_directory / "sets")[0] == 0
    assert [row["epoch"] for row in read_table(run, "losses")] == ["1", "2", "3"]
    assert {"tokens", "counts", "sgd"} <= {row["stage"] for row in read_table(run, "stage-totals")}
    assert (run / "report" / "tables" / "user.csv").read_text() == "user data"


def test_missing_models_or_test_set_is_rejected(corpus, run, project_directory, cli):
    lexwalk.count(corpus, run)
    assert cli("report", run)[0] == 2
    status, _, stderr = cli(
        "report", project_directory / "run", "--data", project_directory / "missing"
    )
    assert status == 2 and "missing" in stderr


@pytest.mark.parametrize(
    "text", ["=1+1", "+x", "-x", "@x", " =x", "007", "1e5", "TRUE", "mar1", "'x", "＝x"]
)
def test_csv_escapes_text_that_spreadsheets_convert(text):
    content = encode_csv(
        Table("t", "", [text, "x"], [[text, Estimate(-0.5)], ['é,"\n', Estimate(None)]])
    )
    rows = list(csv.reader(io.StringIO(content.decode("utf-8-sig")), quoting=csv.QUOTE_NONNUMERIC))
    assert rows[0] == [f"'{text}", "x", "x low", "x high", "x published"]
    assert rows[1][:2] == [f"'{text}", -0.5] and rows[2][0] == 'é,"\\n'


@pytest.mark.slow
def test_report_includes_models_from_imported_counts(project_directory, run, tmp_path):
    counts = lexwalk.load_counts(project_directory / "run", "d4")
    scipy.sparse.save_npz(tmp_path / "counts.npz", counts.to_scipy())
    (tmp_path / "words.txt").write_text("\n".join(counts.words))
    lexwalk.import_counts(tmp_path / "counts.npz", tmp_path / "words.txt", run)
    for dim in (10, 4):
        lexwalk.train(None, run, method="pmi-svd", dim=dim, name=f"d{dim}")
    lexwalk.write_report(run, data=project_directory / "sets")
    assert [row["dim"] for row in read_table(run, "sweep-dim")] == ["4", "10"]
    assert [row["model"] for row in read_table(run, "models")] == ["d4", "d10"]


@pytest.mark.slow
def test_corpora_are_labelled_by_file_name(corpus, run, project_directory, tmp_path):
    for name in ("news", "novels"):
        shutil.copy(corpus, tmp_path / f"{name}.txt")
        for dim in (4, 8):
            lexwalk.train(
                tmp_path / f"{name}.txt", run, method="walk", dim=dim, name=f"{name}{dim}"
            )
    lexwalk.write_report(run, data=project_directory / "sets")
    lines = {row["line"] for row in read_table(run, "sweep-dim")}
    assert lines == {"walk, corpus news.txt", "walk, corpus novels.txt"}
    assert "corpus: news.txt → novels.txt" in [
        row["change"] for row in read_table(run, "differences")
    ]


def test_defaults_omitted_by_older_records_are_not_differences():
    old_settings = {"method": "walk", "corpus": "abc", "dim": 8, "seed": 0}
    new_settings = TextSettings().get_parameters() | old_settings | {"svd_dim": 0, "seed": 1}
    models = {
        name: {"settings": settings, "paths": ["a.txt"]}
        for name, settings in {"old": old_settings, "new": new_settings}.items()
    }
    (row,) = group_rows(models, {})
    assert list(row.model_indices) == ["old", "new"]


def test_corpus_names_are_unique():
    sources = {"1": ["a/x"], "2": ["b/x"], "3": ["b/x"], "4": ["b/x", "y"], "5": ["."]}
    assert list(derive_corpus_names(sources).values()) == [
        "a/x",
        "b/x 2",
        "b/x 3",
        "x and 1 more",
        ".",
    ]


@pytest.mark.slow
def test_unrelated_html_file_is_not_overwritten(project_directory, tmp_path):
    (page_path := tmp_path / "report.html").write_text("<p>User page")
    for output in (page_path, tmp_path):
        with pytest.raises(lexwalk.InputError, match="not from an earlier report"):
            lexwalk.write_report(project_directory / "run", output)
    assert page_path.read_text() == "<p>User page"
    lexwalk.write_report(project_directory / "run")

import re

import pytest

from benchmarks import matrix, scale, synthetic
from benchmarks.growth import measure_growth


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(synthetic, "FILE_TOKENS", 10_000)


def read_corpus(files):
    return b"".join(file.read_bytes() for file in files)


def test_synthetic_corpus_is_prefix_of_larger_one_with_same_seed(tmp_path, small_files):
    small_text, large_text, reseeded_text = (
        read_corpus(synthetic.write_corpus(tmp_path / name, token_count, seed))
        for name, token_count, seed in [
            ("small", 15_000, 0),
            ("large", 30_000, 0),
            ("other", 15_000, 1),
        ]
    )
    assert len(small_text.split()) == 15_000
    assert large_text.startswith(small_text)
    assert reseeded_text != small_text


@pytest.mark.slow
def test_synthetic_word_and_cell_counts_match_wikipedia(tmp_path):
    files = synthetic.write_corpus(tmp_path / "text", 4_000_000)
    wikipedia_counts = [(51_041, 9_028, 4_006_537), (115_738, 22_049, 14_218_897)]
    for actual, expected in zip(
        measure_growth(files, [10**6, 4 * 10**6]), wikipedia_counts, strict=True
    ):
        assert actual == pytest.approx(expected, rel=0.2)


@pytest.mark.slow
def test_scale_reports_each_stage_at_both_sizes(tmp_path, small_files, capsys):
    synthetic.write_corpus(tmp_path / "text", 100_000)
    scale.main([str(tmp_path / "text"), "train --dim 8 --epochs 1", "--work", str(tmp_path)])
    rows = re.findall(r"^\| (\w+), s \| [\d.]+ \| [\d.]+ \|", capsys.readouterr().out, re.MULTILINE)
    assert {"tokens", "vocabulary", "counts", "als", "vectors"} <= set(rows)


@pytest.mark.slow
def test_matrix_times_cli_and_api(corpus, capsys):
    options = ["--only", "ppmi-svd", "--under", "d50", "api"]
    matrix.main(["methods", str(corpus), *options])
    assert re.search(r"\| `ppmi-svd` \| [\d.]+ \| [\d.]+ \|", capsys.readouterr().out)

"""The code paths for jobs of thousands of parts, with their thresholds lowered."""

import pickle
from collections import Counter

import numpy as np
import pytest

import lexwalk
from lexwalk.api.request import create_request
from lexwalk.counts import marginals, matrix
from lexwalk.counts.subsampled import SubsampledCountsStage
from lexwalk.execution import context
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import Context, open_context
from lexwalk.graph.builder import Builder
from lexwalk.store.run import Run
from tests.support import SMALL_BLOCKS, override_layout, read_files

pytestmark = pytest.mark.slow


@pytest.fixture
def jobs(monkeypatch):
    recorded_jobs, run_job = [], Context.run_job

    def record_job(context, directory, job, **options):
        recorded_jobs.append(job)
        return run_job(context, directory, job, **options)

    monkeypatch.setattr(Context, "run_job", record_job)
    return recorded_jobs


def test_removal_jobs_and_band_grouping_preserve_the_output(corpus, tmp_path, monkeypatch):
    def train_model(name):
        with override_layout(**SMALL_BLOCKS):
            lexwalk.train(corpus, tmp_path / name, method="sgns", dim=4, epochs=1, max_vocab=300)
        stages = tmp_path / name / "stages"
        files = {path.relative_to(stages): data for path, data in read_files(stages).items()}
        return {path: path.suffix == ".json" or data for path, data in files.items()}

    expected_files = train_model("default")
    monkeypatch.setattr(context, "_MAX_CLIENT_REMOVALS", 3)
    monkeypatch.setattr(marginals, "MAX_PART_COUNT", 2)
    assert train_model("grouped") == expected_files


@pytest.mark.parametrize("has_word_list", [False, True])
def test_tree_reduction_matches_a_single_part(corpus, tmp_path, jobs, has_word_list):
    (tmp_path / "list").write_text("\n".join(sorted(set(corpus.read_text().split()))[::5]))
    overrides = {"vocabulary": tmp_path / "list"} if has_word_list else {"max_vocab": 100}

    def compute_counts(run, **sizes):
        with override_layout(**sizes), open_context(Run(run), ClusterOptions(), False) as context:
            request = create_request(corpus, context.run, "sgns", overrides)
            builder = Builder(context)
            counts, _ = request.build_vocabulary(builder)
            token_counts = builder.build(SubsampledCountsStage(counts, request.tokens))
            vocabulary = builder.build(counts).vocabulary
        return vocabulary.read_words(), vocabulary.read_counts().tolist(), token_counts.tolist()

    sizes = {"chunk_bytes": 1_200, "partition_bytes": 30_000, "segment_tokens": 40_000}
    reduced_counts = compute_counts(tmp_path / "reduced", **sizes, merge_fan_in=2)
    job_counts = Counter(job.name for job in jobs)
    assert job_counts["sums"] > has_word_list
    assert has_word_list or job_counts["ranking"] > 1
    assert reduced_counts == compute_counts(tmp_path / "default")


@pytest.mark.parametrize("command", [lexwalk.count, lexwalk.train])
def test_workers_detect_corruption_in_large_counts(corpus, run, monkeypatch, jobs, command):
    monkeypatch.setattr(matrix, "_MAX_CELLS_VERIFIED_LOCALLY", 0)
    command(corpus, run)
    expected_counts = lexwalk.load_counts(run).to_scipy()
    jobs.clear()
    command(corpus, run)
    assert [job.name for job in jobs] == ["checksums"]
    next(run.glob("stages/counts-*/level-0/0/0/columns/c.0")).unlink()
    command(corpus, run)
    np.testing.assert_array_equal(lexwalk.load_counts(run).to_scipy().data, expected_counts.data)


def test_counting_task_size_is_independent_of_corpus_size(corpus, tmp_path, jobs, small_blocks):
    def measure_largest_part(copy_count):
        (tmp_path / "text").write_text(corpus.read_text() * copy_count)
        jobs.clear()
        lexwalk.count(tmp_path / "text", tmp_path / str(copy_count))
        (job,) = (job for job in jobs if job.name == "counts")
        return max(len(pickle.dumps(part)) for part in job.parts)

    assert measure_largest_part(3) < 1.1 * measure_largest_part(1)

"""Counts, totals and positions of a web-size corpus, injected into a small one."""

from dataclasses import replace

import numpy as np
import pytest

import lexwalk
from lexwalk.api.catalog import find_counts
from lexwalk.corpus.segments import SegmentReader, plan_segments
from lexwalk.corpus.tokens import TokensStage
from lexwalk.corpus.vocabulary import VocabularyStage
from lexwalk.counts.bands import _create_parts
from lexwalk.counts.marginals import MarginalsStage
from lexwalk.counts.stage import StoredCounts
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.jobs import Job
from lexwalk.execution.layout import Layout
from lexwalk.graph.builder import Builder
from lexwalk.graph.stage import Scope
from lexwalk.settings.counting import TextSettings, VocabularySettings
from lexwalk.store.matrices import Band, SparseRows, list_bands, stack_rows, write_rows
from lexwalk.store.run import Run

LARGE_FACTOR = 2**40 + 1


@pytest.fixture
def context(run):
    with open_context(Run(run), ClusterOptions(), progress=False) as context:
        yield context


def open_counts(run):
    return StoredCounts.open(Run(run), find_counts(Run(run), None))


def open_tokens(run):
    (manifest,) = Run(run).read_stage_manifests("tokens").values()
    inputs, scope = manifest["inputs"], Scope(Run(run), Layout.from_config())
    return TokensStage(scope, inputs["corpus"], TextSettings.from_inputs(inputs))


def scale_counts(run):
    for band in open_counts(run).load_output().bands:
        rows = band.read().widen(np.int64)
        write_rows(band.directory, rows._replace(values=rows.values * LARGE_FACTOR))


def test_merged_cells_exceed_32_bits_in_value_and_index(context):
    height = width = 70_000
    assert (height - 1) * width > 2**32
    indptr = np.zeros(height + 1, np.int64)
    indptr[-1] = 2
    terms = []
    for index, values in enumerate([np.uint32([2**32 - 1, 1]), np.int64([2, 2**53])]):
        directory = context.run.stages / f"term-{index}"
        write_rows(directory, SparseRows(indptr, np.int32([65_536, width - 1]), values))
        terms.append([Band(directory, 0, height, 2)])
    job = Job("merge", list(_create_parts(terms, width, context.layout)), 0)
    (part_manifest,) = context.run_job(context.run.stages / "sum", job)
    bands = list_bands(context.run.stages, part_manifest["bands"])
    total = stack_rows([band.read() for band in bands], np.int64)
    assert total.indptr.tolist() == indptr.tolist()
    assert total.columns.tolist() == [65_536, width - 1]
    assert total.values.tolist() == [2**32 + 1, 2**53 + 1]


def test_large_marginals_are_exact(corpus, run, context):
    unscaled_counts = lexwalk.count(corpus, run).to_scipy()
    scale_counts(run)
    assert (lexwalk.load_counts(run).to_scipy() != unscaled_counts * LARGE_FACTOR).nnz == 0
    totals = Builder(context).build(MarginalsStage(open_counts(run))).read_row_sums()
    assert totals.tolist() == [
        int(total) * LARGE_FACTOR for total in unscaled_counts.toarray().sum(axis=1)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["walk", "pmi-svd"])
def test_pmi_is_invariant_to_count_scale(corpus, tmp_path, run, method):
    lexwalk.count(corpus, run)
    scale_counts(run)
    actual, expected = (
        lexwalk.train(corpus, directory, method=method, dim=8).array
        for directory in (run, tmp_path / "b")
    )
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-3)


@pytest.mark.slow
def test_word_counts_exceed_32_bits(corpus, run, context, small_blocks):
    counts = lexwalk.count(corpus, run, min_count=1)
    tokens = open_tokens(run)
    for chunk in tokens.load_output().chunks:
        chunk.directory.write(counts=chunk.directory.read("counts") * LARGE_FACTOR)
    vocabulary = Builder(context).build(VocabularyStage(tokens, VocabularySettings(min_count=2)))
    assert vocabulary.read_counts().tolist() == [
        int(count) * LARGE_FACTOR for count in counts.frequencies
    ]


@pytest.mark.parametrize("first_token", [2**32 - 100, 2**32, 2**45])
def test_positions_above_32_bits_get_distinct_random_draws(corpus, run, first_token):
    lexwalk.count(corpus, run)
    tokens, vocabulary = open_tokens(run).load_output(), open_counts(run).load_output().vocabulary
    (chunk,) = tokens.chunks

    def read_subsample(*chunks):
        (segment,) = plan_segments(replace(tokens, chunks=list(chunks)), 2**62)
        return SegmentReader(vocabulary, 2, 1e-3, 0).read(segment).tokens.tolist()

    subsample = read_subsample(replace(chunk, first_token=first_token))
    assert subsample != read_subsample(
        replace(chunk, first_token=first_token % 2**32 if first_token >= 2**32 else 0)
    )
    ids, halves = chunk.directory.read("ids"), []
    for name, start, stop in [("head", 0, 1000), ("tail", 1000, None)]:
        (chunk.directory / name).write(ids=ids[start:stop], words=chunk.directory.read("words"))
        position = first_token + int((ids[:start] >= 0).sum())
        halves.append(replace(chunk, directory=chunk.directory / name, first_token=position))
    assert read_subsample(*halves) == subsample

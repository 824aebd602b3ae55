"""Keys, recorded parents and initial factors."""

from dataclasses import fields

import numpy as np
import pytest

import lexwalk
from lexwalk.counts.stage import StoredCounts
from lexwalk.execution.cluster import ClusterOptions
from lexwalk.execution.context import open_context
from lexwalk.execution.layout import Layout
from lexwalk.graph import builder
from lexwalk.graph.builder import Builder
from lexwalk.graph.stage import list_stages
from lexwalk.methods.als.stage import AlsStage
from lexwalk.methods.registry import METHODS
from lexwalk.settings.models import AlsSettings, PmiSettings
from lexwalk.store.run import Run
from tests.support import override_layout


def list_stage_names(run, kind):
    return [stage["name"] for stage in lexwalk.stages(run) if stage["kind"] == kind]


def test_stages_lists_parents_before_children(corpus, run):
    lexwalk.train(corpus, run, dim=4, epochs=1)
    stages = {stage["kind"]: stage for stage in lexwalk.stages(run)}
    assert list(stages) == ["tokens", "vocabulary", "counts", "marginals", "als", "vectors"]
    assert stages["tokens"]["parents"] == []
    assert stages["als"]["parents"] == [stages["counts"]["name"], stages["marginals"]["name"]]


def test_new_version_rebuilds_a_stage_and_its_children_only(corpus, run, monkeypatch):
    lexwalk.train(corpus, run, dim=4, epochs=1)
    monkeypatch.setattr(AlsStage, "version", AlsStage.version + 1)
    lexwalk.train(corpus, run, dim=4, epochs=1, name="again")
    assert [len(list_stage_names(run, kind)) for kind in ("counts", "als", "vectors")] == [1, 2, 2]


def test_unrelated_block_size_invalidates_no_stage(corpus, run):
    lexwalk.train(corpus, run, dim=4, epochs=1)
    expected = {stage["name"] for stage in lexwalk.stages(run)}
    with override_layout(tile=100):
        lexwalk.train(corpus, run, dim=4, epochs=1, name="again")
    assert {stage["name"] for stage in lexwalk.stages(run)} == expected


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_keys_cover_every_block_size_that_a_stage_reads(
    corpus, run, small_blocks, monkeypatch, method
):
    read_names, undeclared_sizes, measure_stage = set(), {}, builder.measure_stage

    def record_read(layout, name):
        read_names.add(name)
        return object.__getattribute__(layout, name)

    def record_layout_reads(context, stage):
        read_names.clear()
        result = measure_stage(context, stage)
        names = read_names & {field.name for field in fields(Layout)}
        undeclared_sizes[stage.kind] = names.difference(
            *(ancestor.block_sizes for ancestor in list_stages(stage))
        )
        return result

    monkeypatch.setattr(Layout, "__getattribute__", record_read)
    monkeypatch.setattr(builder, "measure_stage", record_layout_reads)
    options = {"epochs": 1, "walk_alpha": 0.5, "walk_words": 200, "vectors": "w+c", "remove_top": 1}
    settings = {name: options[name] for name in options if name in METHODS[method].settings}
    lexwalk.train(corpus, run, method=method, dim=4, **settings)
    assert "vectors" in undeclared_sizes
    assert {kind: names for kind, names in undeclared_sizes.items() if names} == {}


@pytest.mark.slow
def test_als_continues_from_initial_factors_by_word(corpus, run, tmp_path, small_blocks):
    (tmp_path / "more.txt").write_text("t0w0 new t0w1 t1w60\n" * 200)
    names = [
        lexwalk.count(sources, run).name for sources in (corpus, [corpus, tmp_path / "more.txt"])
    ]
    old_counts, new_counts = (StoredCounts.open(Run(run), name) for name in names)
    method = METHODS["lexvec-als"]
    base_stage = method.create_stage(old_counts, AlsSettings(dim=8, epochs=6))
    settings = AlsSettings(dim=8, epochs=1, seed=1)
    warm_stage, cold_stage = (
        method.create_stage(new_counts, settings, initial_stage)
        for initial_stage in (base_stage, None)
    )
    with open_context(Run(run), ClusterOptions(), progress=False) as context:
        factors = [Builder(context).build(stage) for stage in (base_stage, warm_stage, cold_stage)]
        with pytest.raises(lexwalk.InputError, match="--dim must be 8"):
            Builder(context).build(method.create_stage(new_counts, AlsSettings(dim=4), base_stage))
    words = factors[0].vocabulary.read_words()

    def compute_products(factor):
        indices = np.array(list(map(factor.vocabulary.read_words().index, words)))
        contexts = factor.read_contexts(0, factor.vocabulary.size)[indices]
        return factor.gather_words(indices) @ contexts.T

    expected, *products = map(compute_products, factors)
    warm_error, cold_error = (np.linalg.norm(product - expected) for product in products)
    assert warm_error < 0.3 * cold_error
    assert warm_stage.name != cold_stage.name
    with pytest.raises(lexwalk.InputError, match="cannot start from existing factors"):
        METHODS["pmi-svd"].create_stage(new_counts, PmiSettings(), base_stage)

"""Rejects a job that exceeds the memory or disk limits, and suggests feasible settings."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from lexwalk.corpus.chunk_writer import SpanTokenizer
from lexwalk.corpus.partitioning import get_partition_bytes
from lexwalk.corpus.tokens import TokensStage
from lexwalk.counts.stage import CountsStage
from lexwalk.errors import InputError
from lexwalk.execution.cluster import Cluster
from lexwalk.formatting import format_amount
from lexwalk.graph.cost import Bound
from lexwalk.methods.resolution import PipelineSettings
from lexwalk.planning.capacity import ClusterCapacity
from lexwalk.planning.remaining import RemainingWork
from lexwalk.planning.statistics import CorpusStatistics, bound_statistics, estimate_statistics
from lexwalk.settings.counting import TextSettings
from lexwalk.settings.fields import format_option

_MIN_DISK_FRACTION = 0.8
_LARGE_CORPUS_BYTES = 2**30  # Compared with reading this much text, sampling is negligible.
_MIN_SUGGESTED_VALUES = {"max_vocab": 5_000, "dim": 50, "window": 1, "walk_words": 1_000}
_SETTING_GROUPS = {"max_vocab": "vocabulary", "window": "counts"}  # The others are in "model".
_REDUCTION_FACTOR = 0.7
_Reduction = tuple[int, CorpusStatistics]  # A setting's value, and the job with that value.


def is_tokenizing_expensive(cluster: Cluster, tokens: TokensStage) -> bool:
    """Whether tokenizing is slow, or may itself exceed the budget."""
    if not tokens.source or not (capacity := ClusterCapacity.from_cluster(cluster)):
        return False
    corpus_bytes, layout = tokens.source.size, tokens.scope.layout
    tokenizer_bytes = SpanTokenizer(TextSettings(), "", layout.chunk_bytes).task_bytes
    task_bytes = max(tokenizer_bytes, get_partition_bytes(corpus_bytes, layout))
    return task_bytes > capacity.max_task_bytes or corpus_bytes > _LARGE_CORPUS_BYTES


def may_exceed_limits(cluster: Cluster, counts: CountsStage, settings: PipelineSettings) -> bool:
    """Checks upper bounds against the limits, so that most jobs need no sample."""
    if not (capacity := ClusterCapacity.from_cluster(cluster)):
        return False
    work = RemainingWork(bound_statistics(counts, settings), capacity)
    can_fit = work.can_fit_memory() and work.can_fit_disk(counts.scope.run.root.get_free_bytes())
    return not can_fit or bool(work.errors)


def reject_infeasible(
    cluster: Cluster, tokens: TokensStage, method: str, overrides: Mapping[str, Any]
) -> None:
    if capacity := ClusterCapacity.from_cluster(cluster):
        work = RemainingWork(estimate_statistics(tokens, method, overrides), capacity)
        if errors := list_errors(work, cluster, tokens.scope.run.root.get_free_bytes()):
            raise InputError(" ".join(errors))


def list_errors(work: RemainingWork, cluster: Cluster, free_bytes: int | None) -> list[str]:
    """The error messages that apply even at the lower bound of every estimate."""
    if not work.pending:
        return []
    statistics, settings = work.statistics, work.statistics.settings
    min_work = RemainingWork(statistics.scale(statistics.margins[0]), work.capacity)
    errors, qualifier = min_work.errors, "about " * ("vocabulary" not in statistics.exact)
    word_count = statistics.frequencies.size
    subject = (
        f"{settings.method} with {qualifier}{word_count:,} words and --dim {settings.model.dim}"
    )
    if work.get_max_task_bytes(Bound.LOWER) > work.capacity.max_task_bytes:
        try:
            cluster.require_memory(work.get_max_task_bytes(Bound.UPPER), subject, is_largest=True)
        except InputError as error:
            hint = _suggest_settings(work, RemainingWork.can_fit_memory)
            errors.append(f"{str(error).removesuffix('.')}{hint}.")
    if free_bytes is not None and not min_work.can_fit_disk(int(free_bytes / _MIN_DISK_FRACTION)):
        hint = _suggest_settings(work, lambda reduced_work: reduced_work.can_fit_disk(free_bytes))
        peak_size, free_size = map(format_amount, (work.estimate_disk_usage()[1].bytes, free_bytes))
        location = statistics.tokens_stage.scope.run.location
        cause = (
            f"{subject} needs about {peak_size}B more in {location}, which has {free_size}B free."
        )
        errors.append(f"{cause} Free some space or point -o to a larger disk{hint}.")
    return errors


def _suggest_settings(work: RemainingWork, predicate: Callable[[RemainingWork], bool]) -> str:
    """Each single setting change that satisfies `predicate`."""

    def is_feasible(reduction: _Reduction) -> bool:
        return predicate(RemainingWork(reduction[1], work.capacity))

    suggestions = []
    for name in _MIN_SUGGESTED_VALUES:
        if (reductions := list(_reduce_setting(work.statistics, name))) and is_feasible(
            reductions[-1]
        ):
            index = bisect_left(reductions, True, hi=len(reductions) - 1, key=is_feasible)
            value, _ = reductions[index]
            suggestions.append(format_option(name, value))
    return f", or else {' or '.join(suggestions)}" if suggestions else ""


def _reduce_setting(statistics: CorpusStatistics, name: str) -> Iterator[_Reduction]:
    """Decreasing, rounded values of the setting `name`, each with its statistics."""
    settings, group_name = statistics.settings, _SETTING_GROUPS.get(name, "model")
    if name == "max_vocab" and settings.vocabulary.word_list:
        return
    group, model = getattr(settings, group_name), statistics.model
    lower_limit = settings.model.remove_top + 1 if name == "dim" else 0
    min_value = max(_MIN_SUGGESTED_VALUES[name], lower_limit)
    value = statistics.frequencies.size if name == "max_vocab" else getattr(group, name, 0)
    exact_keys = statistics.exact if group_name == "model" else statistics.exact - {"cells"}
    while (value := int(float(f"{int(value * _REDUCTION_FACTOR):.2g}"))) >= min_value:
        new_settings = replace(settings, **{group_name: replace(group, **{name: value})})
        model = replace(model, pair_fractions=model.pair_fractions[: new_settings.counts.window])
        yield value, replace(statistics, settings=new_settings, model=model, exact=exact_keys)

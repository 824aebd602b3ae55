"""Group a run's models into report rows, average their scores, and pair rows for comparison."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Self

import numpy as np

from lexwalk.evaluation.comparison import Result, compute_interval
from lexwalk.evaluation.known_sets import MEAN_OF_NINE, NINE_SIMILARITY_SETS
from lexwalk.evaluation.scores import replace_nan
from lexwalk.evaluation.stability import remove_seed
from lexwalk.report.content import Estimate
from lexwalk.store.directory import Manifest
from lexwalk.store.run import compute_fingerprint

# Each model's record, with its `word_count`, `history`, `all_pair_scores` and corpus `paths`.
Models = Mapping[str, Manifest]
_MIN_BOOTSTRAP_ITEMS = 10


@dataclass(eq=False)
class Row:
    """Models that differ only in their seed."""

    settings: Manifest  # `corpus` is the corpus's display name instead of its fingerprint.
    duplicate_index: int  # Nonzero for a model with the same settings and seed as an earlier one.
    model_indices: dict[str, int] = field(default_factory=dict)
    published: dict[str, float] = field(default_factory=dict)

    @property
    def first_model(self) -> str:
        return next(iter(self.model_indices))

    @property
    def name(self) -> str:
        if len(self.model_indices) == 1:
            return self.first_model
        stems = dict.fromkeys(re.sub(r"-seed=\d+$", "", name) for name in self.model_indices)
        return f"{', '.join(stems)} ({len(self.model_indices)} seeds)"

    def estimate_score(self, result: Result, baseline: Self | None = None) -> Estimate:
        """The mean score over the seeds, or its paired difference from that of `baseline`."""
        draws = result.draws[list(self.model_indices.values())].mean(axis=0)
        published_score = self._get_published_score(result)
        if baseline:
            draws -= result.draws[list(baseline.model_indices.values())].mean(axis=0)
            published_score -= baseline._get_published_score(result)
        has_interval = result.common_count >= _MIN_BOOTSTRAP_ITEMS
        low, high = compute_interval(draws) if has_interval else (None, None)
        return Estimate(replace_nan(draws[0]), low, high, replace_nan(published_score))

    def _get_published_score(self, result: Result) -> float:
        if result.dataset == MEAN_OF_NINE and self.published.keys() >= set(NINE_SIMILARITY_SETS):
            return float(np.mean([self.published[name] for name in NINE_SIMILARITY_SETS]))
        return self.published.get(result.label, np.nan)


def derive_corpus_names(sources: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Map each corpus fingerprint to the shortest unique name derived from its paths."""
    candidates = {}
    for corpus, (path, *other_paths) in sources.items():
        suffix = f" and {len(other_paths)} more" if other_paths else ""
        candidates[corpus] = (
            PurePath(path).name + suffix,
            path + suffix,
            f"{path}{suffix} {corpus[:8]}",
        )
    counts = Counter(name for names in candidates.values() for name in set(names))
    return {
        corpus: next(name for name in names if name and counts[name] == 1)
        for corpus, names in candidates.items()
    }


def group_rows(models: Models, published: Mapping[str, dict[str, float]]) -> list[Row]:
    corpus_names = derive_corpus_names(
        {record["settings"]["corpus"]: record["paths"] for record in models.values()}
    )
    rows: dict[tuple[str, int], Row] = {}
    occurrences: Counter[tuple[str, int]] = Counter()
    for index, (name, record) in enumerate(models.items()):
        settings, seed = remove_seed(record["settings"]), record["settings"]["seed"]
        settings["corpus"] = corpus_names[settings["corpus"]]
        key = compute_fingerprint(settings)
        duplicate_index = occurrences[key, seed]
        occurrences[key, seed] += 1
        row = rows.setdefault((key, duplicate_index), Row(settings, duplicate_index))
        row.model_indices[name], row.published = index, row.published or published.get(name, {})
    return list(rows.values())


def find_sweeps(rows: Sequence[Row]) -> Iterator[tuple[str, list[Row]]]:
    """Yield each setting with each group of rows that differ only in that setting."""
    for setting in dict.fromkeys(key for row in rows for key in row.settings):
        groups = defaultdict(list)
        for row in rows:
            key = compute_fingerprint(row.settings | {setting: None})
            groups[key, row.duplicate_index].append(row)
        yield from ((setting, group) for group in groups.values() if len(group) > 1)


def pair_rows(rows: Sequence[Row], name_pairs: list[list[str]]) -> list[tuple[Row, Row, str]]:
    """Return (row, baseline, change) for `name_pairs`, for each sweep against its first
    row, and for enough other pairs to connect all rows."""
    row_by_model = {model: row for row in rows for model in row.model_indices}
    pairs = [
        (row_by_model[left], row_by_model[right], "requested")
        for left, right in name_pairs
        if {left, right} <= {*row_by_model}
    ]
    for setting, (baseline, *other_rows) in find_sweeps(rows):
        for row in other_rows:
            values = (
                format_setting(compared_row.settings.get(setting))
                for compared_row in (baseline, row)
            )
            pairs.append((row, baseline, f"{setting}: {' → '.join(values)}"))
    component = {rows[0]}
    for row in rows:
        while edges := [
            (left, right) for left, right, _ in pairs if (left in component) != (right in component)
        ]:
            component.update(*edges)
        if row not in component:
            pairs.append((row, rows[0], "multiple settings"))
    return pairs


def format_setting(value: object) -> str:
    """Format `value` as in a workflow file."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def describe_row(row: Row, rows: Sequence[Row], ignored_setting: str = "") -> str:
    """The row's method, and the settings that vary among the `rows` of that method."""
    peers = [peer for peer in rows if peer.settings["method"] == row.settings["method"]]
    differences = [
        f"{key} {format_setting(value)}"
        for key, value in row.settings.items()
        if key != ignored_setting and any(peer.settings.get(key) != value for peer in peers)
    ]
    return ", ".join([row.settings["method"], *differences])

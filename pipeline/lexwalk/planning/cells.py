"""A model of the counts' word frequencies and non-zero cells, fitted to a sample.

If words were independent, a pair with expected count λ would occur with probability 1 − e^−λ. Real
pairs are bursty, and some never occur, so fewer cells are non-zero. Here a pair's rate is
gamma-distributed, and a cell is non-zero with probability 1 − (1 + λ/(b·k))^−k.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lexwalk.corpus.segments import get_keep_probabilities
from lexwalk.counts.windows import get_distance_weights
from lexwalk.errors import InputError
from lexwalk.kernels import counting
from lexwalk.kernels.random import derive_stream
from lexwalk.kernels.sparse import Doubles, Longs
from lexwalk.kernels.strings import BREAK, Ids, count_occurrences
from lexwalk.planning.sample import Sample
from lexwalk.settings.counting import CountSettings

_BIN_COUNT = 80
_MIN_RELIABLE_COUNT = 5  # A lower count in the sample is a poor estimate of a word's frequency.
_SPLIT_COUNT = 32
_MAX_PAIR_COUNT = 120_000_000  # Counting this many takes about half a second.
_BUFFER_CELLS = 2**18


@dataclass(frozen=True)
class Frequencies:
    """Bin i contains the ranks from edges[i] to edges[i + 1], whose mean count is counts[i]."""

    edges: Longs
    counts: Doubles

    @classmethod
    def from_counts(cls, counts: Longs) -> "Frequencies":
        stops = np.geomspace(1, len(counts), _BIN_COUNT).round()
        edges = np.unique(np.append(0, stops)).astype(np.int64)
        return cls(edges, np.add.reduceat(counts, edges[:-1]) / np.diff(edges))

    @property
    def size(self) -> int:
        return int(self.edges[-1])

    @property
    def widths(self) -> Longs:
        return np.diff(self.edges)

    @property
    def total(self) -> float:
        return float(self.counts @ self.widths)

    def resize(self, size: int) -> "Frequencies":
        """Drops the rarest words, or extends the last bin, so that there are `size` words."""
        edges = np.append(self.edges[:-1][self.edges[:-1] < size], size)
        return Frequencies(edges, self.counts[: len(edges) - 1])

    def map_ranks(self, ranks: Longs, bin_values: Doubles) -> Doubles:
        return bin_values[np.searchsorted(self.edges, ranks, "right") - 1]

    def sum_prefixes(self, ranks: Longs, bin_values: Doubles) -> Doubles:
        """For each rank, the sum of `bin_values` over the words before it."""
        return np.interp(ranks, self.edges, np.append(0, np.cumsum(bin_values * self.widths)))

    def subsample(self, threshold: float) -> "Frequencies":
        limits = np.sqrt(threshold * self.total * self.counts) if threshold else self.counts
        return Frequencies(self.edges, np.minimum(self.counts, limits))

    def get_probabilities(self, power: float = 1) -> Doubles:
        """Each word's probability, proportional to its count raised to `power`."""
        weights = self.counts**power
        return weights / (weights @ self.widths)


@dataclass(frozen=True)
class DensityModel:
    """The defaults give an upper bound on the cell count of real text."""

    # For each distance, the fraction of the tokens that have a context at that offset.
    pair_fractions: Doubles
    burstiness: float = 1.0  # b: the mean count of a rare pair, given that it occurs.
    gamma_shape: float = 1e3  # k: small if each word occurs with few contexts.


@dataclass(frozen=True)
class CellEstimates:
    """The counts, for each pair of frequency bins."""

    frequencies: Frequencies  # After subsampling.
    model: DensityModel
    settings: CountSettings

    @property
    def pair_count(self) -> float:
        return 2 * self.frequencies.total * float(self.model.pair_fractions.sum())

    @property
    def weighted_pair_count(self) -> float:
        weights = get_distance_weights(self.settings)
        return 2 * self.frequencies.total * float(self.model.pair_fractions @ weights / weights[0])

    @property
    def cell_count(self) -> float:
        return self.sum_cells(self.get_density())

    def scale(self, factor: float) -> "CellEstimates":
        """For a corpus that is `factor` times as long."""
        counts = self.frequencies.counts * factor
        return replace(self, frequencies=replace(self.frequencies, counts=counts))

    def get_expected_counts(self) -> Doubles:
        """λ, for each pair of frequency bins."""
        probabilities = self.frequencies.get_probabilities()
        pairs_per_position = self.pair_count / self.settings.position_count
        return np.outer(probabilities, probabilities) * pairs_per_position

    def get_density(self) -> Doubles:
        b, k = self.model.burstiness, self.model.gamma_shape
        return -np.expm1(-k * np.log1p(self.get_expected_counts() / (b * k)))

    def sum_rows(self, density: Doubles) -> Doubles:
        return density @ self.frequencies.widths * self.settings.position_count

    def sum_cells(self, density: Doubles) -> float:
        return float(self.frequencies.widths @ self.sum_rows(density))

    def fit_burstiness(self, cell_count: int) -> DensityModel:
        def get_residual(burstiness: float) -> float:
            model = replace(self.model, burstiness=burstiness)
            return cell_count - replace(self, model=model).cell_count

        return replace(self.model, burstiness=_find_root(get_residual, 1e-2, 1e6, 20))


def fit_heaps_exponent(sample: Sample, min_count: int) -> float:
    """Fitted to the number of words with `min_count` tokens, in half and all of `sample`."""
    splits = np.array_split(sample.ids, _SPLIT_COUNT)
    counts = count_occurrences(np.concatenate(splits[::2]), len(sample.counts))
    half_size = np.count_nonzero([counts >= min_count, sample.counts - counts >= min_count]) / 2
    full_size = np.count_nonzero(sample.counts >= min_count)
    return min(1.0, math.log2(full_size / half_size)) if half_size else 1.0


def extrapolate_frequencies(sample: Sample, token_count: int, min_count: int) -> Frequencies:
    """The frequencies of words with `min_count` occurrences in a corpus of `token_count` tokens."""
    scale = token_count / sample.counts.sum()
    threshold = max(min(min_count, _MIN_RELIABLE_COUNT), round(min_count / scale))
    if not (observed_size := int(np.count_nonzero(sample.counts >= threshold))):
        condition = f"--min-count {min_count} times in the corpus's {token_count:,} tokens"
        raise InputError(f"No sampled word would occur {condition}. Lower it, or add text.")
    if sample.is_full_corpus:
        return Frequencies.from_counts(sample.counts[:observed_size])
    # A word with c tokens in a text has about r·c in a text that is r times as long.
    exponent = min(fit_heaps_exponent(sample, threshold), fit_heaps_exponent(sample, 1))
    size = max(1, round(observed_size * (scale * threshold / min_count) ** exponent))
    head_size = min(size, max(1, int(np.count_nonzero(sample.counts >= _MIN_RELIABLE_COUNT))))
    head = Frequencies.from_counts(sample.counts[:head_size])
    edges = np.unique(np.append(head.edges, np.geomspace(head_size, size, _BIN_COUNT // 4).round()))
    # The rarer words follow Zipf's law, linear in log-log scale, down to `min_count`.
    midpoints = np.sqrt(edges[len(head.counts) : -1] * edges[len(head.counts) + 1 :])
    log_endpoints = np.log([scale * (sample.counts[head_size - 1] - 0.5), min_count - 0.5])
    tail = np.exp(np.interp(np.log(midpoints), np.log([head_size, size]), log_endpoints)).clip(
        min_count
    )
    return Frequencies(edges.astype(np.int64), np.append(scale * head.counts, tail))


def fit_density_model(
    sample: Sample, word_count: int, settings: CountSettings
) -> tuple[DensityModel, int | None]:
    """Matches the cells of the most frequent words, in the sample and in its first quarter.

    Also returns the corpus's cell count, if the sample was the entire corpus.
    """
    all_tokens = _subsample_tokens(sample, min(word_count, len(sample.counts)), settings)
    tokens = all_tokens[: _MAX_PAIR_COUNT // (2 * settings.window)]
    model = DensityModel(_measure_pair_fractions(tokens, settings.window))
    frequencies, cell_count = _count_cells(tokens, settings)
    quarter_frequencies, quarter_cell_count = _count_cells(tokens[: len(tokens) // 4], settings)
    exact_count = cell_count if sample.is_full_corpus and len(tokens) == len(all_tokens) else None
    if not quarter_cell_count:
        return model, exact_count

    def fit_model(gamma_shape: float) -> DensityModel:
        cells = CellEstimates(frequencies, replace(model, gamma_shape=gamma_shape), settings)
        return cells.fit_burstiness(cell_count)

    def get_residual(gamma_shape: float) -> float:
        cells = CellEstimates(quarter_frequencies, fit_model(gamma_shape), settings)
        return quarter_cell_count - cells.cell_count

    return fit_model(_find_root(get_residual, 0.02, 1e3, 10)), exact_count


def _subsample_tokens(sample: Sample, word_count: int, settings: CountSettings) -> Ids:
    """With the counts stage's random stream, so that a full sample gives its exact cells."""
    thresholds = np.zeros(len(sample.counts), np.int64)
    probabilities = get_keep_probabilities(sample.counts[:word_count], settings.subsample)
    thresholds[:word_count] = np.round(probabilities * counting.MAX_THRESHOLD)
    ranks, tokens = np.arange(len(thresholds), dtype=np.int32), np.empty_like(sample.ids)
    random_stream = derive_stream(settings.seed, "subsample")
    return tokens[: counting.filter_tokens(sample.ids, ranks, thresholds, random_stream, 0, tokens)]


def _measure_pair_fractions(tokens: Ids, window: int) -> Doubles:
    lengths = np.diff(np.flatnonzero(tokens == BREAK), prepend=-1, append=len(tokens)) - 1
    tail_counts = len(lengths) - np.cumsum(np.bincount(lengths.clip(max=window), minlength=window))
    return (lengths.sum() - np.cumsum(tail_counts[:window])) / max(1, lengths.sum())


def _count_cells(tokens: Ids, settings: CountSettings) -> tuple[Frequencies, int]:
    tokens = np.pad(tokens, 1, constant_values=BREAK)
    counts = count_occurrences(tokens, int(tokens.max(initial=0)) + 1)
    starts = np.append(0, np.cumsum(counts))
    positions = counting.locate_words(tokens, 1, len(tokens) - 1, 0, starts)
    width = len(counts) * settings.position_count
    buffer = counting.RowBuffer.allocate(width, len(counts), _BUFFER_CELLS)
    options = get_distance_weights(settings), settings.positional, False
    word_id = cell_count = 0
    while word_id < len(counts):
        row_count = counting.count_rows(tokens, positions, starts, *options, buffer, 0, word_id)
        word_id, cell_count = word_id + row_count, cell_count + int(buffer.indptr[row_count])
    return Frequencies.from_counts(np.sort(counts)[::-1]), cell_count


def _find_root(
    function: Callable[[float], float], low: float, high: float, step_count: int
) -> float:
    """Geometric bisection of an increasing `function`. Without a root, returns the nearer bound."""
    for _ in range(step_count):
        midpoint = (low * high) ** 0.5
        low, high = (midpoint, high) if function(midpoint) < 0 else (low, midpoint)
    return (low * high) ** 0.5

"""The word and context matrices during training, stored by shard."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from lexwalk.kernels.adagrad import get_adagrad_width
from lexwalk.kernels.descent import Factor, randomize_rows
from lexwalk.kernels.random import derive_stream
from lexwalk.kernels.rows import get_row_width
from lexwalk.kernels.simd import allocate_aligned
from lexwalk.methods.sgd.grid import Grid
from lexwalk.methods.sgd.problem import OptimizerConfig
from lexwalk.settings.models import SgdSettings
from lexwalk.store.directory import Directory


class InMemoryShards(dict[str, Factor]):
    """Pickled by reference, so only the tasks of this process can use it."""

    def __init__(self) -> None:
        _INSTANCES[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_instance, (id(self),)

    def write(self, **shards: Factor) -> None:
        self.update(shards)


ShardStore = Directory | InMemoryShards
_INSTANCES: WeakValueDictionary[int, InMemoryShards] = WeakValueDictionary()


def _get_instance(key: int) -> InMemoryShards:
    return _INSTANCES[key]


@dataclass(frozen=True)
class ShardedFactors:
    """Each shard is in the output of the task that last updated it."""

    grid: Grid
    settings: SgdSettings
    optimizer: OptimizerConfig
    location: ShardStore | None = None  # None before the first step.
    span: int = 1
    last_step: int = 0  # Within its round.

    @property
    def shard_bytes(self) -> int:
        return 4 * self.grid.get_height(0) * (1 + self.grid.position_count) * self._width

    @property
    def _width(self) -> int:
        return (get_adagrad_width if self.optimizer.adagrad else get_row_width)(self.settings.dim)

    def load_shards(self, word_shard: int, context_shard: int) -> tuple[Factor, Factor]:
        """Between rounds, `word_shard` equals `context_shard`."""
        words, has_started = self._load_shard("words", word_shard), self.location is not None
        is_mid_round = has_started and self.last_step < self.grid.shard_count - 1
        if not self.optimizer.tied or is_mid_round:
            return words, self._load_shard("contexts", context_shard)
        if has_started:
            # Both copies have corrected the full error of each pair, so they are averaged.
            contexts = self._load_shard("contexts", word_shard)
            vectors = words[:, : self.settings.dim]
            vectors += contexts[:, : self.settings.dim]
            vectors /= 2
        else:
            contexts = allocate_aligned(*words.shape)
        contexts[:] = words
        return words, contexts

    def _load_shard(self, side: str, shard: int) -> Factor:
        if isinstance(self.location, InMemoryShards):
            return self.location.pop(f"{side}-{shard}")
        if self.location:
            word_shard = shard if side == "words" else shard ^ self.last_step
            return (self.location / (word_shard // self.span)).read(f"{side}-{shard}")
        rows_per_word, dim = 1 if side == "words" else self.grid.position_count, self.settings.dim
        factor = allocate_aligned(self.grid.get_height(shard) * rows_per_word, self._width)
        scale = self.optimizer.initial_norm * (12 / dim) ** 0.5
        randomize_rows(factor, dim, scale, derive_stream(self.settings.seed, side, shard))
        return factor

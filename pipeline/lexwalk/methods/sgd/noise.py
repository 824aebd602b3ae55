"""The distribution of negative samples, by context shard."""

from dataclasses import dataclass

import numpy as np

from lexwalk.kernels.blocks import Records
from lexwalk.kernels.lexvec_pairs import allocate_negatives
from lexwalk.kernels.random import ALIAS, build_alias_table, derive_stream
from lexwalk.kernels.sparse import Longs
from lexwalk.methods.sgd.grid import Grid
from lexwalk.methods.sgd.shuffle import read_records, view_raw
from lexwalk.store.directory import Directory

NOISE_POWER = 0.75
# The negatives that rounding may add to a block: at most one for each of its words.
ROUNDING_MARGIN = 2**16


@dataclass(frozen=True)
class NoiseDistribution:
    directory: Directory
    edges: list[float]  # Cumulative probabilities: context shard b spans edges b to b + 1.
    negatives: int
    seed: int

    @classmethod
    def create(
        cls, directory: Directory, grid: Grid, frequencies: Longs, negatives: int, seed: int
    ) -> "NoiseDistribution":
        """The contexts' `frequencies` are the column sums if contexts are positional (LexVec's
        eq. 6), and otherwise the subsampled token counts (its eq. 4)."""
        shard_weights = grid.split_values(frequencies.astype(np.float64) ** NOISE_POWER)
        cumulative_masses = np.cumsum([0.0, *(weights.sum() for weights in shard_weights)])
        alias_tables = enumerate(map(build_alias_table, shard_weights))
        directory.write(
            **{
                f"table-{context_shard}": view_raw(alias_table)
                for context_shard, alias_table in alias_tables
            }
        )
        return cls(directory, (cumulative_masses / cumulative_masses[-1]).tolist(), negatives, seed)

    def read_alias_table(self, context_shard: int) -> Records:
        return read_records(self.directory, f"table-{context_shard}", ALIAS)

    def plan_negative_samples(
        self, token_counts: Longs, word_shard: int, context_shard: int, *round_key: int
    ) -> tuple[Longs, Records, int]:
        """Each word's number of negatives in the block, the alias table, and the random stream."""
        low, high = self.edges[context_shard : context_shard + 2]
        phase_stream = derive_stream(self.seed, "phase", *round_key, word_shard)
        negative_counts = allocate_negatives(self.negatives * token_counts, low, high, phase_stream)
        return (
            negative_counts,
            self.read_alias_table(context_shard),
            derive_stream(self.seed, "negatives", *round_key, word_shard, context_shard),
        )

    def get_max_negatives(self, token_count: int) -> int:
        """An upper bound for any block of a word shard with `token_count` tokens."""
        return int(self.negatives * token_count * np.diff(self.edges).max()) + ROUNDING_MARGIN

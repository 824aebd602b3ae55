"""The interface between a method and the engine: a pair source and a loss."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lexwalk.graph.cost import DiskUsage, JobEstimate
from lexwalk.kernels.blocks import Records
from lexwalk.kernels.descent import Factor
from lexwalk.methods.sgd.grid import Grid
from lexwalk.store.directory import Directory


class Block(NamedTuple):
    """A loss applies one update per pair, in order and in place."""

    words: Factor
    contexts: Factor
    pairs: Records
    learning_rate: float
    context_shard: int
    random_stream: int  # For random draws within the loss.
    constant: float  # See `BlockResult.residual`.


class BlockResult(NamedTuple):
    loss: float
    update_count: int
    unstable_count: int = 0  # Updates whose overshoot indicates an excessive learning rate.
    # A weighted sum of errors. After each round, their mean is added to `Block.constant`.
    residual: float = 0.0
    weight: float = 0.0


class Round(NamedTuple):
    # Returns the pairs of a word shard and a context shard, in any order. It runs in tasks.
    read_pairs: Callable[[int, int], Records]
    working_bytes: int  # The memory needed to generate and permute the largest block.
    needs_jobs: bool = True  # Whether the source runs jobs to start each round.


Loss = Callable[[Block], BlockResult]
# Takes a directory that is deleted after the round, the epoch, and the round's index in it.
PairSource = Callable[[Directory, int, int], Round]


class ProblemEstimate(NamedTuple):
    grid: Grid
    epoch_seconds: float
    round_bytes: float
    scratch: DiskUsage  # Stored until training ends.
    jobs: Sequence[JobEstimate] = ()  # Those that prepare the pairs.
    setup_scratch: DiskUsage = DiskUsage()  # Stored in addition, but only before the first step.
    stored_pairs: DiskUsage = DiskUsage()  # The output of a parent that every round reads.


class OptimizerConfig(NamedTuple):
    initial_norm: float
    # Rows include a bias and sums of squared gradients, which replace the decay of the rate.
    adagrad: bool = False
    # There is one matrix. The contexts are a copy of the words, created as each round starts.
    tied: bool = False
    # A block's pairs are grouped by a few hundred contexts, so that those stay in the cache.
    tiled: bool = True

"""The sizes of blocks."""

from dataclasses import dataclass

import dask.config


@dataclass(frozen=True)
class Layout:
    """Block boundaries depend on these and the data, never on the budget or the workers, so that
    the summation order is fixed. Dask's `lexwalk.layout` setting overrides them."""

    chunk_bytes: int = 8 * 2**20  # Text per tokenization part.
    partition_bytes: int = 16 * 2**20  # Distinct strings per merge part.
    # Tokens per counting part: the maximum that fits a budget of 1 GB.
    segment_tokens: int = 90_000_000
    merge_fan_in: int = 8
    band_cells: int = 2**21
    band_rows: int = 8192
    tile: int = 2048  # Side of the walk's square tiles.
    block_pairs: int = 1_000_000  # Minimum pairs per epoch in an SGD block.
    shard_words: int = 512  # Minimum words in an SGD shard.

    @classmethod
    def from_config(cls) -> "Layout":
        overrides = dask.config.get("lexwalk.layout", {})
        return cls(**{name.replace("-", "_"): value for name, value in overrides.items()})

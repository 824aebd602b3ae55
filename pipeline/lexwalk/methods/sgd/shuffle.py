"""Partitions records into blocks through the store, in levels.

A bucket is a range of blocks. Each level splits every bucket of the previous level, until a bucket
lies within one shard and fits in memory. So a task's file count and memory are bounded at any
corpus size. A fragment is one uint32 array: the lengths of its blocks, followed by the blocks.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.layout import Layout
from lexwalk.graph.cost import NS, DiskUsage, JobEstimate, estimate_usage
from lexwalk.kernels.blocks import PartitionedRecords, Records
from lexwalk.kernels.sparse import Longs
from lexwalk.store.directory import Directory, Manifest

_BUCKET_BYTES_PER_BLOCK_PAIR = 192
_BYTE_SECONDS = 0.8 * NS
_FRAGMENT_SECONDS = 4e-4  # To write, read and delete its two files.
RawRecords = NDArray[np.uint32]


class Level(NamedTuple):
    """Part i writes fragment `i % fragment_count` of `fan_out` consecutive buckets."""

    bucket_count: int
    fragment_count: int  # Per bucket.
    fan_out: int

    @property
    def part_count(self) -> int:
        return self.bucket_count // self.fan_out * self.fragment_count

    def get_fragment_range(self, reader_index: int, reader_count: int) -> range:
        """The fragments of a bucket that `reader_index` concatenates."""
        return range(
            *(self.fragment_count * i // reader_count for i in (reader_index, reader_index + 1))
        )


@dataclass(frozen=True)
class ShufflePlan:
    shard_count: int
    width: int  # Blocks per shard. Both are powers of two.
    levels: tuple[Level, ...]

    @classmethod
    def create(
        cls, producer_count: int, data_bytes: float, shard_count: int, width: int, layout: Layout
    ) -> "ShufflePlan":
        """`data_bytes` is the total bytes of the records."""
        task_count = max(
            1, math.ceil(data_bytes / (_BUCKET_BYTES_PER_BLOCK_PAIR * layout.block_pairs))
        )
        bucket_bits = (min(max(shard_count, task_count), shard_count * width) - 1).bit_length()
        level_count = max(1, math.ceil(bucket_bits / int(2 * math.log2(layout.merge_fan_in))))
        levels, fragment_count, parent_count = [], producer_count, 1
        for depth in range(1, level_count + 1):
            bucket_count = 1 << bucket_bits * depth // level_count
            levels.append(Level(bucket_count, fragment_count, bucket_count // parent_count))
            fragment_count = min(fragment_count, math.ceil(task_count / bucket_count))
            parent_count = bucket_count
        return cls(shard_count, width, tuple(levels))

    def get_reader_count(self, depth: int) -> int:
        """The number of tasks that divide the fragments of one bucket among them."""
        return self.levels[depth + 1].fragment_count if depth + 1 < len(self.levels) else 1

    def get_blocks_per_bucket(self, depth: int) -> int:
        return self.shard_count * self.width // self.levels[depth].bucket_count

    def estimate_cost(
        self, data_bytes: float, fraction: float, producer: JobEstimate, writer: JobEstimate
    ) -> tuple[list[JobEstimate], DiskUsage]:
        """Returns the jobs, including the I/O of their fragments, and the fragments' peak usage.

        `data_bytes` is the bytes of all records, and `fraction` is the largest shard's proportion.
        """
        jobs, job, usage, peak_usage = [], producer, DiskUsage(), DiskUsage()
        for depth, level in enumerate(self.levels):
            file_count = level.bucket_count * level.fragment_count
            level_bytes = data_bytes + 4 * file_count * self.get_blocks_per_bucket(depth)
            level_usage = estimate_usage(level_bytes, file_count, level.part_count + 1)
            peak_usage, usage = peak_usage | (usage + level_usage), level_usage
            level_seconds = level_bytes * _BYTE_SECONDS + file_count * _FRAGMENT_SECONDS
            seconds = job.repeat_count * level_seconds
            jobs.append(replace(job, part_count=level.part_count, seconds=seconds + job.seconds))
            skew = fraction * self.shard_count if level.bucket_count >= self.shard_count else 1.2
            bucket_bytes = skew * level_bytes / level.bucket_count
            reader_bytes = int(bucket_bytes / self.get_reader_count(depth))
            job = replace(job, task_bytes=_get_repartition_bytes(reader_bytes), seconds=0)
        return [*jobs, replace(writer, task_bytes=reader_bytes + writer.task_bytes)], peak_usage


def _get_repartition_bytes(reader_bytes: int) -> int:
    """The input fragments, and two copies of one output fragment, which is a small fraction."""
    return 3 * reader_bytes // 2


def view_raw(records: Records) -> RawRecords:
    return records.view(np.uint32).reshape(-1, records.itemsize // 4)


def read_records(directory: Directory, name: str, dtype: np.dtype[Any]) -> Records:
    return directory.read(name).ravel().view(dtype)


def write_blocks(shard_directory: Directory, blocks: Iterable[Records]) -> Manifest:
    def write_block(context_shard: int, records: Records) -> int:
        shard_directory.write(**{f"block-{context_shard}": view_raw(records)})
        return len(records)

    return {"largest": max(map(write_block, count(), blocks))}


def read_block(
    directory: Directory, word_shard: int, context_shard: int, dtype: np.dtype[Any]
) -> Records:
    return read_records(directory / word_shard, f"block-{context_shard}", dtype)


@dataclass(frozen=True)
class Fragments:
    """The output of one level of a shuffle."""

    directory: Directory
    plan: ShufflePlan
    depth: int
    dtype: np.dtype[Any]

    def read_blocks(self, shard: int) -> Iterator[Records]:
        """For the last level. Each block is concatenated in the order of the producers."""
        level = self.plan.levels[self.depth]
        bucket_count = level.bucket_count // self.plan.shard_count
        for bucket in range(shard * bucket_count, (shard + 1) * bucket_count):
            for block in self._read_bucket(bucket, range(level.fragment_count)):
                yield block.view(self.dtype)

    def write_part(self, part_index: int, directory: Directory) -> Manifest:
        """Writes a part of the next level."""
        level, next_level = self.plan.levels[self.depth : self.depth + 2]
        reader_count, lengths = next_level.fragment_count, []
        bucket, reader_index = divmod(part_index, reader_count)
        blocks = self._read_bucket(bucket, level.get_fragment_range(reader_index, reader_count))
        for index in range(next_level.fan_out):
            group = list(islice(blocks, self.plan.get_blocks_per_bucket(self.depth + 1)))
            lengths.append([len(block) for block in group])
            _write_fragment(directory, index, lengths[-1], *group)
        return _create_manifest(np.array(lengths))

    def _read_bucket(self, bucket: int, indices: range) -> Iterator[RawRecords]:
        level, width = self.plan.levels[self.depth], self.plan.get_blocks_per_bucket(self.depth)
        parent_index, child_index = divmod(bucket, level.fan_out)
        part_directories = [
            self.directory / (parent_index * level.fragment_count + index) for index in indices
        ]
        fragments = self.directory.storage.map(
            lambda part_directory: part_directory.read(f"piece-{child_index}"), part_directories
        )
        lengths = np.array([fragment[:width] for fragment in fragments], np.int64)
        ends = width + lengths.cumsum(axis=1)
        for starts, stops in zip((ends - lengths).T, ends.T, strict=True):
            spans = zip(fragments, starts.tolist(), stops.tolist(), strict=True)
            yield np.concatenate([fragment[start:stop] for fragment, start, stop in spans])


def _write_fragment(
    output_directory: Directory, index: int, lengths: ArrayLike, *blocks: RawRecords
) -> None:
    output_directory.write(
        **{f"piece-{index}": np.concatenate([np.array(lengths, np.uint32), *blocks])}
    )


def _create_manifest(lengths: Longs) -> Manifest:
    """The bytes of each fragment, and of the largest block."""
    return {"pieces": (4 * (lengths + 1).sum(axis=1)).tolist(), "block": 4 * int(lengths.max())}


class Producer(NamedTuple):
    """Like a `Part`, but returns its records, partitioned into all blocks of the plan."""

    partition: Callable[..., PartitionedRecords]
    size: float = 1
    load: Callable[[], Any] | None = None


class ShardWriter(NamedTuple):
    # Converts and stores the blocks of one shard.
    write: Callable[[Fragments, int, Directory], Manifest]
    bytes_per_record: int  # Working memory, per record of the largest block.
    extra_bytes: int = 0


@dataclass(frozen=True)
class Shuffle:
    name: str
    producers: Sequence[Producer]
    producer_bytes: int
    dtype: np.dtype[Any]
    plan: ShufflePlan
    unit: str = "blocks"

    def write_shards(
        self, context: Context, directory: Directory, writer: ShardWriter, *, quiet: bool = False
    ) -> list[Manifest]:
        """Fills `directory / shard` for each shard, and returns their manifests."""
        fragments = self._get_fragments(directory, len(self.plan.levels) - 1)
        if not (manifest := directory.read_manifest()):
            reader_bytes, block_bytes = self._write_level(context, directory, fragments.depth)
            shard_bytes = np.reshape(reader_bytes, (self.plan.shard_count, -1)).sum(axis=1)
            sizes = (shard_bytes // self.dtype.itemsize + 1).tolist()
            parts = [
                Part(partial(writer.write, fragments, word_shard), size)
                for word_shard, size in enumerate(sizes)
            ]
            task_bytes = max(reader_bytes) + writer.extra_bytes
            task_bytes += writer.bytes_per_record * (block_bytes // self.dtype.itemsize)
            job = Job(self.name, parts, task_bytes, self.unit)
            shard_manifests = context.run_job(directory, job, quiet=quiet)
            manifest = directory.write_manifest({"shards": shard_manifests})
        context.remove_directory(fragments.directory)
        return manifest["shards"]

    def _get_fragments(self, directory: Directory, depth: int) -> Fragments:
        return Fragments(directory / f"pieces-{depth}", self.plan, depth, self.dtype)

    def _write_level(
        self, context: Context, root_directory: Directory, depth: int
    ) -> tuple[list[int], int]:
        """Returns the bytes of each reader of each bucket, and an upper bound for one block."""
        output, parent = (self._get_fragments(root_directory, i) for i in (depth, depth - 1))
        if not (manifest := output.directory.read_manifest()):
            if depth:
                sizes, _ = self._write_level(context, root_directory, depth - 1)
                parts = [Part(partial(parent.write_part, i), size) for i, size in enumerate(sizes)]
                job = Job(self.name, parts, _get_repartition_bytes(max(sizes)))
            else:
                run_producer = partial(_run_producer, self.plan.levels[0].fan_out)
                parts = [
                    Part(partial(run_producer, producer.partition), producer.size, producer.load)
                    for producer in self.producers
                ]
                job = Job(self.name, parts, self.producer_bytes)
            manifests = context.run_job(output.directory, job, quiet=True)
            manifest = output.directory.write_manifest(self._measure_level(depth, manifests))
        if depth:
            context.remove_directory(parent.directory)
        return manifest["loads"], manifest["block_bytes"]

    def _measure_level(self, depth: int, manifests: list[Manifest]) -> Manifest:
        level, reader_count = self.plan.levels[depth], self.plan.get_reader_count(depth)
        shape = -1, level.fragment_count
        fragment_bytes = np.reshape(
            [manifest["pieces"] for manifest in manifests], (*shape, level.fan_out)
        )
        starts = [level.get_fragment_range(i, reader_count).start for i in range(reader_count)]
        reader_bytes = np.add.reduceat(fragment_bytes, starts, axis=1).transpose(0, 2, 1).ravel()
        block_bytes = (
            np.reshape([manifest["block"] for manifest in manifests], shape).sum(axis=1).max()
        )
        block_bytes = min(block_bytes, fragment_bytes.sum(axis=1).max())
        return {"loads": reader_bytes.tolist(), "block_bytes": int(block_bytes)}


def _run_producer(
    fan_out: int, partition: Callable[..., PartitionedRecords], directory: Directory, *inputs: Any
) -> Manifest:
    records, starts = partition(*inputs)
    values, edges = view_raw(records).ravel(), starts * (records.itemsize // 4)
    lengths = np.diff(edges).reshape(fan_out, -1)
    for index, bucket in enumerate(np.split(values, edges[:: lengths.shape[1]][1:-1])):
        _write_fragment(directory, index, lengths[index], bucket)
    return _create_manifest(lengths)

"""Splits the chunks' dictionaries into hash partitions, each small enough to merge."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lexwalk.corpus.tokens import Chunk
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.layout import Layout
from lexwalk.kernels import strings
from lexwalk.store.directory import Directory, Manifest

WordCounts = tuple[strings.Bytes, NDArray[np.int64]]
_TASK_BYTES_PER_WORD_BYTE = 16
PARTITIONS_PER_BUCKET = 4
MAX_FAN_OUT = 64
_MAX_BUCKET_COUNT = 2**24  # The hash has 32 bits.


class WordCountFile(NamedTuple):
    directory: Directory  # Contains the arrays `words` and `counts`.
    word_bytes: int


class HashPartition(NamedTuple):
    """One of `partition_count` partitions of a bucket, whose hashes are equal modulo `modulus`."""

    files: list[WordCountFile]
    modulus: int = 1
    partition_id: int = 0
    partition_count: int = 1

    @property
    def word_bytes(self) -> int:
        return sum(file.word_bytes for file in self.files) // self.partition_count

    @property
    def task_bytes(self) -> int:
        file_bytes = (file.word_bytes for file in self.files)
        return _TASK_BYTES_PER_WORD_BYTE * max(self.word_bytes, *file_bytes)

    def assign_partitions(self, words: strings.Bytes, fan_out: int) -> NDArray[np.uint32]:
        return strings.hash_words(words) // np.uint32(self.modulus) % np.uint32(fan_out)

    def merge_counts(self) -> WordCounts:
        words, counts = map(np.concatenate, zip(*map(self._read_file, self.files), strict=True))
        ids, dictionary = strings.intern_strings(words)
        totals = np.zeros(ids.max(initial=-1) + 1, np.int64)
        np.add.at(totals, ids, counts)
        return dictionary.words, totals

    def _read_file(self, file: WordCountFile) -> WordCounts:
        words, counts = file.directory.read("words"), file.directory.read("counts")
        if self.partition_count == 1:
            return words, counts
        mask = self.assign_partitions(words, self.partition_count) == self.partition_id
        return strings.select_words(words, mask), counts[mask]


def get_partition_bytes(word_bytes: int, layout: Layout) -> int:
    """The memory of a merge task, for dictionaries of `word_bytes` in total."""
    return _TASK_BYTES_PER_WORD_BYTE * min(word_bytes, layout.partition_bytes)


def plan_partitions(
    context: Context, root_directory: Directory, chunks: list[Chunk]
) -> list[HashPartition]:
    """If every partition read every dictionary, reads would grow quadratically with the corpus. So
    strings are shuffled into buckets, recursively, until a few partitions cover each bucket."""
    files = [WordCountFile(chunk.directory, chunk.word_bytes) for chunk in chunks]
    buckets, partitions, level = [HashPartition(files)], list[HashPartition](), 0
    while buckets:
        large_buckets = []
        for bucket in buckets:
            partition_count = math.ceil(bucket.word_bytes / context.layout.partition_bytes)
            if partition_count > PARTITIONS_PER_BUCKET and bucket.modulus < _MAX_BUCKET_COUNT:
                large_buckets.append((bucket, min(partition_count, MAX_FAN_OUT)))
            else:
                partitions += [
                    bucket._replace(partition_id=i, partition_count=partition_count)
                    for i in range(partition_count)
                ]
        scratch_directory, level = root_directory / f"buckets-{level}", level + 1
        buckets = _split_buckets(context, scratch_directory, large_buckets) if large_buckets else []
    return partitions


def _split_buckets(
    context: Context, directory: Directory, buckets: list[tuple[HashPartition, int]]
) -> list[HashPartition]:
    """Each part merges a few files of a bucket, and writes one file per child bucket."""
    groups = [
        (bucket_index, bucket._replace(files=files), fan_out)
        for bucket_index, (bucket, fan_out) in enumerate(buckets)
        for files in _group_files(bucket.files, context.layout.partition_bytes)
    ]
    parts = [
        Part(partial(_split_group, group, fan_out), group.word_bytes)
        for _, group, fan_out in groups
    ]
    task_bytes = max(group.task_bytes for _, group, _ in groups)
    manifests = context.run_job(directory, Job("vocabulary", parts, task_bytes, "bytes"))
    children = defaultdict(list)
    for index, (bucket_index, group, fan_out) in enumerate(groups):
        for child_id, word_bytes in enumerate(manifests[index]["word_bytes"]):
            if word_bytes:
                file = WordCountFile(directory / index / child_id, word_bytes)
                children[bucket_index, child_id, group.modulus * fan_out].append(file)
    return [HashPartition(files, modulus) for (*_, modulus), files in sorted(children.items())]


def _group_files(files: list[WordCountFile], max_bytes: int) -> Iterator[list[WordCountFile]]:
    group, group_bytes = list[WordCountFile](), 0
    for file in files:
        # At least two, or the entries of a frequent word might never be merged.
        if len(group) > 1 and group_bytes + file.word_bytes > max_bytes:
            yield group
            group, group_bytes = [], 0
        group.append(file)
        group_bytes += file.word_bytes
    yield group


def _split_group(group: HashPartition, fan_out: int, directory: Directory) -> Manifest:
    words, totals = group.merge_counts()
    ids = group.assign_partitions(words, fan_out)
    words, totals, byte_edges, edges = strings.partition_strings(words, totals, ids, fan_out)
    for i in np.flatnonzero(np.diff(edges)).tolist():
        child_words = words[byte_edges[i] : byte_edges[i + 1]]
        (directory / i).write(words=child_words, counts=totals[edges[i] : edges[i + 1]])
    return {"word_bytes": np.diff(byte_edges).tolist()}

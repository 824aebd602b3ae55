"""The vocabulary stage: merges the chunks' dictionaries, one hash partition at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lexwalk.corpus import partitioning
from lexwalk.corpus.partitioning import MAX_FAN_OUT, PARTITIONS_PER_BUCKET, HashPartition
from lexwalk.corpus.tokenize import decode_words, encode_words
from lexwalk.corpus.tokens import Chunk, TokensStage
from lexwalk.errors import InputError
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.reduction import reduce_parts, sum_parts
from lexwalk.graph.cost import NS, Cost, JobEstimate, estimate_usage
from lexwalk.graph.stage import Stage
from lexwalk.kernels.sparse import Longs
from lexwalk.kernels.strings import intern_strings, select_words
from lexwalk.settings.counting import VocabularySettings
from lexwalk.store.directory import Directory, Manifest

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

_SORT_BYTES_PER_WORD = 200
_LOOKUP_BYTES_PER_WORD = 100
_CHUNKS_PER_PART = 64


@dataclass(frozen=True)
class Vocabulary:
    """Words by descending count, with ties in alphabetical order."""

    directory: Directory
    size: int

    def read_words(self) -> list[str]:
        return decode_words(self.directory.read("words"))

    def read_counts(self) -> Longs:
        return self.directory.read("counts")

    def copy_to(self, directory: Directory) -> "Vocabulary":
        """A stage stores a copy, so that it opens without its parents."""
        directory.write(words=self.directory.read("words"), counts=self.read_counts())
        directory.write_manifest({})
        return Vocabulary(directory, self.size)


class VocabularyStage(Stage[Vocabulary]):
    kind = "vocabulary"
    block_sizes = ("partition_bytes", "merge_fan_in")
    scratch_prefixes = ("partitions", "buckets", "listed")

    tokens: TokensStage
    settings: VocabularySettings

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        tokens, settings = self.tokens.load_output(), self.settings
        if settings.word_list:
            manifest = self._count_word_list(context, tokens.chunks, settings.word_list.words)
            return manifest | {"tokens": tokens.total}
        scratch_directory = directory / "partitions"
        partitions = partitioning.plan_partitions(context, directory, tokens.chunks)
        parts = [
            Part(partial(_merge_words, partition, settings), partition.word_bytes)
            for partition in partitions
        ]
        job = Job(
            "vocabulary", parts, max(partition.task_bytes for partition in partitions), "bytes"
        )
        manifests = context.run_job(scratch_directory, job)
        if not (frequent_count := sum(manifest["frequent"] for manifest in manifests)):
            message = f"No word occurs --min-count {settings.min_count} times"
            raise InputError(f"{message} in the corpus's {tokens.total:,} tokens. Lower it.")
        word_count = min(frequent_count, settings.max_vocab or frequent_count)
        candidate_count = min(
            frequent_count, word_count + max(manifest["selected"] for manifest in manifests)
        )
        task_bytes = candidate_count * _SORT_BYTES_PER_WORD
        context.cluster.require_memory(task_bytes, f"a vocabulary of {word_count:,} words")
        write_words = partial(_write_top_words, word_count)
        part_directories = reduce_parts(
            context, "ranking", scratch_directory, len(parts), write_words, task_bytes
        )
        job = Job("ranking", [Part(partial(write_words, part_directories, directory))], task_bytes)
        context.run_job(None, job, quiet=True)
        return {"size": word_count, "frequent": frequent_count, "tokens": tokens.total}

    def _count_word_list(self, context: Context, chunks: list[Chunk], words: list[str]) -> Manifest:
        rule = replace(self.tokens.settings.word_rule, version=self.tokens.version)
        text = rule.normalise(" ".join(words))
        words, scratch_directory = sorted(set(text.split(" ")) - {""}), self.directory / "listed"
        scratch_directory.write(words=encode_words(words))
        groups = [chunks[i : i + _CHUNKS_PER_PART] for i in range(0, len(chunks), _CHUNKS_PER_PART)]
        parts = [
            Part(partial(_count_words, scratch_directory, len(words), group), len(group))
            for group in groups
        ]
        max_chunk_word_count = max(chunk.word_count for chunk in chunks)
        task_bytes = _LOOKUP_BYTES_PER_WORD * (len(words) + max_chunk_word_count)
        context.run_job(scratch_directory, Job("vocabulary", parts, task_bytes, "chunks"))
        (counts,) = sum_parts(context, scratch_directory, len(parts), ["counts"], task_bytes)
        absent_words = [words[index] for index in np.flatnonzero(counts == 0)]
        examples = ", ".join(absent_words[:5])
        if len(absent_words) == len(words):
            message = f"None of the {len(words):,} words in {self.settings.vocabulary} occurs"
            raise InputError(f"{message}, such as {examples}. List one token per line.")
        _write_ranked_words(words, counts, self.directory)
        return {"size": len(words), "absent": len(absent_words), "examples": examples}

    def open_output(self, directory: Directory, manifest: Manifest) -> Vocabulary:
        return Vocabulary(directory, manifest["size"])

    def verify_output(self, context: Context) -> None:
        self.directory.read("words")
        self.directory.read("counts")

    def describe_output(self, manifest: Manifest) -> str:
        settings, clauses = self.settings, ["{tokens:,} tokens"]
        if settings.word_list:
            clauses.append("{size:,} words are listed")
        else:
            clauses.append(f"{{frequent:,}} words occur at least {settings.min_count} times")
        if manifest.get("absent"):
            clauses.append("those that never occur: {absent:,}, such as {examples}")
        if settings.max_vocab:
            clauses.append(f"keeping at most {settings.max_vocab:,} (--max-vocab)")
        return "; ".join(clauses).format_map(manifest)

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        chunks, output = sizes.tokens.chunks, sizes.vocabulary_usage
        word_bytes = sum(chunk.word_bytes for chunk in chunks)
        partition_count = math.ceil(word_bytes / sizes.layout.partition_bytes)
        is_bucketed = partition_count > PARTITIONS_PER_BUCKET
        byte_cost = 7 + 3 * min(partition_count, PARTITIONS_PER_BUCKET) + 10 * is_bucketed
        seconds = word_bytes * byte_cost * NS
        task_bytes = partitioning.get_partition_bytes(word_bytes, sizes.layout)
        sort_size = min(sizes.statistics.frequent_words.size, 2 * sizes.word_count)
        merge_job = JobEstimate("vocabulary", task_bytes, partition_count, seconds)
        sort_job = JobEstimate("ranking", _SORT_BYTES_PER_WORD * sort_size, 1, 600 * NS * sort_size)
        scratch = output + estimate_usage(output.bytes, 2 * partition_count, partition_count)
        data_bytes = word_bytes + 8 * sum(chunk.word_count for chunk in chunks)
        if is_bucketed:
            scratch += estimate_usage(
                data_bytes, 2 * partition_count * min(partition_count, MAX_FAN_OUT), partition_count
            )
        traffic = estimate_usage(data_bytes, 2 * len(chunks)) + scratch * 2
        return Cost([merge_job, sort_job], output, scratch, traffic)


def _merge_words(
    partition: HashPartition, settings: VocabularySettings, output_directory: Directory
) -> Manifest:
    words, totals = partition.merge_counts()
    mask = totals >= settings.min_count
    frequent_count = int(mask.sum())
    if 0 < settings.max_vocab < frequent_count:
        mask = totals >= np.partition(totals, -settings.max_vocab)[-settings.max_vocab]
    output_directory.write(words=select_words(words, mask), counts=totals[mask])
    return {"frequent": frequent_count, "selected": int(mask.sum())}


def _write_top_words(
    word_count: int, part_directories: Sequence[Directory], directory: Directory
) -> None:
    """Retains only `word_count` words after each part, to bound the memory."""
    words, counts = np.empty(0, np.uint8), np.empty(0, np.int64)
    for part_directory in part_directories:
        words = np.concatenate([words, part_directory.read("words")])
        counts = np.concatenate([counts, part_directory.read("counts")])
        if len(counts) > word_count:
            threshold = np.partition(counts, -word_count)[-word_count]
            mask, is_tied = counts > threshold, counts == threshold
            order = _argsort_words(decode_words(select_words(words, is_tied)))
            mask[np.flatnonzero(is_tied)[order[: word_count - mask.sum()]]] = True
            words, counts = select_words(words, mask), counts[mask]
    _write_ranked_words(decode_words(words), counts, directory)


def _write_ranked_words(words: list[str], counts: Longs, directory: Directory) -> None:
    order = _argsort_words(words)
    order = order[np.argsort(-counts[order], kind="stable")]
    directory.write(words=encode_words([words[i] for i in order.tolist()]), counts=counts[order])


def _argsort_words(words: list[str]) -> Longs:
    return np.array(sorted(range(len(words)), key=words.__getitem__), np.int64)


def _count_words(
    scratch_directory: Directory, word_count: int, chunks: list[Chunk], directory: Directory
) -> None:
    _, dictionary = intern_strings(scratch_directory.read("words"))
    totals = np.zeros(word_count, np.int64)
    for chunk in chunks:
        ids = dictionary.find_ids(chunk.directory.read("words"))
        np.add.at(totals, ids[ids >= 0], chunk.directory.read("counts")[ids >= 0])
    directory.write(counts=totals)

"""The stage that counts each word's tokens after subsampling."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from lexwalk.corpus.segments import READ_SECONDS_PER_TOKEN, SegmentChunks, plan_segments
from lexwalk.corpus.tokens import Tokens, TokensStage
from lexwalk.counts.matrix import MatrixStage
from lexwalk.counts.windows import create_segment_reader
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.layout import Layout
from lexwalk.execution.reduction import sum_parts
from lexwalk.graph.cost import Cost, JobEstimate, estimate_usage
from lexwalk.graph.stage import Stage
from lexwalk.kernels.sparse import Longs
from lexwalk.store.directory import Directory, Manifest

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

_SHORT_SEGMENTS_PER_SEGMENT = 20
# A part writes a count for every word, which must be small relative to its input.
_MIN_TOKENS_PER_WORD = 40


class SubsampledCountsStage(Stage[Longs]):
    """Yields #(w) in the subsample from which `counts` was built."""

    kind = "survivors"
    block_sizes = ("segment_tokens", "merge_fan_in")
    scratch_prefixes = ("segments",)
    is_quiet = True

    counts: MatrixStage
    tokens: TokensStage

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        counts, scratch_directory = self.counts.load_output(), directory / "segments"
        reader = create_segment_reader(counts.vocabulary, counts.settings)
        segments = _plan_parts(self.tokens.load_output(), counts.vocabulary.size, context.layout)
        parts = [
            Part(partial(_write_counts, partial(reader.count_tokens, segment)))
            for segment in segments
        ]
        job = Job(self.kind, parts, max(map(reader.get_filter_bytes, segments)))
        context.run_job(scratch_directory, job, quiet=True)
        (token_counts,) = sum_parts(
            context, scratch_directory, len(parts), ["tokens"], job.task_bytes
        )
        directory.write(tokens=token_counts)
        return {}

    def open_output(self, directory: Directory, manifest: Manifest) -> Longs:
        return directory.read("tokens")

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        segments = _plan_parts(sizes.tokens, sizes.word_count, sizes.layout)
        task_bytes = max(map(sizes.reader.get_filter_bytes, segments))
        seconds = READ_SECONDS_PER_TOKEN * sizes.tokens.total
        job = JobEstimate(self.kind, task_bytes, len(segments), seconds)
        output = estimate_usage(8 * sizes.word_count, 1)
        scratch, token_usage = output * len(segments), self.tokens.estimate_cost(sizes).output
        return Cost([job], output, scratch, token_usage + scratch * 2)


def plan_short_segments(tokens: Tokens, layout: Layout) -> list[SegmentChunks]:
    """For generating pairs, which take several times the memory of their tokens."""
    return plan_segments(tokens, layout.segment_tokens // _SHORT_SEGMENTS_PER_SEGMENT + 1)


def _plan_parts(tokens: Tokens, word_count: int, layout: Layout) -> list[SegmentChunks]:
    length = layout.segment_tokens // _SHORT_SEGMENTS_PER_SEGMENT
    return plan_segments(tokens, max(length, _MIN_TOKENS_PER_WORD * word_count))


def _write_counts(count_tokens: Callable[[], Longs], directory: Directory) -> None:
    directory.write(tokens=count_tokens())

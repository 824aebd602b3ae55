"""The vectors stage, which converts any method's factors to the published arrays."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from lexwalk.counts.matrix import MatrixStage
from lexwalk.errors import DamagedStoreError, InputError, LexwalkError
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.reduction import sum_parts
from lexwalk.graph.cost import MULTIPLY_ADD, NS, Cost, JobEstimate, estimate_usage
from lexwalk.graph.stage import Stage
from lexwalk.kernels.sparse import Floats
from lexwalk.methods.factors import Factors, RowReader, list_chunk_spans
from lexwalk.methods.registry import get_method
from lexwalk.methods.resolution import PipelineSettings
from lexwalk.methods.subwords.blending import fit_subwords
from lexwalk.methods.subwords.sizes import estimate_subword_cost
from lexwalk.settings.fields import format_flag
from lexwalk.settings.models import ModelSettings, SgdSettings
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.published import CHUNK_ROWS, create_stored_vectors, is_intact, write_vector_chunk

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates


# Relative to the rows before centring and --remove-top. It is about 100 float32 ulps.
_ZERO_TOLERANCE = 1e-5
# SGD approaches zero asymptotically. Below this norm, products of vectors are at most 1e-6, and
# they fit logarithms. Initial vectors are longer.
_SGD_ZERO_NORM = 1e-3


class VectorsStage(Stage[Manifest]):
    kind = "vectors"
    block_sizes = ("merge_fan_in",)
    scratch_prefixes = ("chunks", "moments", "subwords")
    is_quiet = True

    counts: MatrixStage
    factors: Stage[Factors]
    method: str
    settings: ModelSettings

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        factors, settings = self.factors.load_output(), self.settings
        read_rows: RowReader = partial(_read_rows, factors, settings)
        spans = list_chunk_spans(factors.vocabulary.size)
        task_bytes = _get_task_bytes(factors.read_bytes, settings)
        is_centred = getattr(settings, "centre", False)
        scale = float(np.linalg.norm(_get_mean(factors, settings))) if is_centred else 0.0
        if settings.remove_top:
            parts = [Part(partial(_write_moments, read_rows, *span)) for span in spans]
            job = Job("remove top", parts, task_bytes)
            mean, components, rms_norm = self._fit_components(context, job)
            read_rows = partial(_project_rows, read_rows, mean, components)
            scale = max(scale, rms_norm)
        subwords = None
        if settings.subwords:
            scratch = replace(directory / "subwords", durable=False)
            subwords = fit_subwords(context, scratch, factors, read_rows)
            read_rows = subwords.read_rows if subwords else read_rows
        create_stored_vectors(directory, factors.vocabulary.read_words(), settings.dim)
        parts = [Part(partial(_write_chunk, read_rows, directory, *span)) for span in spans]
        job = Job("vectors", parts, task_bytes)
        chunks = context.run_job(directory / "chunks", job, quiet=True)
        threshold = max(_ZERO_TOLERANCE * scale, _SGD_ZERO_NORM * isinstance(settings, SgdSettings))
        # The chunks of an interrupted 0.2.0 command have no `max_norm`.
        if max(chunk.get("max_norm", math.inf) for chunk in chunks) <= threshold:
            self._reject_zero_vectors()
        return {
            "words": factors.vocabulary.size,
            "empty": sum(chunk["empty"] for chunk in chunks),
            "warnings": list(factors.warnings),
            # With these, a lazy reader detects a chunk that belongs to another training run.
            "checksums": [chunk["checksum"] for chunk in chunks],
            **(subwords.publish_ngrams(context, directory) if subwords else {}),
        }

    def _reject_zero_vectors(self) -> NoReturn:
        self.directory.remove()
        hint = "Use a corpus with more distinct words and contexts"
        hint += ", or pass --no-centre" * getattr(self.settings, "centre", False)
        hint += ", or lower --remove-top" * bool(self.settings.remove_top)
        raise InputError(f"All vectors are zero, so no model was published. {hint}.")

    def _fit_components(self, context: Context, job: Job) -> tuple[Floats, Floats, float]:
        """All-but-the-top (Mu and Viswanath, 2018): the mean and the top principal components.
        Also returns the RMS norm of the non-zero rows."""
        scratch, dim = self.directory / "moments", self.settings.dim
        row_count = sum(part["rows"] for part in context.run_job(scratch, job, quiet=True))
        if not row_count:
            self._reject_zero_vectors()
        if row_count <= dim:
            raise InputError(f"--remove-top needs more words with vectors than --dim {dim}.")
        gram, total = sum_parts(context, scratch, len(job.parts), ["gram", "sum"], job.task_bytes)
        _, directions = np.linalg.eigh(gram - np.outer(total, total) / row_count)
        components = directions[:, -self.settings.remove_top :]
        rms_norm = math.sqrt(np.trace(gram) / row_count)
        return (total / row_count).astype(np.float32), components.astype(np.float32), rms_norm

    def open_output(self, directory: Directory, manifest: Manifest) -> Manifest:
        return manifest

    def verify_output(self, context: Context) -> None:
        if not is_intact(self.directory):
            raise DamagedStoreError(str(self.directory / "vectors"), "is damaged")

    def describe_output(self, manifest: Manifest) -> str | None:
        lines = []
        if manifest["empty"]:
            lines.append(f"Words with no neighbours, whose vectors are zero: {manifest['empty']:,}")
        if self.settings.subwords and "ngram_scale" not in manifest:
            lines.append("Spelling does not predict these vectors, so the model has no subwords")
        return ". ".join(lines)

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        word_count, dim = sizes.word_count, self.settings.dim
        chunk_count, seconds = math.ceil(word_count / CHUNK_ROWS), 10 * NS * word_count * dim
        read_bytes = self.factors.estimate_cost(sizes).read_bytes
        task_bytes = _get_task_bytes(read_bytes, self.settings)
        jobs = [JobEstimate("vectors", task_bytes, chunk_count, seconds)]
        jobs.append(JobEstimate("words", 0, 0, 1000 * NS * word_count))
        if self.settings.remove_top:
            blas_seconds = 2 * MULTIPLY_ADD * word_count * dim**2
            jobs.append(JobEstimate("remove top", task_bytes, chunk_count, seconds, blas_seconds))
        word_bytes = word_count * (3 + sizes.statistics.bytes_per_word)
        output = estimate_usage(4 * chunk_count * CHUNK_ROWS * dim + word_bytes, 2, chunk_count)
        scratch = estimate_usage(0, 0, chunk_count)
        if self.settings.subwords:
            cost = estimate_subword_cost(sizes, dim, read_bytes)
            jobs, output, scratch = (
                [*jobs, *cost.jobs],
                output + cost.output,
                scratch + cost.scratch,
            )
        return Cost(jobs, output, scratch, traffic=(output + scratch) * 2)


def create_vectors_stage(
    counts: MatrixStage, settings: PipelineSettings, validate: bool = True
) -> VectorsStage:
    """The graph from `counts` to a model. Rejects sizes that cannot work on any machine."""
    word_count, model = counts.get_word_count(), settings.model
    for name in ("dim", "svd_dim") if validate else ():
        if (size := getattr(model, name, 0)) > word_count:
            flag, origin = format_flag(name), " (in a workflow, the sweep's largest dim)"
            raise InputError(
                f"{flag} {size}{origin * (name == 'svd_dim')} is more than the vocabulary's "
                f"{word_count:,} words. Lower {flag} or --min-count, or raise --max-vocab."
            )
    factors = get_method(settings.method).create_stage(counts, model)
    return VectorsStage(counts, factors, settings.method, model)


def _get_task_bytes(read_bytes: int, settings: ModelSettings) -> int:
    return read_bytes + 16 * (CHUNK_ROWS + settings.dim * bool(settings.remove_top)) * settings.dim


def _read_rows(factors: Factors, settings: ModelSettings, start: int, stop: int) -> Floats:
    rows, has_contexts = factors.read_words(start, stop), getattr(settings, "vectors", "w") == "w+c"
    if has_contexts:
        assert factors.read_contexts
        rows += factors.read_contexts(start, stop)
    if getattr(settings, "centre", False):
        # Here and below, a word with no contexts keeps its zero vector.
        rows[rows.any(axis=1)] -= _get_mean(factors, settings)
    return rows


def _get_mean(factors: Factors, settings: ModelSettings) -> Floats:
    assert factors.means
    has_contexts = getattr(settings, "vectors", "w") == "w+c"
    return np.sum(factors.means[: 1 + has_contexts], 0).astype(np.float32)


def _write_moments(read_rows: RowReader, start: int, stop: int, directory: Directory) -> Manifest:
    rows = read_rows(start, stop).astype(np.float64)
    directory.write(gram=rows.T @ rows, sum=rows.sum(axis=0))
    return {"rows": int(np.count_nonzero(rows.any(axis=1)))}


def _project_rows(read_rows: RowReader, mean: Floats, components: Floats, *span: int) -> Floats:
    rows = read_rows(*span)
    rows[rows.any(axis=1)] -= mean
    return rows - rows @ components @ components.T


def _write_chunk(
    read_rows: RowReader, output: Directory, start: int, stop: int, _: Directory
) -> Manifest:
    if not np.isfinite(rows := read_rows(start, stop)).all():
        raise LexwalkError("The trained vectors are not finite, so none were published.")
    checksum = write_vector_chunk(output, start, rows)
    max_norm = math.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64).max())
    empty_count = int(np.count_nonzero(~rows.any(axis=1)))
    return {"empty": empty_count, "checksum": checksum, "max_norm": max_norm}

"""The tokens stage: reads the text once, and stores each chunk with a separate dictionary."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from lexwalk.corpus import reuse
from lexwalk.corpus.chunk_writer import CHUNK_ARRAYS, SpanTokenizer
from lexwalk.corpus.diagnostics import ReadDiagnostics
from lexwalk.corpus.files import Corpus
from lexwalk.corpus.iterables import upload_corpus
from lexwalk.corpus.source import ReaderMemoryError
from lexwalk.corpus.spans import plan_spans
from lexwalk.execution.context import Context
from lexwalk.execution.jobs import Job, Part
from lexwalk.execution.layout import Layout
from lexwalk.execution.memory import get_available_bytes
from lexwalk.graph.cost import NS, Cost, JobEstimate, estimate_usage
from lexwalk.graph.stage import RootStage, Scope
from lexwalk.settings.counting import TextSettings
from lexwalk.settings.differences import fill_defaults
from lexwalk.store.directory import Directory, Manifest
from lexwalk.store.run import TEXTS_DIRECTORY, Run, compute_fingerprint

if TYPE_CHECKING:
    from lexwalk.planning.sizes import SizeEstimates

_DICTIONARY_BYTES_PER_WORD = 100


@dataclass(frozen=True)
class Chunk:
    """Arrays `ids`, `words` and `counts`. In order, the chunks' ids are the entire corpus."""

    directory: Directory
    first_token: int
    length: int  # Tokens and sequence breaks.
    word_count: int
    word_bytes: int

    def verify(self) -> None:
        for name in CHUNK_ARRAYS:
            self.directory.read(name)


@dataclass(frozen=True)
class Tokens:
    directory: Directory
    chunks: list[Chunk]
    total: int
    diagnostics: Manifest = field(default_factory=dict)

    @classmethod
    def open(cls, directory: Directory, manifest: Manifest) -> "Tokens":
        chunks, token_count = [], 0
        for chunk in manifest["chunks"]:
            sizes = chunk["length"], chunk["words"], chunk["word_bytes"]
            chunks.append(Chunk(directory / chunk["path"], token_count, *sizes))
            token_count += chunk["tokens"]
        return cls(directory, chunks, token_count, manifest.get("notes", {}))


class TokensStage(RootStage[Tokens]):
    kind = "tokens"
    block_sizes = ("chunk_bytes",)

    corpus: str  # A fingerprint of the files and of the user's tokenizer.
    settings: TextSettings
    source: Corpus | None = field(default=None, compare=False)  # None if no corpus is passed.
    # Without a corpus, tokens of any version can be used. With one, only the latest is built.
    version: int = field(default=2, compare=False)

    @classmethod
    def from_inputs(cls, run: Run, inputs: Manifest) -> "TokensStage":
        scope, version = Scope(run, Layout(**inputs["layout"])), inputs.get("tokens_version", 1)
        return cls(scope, inputs["corpus"], TextSettings.from_inputs(inputs), None, version)

    @classmethod
    def from_corpus(cls, scope: Scope, corpus: Corpus, settings: TextSettings) -> "TokensStage":
        """Assigns a new `revision` if the tokens stored under its identity are stale."""
        stage = cls(scope, corpus.identity, settings, corpus)
        if checksums := reuse.find_modified_parts(stage, corpus):
            revision = compute_fingerprint([corpus.revision, checksums])
            return cls.from_corpus(scope, replace(corpus, revision=revision), settings)
        return stage

    @property
    def input_hint(self) -> str | None:
        return None if self.source else "Name the corpus, so that it can be read again."

    def is_available(self) -> bool:
        return bool(self.source) or self.is_finished()

    def find_stored_names(self) -> list[str]:
        """A later stage also records the name, which locates the checksums of deleted tokens."""
        names = {
            name if manifest["kind"] == self.kind else reuse.get_tokens_name(manifest)
            for name, manifest in self.scope.run.initial_stages.items()
            if self.matches_inputs(fill_defaults(manifest["inputs"]))
        }
        # Without checksums, the tokens cannot be verified against the files of `source`.
        has_checksums = partial(reuse.read_checksums, self.scope.run)
        return sorted(name for name in names if name and (not self.source or has_checksums(name)))

    def build_output(self, context: Context, directory: Directory) -> Manifest:
        corpus = self.source
        assert corpus
        tokenizer = SpanTokenizer(self.settings, corpus.tokenizer_hash, context.layout.chunk_bytes)
        # Even an empty job checks the budget and acquires the lease, before any write.
        context.run_job(directory, Job("tokens", [], tokenizer.task_bytes), quiet=True)
        files = corpus.files
        if corpus.is_spooled and not context.cluster.is_embedded:
            files = upload_corpus(corpus, directory / TEXTS_DIRECTORY).files
        groups = list(plan_spans(files, self.settings, tokenizer.chunk_bytes))
        plan = reuse.PartPlan(self, corpus, groups)
        plan.write_keys()
        parts = _run_parts(context, plan, tokenizer)
        chunks = [
            {"path": f"{part_index}/{index}", **chunk}
            for part_index, part in enumerate(parts)
            for index, chunk in enumerate(part["chunks"])
        ]
        diagnostics = ReadDiagnostics.merge(part["notes"] for part in parts)
        if not (token_count := sum(chunk["tokens"] for chunk in chunks)):
            raise corpus.create_empty_error(diagnostics)
        (directory / TEXTS_DIRECTORY).remove()
        plan.write_checksums([part["checksum"] for part in parts], token_count)
        return {"chunks": chunks, "notes": diagnostics.topics}

    def open_output(self, directory: Directory, manifest: Manifest) -> Tokens:
        return Tokens.open(directory, manifest)

    def verify_output(self, context: Context) -> None:
        parts = [Part(chunk.verify) for chunk in self.load_output().chunks]
        context.run_job(None, Job("checksums", parts, 8 * self.scope.layout.chunk_bytes))

    def estimate_cost(self, sizes: "SizeEstimates") -> Cost:
        chunks, reading = sizes.tokens.chunks, sizes.statistics.read_estimate
        part_count, seconds = (reading.part_count, reading.cpu_seconds) if reading else (1, 0)
        size = sum(4 * chunk.length + 8 * chunk.word_count + chunk.word_bytes for chunk in chunks)
        task_bytes = SpanTokenizer(TextSettings(), "", sizes.layout.chunk_bytes).task_bytes
        dictionary_bytes = _DICTIONARY_BYTES_PER_WORD * max(chunk.word_count for chunk in chunks)
        job = JobEstimate("tokens", task_bytes, part_count, 0.5 * NS * size)
        unused_bytes = max(0, task_bytes // 2 - dictionary_bytes)
        job = replace(job, optional_bytes=-unused_bytes, measured_seconds=seconds)
        return Cost([job], estimate_usage(size, 3 * len(chunks), len(chunks) + part_count + 1))


def _run_parts(context: Context, plan: reuse.PartPlan, tokenizer: SpanTokenizer) -> list[Manifest]:
    sizes = [sum(span.size for span in spans) for spans in plan.groups]
    inputs = list(zip(plan.groups, plan.find_cached_parts(), strict=True))
    while True:
        writers = (partial(tokenizer.write_part, spans, cache) for spans, cache in inputs)
        try:
            job = Job("tokens", list(map(Part, writers, sizes)), tokenizer.task_bytes, "bytes")
            return context.run_job(plan.stage.directory, job)
        except ReaderMemoryError as error:
            required_bytes, purpose = error.args
            task_bytes = replace(tokenizer, reader_bytes=required_bytes).task_bytes
            context.cluster.require_memory(task_bytes, purpose)
            # Each retry restarts the unfinished parts, so add a margin if the budget allows.
            budgets = [get_available_bytes(*size) for size in context.cluster.list_capacities()]
            margin = min(max(budgets, default=2**50) - task_bytes, required_bytes // 2)
            tokenizer = replace(tokenizer, reader_bytes=required_bytes + max(0, margin))

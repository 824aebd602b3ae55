"""The tasks of the tokens stage, which convert spans of files to stored chunks."""

import zlib
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lexwalk.corpus.chunks import ChunkReader
from lexwalk.corpus.diagnostics import ReadDiagnostics
from lexwalk.corpus.files import Corpus
from lexwalk.corpus.reuse import compute_checksum
from lexwalk.corpus.spans import Span
from lexwalk.corpus.tokenize import tokenize
from lexwalk.corpus.user_tokenizer import UserTokenizer
from lexwalk.errors import DamagedStoreError
from lexwalk.execution.worker import report_progress
from lexwalk.kernels.strings import SPACE, Bytes, Ids, count_occurrences
from lexwalk.settings.counting import TextSettings
from lexwalk.settings.dependencies import compute_source_checksum
from lexwalk.store.directory import Directory, Manifest

_TASK_BYTES_PER_TEXT_BYTE = 17  # Reached by a chunk of short strings that are all distinct.
_SAMPLE_BYTES = 2**17
UNLIMITED_BYTES = 2**40
CHUNK_ARRAYS = ("ids", "words", "counts")


@dataclass(frozen=True)
class SpanTokenizer:
    settings: TextSettings
    tokenizer_hash: str
    chunk_bytes: int
    reader_bytes: int = 32 * 2**20  # Increased after a `ReaderMemoryError`.

    @property
    def task_bytes(self) -> int:
        # With `numbers_as_words`, a one-byte digit becomes a word of several bytes.
        factor = 2 if self.settings.numbers_as_words else 1
        return factor * _TASK_BYTES_PER_TEXT_BYTE * self.chunk_bytes + self.reader_bytes

    def open_reader(self, spans: list[Span]) -> ChunkReader:
        return ChunkReader(spans, self.settings, self.chunk_bytes, self.reader_bytes)

    def tokenize_chunk(
        self, text: bytearray, reader: ChunkReader, diagnostics: ReadDiagnostics
    ) -> tuple[Ids, Bytes]:
        try:
            if self.settings.has_user_tokenizer:
                tokenizer = UserTokenizer(self.settings.tokenizer, self.tokenizer_hash)
                text = tokenizer.tokenize_lines(text, diagnostics)
            return tokenize(text, self.settings.word_rule, diagnostics)
        except UnicodeDecodeError:
            reader.raise_decoding_error()
            raise

    def write_part(self, spans: list[Span], cache: Directory | None, root: Directory) -> Manifest:
        """`cache` is another stage's part for the same spans, finished or not."""
        manifest = cache.read_manifest() if cache else None
        if manifest and all(_copy_chunk(cache, root, i) for i in range(len(manifest["chunks"]))):
            return manifest
        reader, chunks = self.open_reader(spans), []
        for index, text in enumerate(reader):
            # An archive is decompressed again from its start, but its finished chunks are reused.
            manifest = (root / index).read_manifest() or _copy_chunk(cache, root, index)
            chunks.append(manifest or self._write_chunk(reader, text, root / index))
            report_progress(reader.consumed_bytes)
        topics = [reader.diagnostics.topics, *(chunk.pop("notes") for chunk in chunks)]
        diagnostics = ReadDiagnostics.merge(topics)
        return {"chunks": chunks, "notes": diagnostics.topics, "checksum": compute_checksum(spans)}

    def _write_chunk(self, reader: ChunkReader, text: bytearray, output: Directory) -> Manifest:
        diagnostics = ReadDiagnostics()
        ids, words = self.tokenize_chunk(text, reader, diagnostics)
        counts = count_occurrences(ids, int(np.count_nonzero(words == SPACE)))
        output.write(ids=ids, words=words, counts=counts)
        sizes = {"tokens": int(counts.sum()), "words": len(counts), "word_bytes": len(words)}
        return output.write_manifest({"length": len(ids), **sizes, "notes": diagnostics.topics})


def identify_tokenizer(corpus: Corpus, settings: TextSettings) -> str:
    """Hash the tokenizer's source files and its output on a prefix of `corpus`. The output covers
    state that was set after import, as by `jieba.add_word`."""
    checksum = compute_source_checksum(settings.tokenizer)
    spans = [Span(file, 0, file.size) for file in corpus.files if file.size]
    text = next(iter(ChunkReader(spans, settings, _SAMPLE_BYTES, UNLIMITED_BYTES)))
    text = bytearray(text[:_SAMPLE_BYTES].decode(errors="ignore").encode())
    output = UserTokenizer(settings.tokenizer, checksum).tokenize_lines(text, ReadDiagnostics())
    return f"{checksum}-{zlib.crc32(output)}"


def _copy_chunk(source: Directory | None, target: Directory, index: int) -> Manifest | None:
    """A corrupt `source` belongs to another stage, so it is skipped instead of repaired."""
    with suppress(DamagedStoreError):
        if source and (manifest := (source / index).read_manifest()):
            (target / index).write(**{name: (source / index).read(name) for name in CHUNK_ARRAYS})
            return (target / index).write_manifest(manifest)
    return None

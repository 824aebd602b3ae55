"""Resolves `list_items` from a sample, before the tokenizer is selected."""

from contextlib import suppress
from dataclasses import replace

from lexwalk.corpus.chunks import ChunkReader
from lexwalk.corpus.diagnostics import TEXT_BYTES
from lexwalk.corpus.files import Corpus
from lexwalk.corpus.spans import Span
from lexwalk.corpus.token_lists import LIST_BYTES, classify_items
from lexwalk.errors import InputError
from lexwalk.settings.counting import TextSettings

_SAMPLE_BYTES, _READER_BYTES = 2**16, 2**32
_MAX_SAMPLED_FILES = 16


def detect_list_items(corpus: Corpus, settings: TextSettings) -> str:
    """Return "tokens" or "sentences" if the records of `corpus` are lists, or else "auto"."""
    # With "sentences", the readers accept both strings and lists, and count the lists.
    settings = replace(settings, list_items="sentences", sequence="line")
    if settings.has_user_tokenizer:
        settings = replace(settings, tokenizer="whitespace")
    # Early members of an archive are fast to reach, and large files are rarely metadata.
    files = [file for file in corpus.files if file.size][:_MAX_SAMPLED_FILES]
    for file in sorted(files, key=lambda file: -file.size):
        reader = ChunkReader([Span(file, 0, file.size)], settings, _SAMPLE_BYTES, _READER_BYTES)
        with suppress(InputError):  # The tokens stage reports it.
            next(iter(reader))
        text_bytes, list_bytes = map(reader.diagnostics.get_count, (TEXT_BYTES, LIST_BYTES))
        if 4 * list_bytes > text_bytes:
            return classify_items(reader.diagnostics)
        if text_bytes:
            break
    return "auto"

"""Read a vector file: detect its format from the content, and dispatch to that format's reader."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from lexwalk.errors import InputError
from lexwalk.vectors import pairs, tables, word2vec
from lexwalk.vectors.blocks import Block, ParseError, concatenate_blocks, validate_dim
from lexwalk.vectors.fasttext import read_fasttext_model
from lexwalk.vectors.formats import FASTTEXT_MAGIC, get_words_name
from lexwalk.vectors.streams import (
    COMPRESSION_SUFFIX,
    Source,
    iter_line_blocks,
    list_vector_members,
    open_source,
    read_sample,
    select_member,
)
from lexwalk.vectors.unsupported import (
    SPACY_DESCRIPTION,
    describe_unsupported_file,
    is_spacy_directory,
)
from lexwalk.vectors.word_vectors import WordVectors

_CONTROL_BYTE = re.compile(rb"[\0-\x08]")
_KNOWN_MAGIC = re.compile(rb"\xff\xfe|\xfe\xff|\x93NUMPY|PAR1")
_UNKNOWN_FORMAT = (
    "it is a binary file in an unknown format. "
    "Expected word2vec, fastText, GloVe text, CSV, Parquet or .npy"
)


def read_vector_file(path: str | Path, name: str | None = None) -> WordVectors:
    """Read a file, which may be compressed. `name` selects a member of a zip archive."""
    file = Path(path)
    try:
        with file.open("rb") as stream:
            is_archive = stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
        if is_archive:
            return _read_archive(file, name)
        if name is not None:
            raise InputError(f"{file} is a file, not a run with models. Remove --name.")
        return _read_source(pairs.find_matrix_file(file) or file)
    except ParseError as error:
        raise InputError(f"{file}: {error}.") from None
    except UnicodeError:
        raise InputError(f"{file} has invalid UTF-16. Convert the file to UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{file} cannot be read: {cause}. Check the path and the file.") from None


def list_source_files(file: Path) -> list[Path]:
    """The files that `read_vector_file(file)` may read."""
    matrix_file = pairs.find_matrix_file(file) or file
    word_files = [pairs.find_word_file(matrix_file, format) for format in ("npy", "projector")]
    return [path for path in (file, matrix_file, *word_files) if isinstance(path, Path)]


def _read_archive(file: Path, name: str | None) -> WordVectors:
    try:
        with zipfile.ZipFile(file) as archive:
            root, members = zipfile.Path(archive), list_vector_members(archive, name)
            if name not in members:
                members = [m for m in members if not pairs.find_matrix_file(root / m)]
            member = root / select_member(members, name)
            return _read_source(pairs.find_matrix_file(member) or member)
    except InputError:
        raise
    # zipfile raises each of these for some corrupt header, and may quote the header's bytes.
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise ParseError("it is a truncated or corrupt zip archive. Download it again") from None


@np.errstate(over="ignore", invalid="ignore")  # `concatenate_blocks` reports non-finite values.
def _read_source(source: Source) -> WordVectors:
    name = PurePosixPath(COMPRESSION_SUFFIX.sub("", source.name)).stem
    with open_source(source) as stream:
        sample = read_sample(stream)
        if sample.startswith(FASTTEXT_MAGIC):
            words, array, subwords = read_fasttext_model(stream)
            return WordVectors(words, array, name=name, subwords=subwords)
        try:
            words, array = concatenate_blocks(*_select_reader(source, stream, sample))
        except ParseError:
            # Checked only after parsing fails, since any text can be the first word of a file.
            if description := describe_unsupported_file(sample):
                raise ParseError(description) from None
            is_known_format = _KNOWN_MAGIC.match(sample) or word2vec.HEADER.match(sample)
            if not is_known_format and _CONTROL_BYTE.search(sample):
                raise ParseError(_UNKNOWN_FORMAT) from None
            raise
    return WordVectors(words, array, name=name)


def _select_reader(
    source: Source, stream: IO[bytes], sample: bytes
) -> tuple[Iterator[Block], bool]:
    """Return the blocks, and whether a header or a word file identifies them as vectors."""
    if sample.startswith(b"PAR1\x15"):
        return tables.read_parquet_blocks(stream), True
    if sample.startswith(pairs.NPY_MAGIC):
        if word_file := pairs.find_word_file(source, "npy"):
            return pairs.read_npy_blocks(stream, word_file), True
        if isinstance(source, Path) and is_spacy_directory(source.parent):
            raise ParseError(SPACY_DESCRIPTION)
        words_name = get_words_name(COMPRESSION_SUFFIX.sub("", source.name), "npy")
        raise ParseError(f"it is a NumPy array without words. List one per line in {words_name}")
    header = word2vec.HEADER.match(sample)
    if header and word2vec.is_binary(sample[header.end() :], dim := int(header[2])):
        validate_dim(dim)
        stream.seek(header.end())
        blocks = word2vec.read_binary_blocks(stream, dim)
        return word2vec.validate_row_count(blocks, int(header[1])), True
    return _select_text_reader(source, iter_line_blocks(stream))


def _select_text_reader(
    source: Source, line_blocks: Iterator[bytes]
) -> tuple[Iterator[Block], bool]:
    sample = next(line_blocks, b"")
    dim = pairs.count_projector_columns(sample)
    if dim and (word_file := pairs.find_word_file(source, "projector")):
        matrix_blocks = chain([sample], line_blocks)
        return pairs.read_projector_blocks(matrix_blocks, dim, word_file), True
    if header := word2vec.HEADER.match(sample):
        validate_dim(dim := int(header[2]))
        body, first_line = chain([sample[header.end() :]], line_blocks), header[0].count(b"\n") + 1
        blocks = word2vec.read_text_blocks(body, first_line, dim)
        return word2vec.validate_row_count(blocks, int(header[1])), True
    line_blocks = chain([sample], line_blocks)
    if layout := tables.detect_csv_layout(sample):
        return tables.read_csv_blocks(line_blocks, layout), layout.header is not None
    return word2vec.read_text_blocks(line_blocks, 1, word2vec.infer_dim(sample)), False

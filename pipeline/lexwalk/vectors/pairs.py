"""Read the formats that store a matrix and its words in two files: npy and projector."""

from collections.abc import Iterable, Iterator
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from lexwalk.vectors import blocks
from lexwalk.vectors.blocks import Block, ParseError, decode_text, is_number, validate_dim
from lexwalk.vectors.formats import FORMATS, get_words_name
from lexwalk.vectors.streams import (
    COMPRESSION_SUFFIX,
    Source,
    iter_line_blocks,
    open_source,
    read_sample,
)
from lexwalk.vectors.tables import find_word_column
from lexwalk.vectors.word2vec import read_text_blocks

NPY_MAGIC = b"\x93NUMPY"
# The (matrix, words) name endings of gensim's word2vec2tensor and TensorFlow's tutorials.
_PROJECTOR_ENDINGS = [
    ("tensor.tsv", "metadata.tsv"),
    ("tensors.tsv", "metadata.tsv"),
    ("vectors.tsv", "metadata.tsv"),
    ("vecs.tsv", "meta.tsv"),
]


def find_word_file(matrix_file: Source, format: str) -> Source | None:
    name = COMPRESSION_SUFFIX.sub("", matrix_file.name)
    names = [get_words_name(name, format)]
    if format == "projector":
        names += [name.removesuffix(a) + b for a, b in _PROJECTOR_ENDINGS if name.endswith(a)]
    return next(_iter_siblings(matrix_file, names), None)


def find_matrix_file(word_file: Source) -> Source | None:
    """None unless `word_file` is the word file of a pair."""
    name = COMPRESSION_SUFFIX.sub("", word_file.name)
    for format in ("npy", "projector"):
        stem = name.removesuffix(FORMATS[format].words_suffix or "")
        names = [f"{stem}.npy", f"{stem}.tsv", stem] if stem not in (name, "") else []
        if format == "projector":
            names += [name.removesuffix(b) + a for a, b in _PROJECTOR_ENDINGS if name.endswith(b)]
        for file in _iter_siblings(word_file, names):
            if _is_matrix_file(file, format):
                return file
    return None


def count_projector_columns(sample: bytes) -> int:
    """0 unless the first line consists of tab-separated numbers."""
    fields = sample.lstrip().partition(b"\n")[0].rstrip().split(b"\t")
    return len(fields) if all(map(is_number, fields)) else 0


def read_npy_blocks(stream: IO[bytes], word_file: Source) -> Iterator[Block]:
    try:
        is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
        if is_version_1:
            shape, is_column_major, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, is_column_major, dtype = np.lib.format.read_array_header_2_0(stream)
    except (ValueError, TypeError, SyntaxError, TokenError):
        raise ParseError("its .npy header is corrupt") from None
    if len(shape) != 2 or dtype.kind not in "fiu":
        raise ParseError(f"it has shape {shape} and dtype {dtype.name}. Expected a numeric matrix")
    (row_count, dim), words = shape, _read_lines(word_file)
    validate_dim(dim)
    _validate_word_count(words, row_count, word_file)
    step = max(1, row_count if is_column_major else blocks.BLOCK_BYTES // (dim * dtype.itemsize))
    for start in range(0, row_count, step):
        stop = min(start + step, row_count)
        data, size = bytearray(), (stop - start) * dim * dtype.itemsize
        # Bounded reads, because the header may declare more than the file holds.
        while len(data) < size:
            if not (chunk := stream.read(min(size - len(data), blocks.BLOCK_BYTES))):
                raise ParseError(f"it is truncated. Its header declares {row_count:,} rows")
            data += chunk
        rows = np.frombuffer(data, dtype).reshape(-1, dim, order="F" if is_column_major else "C")
        positions = range(start + 1, stop + 1)
        yield Block("row", positions, words[start:stop], rows.astype(np.float32, copy=False))


def read_projector_blocks(
    line_blocks: Iterable[bytes], dim: int, word_file: Source
) -> Iterator[Block]:
    words = _read_lines(word_file)
    # The Projector's metadata has a header exactly if it has several columns.
    if words and "\t" in words[0]:
        index = find_word_column(words[0].split("\t")) or 0
        words = ["".join(line.split("\t")[index : index + 1]) for line in words[1:]]
    # With a placeholder word on each line, the matrix is tab-separated GloVe text.
    labelled_blocks = (
        b"".join(b"row\t" + line if line.strip() else line for line in data.splitlines(True))
        for data in line_blocks
    )
    row_count = 0
    for block in read_text_blocks(labelled_blocks, 1, dim):
        start, row_count = row_count, row_count + len(block.words)
        if row_count <= len(words):
            yield block._replace(words=words[start:row_count])
    _validate_word_count(words, row_count, word_file)


def _is_matrix_file(file: Source, format: str) -> bool:
    with open_source(file) as stream:
        if read_sample(stream).startswith(NPY_MAGIC):
            return format == "npy"
        sample = next(iter_line_blocks(stream), b"")
        return format == "projector" and count_projector_columns(sample) > 0


def _iter_siblings(file: Source, names: list[str]) -> Iterator[Source]:
    compression_suffix = file.name.removeprefix(COMPRESSION_SUFFIX.sub("", file.name))
    directory: Any = file.parent  # zipfile.Path.parent is annotated only as os.PathLike.
    paths = (directory / (name + end) for name in names for end in (compression_suffix, ""))
    return (path for path in paths if path.is_file())


def _read_lines(file: Source) -> list[str]:
    with open_source(file) as stream:
        text = decode_text(b"".join(iter_line_blocks(stream))).replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _validate_word_count(words: list[str], row_count: int, word_file: Source) -> None:
    """Blank lines may follow the last word."""
    if not 0 <= row_count <= len(words) or any(words[row_count:]):
        raise ParseError(
            f"it has {row_count:,} rows, but {word_file.name} has {len(words):,} words"
        )

"""Export vectors: validate the paths and words, then stream the rows into an atomic write."""

import filecmp
import gzip
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lexwalk.errors import InputError, LexwalkError
from lexwalk.settings.paths import expand_home
from lexwalk.store.disk import Disk
from lexwalk.store.storage import Location, find_storage
from lexwalk.vectors.atomic_files import replace_atomically
from lexwalk.vectors.blocks import describe_numeric_table
from lexwalk.vectors.fasttext_export import write_fasttext_model
from lexwalk.vectors.formats import FORMATS, SURROGATE, get_words_name
from lexwalk.vectors.rows import Floats
from lexwalk.vectors.word_vectors import WordVectors

# gensim and other readers decompress a file with one of these suffixes, regardless of content.
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")
_CPU_CACHE_VALUES = 2**17


def export_vectors(
    vectors: WordVectors,
    file: Location,
    format: str,
    overwrite: bool = False,
    source_files: Sequence[Path] = (),
) -> list[Path]:
    """Return the paths written: the vector file, then the word file if the format has one.

    `source_files` are never changed, even with `overwrite`.
    """
    if format not in FORMATS:
        raise InputError(f"--format is {format!r}. Use one of {', '.join(FORMATS)}.")
    paths = _resolve_paths(file, format)
    _validate_words(vectors, format)
    word_data = "\n".join([*vectors.words, ""]).encode() if FORMATS[format].words_suffix else b""
    try:
        # Resolve symlinks, so that their targets are replaced, as with open().
        with replace_atomically(*map(Path.resolve, paths)) as (stream, *word_streams):
            compressor: Any = nullcontext(stream)
            if paths[0].suffix.lower() == ".gz":
                compressor = gzip.GzipFile("", "wb", compresslevel=1, fileobj=stream, mtime=0)
            with compressor as output:
                _WRITERS[format](output, vectors)
            for word_stream in word_streams:
                word_stream.write(word_data)
            for path, temp_stream in zip(paths, (stream, *word_streams), strict=True):
                _validate_replacement(path, temp_stream, overwrite, source_files)
    except OSError as error:
        cause = error.strerror or error
        raise LexwalkError(f"Cannot export to {paths[0]}: {cause}. Nothing was changed.") from None
    return paths


def _resolve_paths(location: Location, format: str) -> list[Path]:
    storage, local_path = find_storage(location)
    if not isinstance(storage, Disk):
        raise InputError(f"{location} is a URL. Export to a local file, and then upload it.")
    file, spec = expand_home(local_path), FORMATS[format]
    if local_path.endswith("/") or not file.name:
        raise InputError(f"{location} is a directory. Specify a file name.")
    if not file.parent.is_dir():
        raise InputError(f"{file.parent} is not a directory. Create it, or use another path.")
    suffix = file.suffix.lower()
    if suffix in _COMPRESSED_SUFFIXES and not (suffix == ".gz" and spec.supports_gzip):
        hint = "Use the suffix .gz." if spec.supports_gzip else f"Remove the suffix {suffix}."
        raise InputError(f"{file}: --format {format} does not support {suffix} compression. {hint}")
    paths = (
        [file, file.with_name(get_words_name(file.name, format))] if spec.words_suffix else [file]
    )
    for path in paths:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a directory, a pipe or a device. Specify a regular file.")
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise InputError(f"{paths[0]} and {paths[1]} are links to one file. Use another path.")
    return paths


def _validate_replacement(
    path: Path, temp_stream: BinaryIO, overwrite: bool, source_files: Sequence[Path]
) -> None:
    """Replacing `path` loses no data if it is empty or has the bytes of `temp_stream`."""
    if not (path.exists() and path.stat().st_size):
        return
    is_source = any(map(path.samefile, source_files))
    temp_stream.flush()
    if (overwrite and not is_source) or filecmp.cmp(path, temp_stream.name, shallow=False):
        return
    if is_source:
        raise InputError(f"{path} is part of the vectors being exported. Use another path.")
    hint = "Pass --overwrite (overwrite=True) to replace it, or use another path."
    raise InputError(f"{path} exists and has other content. {hint}")


def _validate_words(vectors: WordVectors, format: str) -> None:
    if not ((words := vectors.words) and vectors.dim):
        raise InputError("There are no vectors to export.")
    if len(set(words)) < len(words):
        word, vector_count = Counter(words).most_common(1)[0]
        raise InputError(f"{word[:80]!r} has {vector_count} vectors. Each word must be unique.")
    invalid_words = list(filter(re.compile(FORMATS[format].unsupported_pattern).search, words))
    # At the start of a file, such a word would be parsed as a byte order mark or a header.
    has_bom = words[0].startswith("\ufeff") and format in ("glove", "npy", "projector")
    if has_bom or (format == "glove" and vectors.dim == 1 and words[0].isdigit()):
        invalid_words.insert(0, words[0])
    blocks = (rows for _, rows in vectors.blocks())
    if format == "glove" and (description := describe_numeric_table(words, blocks, vectors.dim)):
        reason = f"Without a header, these vectors would be read as {description}"
        raise InputError(f"{reason}. Use --format word2vec.")
    if invalid_words:
        has_surrogate = re.search(SURROGATE, "".join(invalid_words))
        hint = "Words must be valid Unicode." if has_surrogate else "Use --format parquet."
        summary = f"{len(invalid_words):,} of the words, such as {invalid_words[0][:80]!r}"
        raise InputError(f"--format {format} cannot represent {summary}. {hint}")


def _iter_finite_blocks(vectors: WordVectors) -> Iterator[tuple[list[str], Floats]]:
    for words, rows in vectors.blocks():
        if not (is_finite := np.isfinite(rows).all(axis=1)).all():
            word = words[is_finite.argmin()]
            raise InputError(f"The vector of {word[:80]!r} has NaN or infinity. Remove the word.")
        yield words, rows


def _format_rows(rows: Floats, delimiter: str = " ") -> Iterator[bytes]:
    """Format each row as text, with the shortest digits that round-trip a float32."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for part in np.array_split(rows, 1 + rows.size // _CPU_CACHE_VALUES):
        offsets = np.arange(0, part.size + 1, rows.shape[1])
        fields = pa.ListArray.from_arrays(offsets, pa.array(part.reshape(-1)).cast(pa.string()))
        yield from pc.binary_join(fields, delimiter).cast(pa.binary()).to_pylist()


def _write_word2vec(
    stream: BinaryIO, vectors: WordVectors, header: bool = True, binary: bool = False
) -> None:
    if header:
        stream.write(b"%d %d\n" % (len(vectors), vectors.dim))
    for words, rows in _iter_finite_blocks(vectors):
        values = (r.tobytes() for r in np.asarray(rows, "<f4")) if binary else _format_rows(rows)
        stream.writelines(b"%s %s\n" % (w.encode(), v) for w, v in zip(words, values, strict=True))


def _write_npy(stream: BinaryIO, vectors: WordVectors) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(vectors), vectors.dim)}
    np.lib.format.write_array_header_1_0(stream, header)
    stream.writelines(np.asarray(rows, "<f4").tobytes() for _, rows in _iter_finite_blocks(vectors))


def _write_parquet(stream: BinaryIO, vectors: WordVectors) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    schema = pa.schema([("word", pa.string()), ("vector", pa.list_(pa.float32(), vectors.dim))])
    with ParquetWriter(stream, schema, use_dictionary=False) as writer:
        for words, rows in _iter_finite_blocks(vectors):
            column = pa.FixedSizeListArray.from_arrays(pa.array(rows.reshape(-1)), vectors.dim)
            writer.write_table(pa.table([words, column], schema=schema))


def _write_projector(stream: BinaryIO, vectors: WordVectors) -> None:
    for _, rows in _iter_finite_blocks(vectors):
        stream.writelines(line + b"\n" for line in _format_rows(rows, "\t"))


def _write_fasttext(stream: BinaryIO, vectors: WordVectors) -> None:
    write_fasttext_model(stream, vectors, _iter_finite_blocks(vectors))


_WRITERS: dict[str, Callable[[BinaryIO, WordVectors], None]] = {
    "word2vec": _write_word2vec,
    "word2vec-binary": partial(_write_word2vec, binary=True),
    "glove": partial(_write_word2vec, header=False),
    "npy": _write_npy,
    "parquet": _write_parquet,
    "projector": _write_projector,
    "fasttext": _write_fasttext,
}

"""Classifies a corpus file as text, an archive or a stray file, from its name and first bytes."""

import codecs
import io
import json
import re
import struct
from contextlib import suppress
from dataclasses import replace
from typing import IO

from lexwalk.corpus.archives import COMPRESSED_TAR, READ_ERRORS, TAR, ZIP
from lexwalk.corpus.chunk_writer import UNLIMITED_BYTES
from lexwalk.corpus.chunks import read_records
from lexwalk.corpus.diagnostics import ReadDiagnostics
from lexwalk.corpus.files import CorpusFile
from lexwalk.corpus.formats.detection import BINARY, FORMATS, HEAD_BYTES, OFFICE, detect_format
from lexwalk.corpus.source import MISSING_FIELD, Source
from lexwalk.corpus.spans import Span
from lexwalk.errors import InputError
from lexwalk.settings.counting import TextSettings
from lexwalk.store.compression import detect_codec, read_decompressed

# Besides these, a category is a kind of archive, BINARY or an unsupported type of `detect_format`.
TEXT = "text"
UNVERIFIED = "unverified"  # It stays in the corpus, so that its reader reports any error.
NO_TEXT_FIELD = "without the --text-field"
MALFORMED = "malformed"  # A table or JSON that is unreadable and never names the text field.
CODE = "code and configuration"
VECTORS = "vectors and exports"
REPORT = "Lexwalk reports"
RUN = "Lexwalk runs"
METADATA = "metadata"
CATALOG = "catalogues"  # Named as metadata, although it has the text field.
README = "documentation"

_README_NAME = re.compile(
    r"((?i:readme|licen[sc]e)|(README|LICEN[SC]E|COPYING|CITATION)([-_][\w-]+)?)(\.\w+)?"
)
_METADATA_NAME = re.compile(
    r"(MD5|SHA\d+)SUMS(\.\w+)?|checksums?\.txt|.*\.(ipynb|md5|sha\d+)"
    r"|(meta-?data|manifest|catalog(ue)?)(\.txt)?|dataset_(infos?|dict)\.json",
    re.IGNORECASE,
)
_CATALOG_NAME = re.compile(
    r"(.*[._-])?(meta(-?data)?|catalog(ue)?|manifest)\.(jsonl?|[ct]sv|parquet)", re.IGNORECASE
)
_CODE_NAME = re.compile(
    r".*\.(py|r|rmd|sh|bash|zsh|bat|ps1|js|css|rb|jl|sql|sbatch|slurm|ya?ml|toml|ini|cfg|lock|dvc)"
    r"|Makefile|Dockerfile|Snakefile|requirements\.txt",
    re.IGNORECASE,
)
_PICKLE_SUFFIXES = (".pkl", ".pickle")  # Protocol 0 is ASCII.
_BINARY_ZIP_SUFFIXES = (".npz", ".pt", ".pth", ".ckpt", ".keras", ".bin", ".jar", ".whl")
_OFFICE_SUFFIX = re.compile(r"\.(xls[xmb]|docx|pptx|od[pst]|epub|numbers|pages)")
_TABLE_SUFFIXES = (".csv", ".tsv", ".json")
_RECORD_FORMATS = ("jsonl", "json", "csv", "tsv", "unquoted-tsv")
_NUMBER = re.compile(rb"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_VECTOR_MAGICS = (b"\x93NUMPY", b"\xba\x16O/")  # NumPy and fastText.
_VECTOR_HEADER = re.compile(rb"\d+ ([1-9]\d{0,5}) ?\r?\n")
_VOCABULARY = re.compile(rb"(?:\S+(?:[ \t]\d+)?\r?\n)+\S*[ \t]?\d*\r?")
_MAX_VECTOR_ROWS, _MAX_TYPICAL_COMPONENT = 50, 10
_CONTROL_BYTES, _MAX_CONTROL_FRACTION = bytes([*range(8), *range(16, 27)]), 0.03


def classify_file(file: CorpusFile, stream: IO[bytes], settings: TextSettings) -> str:
    if _METADATA_NAME.fullmatch(file.name) and settings.corpus_format == "auto":
        return METADATA
    if file.suffix in _PICKLE_SUFFIXES:
        return BINARY
    if _OFFICE_SUFFIX.fullmatch(file.suffix):
        return OFFICE
    try:
        is_compressed = bool(detect_codec(stream.read(16)))
        head = next(read_decompressed(stream, HEAD_BYTES), b"")
        category = _detect_archive(file, head, is_compressed) or _detect_output(file, head)
        category = category or _classify_content(file, stream, head, settings)
        if category in (UNVERIFIED, BINARY) and file.suffix in _TABLE_SUFFIXES:
            category = category if _contains_field(head, settings.text_field) else MALFORMED
    except READ_ERRORS:
        category = UNVERIFIED
    if _CATALOG_NAME.fullmatch(file.name):
        return CATALOG if category == TEXT else METADATA
    return category


def _contains_field(head: bytes, text_field: str) -> bool:
    text = head.replace(b"\0", b"").decode(errors="ignore")  # Also decodes ASCII in UTF-16.
    key = re.escape(text_field.partition(".")[0])
    return bool(re.search(rf"(?i)(?<!\w){key}(?!\w)", text))


def _detect_archive(file: CorpusFile, head: bytes, is_compressed: bool) -> str | None:
    is_zip = head.startswith((b"PK\3\4", b"PK\5\6", b"PK\7\10PK"))
    if is_zip and not is_compressed:
        if file.suffix in _BINARY_ZIP_SUFFIXES:
            return BINARY
        is_document = detect_format("", head, TextSettings()) == OFFICE
        return ZIP if file.suffix == ".zip" or not is_document else None
    if re.match(rb"ustar(\0|  \0)", head[257:265]) or (file.suffix == ".tar" and b"\0" in head):
        return COMPRESSED_TAR if is_compressed else TAR
    # A failed download is an error, and a self-extracting zip has no magic number.
    return {".zip": ZIP, ".tar": TAR}.get(file.suffix)


def _detect_output(file: CorpusFile, head: bytes) -> str | None:
    """Detect what Lexwalk and similar programs write."""
    if file.name == "zarr.json" and b'"lexwalk_format"' in head:
        return RUN
    if file.name == "report.html" and b'<meta name="generator" content="Lexwalk">' in head:
        return REPORT
    is_vocabulary = file.name == "vocab.txt" and _VOCABULARY.fullmatch(head)
    is_vectors = head.startswith(_VECTOR_MAGICS) or _has_binary_vectors(head)
    return VECTORS if is_vocabulary or is_vectors or _has_text_vectors(head) else None


def _has_binary_vectors(head: bytes) -> bool:
    if not (header := _VECTOR_HEADER.match(head)):
        return False
    data = head[header.end() :].partition(b" ")[2]
    count = min(int(header[1]), len(data) // 4)
    is_bounded = all(abs(value) < 1e6 for value in struct.unpack_from(f"<{count}f", data))
    return is_bounded and bool(re.search("[\0-\10\ufffd]", data[:-4].decode(errors="replace")))


def _has_text_vectors(head: bytes) -> bool:
    """Rows of equally many numbers, after an optional word. Integers are item ids, and so are
    decimals such as 401.9 if none is below `_MAX_TYPICAL_COMPONENT`."""
    is_truncated, head = len(head) == HEAD_BYTES, head.removeprefix(codecs.BOM_UTF8)
    header = _VECTOR_HEADER.match(head)
    lines = head[header.end() if header else 0 :].splitlines()
    lines = lines[: min(_MAX_VECTOR_ROWS, len(lines) - is_truncated)]
    widths, fraction_count, row_count = set[int](), 0, 0
    has_small_value = False
    for fields in filter(None, map(bytes.split, lines)):
        values = fields[1:] or fields
        widths.add(len(fields))
        if len(widths) > 1 or not all(map(_NUMBER.fullmatch, values)):
            return False
        fraction_count += sum(b"." in value for value in values)
        has_small_value = has_small_value or min(map(float, values)) < _MAX_TYPICAL_COMPONENT
        row_count += 1
    if header and widths == {int(header[1]) + 1}:
        return fraction_count > 0
    value_count = row_count * max(1, max(widths, default=0) - 1)
    return has_small_value and value_count > 1 and 4 * fraction_count >= value_count


def _classify_content(
    file: CorpusFile, stream: IO[bytes], head: bytes, settings: TextSettings
) -> str:
    format_name = detect_format(file.suffix, head, settings)
    if _README_NAME.fullmatch(file.name):
        return README
    if (
        settings.corpus_format == "auto"
        and format_name == "text"
        and _CODE_NAME.fullmatch(file.name)
    ):
        return CODE
    if format_name == "parquet":
        return _classify_parquet(stream, settings.text_field)
    if format_name in _RECORD_FORMATS:
        return _classify_records(file, stream, head, settings)
    if format_name == BINARY and head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return UNVERIFIED
    control_count = len(head) - len(head.translate(None, _CONTROL_BYTES))
    if format_name == "text" and settings.encoding.startswith("utf-8"):
        return BINARY if control_count > 1 + _MAX_CONTROL_FRACTION * len(head) else TEXT
    return TEXT if format_name in FORMATS else format_name


def _classify_parquet(stream: IO[bytes], text_field: str) -> str:
    import pyarrow.parquet

    try:
        names = pyarrow.parquet.ParquetFile(stream).schema_arrow.names
    except (pyarrow.ArrowException, OSError, ValueError):
        return UNVERIFIED
    if names == ["word", "vector"]:
        return VECTORS
    return TEXT if {text_field, text_field.partition(".")[0]} & set(names) else NO_TEXT_FIELD


def _classify_records(
    file: CorpusFile, stream: IO[bytes], head: bytes, settings: TextSettings
) -> str:
    """The format's reader decides whether the text field exists."""
    try:
        _has_text(file, stream, replace(settings, skip_bad_records=False))
    except InputError as error:
        has_other_type = "Set --text-field" in str(error) and _is_json(head)
        if MISSING_FIELD not in str(error) and not has_other_type:
            return UNVERIFIED
        # The field may be absent from only some of the records.
        with suppress(InputError):
            prefix = replace(file, size=len(head), link_name=f"head{file.suffix}")
            if _has_text(prefix, io.BytesIO(head), replace(settings, skip_bad_records=True)):
                return TEXT
        return NO_TEXT_FIELD
    return TEXT


def _is_json(data: bytes) -> bool:
    try:
        json.loads(data)
    except (ValueError, RecursionError):
        return False
    return True


def _has_text(file: CorpusFile, stream: IO[bytes], settings: TextSettings) -> bool:
    span = Span(file, 0, file.size)
    source = Source(span, stream, settings, HEAD_BYTES, UNLIMITED_BYTES, ReadDiagnostics())
    return any(buffer.strip(b"\0") for buffer in read_records(source))

"""Writers of archives and directories, and a reader of whole corpora without a cluster."""

import io
import tarfile
import zipfile
from functools import partial

from lexwalk.corpus.chunks import ChunkReader
from lexwalk.corpus.selection import select_corpus
from lexwalk.corpus.spans import plan_spans
from lexwalk.settings.counting import TextSettings
from tests.corpus.support import COMPRESSORS, write_file


def encode_zip(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def encode_tar_header(name, size=0, tar_format=tarfile.PAX_FORMAT, **attributes):
    entry = tarfile.TarInfo(name)
    for key, value in {"size": size, **attributes}.items():
        setattr(entry, key, value)
    return entry.tobuf(tar_format)


def encode_tar(members, compress=bytes):
    entries = (encode_tar_header(n, len(d)) + d + bytes(-len(d) % 512) for n, d in members.items())
    return compress(b"".join(entries) + bytes(1024))


ARCHIVERS = {
    "zip": encode_zip,
    "stored.zip": partial(encode_zip, method=zipfile.ZIP_STORED),
    "bzip2.zip": partial(encode_zip, method=zipfile.ZIP_BZIP2),
    "lzma.zip": partial(encode_zip, method=zipfile.ZIP_LZMA),
    "tar": encode_tar,
    "tgz": partial(encode_tar, compress=COMPRESSORS["gz"]),
    **{f"tar.{s}": partial(encode_tar, compress=compress) for s, compress in COMPRESSORS.items()},
}


def write_directory(directory, files):
    for name, data in files.items():
        write_file(directory / name, data)
    return directory


def read_words(sources, chunk_bytes=500, **options):
    settings = TextSettings(**options)
    groups = plan_spans(select_corpus(sources, settings).files, settings, chunk_bytes)
    readers = (ChunkReader(spans, settings, chunk_bytes, 2**32) for spans in groups)
    return b"".join(chunk for reader in readers for chunk in reader).decode().split()


def get_log(sources, **options):
    diagnostics = select_corpus(sources, TextSettings(**options)).diagnostics
    return "\n".join(diagnostics.format_ignored_files(""))

"""A sample text, its encoders for every corpus format, and reading helpers."""

import bz2
import csv
import gzip
import html
import io
import json
import lzma
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

import lexwalk
from lexwalk.corpus.chunk_writer import SpanTokenizer
from lexwalk.corpus.diagnostics import ReadDiagnostics
from lexwalk.corpus.files import find_corpus
from lexwalk.corpus.spans import plan_spans
from lexwalk.corpus.tokenize import decode_words
from lexwalk.kernels.strings import BREAK
from lexwalk.settings.counting import TextSettings
from lexwalk.settings.user_code import UserFunction
from tests.oracles import counting
from tests.support import generate_topical_text, override_layout

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TEXT = generate_topical_text(words=40, lines=60) + 'café naïve "so," R&D <unk> café\nnan\nnull\n'
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


def encode_jsonl(records):
    objects = ({"id": index, "text": text} for index, text in enumerate(records))
    return "".join(json.dumps(o, ensure_ascii=o["id"] % 2) + "\n" for o in objects).encode()


def encode_parquet(records, dtype=None, **options):
    table = pyarrow.table({"id": range(len(records)), "text": pyarrow.array(records, dtype)})
    pyarrow.parquet.write_table(table, buffer := io.BytesIO(), row_group_size=7, **options)
    return buffer.getvalue()


def encode_table(records, delimiter=","):
    rows = [("id", "text", "year"), *((i, text, 1999) for i, text in enumerate(records))]
    csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows(rows)
    return buffer.getvalue().encode()


def encode_wikiextractor(records):
    template = '<doc id="{}" url="?curid=1" title="A title">\n{}\n</doc>\n'
    articles = (template.format(i, html.escape(text, False)) for i, text in enumerate(records))
    return "".join(articles).encode()


def encode_wet(records):
    template = b"WARC/1.0\r\nWARC-Type: %b\r\nContent-Length: %d\r\n\r\n%b\r\n\r\n"
    bodies = [(b"warcinfo", b"software: none"), *((b"conversion", r.encode()) for r in records)]
    return b"".join(template % (kind, len(body), body) for kind, body in bodies)


ENCODERS = {
    "txt": lambda records: "\n".join(records).encode(),
    "jsonl": encode_jsonl,
    "parquet": encode_parquet,
    "csv": encode_table,
    "tsv": partial(encode_table, delimiter="\t"),
    "doc": encode_wikiextractor,
    "wet": encode_wet,
}


def write_file(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def assert_counts_text(corpus, run, text=TEXT, **settings):
    with override_layout(chunk_bytes=500):
        counts = lexwalk.count(
            corpus, run, **{"min_count": 1, "tokenizer": "whitespace", **settings}
        )
    sequences = counting.split_sequences(text)
    assert counts.words == counting.build_vocabulary(sequences)
    expected = counting.count_cooccurrences(sequences, counts.words, 10)
    np.testing.assert_array_equal(counts.to_scipy().toarray(), expected)


def read_file(name, data, chunk_bytes=500, diagnostics=None, **options):
    """Return the sequences that the tasks of the tokens stage would store, without a cluster."""
    settings, tokens = TextSettings(**options), []
    diagnostics = diagnostics or ReadDiagnostics()
    checksum = UserFunction.find(settings.tokenizer).checksum if settings.has_user_tokenizer else ""
    tokenizer = SpanTokenizer(settings, checksum, chunk_bytes, 2**32)
    with tempfile.TemporaryDirectory() as directory:
        corpus = find_corpus(write_file(Path(directory, name), data))
        for spans in plan_spans(corpus.files, settings, chunk_bytes):
            for chunk in (reader := tokenizer.open_reader(spans)):
                ids, words = tokenizer.tokenize_chunk(chunk, reader, diagnostics)
                words = decode_words(words)
                assert len(set(words)) == len(words)
                tokens += ["\n" if index == BREAK else words[index] for index in ids]
            total = ReadDiagnostics.merge([diagnostics.topics, reader.diagnostics.topics])
            diagnostics.topics = total.topics
    return [line.split() for line in " ".join(tokens).split("\n") if line.split()]

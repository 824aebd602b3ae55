import bz2
import gzip
import io
import lzma
import pickle
import tarfile
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lexwalk
from lexwalk.errors import InputError
from lexwalk.vectors import blocks, streams
from lexwalk.vectors.files import read_vector_file
from lexwalk.vectors.word_vectors import WordVectors
from tests.support import FUZZ_SCALE

GLOVE = "king 0.5 -1 2\ncafé 1 2 3e0\n1984 4 5 6\n".encode()
WORDS = ["king", "café", "1984"]
ARRAY = np.array([[0.5, -1, 2], [1, 2, 3], [4, 5, 6]], "<f4")
BINARY_ROWS = [w.encode() + b" " + row.tobytes() for w, row in zip(WORDS, ARRAY, strict=True)]
BINARY = b"3 3\n" + b"".join(BINARY_ROWS)

FRAME = pd.DataFrame(ARRAY, WORDS)
LIST_FRAME = pd.DataFrame({"count": [9, 8, 7], "text": WORDS, "embedding": ARRAY.tolist()})


def create_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def encode_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": lambda data: create_zip({"model.txt": data}),
}
WORD_LINES = "\n".join(WORDS).encode()
MATRIX = b"0.5\t-1\t2\n1\t2\t3\n4\t5\t6\n"
VALID_FILES = {
    "glove": GLOVE,
    "word2vec": b"3 3\n" + GLOVE,
    "fasttext": b"3 3\n" + GLOVE.replace(b"\n", b" \n"),
    "windows": b"\xef\xbb\xbf3 3\r\n" + GLOVE.replace(b"\n", b"\r\n") + b"\r\n",
    "tabs": GLOVE.replace(b" ", b"\t").rstrip(),
    "binary": BINARY,
    "binary with line ends": b"3 3\n" + b"\n".join(BINARY_ROWS) + b"\n",
    "duplicate word": GLOVE + b"king 7 7 7\n",
    "utf-16": (b"3 3\n" + GLOVE).decode().replace("\n", "\r\n").encode("utf-16"),
    "carriage returns": (b"3 3\n" + GLOVE).replace(b"\n", b"\r"),
    "tab after the word": b"".join(x.replace(b" ", b"\t", 1) for x in GLOVE.splitlines(True)),
    "csv": FRAME.to_csv().encode(),
    "csv without a header": FRAME.to_csv(header=False).encode(),
    "csv with spaces": GLOVE.replace(b" ", b", "),
    "csv with two indices": FRAME.reset_index(names="word").to_csv().encode("utf-8-sig"),
    "csv with the word last": FRAME.add_prefix("d").assign(w=WORDS).to_csv(index=False).encode(),
    "csv with decimal commas": FRAME.to_csv(sep=";", decimal=",").encode(),
    "csv from a spreadsheet": b"word,0.0,1.0,2.0,\r\n"
    + GLOVE.replace(b" ", b",").replace(b"\n", b",\r\n"),
    "csv with numbered words": b"0,1,2,3\n" + GLOVE.replace(b" ", b","),
    "csv of lists": LIST_FRAME.to_csv().encode(),
    "tsv": FRAME.to_csv(sep="\t", index_label="word").encode("utf-16"),
    "tsv of lists": LIST_FRAME.to_csv(sep="\t", index=False).encode(),
    "pandas with spaces": FRAME.to_csv(sep=" ").encode(),
    "r": '"V1" "V2" "V3"\n"king" 0.5 -1 2\n"café" 1 2 3\n"1984" 4 5 6\n'.encode(),
    "parquet": FRAME.rename(columns=str).to_parquet(),
    "parquet of lists": LIST_FRAME.to_parquet(),
    "zip with metadata": create_zip(
        {
            "README": "",
            "meta.json": "{}",
            "__MACOSX/._a": "",
            "a.bin": b"\xba\x16O/",
            "d/model.vec": GLOVE,
        }
    ),
    "npy": create_zip(
        {"model.npy": encode_npy(np.asfortranarray(ARRAY, ">f8")), "model.words.txt": WORD_LINES}
    ),
    "projector": create_zip(
        {"model.tsv": MATRIX, "model.metadata.tsv": FRAME.to_csv(sep="\t", index_label="word")}
    ),
}
MALFORMED_FILES = {
    "contains no vectors": b"",
    "line 1 declares 4 words, but 3 follow": b"4 3\n" + GLOVE,
    "line 1 declares 2 words, but 3 follow": b"2 3\n" + BINARY[4:],
    "line 2 has 3 values after 'king' instead of 30": b"3 30\n" + GLOVE,
    "line 4 has 2 values after 'short' instead of 3": GLOVE + b"short 1 2\n",
    "line 4 has 4 values after 'long' instead of 3": GLOVE + b"long 1 2 3 4\n",
    "'odd' on line 4 has NaN": GLOVE + b"odd 1 nan 3\n",
    "line 4 has NaN or infinity": GLOVE + b"huge 1 1e60 3\n",
    "line 4 has '2,5' instead of a number": GLOVE + b"comma 1 2,5 3\n",
    "'caf.' on line 2 is not UTF-8": GLOVE.decode().encode("latin-1"),
    "line 1 has 'is' instead of a number": b"This is prose.\n",
    "binary row 3 is truncated": BINARY[:-2],
    "binary row 2 does not begin with a word": b"3 2\n" + b"\n".join(BINARY_ROWS),
    "binary row 1 has NaN": b"1 3\na " + np.full(3, np.nan, "<f4").tobytes(),
    "line 6 has NaN": GLOVE + b"\n\nodd 1 inf 3\n",
    "line 4 has 2 values after 'gap'": GLOVE + b"gap 1  3\n",
    "line 2 has 4 values after 'b'": b"a 1 2 3 \nb 1 2 3 4\n",
    "line 2 has 4 values after 'c'": b"a 1 2 3\nc\t1 2 3 4\n",
    "line 4 has 'NA' instead": GLOVE + b"odd 1 NA 3\n",
    "line 1 declares 2 words, but 4 follow": b"2 3\n" + GLOVE + b"<unk> 1 1 1\n",
    "line 5 has '' instead of a number": FRAME.to_csv().encode() + b"odd,1,,3\n",
    "line 5 has 'n/a' instead": FRAME.to_csv().encode() + b"odd,n/a,2,3\n",
    "line 2 has 'n/a' instead": b"word,0,1\nodd,n/a,2\n",
    "line 5 has 3 fields instead of 4": FRAME.to_csv().encode() + b"odd,1,3\n",
    "numbers with no column of words. If": MATRIX,
    "numbers with no column of words": FRAME.to_csv(index=False, header=False).encode(),
    "table of numbers with no": b"196\t242\t3\n186\t302\t3\n",
    "first column has repeated values": b"1 2 0.5\n1 3 0.5\n1 4 0.5\n2 3 0.5\n",
    "list of word counts": b"the 120\nking 7\n",
    "line 1 has 'queen' instead": b"king queen 8.5\nking cabbage 0.2\n",
    "table with the columns 'user', 'item', 'rating'": b"user,item,rating\n1,2,4.5\n",
    "table with the columns '0', '1', '2'": FRAME.to_csv(index=False).encode(),
    "table with the columns 'text'": pd.DataFrame({"text": ["the king"]}).to_parquet(),
    "row 2 has 1 values instead of 2": pd.DataFrame(
        {"word": ["a", "b"], "vector": [[0.5, 1], [0.5]]}
    ).to_parquet(),
    "corrupt Parquet": LIST_FRAME.to_parquet()[:-9],
    "corrupt zip": create_zip({"a": GLOVE})[:-30],
    "array without words.*model.txt.words.txt": encode_npy(ARRAY),
    "3 rows, but x.words.txt has 1": create_zip({"x.npy": encode_npy(ARRAY), "x.words.txt": "a"}),
    "3 rows, but x.metadata.tsv has 1": create_zip({"x.tsv": MATRIX, "x.metadata.tsv": "a"}),
    "dtype object": create_zip({"x.npy": encode_npy(ARRAY.astype(object)), "x.words.txt": "a"}),
}
UNSUPPORTED_FILES = {
    "pickle.*save_word2vec_format": pickle.dumps({"vectors": ARRAY}),
    "safetensors": b'\x40\0\0\0\0\0\0\0{"embeddings":{"dtype":"F32"}}',
    "HDF5": b"\x89HDF\r\n\x1a\n\0\0",
    "npz": create_zip({"vectors.npy": encode_npy(ARRAY)}),
    "PyTorch": create_zip({"archive/data.pkl": ""}),
    "spreadsheet": create_zip({"[Content_Types].xml": ""}),
    "Magnitude": b"SQLite format 3\0\x10\0",
    "PDF": b"%PDF-1.7\n%\xe2\xe3\n1 0 obj\n",
    "failed download": b"\n<!DOCTYPE html>\n<title>Not found</title>\n",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n",
    "JSON": b'{"king": [0.5, -1, 2]}',
    "tar archive": gzip.compress(tarfile.TarInfo("a.txt").tobuf()),
    "compressed twice": gzip.compress(gzip.compress(GLOVE, mtime=0)),
    "binary file in an unknown format": ARRAY.astype("<f8").tobytes(),
}


@pytest.fixture(params=[1, 30, blocks.BLOCK_BYTES])
def block_bytes(request, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)


def parse_vector_bytes(tmp_path, content, name="model.txt"):
    (tmp_path / name).write_bytes(content)
    return read_vector_file(tmp_path / name)


@pytest.mark.parametrize("variant", VALID_FILES)
def test_all_formats_parse_to_the_same_vectors(tmp_path, variant, block_bytes):
    vectors = parse_vector_bytes(tmp_path, VALID_FILES[variant])
    assert (vectors.name, vectors.words) == ("model", WORDS)
    np.testing.assert_array_equal(vectors.array, ARRAY, strict=True)


@pytest.mark.parametrize("message", MALFORMED_FILES)
def test_parse_error_reports_position(tmp_path, message, block_bytes):
    with pytest.raises(InputError, match=f"model.txt: .*{message}"):
        parse_vector_bytes(tmp_path, MALFORMED_FILES[message])


@pytest.mark.parametrize("format", ["word2vec", "word2vec-binary", "glove", "npy", "projector"])
def test_result_does_not_depend_on_block_size(tmp_path, monkeypatch, format):
    array = np.random.default_rng(0).standard_normal((400, 30), dtype=np.float32)
    words = [f"w{i}" for i in range(len(array))]
    file, *_ = lexwalk.export(WordVectors(words, array), tmp_path / "model", format)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 5000)
    vectors = read_vector_file(file)
    assert vectors.words == words
    np.testing.assert_array_equal(vectors.array, array)


@pytest.mark.parametrize("message", UNSUPPORTED_FILES)
def test_unsupported_format_is_named_without_its_bytes(tmp_path, message):
    with pytest.raises(InputError, match=f"model.txt: .*{message}") as error:
        parse_vector_bytes(tmp_path, UNSUPPORTED_FILES[message])
    assert str(error.value).isascii() and "\\x" not in str(error.value)


def test_spacy_pipeline_is_named(tmp_path):
    (directory := tmp_path / "vocab").mkdir()
    (directory / "key2row").touch()
    (directory / "vectors").write_bytes(encode_npy(ARRAY))
    for path in (tmp_path, directory / "vectors"):
        with pytest.raises(InputError, match="from a spaCy pipeline"):
            lexwalk.load(path)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("variant", ["binary", "utf-16", "csv", "parquet"])
def test_compressed_file_is_read_unless_truncated(tmp_path, codec, variant):
    content = CODECS[codec](VALID_FILES[variant])
    vectors = parse_vector_bytes(tmp_path, content, f"model.bin.{codec}")
    assert (vectors.name, vectors.words, vectors.array.tolist()) == ("model", WORDS, ARRAY.tolist())
    with pytest.raises(InputError, match=r"cannot be read|truncated"):
        parse_vector_bytes(tmp_path, content[:-12], f"model.bin.{codec}")


@pytest.mark.parametrize("codec", CODECS)
def test_decompression_bomb_is_rejected(tmp_path, monkeypatch, codec):
    monkeypatch.setattr(streams, "EXPANSION_ALLOWANCE_BYTES", 1000)
    with pytest.raises(InputError, match="expands to more than 100 times"):
        parse_vector_bytes(tmp_path, CODECS[codec](b"\n" * 200_000))


def test_name_selects_a_zip_member(tmp_path):
    (file := tmp_path / "a.zip").write_bytes(create_zip({"a.1d.txt": "b 0.5", "d/a.3d.txt": GLOVE}))
    for name in (None, "absent"):
        with pytest.raises(InputError, match=r"'a.1d.txt', 'd/a.3d.txt'. Select one with --name"):
            lexwalk.load(file, name)
    for name in ("d/a.3d.txt", "a.3d.txt", "a.3d"):
        assert lexwalk.load(file, name).words == WORDS


def test_word2vec2tensor_pair_is_read_by_either_name(tmp_path):
    (tmp_path / "a_tensor.tsv").write_bytes(MATRIX)
    (tmp_path / "a_metadata.tsv").write_bytes(WORD_LINES.replace(b"\n", b"\r\n") + b"\r\n\r\n")
    for vectors in map(read_vector_file, tmp_path.iterdir()):
        assert (vectors.words, vectors.array.tolist()) == (WORDS, ARRAY.tolist())


def test_glove_header_may_omit_the_unk_row(tmp_path):
    vectors = parse_vector_bytes(tmp_path, b"3 3\n" + GLOVE + b"<unk> 1 1 1\n")
    assert vectors.words == [*WORDS, "<unk>"]


@pytest.mark.parametrize("word", ["река".encode()[:-1], b"a" * 97 + b"\xe6", b"a\xffb"])
@pytest.mark.parametrize("binary", [False, True])
def test_truncated_word_is_skipped_with_a_warning(tmp_path, caplog, word, binary):
    row, rows = (ARRAY[2].tobytes(), BINARY[4:]) if binary else (b"7 8 9\n", GLOVE)
    vectors = parse_vector_bytes(tmp_path, b"4 3\n" + word + b" " + row + rows)
    assert (vectors.words, vectors.array.tolist()) == (WORDS, ARRAY.tolist())
    assert "Skipped 1 words that are truncated" in caplog.text


@pytest.mark.parametrize("header", [b"", b"4 3\n"])
@pytest.mark.parametrize(
    ("word", "delimiter"),
    [(". . .", " "), ("a\u00a0b", " "), ("route 66", "\t"), (" ", ""), (",", " "), ('"', " ")],
)
def test_words_may_contain_delimiters(tmp_path, header, word, delimiter):
    vectors = parse_vector_bytes(tmp_path, header + f"{word}{delimiter}7 8 9\n".encode() + GLOVE)
    assert (vectors.words, vectors.array[0].tolist()) == ([word, *WORDS], [7, 8, 9])


@pytest.mark.parametrize(
    "content",
    [
        b"17 0.5 1\n4 2 3\n",
        b"17\t0.5\t1\n4\t2\t3\n",
        b"17,0.5,1\n4,2,3\n",
        b"2 2\n17 0.5 1\n4 2 3\n",
        b",0,1\n17,0.5,1\n4,2,3\n",
        b",item_id,0,1\n0,17,0.5,1\n1,4,2,3\n",
        pd.DataFrame({"id": [17, 4], "vector": [[0.5, 1], [2, 3]]}).to_parquet(),
    ],
    ids=range(7),
)
def test_integer_ids_are_words(tmp_path, content):
    vectors = parse_vector_bytes(tmp_path, content)
    assert (vectors.words, vectors.array.tolist()) == (["17", "4"], [[0.5, 1], [2, 3]])


@pytest.mark.parametrize("delimiter", ",\t;")
def test_csv_words_are_unquoted_and_not_converted(tmp_path, delimiter):
    words = [",", '"', "nan", "007", "new york", "a;b"]
    content = pd.DataFrame(np.eye(6), words).to_csv(sep=delimiter).encode()
    assert parse_vector_bytes(tmp_path, content).words == words


FUZZ_SEEDS = [
    *({"x": content} for content in VALID_FILES.values()),
    *({"x": compress(GLOVE)} for compress in CODECS.values()),
    {"x": encode_npy(ARRAY), "x.words.txt": WORD_LINES},
    {"x": MATRIX, "x.metadata.tsv": WORD_LINES},
]
FUZZ_INSERTIONS = st.binary(max_size=4) | st.text('\0\t\n\r ,;"[]-.019e', max_size=4).map(
    str.encode
)


@settings(max_examples=100 * FUZZ_SCALE)
@given(st.data())
def test_mutated_file_is_read_or_raises_input_error(tmp_path, data):
    for file in tmp_path.iterdir():
        file.unlink()
    for name, seed in FUZZ_SEEDS[data.draw(st.integers(0, len(FUZZ_SEEDS) - 1))].items():
        content = bytearray(seed)
        for _ in range(data.draw(st.integers(0, 3))):
            start, insertion = data.draw(st.integers(0, len(content))), data.draw(FUZZ_INSERTIONS)
            content[start : start + data.draw(st.sampled_from([len(insertion), 0, 9]))] = insertion
        (tmp_path / name).write_bytes(content)
    with suppress(InputError):
        vectors = read_vector_file(tmp_path / "x")
        assert vectors.dim and np.isfinite(vectors.array).all()


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match=r"absent\.vec cannot be read"):
        read_vector_file(tmp_path / "absent.vec")


@pytest.mark.parametrize("dim", [1, 2, 50])
@pytest.mark.parametrize("binary", [False, True])
def test_files_written_by_gensim_are_read(tmp_path, binary, dim):
    array = np.random.default_rng(dim).standard_normal((40, dim), dtype=np.float32)
    keyed_vectors = WordVectors([f"w{i}" for i in range(40)], array).to_gensim()
    keyed_vectors.save_word2vec_format(str(tmp_path / "model"), binary=binary)
    vectors = read_vector_file(tmp_path / "model")
    assert vectors.words == keyed_vectors.index_to_key
    np.testing.assert_array_equal(vectors.array, array)

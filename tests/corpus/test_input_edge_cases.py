"""Output of specific programs that a naive reader would miscount."""

import json

import dask.bag
import fsspec
import pytest

import lexwalk
from lexwalk.corpus.diagnostics import SHORT_ROWS, ReadDiagnostics
from lexwalk.corpus.files import find_corpus
from tests.corpus.support import read_file, write_file


def test_symlink_name_determines_the_format(tmp_path, run):
    (tmp_path / "snapshot").mkdir()
    for name, data in {"train.csv": b"id,text\n7,a b\n", "README.md": b"card"}.items():
        (tmp_path / "snapshot" / name).symlink_to(write_file(tmp_path / "blobs" / name[:2], data))
    assert lexwalk.count(tmp_path / "snapshot", run, min_count=1).words == ["a", "b"]


@pytest.mark.parametrize("pattern", ["*", "**/*.txt"])
def test_url_glob_ignores_hidden_files_and_temporary_directories(tmp_path, pattern):
    names = ["a.txt", ".a.txt", "_temporary/0/a.txt", ".ipynb_checkpoints/a.txt"]
    fsspec.filesystem("memory").pipe({f"/{tmp_path.name}/{name}": b"a b" for name in names})
    (file,) = find_corpus(f"memory://{tmp_path.name}/{pattern}").files
    assert file.path.endswith(f"{tmp_path.name}/a.txt")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.tsv", b'title\ttext\n"Heroes\tone\nplain\ttwo\n12"\tthree\n', "line 2.*unquoted-tsv"),
        ("a.csv", b"text,label,note\nfine,pos,\nHello, dear world,pos,\n", "line 3.*4 fields"),
        ("a.csv", b",type,content\n0,text,hello there\n", "type.*content"),
        ("wiki_00", b'<doc id="1" title="A">lost\nkept\n</doc>\n', "line 1.*text on the line"),
    ],
)
def test_ambiguous_rows_are_rejected(name, data, message):
    with pytest.raises(lexwalk.InputError, match=message):
        read_file(name, data)


def test_short_rows_are_counted_and_sep_line_is_applied():
    diagnostics = ReadDiagnostics()
    assert read_file("a.csv", b"text,a,b\nx y,1\n", diagnostics=diagnostics) == [["x", "y"]]
    assert diagnostics.get_count(SHORT_ROWS) == 1
    assert read_file("a.csv", b"sep=;\ntext\nHallo, Welt\n") == [["hallo", "welt"]]


def test_wikiextractor_json_and_doc_formats_produce_equal_tokens():
    text = "AT&amp;T &lt;br&gt; &quot;so&quot;"
    record = {"id": "1", "revid": "2", "url": "", "title": "A", "text": text}
    doc_text = f'<doc id="1" url="" title="A > "B"">\n{text}\n</doc>\n'
    for content in (json.dumps(record), doc_text):
        assert read_file("wiki_00", content.encode()) == [["at", "t", "br", "so"]]


@pytest.mark.parametrize("chunk_bytes", [3, 4, 7, 500])
def test_form_feed_line_ends_a_paragraph_at_any_chunk_size(chunk_bytes):
    data = "aa bb\n\f\ncc dd\n\u00a0\nee ff".encode()
    assert len(read_file("a.txt", data, chunk_bytes, sequence="paragraph")) == 3


def test_shuffled_collection_computes_its_inputs_once(run):
    read_items = []
    bag = dask.bag.range(6, npartitions=6).map(lambda n: read_items.append(n) or f"a b{n}")
    assert len(lexwalk.count(bag.distinct().repartition(3), run, min_count=1).words) == 7
    assert len(read_items) == 6

from pathlib import Path

import dask.array
import dask.bag
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import lexwalk
from tests.corpus.support import TEXT, assert_counts_text, write_file
from tests.oracles import tokenizing

CLIENT_ARGS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
LINES = TEXT.splitlines()


class ReusedListIterable:
    """Yields the same list object with different content on every iteration."""

    def __iter__(self):
        words = []
        for line in LINES:
            words[:] = line.split()
            yield words


SOURCES = {
    "list": lambda: LINES,
    "one text": lambda: [TEXT],
    "generator": lambda: (line for line in LINES),
    "token lists": ReusedListIterable,
    "records": lambda: [{"text": line} for line in LINES],
    "series": lambda: pd.Series([*LINES, None]),
    "frame": lambda: pd.DataFrame({"id": 1, "text": LINES}),
    "bag": lambda: dask.bag.from_sequence(LINES, npartitions=3).map(str.split),
    "dask series": lambda: dask.dataframe.from_pandas(pd.Series([None, *LINES]), npartitions=3),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_python_source_counts_match_the_oracle(run, kind):
    assert_counts_text(SOURCES[kind](), run)
    assert not list(run.glob("stages/*/texts"))


@pytest.mark.slow
def test_iterable_is_recounted_only_if_its_content_changes(run, capsys):
    assert_counts_text(iter(LINES), run)
    capsys.readouterr()
    assert_counts_text(iter(LINES), run)
    assert "counts: reused" in capsys.readouterr().err
    modified_text = TEXT.replace("null", "none")
    assert_counts_text(modified_text.splitlines(), run, modified_text)
    assert "none" in lexwalk.train(None, run, method="pmi-svd", dim=2)


@pytest.mark.slow
def test_worker_processes_apply_a_user_tokenizer_to_a_bag(run):
    with Client(n_workers=1, threads_per_worker=1, **CLIENT_ARGS) as client:
        bag = client.persist(dask.bag.from_sequence(LINES, npartitions=3))
        assert_counts_text(bag, run, client=client, tokenizer=tokenizing.split_whitespace)


@pytest.mark.slow
def test_dask_array_is_computed_on_the_client(run):
    with Client(n_workers=1, threads_per_worker=1, **CLIENT_ARGS) as client:
        assert_counts_text(dask.array.from_array(np.array(LINES), 50), run, client=client)


def test_token_lists_are_not_retokenized(run, caplog):
    vectors = lexwalk.train([["New York", "U.S.", "", "a"]] * 5, run, method="pmi-svd", dim=2)
    assert vectors.words == ["New_York", "U.S.", "a"]
    assert "U.S." in vectors
    assert "whitespace inside 5 tokens" in caplog.text


def test_generator_of_paths_is_read_as_files(tmp_path, run):
    write_file(tmp_path / "my texts" / "a b", TEXT.encode())
    assert_counts_text(map(str, tmp_path.glob("my texts/*")), run)


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (iter([]), {}, "exhausted"),
        (["my texts/missing file.txt"], {}, "No file or directory matches"),
        (["a b", ["c"]], {}, "mixes strings and token lists"),
        (["a b", 7], {}, "Item 1 of the corpus"),
        ([["a", 0.5]], {}, "Item 0 of the corpus"),
        ([b"a b"], {}, "decode it first"),
        ([{"body": "a"}], {}, "only 'body'"),
        ([["a"]], {"tokenizer": "words"}, "counted verbatim"),
        ([Path("a.txt"), 7], {}, "mixes paths with 7"),
        ({"text": "a b"}, {}, "has type dict"),
        (["a b"], {"tokenizer": lambda text: [text]}, "top level of a module"),
    ],
)
def test_invalid_source_is_rejected(run, source, settings, message):
    with pytest.raises(lexwalk.InputError, match=message):
        lexwalk.count(source, run, **settings)
    assert not run.exists()

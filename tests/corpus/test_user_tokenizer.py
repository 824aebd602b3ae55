"""`--tokenizer MODULE:FUNCTION`, and the checksum that identifies the function."""

import subprocess
import sys
from importlib import import_module

import pytest

import lexwalk
from lexwalk.settings.user_code import UserFunction
from tests.corpus.support import read_file, write_file
from tests.corpus.user_modules import UserModules


@pytest.fixture
def modules(tmp_path, monkeypatch):
    with UserModules(tmp_path, monkeypatch) as modules:
        yield modules


def test_edit_to_tokenizer_or_its_import_invalidates_tokens(tmp_path, run, modules):
    def count_words():
        return lexwalk.count(path, run, tokenizer="segmenter:cut", min_count=1).words

    path = write_file(tmp_path / "text", "北京 大学\n".encode())
    modules.write_module("lengths", "SIZE = 1")
    source = "import lengths\ndef cut(s): return [s[i : i + lengths.SIZE] for i in range({})]"
    modules.write_module("segmenter", source.format("len(s)"))
    assert count_words() == ["京", "北", "大", "学"]
    modules.write_module("segmenter", source.format(1))
    assert count_words() == ["北"]
    modules.write_module("lengths", "SIZE = 2")
    assert count_words() == ["北京"]


def test_checksum_covers_input_files_but_not_output_files(tmp_path, modules):
    source = """from pathlib import Path
LOG = Path(__file__).with_name("calls.txt")
STOP = Path(__file__).with_name("stop.txt")
def cut(text):
    print(text, file=open(LOG, "a"))
    return [word for word in text.split() if word not in STOP.read_text()]"""
    checksums = []
    for name, text in [("stop.txt", b"a"), ("calls.txt", b"a"), ("stop.txt", b"b")]:
        write_file(tmp_path / name, text)
        modules.write_module("stop_filter", source)
        checksums.append(UserFunction.find("stop_filter:cut").checksum)
    assert checksums[0] == checksums[1] != checksums[2]


def test_long_line_is_split_identically_at_any_chunk_size(modules):
    modules.write_module("length_tokenizer", "def get_length(text): return [str(len(text))]")
    data = "中".encode() * 800_000 + b"\nab"
    for chunk_bytes in (50_000, 2**23):
        actual = read_file("text", data, chunk_bytes, tokenizer="length_tokenizer:get_length")
        assert actual == [["349525", "349525", "100950"], ["2"]]


@pytest.mark.parametrize("body", ["1 / 0", "text", "[1]", "None"])
def test_tokenizer_error_names_the_function_and_input(modules, body):
    modules.write_module("failing", f"def cut(text): return {body}")
    with pytest.raises(lexwalk.InputError, match="failing:cut failed on 'some text'"):
        read_file("text", b"some text", tokenizer="failing:cut")


@pytest.mark.slow
def test_opening_a_run_does_not_import_its_tokenizer(corpus, tmp_path, run, modules):
    modules.write_module(
        "upper_tokenizer", "print('imported')\ndef cut(text): return text.upper().split()"
    )
    lexwalk.count(corpus, run, tokenizer=import_module("upper_tokenizer").cut)
    script = f"""import lexwalk, sys
sys.path.append({str(tmp_path)!r})
lexwalk.train(None, {str(run)!r}, method="pmi-svd", dim=2)
print("T0W0" in lexwalk.load({str(run)!r}), "t0w0" in lexwalk.load_counts({str(run)!r}).words)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"


def test_run_time_state_of_a_tokenizer_invalidates_tokens(modules, run):
    source = "STOP = set()\ndef cut(text): return [w for w in text.split() if w not in STOP]"
    modules.write_module("stateful", source)
    module = import_module("stateful")
    assert lexwalk.count(["a b c"], run, tokenizer=module.cut, min_count=1).words == list("abc")
    module.STOP.add("b")
    assert lexwalk.count(["a b c"], run, tokenizer=module.cut, min_count=1).words == list("ac")


@pytest.mark.parametrize("edited_name", ["entry", "casing"])
def test_module_edited_after_its_import_is_rejected(modules, run, edited_name):
    paths = {
        "casing": modules.write_module("casing", "def convert(text): return text.lower()"),
        "entry": modules.write_module(
            "entry", "import casing\ndef cut(text): return casing.convert(text.lower()).split()"
        ),
    }
    module, path = import_module("entry"), paths[edited_name]
    path.write_text(path.read_text().replace("lower", "upper"))
    with pytest.raises(lexwalk.InputError, match=f"{path.name} has changed since Python imported"):
        lexwalk.count(["a b c"], run, tokenizer=module.cut)


def test_string_a_is_not_treated_as_append_mode(modules, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = 'P: str = "stop"\nS = set(open(P))\nS.update(["a"])\ncut = str.split'
    checksums = set()
    for words in ("one", "two"):
        (tmp_path / "stop").write_text(words)
        modules.write_module("stop_list", source)
        checksums.add(UserFunction.find("stop_list:cut").checksum)
    assert len(checksums) == 2


def test_checksum_equals_that_of_release_0_2_0(modules, tmp_path):
    (tmp_path / "stop.txt").write_bytes(b"a")
    modules.write_module("lengths", "SIZE = 1")
    source = "import lengths, re\ndef cut(text): return open('stop.txt').read().split()"
    modules.write_module("segmenter", source)
    assert UserFunction.find("segmenter:cut").checksum == "44cbfd08b0a39f03"

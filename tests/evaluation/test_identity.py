import pytest

from lexwalk.evaluation import known_sets
from lexwalk.evaluation.datasets import load_datasets
from lexwalk.evaluation.items import Pair, SimilaritySet
from tests.evaluation.test_datasets import EXPECTED_PAIRS, PAIRS, write_file

TRANSLATION = "kop\tkrus\t8.5\ntåge\tskat\t0.25\n"


@pytest.fixture(autouse=True)
def register_known_set(monkeypatch):
    dataset = SimilaritySet("", [Pair(*pair) for pair in EXPECTED_PAIRS])
    fingerprint = known_sets.compute_set_fingerprint(dataset, ignore_case=True)
    monkeypatch.setitem(known_sets.NAME_BY_FINGERPRINT, fingerprint, "WS-353")


def load_names(directory, files):
    for name, text in files.items():
        write_file(directory, name, text)
    return [dataset.name for dataset in load_datasets(directory)]


def test_known_set_is_identified_after_resaving(tmp_path):
    text = "Word 1;Word 2;Score\r\nTAX;Fog;0,250\r\ncafe\u0301;bar;6,0\r\ncup;mug;8,5\r\n"
    assert load_names(tmp_path, {"renamed.csv": text}) == ["WS-353"]


@pytest.mark.parametrize("text", [TRANSLATION, PAIRS.replace("8.5", "8"), PAIRS + "sun\tmoon\t7"])
@pytest.mark.parametrize("stem", ["WS-353", "ws353", "Mean of nine"])
def test_other_content_never_gets_a_known_name(tmp_path, text, stem):
    assert load_names(tmp_path, {f"da/{stem}.txt": text}) == [f"da/{stem}"]


def test_translation_and_known_set_are_both_loaded(tmp_path):
    files = {"da/ws353.tsv": TRANSLATION, "en/ws353.tsv": PAIRS}
    assert load_names(tmp_path, files) == ["WS-353", "da/ws353"]


def test_equal_stems_are_named_by_directory(tmp_path):
    files = {"da/ws/set.tsv": TRANSLATION, "en/ws/set.tsv": "sun moon 7\n"}
    assert load_names(tmp_path, files) == ["da/ws/set", "en/ws/set"]
    datasets = load_datasets([tmp_path / name for name in files])
    assert [dataset.name for dataset in datasets] == ["da/ws/set", "en/ws/set"]


def test_equal_stems_in_one_directory_are_named_by_path(tmp_path):
    files = {"set.csv": "sun,moon,7\n", "set.tsv": TRANSLATION}
    assert load_names(tmp_path, files) == [str(tmp_path / name) for name in files]


def test_only_copies_are_dropped(tmp_path, caplog):
    files = {"a.txt": TRANSLATION, "b.txt": TRANSLATION.upper(), "c.txt": PAIRS}
    files |= {"old/copy.csv": TRANSLATION.replace("\t", ","), "old/upper.txt": PAIRS.upper()}
    assert load_names(tmp_path, files) == ["WS-353", "a", "b"]
    assert f"{tmp_path / 'old/copy.csv'} (a copy of {tmp_path / 'a.txt'})" in caplog.text


def test_repeated_path_is_not_logged_as_copy(tmp_path, caplog):
    file = write_file(tmp_path, "set.txt", TRANSLATION)
    assert (len(load_datasets([file, tmp_path, tmp_path])), caplog.text) == (1, "")

from contextlib import suppress
from itertools import permutations

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.chart import BarChart

from lexwalk.errors import InputError
from lexwalk.evaluation.datasets import load_datasets
from lexwalk.evaluation.items import get_items
from tests.support import FUZZ_SCALE, SHARED_DATA, needs_shared_data

PUBLISHED_DIRECTORY = SHARED_DATA / "eval"
PAIRS = "cup\tmug\t8.5\ncafé\tbar\t6\nfog\ttax\t0.25\n"
EXPECTED_PAIRS = [("cup", "mug", 8.5), ("café", "bar", 6), ("fog", "tax", 0.25)]
QUESTIONS = ": family\nboy girl son daughter\n: gram1-plural\ncat cats dog dogs\n"

PAIR_FILES = {
    "tabs": PAIRS,
    "spaces": PAIRS.replace("\t", "  "),
    "commas": PAIRS.replace("\t", ", "),
    "semicolons and decimal commas": PAIRS.replace("\t", ";").replace(".", ","),
    "windows": "\ufeff" + PAIRS.replace("\n", "\r\n"),
    "blank lines and comments": "# My pairs\n\n" + PAIRS.replace("\n", "\n\t\t\n"),
    "header": "Word 1\tWord 2\tHuman (mean)\n" + PAIRS,
    "header in German": "Wort1\tWort2\tNote\n" + PAIRS,
    "quotes": '"cup","mug","8.5"\n"café","bar","6"\n"fog","tax","0.25"',
    "index column": ",word1,word2,similarity\n0,cup,mug,8.5\n1,café,bar,6\n2,fog,tax,0.25\n",
    "spreadsheet": "sep=;\nscore;word2;word1\n8,5;mug;cup\n6;bar;café\n0,25;tax;fog\n;;\n",
    "quoted decimal commas": 'cup,mug,"8,5"\ncafé,bar,6\nfog,tax,"0,25"\n',
    "wide": "word1 word2 POS SimLex999 SD\ncup mug N 8.5 1\ncafé bar N 6 2\nfog tax N 0.25 3\n",
    "title and header": "Rated by my class\n\nWords\t\tMarks\nword1\tword2\tscore\n" + PAIRS,
    "title without header": "My pairs\t\t\n\t\t\n" + PAIRS,
    "total": PAIRS + "Total\t\t14.75\n",
    "empty first column": "".join(f"\t{line}\n" for line in PAIRS.splitlines()),
    "numbered rows": "#,word1,word2,score\n1,cup,mug,8.5\n2,café,bar,6\n3,fog,tax,0.25\n",
    "custom rating label": "Mark,w1,w2\n8.5,cup,mug\n6,café,bar\n0.25,fog,tax\n",
    "notes": 'w1,w2,score,note\ncup,mug,8.5,\ncafé,bar,6,"a; b; c\n# d"\nfog,tax,0.25\n',
    "notes with no label": "w1,w2,score,\ncup,mug,8.5,sure\ncafé,bar,6,\nfog,tax,0.25,\n",
    "unmatched quote": 'w1\tw2\tsim\tuse\ncup\tmug\t8.5\t"a\ncafé\tbar\t6\tb\nfog\ttax\t0.25\t"c d',
    "header in Polish": "Pierwsze\tDrugie\tPodobieństwo\n" + PAIRS,
    "header in Chinese, with a title": "词语\n\n甲\t乙\t相似度\n" + PAIRS,
    "unknown labels, index and POS": "Nr;Links;Rechts;Art;Wert\n7;cup;mug;N;8,5\n"
    "3;café;bar;N;6\n9;fog;tax;V;0,25\n",
    "unknown labels and deviation": "x,y,mark,sd\ncup,mug,8.5,1\ncafé,bar,6,2\nfog,tax,0.25,1\n",
    "row names of R": '"w1" "w2" "score"\n"1" "cup" "mug" 8.5\n"2" "café" "bar" 6\n'
    '"3" "fog" "tax" 0.25\n',
    "index without header": "0,cup,mug,8.5\n1,café,bar,6\n2,fog,tax,0.25\n",
    "rating first": "8.5 cup mug\n6 café bar\n0.25 fog tax\n",
    "POS and relation": "cup mug N 8.5 SYNONYM\ncafé bar N 6 NONE\nfog tax V 0.25 NONE\n",
    "POS suffixes": "cup-n mug-n 8.5\ncafé-n bar-n 6\nfog-v tax-j 0.25\n",
    "mean and raters": "cup mug 8.5 8 9 8 9\ncafé bar 6 5 6 7\nfog tax 0.25 0 0 1 0\n",
    "contexts with quotes": '1\tcup\tn\tmug\tn\t" a b c d e f\tg h i j k l "\t8.5\n'
    '2\tcafé\tn\tbar\tn\t" a b c d e f\tg h i j k l\t6\n'
    '3\tfog\tn\ttax\tv\ta b c d e f "\tg h i j k l\t0.25\n',
    "full-width digits": PAIRS.replace("8.5", "８．５"),
}


def write_file(directory, name, text):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("variant", PAIR_FILES)
def test_all_formats_parse_to_the_same_pairs(tmp_path, variant):
    write_file(tmp_path, "custom.txt", PAIR_FILES[variant])
    (dataset,) = load_datasets(tmp_path)
    assert (dataset.name, dataset.pairs) == ("custom", EXPECTED_PAIRS)


@pytest.mark.parametrize("header", ["", "a b c d\n", "word1,word2,word3,word4\n"])
def test_questions_record_their_section(tmp_path, header):
    (dataset,) = load_datasets([write_file(tmp_path, "questions-words.txt", header + QUESTIONS)])
    assert dataset.questions == [
        ("boy", "girl", "son", "daughter", "family"),
        ("cat", "cats", "dog", "dogs", "gram1-plural"),
    ]


@pytest.mark.parametrize("pass_directory", [False, True])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sun\tmoon\tn/a\n" + PAIRS, "line 1 is 'sun.*two words and a number"),
        ("sun\tmoon\t7..5\n" + PAIRS, "line 1 is 'sun"),
        (
            "w1,w2,similarity,relatedness\ncup,mug,8,9\n",
            "line 1 labels.*any of columns 3, 4 may be the rating",
        ),
        ("Eins,Zwei,Art,Wert\nsun,moon,N,n/a\ncup,mug,N,8\nfog,tax,N,1", "line 2 .*not a number"),
        (PAIR_FILES["index without header"] + "3,sun,moon,7,5\n", "line 4 is '3,sun"),
        (PAIRS + "sun\tmoon\n", "line 4 is 'sun"),
        (PAIRS + "sun\tmoon\tnan\n", "line 4 is 'sun"),
        (PAIRS + "sun,moon,7,5\n", "line 4 is 'sun"),
        (PAIR_FILES["index column"] + "3,sun,7\n", "line 5 is '3,sun,7'"),
        (PAIRS.encode("latin-1"), "line 2 is not UTF-8"),
        ("sun\t\t\n" + PAIRS, "line 1 is 'sun'"),
        (PAIRS + "sun\t\t7\n", "line 4 .*a cell is empty"),
        (PAIR_FILES["notes with no label"] + "sun,moon,7,5\n", "line 5 is 'sun"),
        (PAIR_FILES["notes"] + "sun,moon,high\n", "line 6 .*'high' is not a number"),
        ("w1,w2,Ann,Bo\ncup,mug,8,9\n", "line 1 labels the columns.*word1, word2 and score"),
        (QUESTIONS + "a, b, c, d e\n", "line 5 .*four words"),
        (QUESTIONS + "good better bad\n", "line 5 is 'good better bad'.*four words"),
    ],
)
def test_malformed_line_raises_with_line_number(tmp_path, text, message, pass_directory):
    file = write_file(tmp_path, "custom.txt", text)
    with pytest.raises(InputError, match=f"custom.txt: {message}"):
        load_datasets(tmp_path if pass_directory else file)


@pytest.mark.parametrize("header", ["d,c,b,a", "Answer,word3,word2,word1", "b*,b,a*,a"])
def test_header_labels_determine_column_order(tmp_path, header):
    (dataset,) = load_datasets(write_file(tmp_path, "custom.csv", f"{header}\ndogs,dog,cats,cat\n"))
    assert dataset.questions == [("cat", "cats", "dog", "dogs", "")]


@pytest.mark.parametrize(
    "header",
    [
        "a\ta_prime\tb\tb_prime",
        "A\tA'\tB\tB'",
        "Wort A\tWort B\tWort C\tLösung",
        "mot1\tmot2\tmot3\tmot4",
        "source_1\ttarget_1\tsource_2\ttarget_2",
        "x\ty\tz\tanswer",
        "country\tcapital\tcountry\tcapital",
    ],
)
def test_analogy_header_is_not_a_question(tmp_path, header):
    (dataset,) = load_datasets(write_file(tmp_path, "set.tsv", f"{header}\ncat\tcats\tdog\tdogs"))
    assert dataset.questions == [("cat", "cats", "dog", "dogs", "")]


@pytest.mark.parametrize("header", ["", "Einzahl Mehrzahl Frage Lösung\n"])
def test_header_is_detected_by_words_that_do_not_recur(tmp_path, header):
    pairs = permutations(["cat cats", "dog dogs", "hen hens", "cow cows"], 2)
    text = header + "\n".join(map(" ".join, pairs))
    (dataset,) = load_datasets(write_file(tmp_path, "set.txt", text))
    assert (len(dataset.questions), dataset.questions[0].a) == (12, "cat")


@pytest.mark.parametrize(
    "text",
    [
        "0,cat,cats,dog,dogs\n1,hen,hens,cow,cows\n",
        "plural cat cats dog dogs\nplural hen hens cow cows\n",
        "cat cats dog NN_NNS dogs\nhen hens cow NN_NNS cows\n",
        ",eins,zwei,drei,vier\n0,cat,cats,dog,dogs\n1,hen,hens,cow,cows\n",
        "type,a,a_prime,b,b_prime\nx,cat,cats,dog,dogs\ny,hen,hens,cow,cows\n",
    ],
)
def test_extra_analogy_columns_are_ignored(tmp_path, text):
    (dataset,) = load_datasets(write_file(tmp_path, "set.txt", text))
    assert [" ".join(q[:4]) for q in dataset.questions] == [
        "cat cats dog dogs",
        "hen hens cow cows",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cup mug 8 9\nfog tax 1 2\n", "no header, and any of columns 3, 4 may be the rating"),
        ("cup mug jug 8\nfog tax sun 1\n", "any two of columns 1, 2, 3 may be the words"),
        ("cup 8\nfog 1\n", "line 1 is 'cup 8'"),
        ("cup mug\n", "at least two rows"),
        ("cup mug\nfog tax\nsun\n", "line 3 is 'sun'.*a word and its answers"),
        ("cup mug\n" * 501, "501 word pairs without ratings. The limit .* is 500"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_table_raises_with_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_datasets(write_file(tmp_path, "set.txt", text))


FRAGMENTS = [
    *'\t\n\r ,;:"#/\0é²',
    "\n",
    "cup",
    "a",
    "b",
    "n",
    "1",
    "8.5",
    "w1",
    "w2",
    "score",
    "id",
]
FUZZED_ROWS = st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=7), max_size=6)


@pytest.mark.slow
@settings(max_examples=300 * FUZZ_SCALE, derandomize=True, deadline=None)
@given(rows=FUZZED_ROWS, delimiter=st.sampled_from(["", " ", "\t", ",", ";"]))
def test_arbitrary_text_loads_or_raises_input_error(tmp_path_factory, rows, delimiter):
    text = "\n".join(map(delimiter.join, rows))
    file = write_file(tmp_path_factory.getbasetemp(), "fuzzed/set.txt", text)
    for path in (file, file.parent):
        with suppress(InputError):
            assert all(map(get_items, load_datasets(path)))


def test_skipped_titles_and_totals_are_logged(tmp_path, caplog):
    load_datasets(
        write_file(tmp_path, "custom.txt", PAIR_FILES["title without header"] + "Mean\t\t4.9\n")
    )
    assert "line 1 ('My pairs'), line 6 ('Mean" in caplog.text


@pytest.mark.parametrize(
    "file_name", ["", "word_relationship.questions", "word_relationship.ANSWERS"]
)
def test_msr_question_and_answer_files_are_joined(tmp_path, caplog, file_name):
    write_file(tmp_path, "word_relationship.questions", "cat cats dog\r\nbig bigger old\r\n")
    write_file(tmp_path, "word_relationship.ANSWERS", "NN_NNS dogs\nJJ_JJR older\n")
    (dataset,) = load_datasets(tmp_path / file_name)
    assert (dataset.name, caplog.text) == ("word_relationship", "")
    assert [q[:4] for q in dataset.questions] == [
        ("cat", "cats", "dog", "dogs"),
        ("big", "bigger", "old", "older"),
    ]


def test_missing_or_malformed_answer_raises(tmp_path):
    write_file(tmp_path, "word_relationship.questions", "cat cats dog\nbig bigger old\n")
    with pytest.raises(InputError, match="answers cannot be read"):
        load_datasets(tmp_path)
    for text, message in {"NN dogs\n": "has 1 answers", "NN dogs\nJJ\n": "answers: line 2"}.items():
        write_file(tmp_path, "word_relationship.answers", text)
        with pytest.raises(InputError, match=message):
            load_datasets(tmp_path)


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.create_chartsheet().add_chart(BarChart())
    workbook.save(path)


def test_workbook_sheets_load_as_separate_datasets(tmp_path, caplog):
    pairs = [["Survey"], [], ["word1", "word2", "score"], *EXPECTED_PAIRS, [True, 1984, 2]]
    questions = [[None, "cat", "cats", "dog", "dogs"]] * 2
    write_workbook(
        tmp_path / "custom.xlsx", notes=[["From our survey"]], pairs=pairs, forms=questions
    )
    write_file(tmp_path, "~$custom.xlsx", b"\x03Ann")
    similarity_set, analogy_set = load_datasets(tmp_path)
    assert (similarity_set.name, similarity_set.pairs) == (
        "custom/pairs",
        [*EXPECTED_PAIRS, ("true", "1984", 2)],
    )
    assert (analogy_set.name, analogy_set.questions[1].answer) == ("custom/forms", "dogs")
    assert "sheets notes" in caplog.text


def test_workbook_error_reports_sheet_and_line(tmp_path):
    write_workbook(tmp_path / "custom.xlsx", rated=[[], *EXPECTED_PAIRS, ["sun", "moon"]])
    with pytest.raises(InputError, match="sheet rated: line 5"):
        load_datasets(tmp_path)
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        load_datasets(
            write_file(tmp_path, "custom.xlsx", (tmp_path / "custom.xlsx").read_bytes()[:999])
        )


def test_unrelated_files_are_skipped_and_logged(tmp_path, caplog):
    write_file(tmp_path, "nested/custom.txt", PAIRS)
    other_files = {"README": "Pairs that I rated\nin the last year\n", "logo.png": b"\x89PNG\0\1\2"}
    other_files["metadata.json"] = '{\n"name": "mine",\n"task": "analogy",\n"year": "new"\n}'
    other_files["notes.txt"] = "These come from a survey of ours.\n"
    for name, text in other_files.items():
        write_file(tmp_path, name, text)
    assert [dataset.name for dataset in load_datasets(tmp_path)] == ["custom"]
    assert all(name in caplog.text for name in other_files)


def test_input_without_test_sets_raises(tmp_path):
    paths_by_message = {
        "No test sets": [],
        "contains no test set": [tmp_path],
        "cannot be read": [tmp_path / "absent.txt"],
        "has no rows": [write_file(tmp_path, "empty.txt", "\n")],
        "line 1 is 'Only prose.'": [write_file(tmp_path, "prose.txt", "Only prose.\n")],
    }
    for message, paths in paths_by_message.items():
        with pytest.raises(InputError, match=message):
            load_datasets(paths)


@pytest.mark.slow
@needs_shared_data
def test_published_sets_have_expected_row_counts():
    datasets = load_datasets(PUBLISHED_DIRECTORY)
    assert [(d.name, len(getattr(d, "pairs", None) or d.questions)) for d in datasets] == [
        ("WSim", 203),
        ("WRel", 252),
        ("WS-353", 353),
        ("MEN", 3000),
        ("MTurk", 287),
        ("RW", 2034),
        ("SimLex-999", 999),
        ("MC", 30),
        ("RG", 65),
        ("SCWS", 2003),
        ("Google", 19544),
        ("MSR", 8000),
        ("MEN_dataset_natural_form_full", 3000),
    ]


@pytest.mark.slow
@needs_shared_data
def test_original_files_equal_standard_files():
    standard_sets = {dataset.name: dataset for dataset in load_datasets(PUBLISHED_DIRECTORY)}
    original_sets = {
        dataset.name: dataset for dataset in load_datasets(PUBLISHED_DIRECTORY / "original")
    }
    del standard_sets["MEN_dataset_natural_form_full"]
    assert set(standard_sets) - set(original_sets) == {"MC", "RG", "Google"}
    # The authors' MEN file has inflected words where the standard file has lemmas.
    assert [p.rating for p in original_sets.pop("MEN").pairs] == [
        p.rating for p in standard_sets["MEN"].pairs
    ]
    assert all(dataset == standard_sets[name] for name, dataset in original_sets.items())

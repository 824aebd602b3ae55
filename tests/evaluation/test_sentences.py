import numpy as np
import pytest

import lexwalk
from lexwalk.evaluation.datasets import load_datasets
from lexwalk.vectors.word_vectors import WordVectors
from tests.evaluation.test_all_pairs import compute_expected_score, create_vectors
from tests.evaluation.test_datasets import write_file

PAIRS = [
    ("The cat sleeps.", "The dog, the cat: sleeps!", 4.5),
    ("The bird sings.", "The bird runs.", 3.25),
    ("The dog runs.", "The (cat) sings.", 0.5),
    ("The Cat runs; xyz sings", "The bird sleeps today", 2.0),
    ("The Dogs sleep.", "The cat runs.", 1.0),
    ("Xyz qq zzz.", "The dog sleeps.", 0.0),
]
GLUE_HEADER = "index\tgenre\tfilename\tyear\told_index\tsource1\tsource2\tsentence1\tsentence2"
# Each format's header, and the template of a row.
FORMATS = {
    "csv": ("", '"{first}","{second}",{rating}'),
    "tsv with header": ("sentence1\tsentence2\tscore\n", "{first}\t{second}\t{rating}"),
    "rating first": ("", "{rating}\t{first}\t{second}"),
    "original": ("", "captions\tvideos\t2015\t{index:04}\t{rating}\t{first}\t{second}"),
    "glue": (
        GLUE_HEADER + "\tscore\n",
        "{index}\tcaptions\tvideos\t2015\t{index:04}\tnone\tnone\t{first}\t{second}\t{rating}",
    ),
}


def write_sentences(directory, header, template):
    lines = (
        template.format(index=index, first=first, second=second, rating=rating)
        for index, (first, second, rating) in enumerate(PAIRS)
    )
    return write_file(directory, "sentences.csv", header + "\n".join(lines))


@pytest.mark.parametrize("format_name", FORMATS)
def test_all_formats_parse_to_the_same_sentences(tmp_path, format_name):
    write_sentences(tmp_path, *FORMATS[format_name])
    (dataset,) = load_datasets(tmp_path)
    assert (dataset.pairs, dataset.has_sentences) == (PAIRS, True)


def test_ids_and_years_are_not_ratings(tmp_path):
    template = FORMATS["glue"][1].removesuffix("\t{rating}")
    with pytest.raises(lexwalk.InputError, match=r"sentences\.csv: line"):
        load_datasets(write_sentences(tmp_path, GLUE_HEADER + "\n", template))


def test_two_possible_ratings_are_rejected(tmp_path):
    with pytest.raises(lexwalk.InputError, match="any of columns 3, 4 may be the rating"):
        load_datasets(write_sentences(tmp_path, "", "{first}\t{second}\t{rating}\t{rating}"))


@pytest.mark.parametrize(
    "text",
    [
        "cup\tmug\t8\nNew York City\tbig red apple\t7\nice cream\thot dog\t3\n",
        "".join(f"cup\t{w}\t{'a cup ' * 3}\t{'a mug ' * 3}\t8.5\n" for w in ("mug", "tea", "fog")),
        "word1\tword2\tsentence1\tsentence2\tscore\ncup\tmug\tthe cup is full\tthe mug is hot\t8.5",
    ],
)
def test_multiword_terms_and_contexts_are_not_sentences(tmp_path, text):
    (dataset,) = load_datasets(write_file(tmp_path, "terms.txt", text))
    assert (dataset.pairs[0][:2], dataset.has_sentences) == (("cup", "mug"), False)


@pytest.mark.parametrize(("has_subwords", "inferred_count"), [(True, 1), (False, 0)])
@pytest.mark.parametrize("tokenizer", ["words", "whitespace"])
def test_scores_equal_document_vectorizer(tmp_path, tokenizer, has_subwords, inferred_count):
    file = write_sentences(tmp_path, *FORMATS["csv"])
    records = lexwalk.evaluate(create_vectors(tokenizer, has_subwords), file)
    assert [record["metric"] for record in records] == ["spearman-mean", "spearman-sif"]
    vectors = create_vectors("words", has_subwords)
    words = [*vectors.words, *(["dogs", "sleep"] if has_subwords else [])]
    reference = WordVectors(words, vectors.get_vectors(words), "words")
    sentences = [sentence for pair in PAIRS for sentence in pair[:2]]
    ratings = [pair[2] for pair in PAIRS]
    for record, weighting in zip(records, ["mean", "sif"], strict=True):
        rows = lexwalk.DocumentVectorizer(reference, weighting).fit_transform(sentences)
        assert record["score_all"] == compute_expected_score(rows[::2], rows[1::2], ratings)
        assert record["score"] == compute_expected_score(rows[:10:2], rows[1:10:2], ratings[:5])
        assert (record["answered"], record["inferred"], record["total"]) == (5, inferred_count, 6)


def test_scores_are_none_without_known_words(tmp_path):
    vectors = WordVectors(["hund", "katze"], np.eye(2, dtype=np.float32))
    records = lexwalk.evaluate(vectors, write_sentences(tmp_path, *FORMATS["csv"]))
    assert [(r["score"], r["score_all"], r["answered"]) for r in records] == [(None, None, 0)] * 2

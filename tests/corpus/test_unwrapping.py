import gzip
import logging
import random
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lexwalk
from lexwalk.corpus import wrap_detection
from lexwalk.corpus.diagnostics import UNWRAPPED, ReadDiagnostics
from tests.corpus.support import ENCODERS, read_file, write_file
from tests.support import FUZZ_SCALE

WORDS = [
    "a",
    "the",
    "of",
    "in",
    "and",
    "to",
    "was",
    "she",
    "it",
    "garden",
    "river",
    "morning",
    "window",
    "letter",
    "carried",
    "remembered",
    "beautiful",
    "afternoon",
    "neighbour",
    "walked",
    "quietly",
    "under",
    "old",
    "stone",
    "bridge",
    "well",
    "known",
]
USER_TOKENIZER = "tests.oracles.tokenizing:split_whitespace"


def generate_sentences(count, seed=0, min_words=4, max_words=25):
    rng = random.Random(seed)
    lengths = (rng.randint(min_words, max_words) for _ in range(count))
    return [" ".join(rng.choices(WORDS, k=length)).capitalize() + "." for length in lengths]


PARAGRAPHS = [" ".join(generate_sentences(2 + seed % 5, seed)) for seed in range(20)]
EXPECTED = [paragraph.split() for paragraph in PARAGRAPHS]


def wrap_paragraphs(paragraphs=PARAGRAPHS, width=72, separator="\n\n", **options):
    return separator.join(textwrap.fill(text, width, **options) for text in paragraphs) + "\n"


def read_text(text, chunk_bytes=2**20, tokenizer="whitespace", **options):
    return read_file("a.txt", text.encode(), chunk_bytes, tokenizer=tokenizer, **options)


def split_lines(text):
    return [line.split() for line in text.split("\n") if line.split()]


@pytest.mark.parametrize("width", [40, 72, 130])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("chunk_bytes", [301, 2**20])
def test_wrapped_text_equals_unwrapped_text(width, newline, chunk_bytes):
    text = "\ufeff" + wrap_paragraphs(width=width).replace("\n", newline)
    assert read_text(text, chunk_bytes) == EXPECTED
    data = gzip.compress(text.encode())
    assert read_file("a.txt.gz", data, chunk_bytes, tokenizer="whitespace") == EXPECTED


def test_user_tokenizer_receives_paragraphs_of_a_split_file():
    assert read_text(wrap_paragraphs(), 500, USER_TOKENIZER) == EXPECTED


def test_explicit_line_sequences_are_literal():
    assert read_text(wrap_paragraphs(), sequence="line") == split_lines(wrap_paragraphs())


@pytest.mark.parametrize("chunk_bytes", [500, 2**20])
def test_indentation_starts_a_paragraph(chunk_bytes):
    text = wrap_paragraphs(separator="\n", initial_indent="  ")
    assert read_text(text, chunk_bytes) == EXPECTED


def test_short_line_ends_a_paragraph():
    paragraphs = [text for text in PARAGRAPHS if len(textwrap.wrap(text, 72)[-1]) < 58]
    text = wrap_paragraphs(paragraphs, separator="\n")
    assert read_text(text) == [paragraph.split() for paragraph in paragraphs]


def test_ragged_lines_are_joined():
    rng, lines = random.Random(0), []
    for text in PARAGRAPHS:
        while text:
            lines.append(textwrap.wrap(text, rng.randint(64, 74))[0])
            text = text[len(lines[-1]) + 1 :]
        lines.append("")
    assert read_text("\n".join(lines)) == EXPECTED


def test_lines_that_end_inside_words_are_joined():
    blocks = ("\n".join(p[i : i + 60] for i in range(0, len(p), 60)) for p in PARAGRAPHS)
    assert read_text("\n\n".join(blocks)) == EXPECTED


def test_unpunctuated_text_is_unwrapped():
    paragraphs = [paragraph.lower().replace(".", "") for paragraph in PARAGRAPHS]
    assert read_text(wrap_paragraphs(paragraphs)) == [text.split() for text in paragraphs]


@pytest.mark.parametrize("width", [30, 50, 72, 80])
@pytest.mark.parametrize("paragraph_count", [1, 30])
def test_repeated_sentence_is_unwrapped(width, paragraph_count):
    paragraphs = ["The quick brown fox jumps over the lazy dog. " * 12] * paragraph_count
    assert read_text(wrap_paragraphs(paragraphs, width)) == [text.split() for text in paragraphs]


def test_paragraphs_of_equally_long_words_are_unwrapped():
    rng = random.Random(0)
    paragraphs = [[f"w{rng.randint(10, 99)}" for _ in range(100)] for _ in range(10)]
    assert read_text(wrap_paragraphs(map(" ".join, paragraphs))) == paragraphs


def test_compound_with_two_spellings_does_not_indicate_hyphenation():
    paragraphs = [paragraph.replace("well", "re-cover") for paragraph in PARAGRAPHS] + ["recover"]
    text = wrap_paragraphs(paragraphs)
    assert "re-\n" in text
    assert read_text(text) == [paragraph.split() for paragraph in paragraphs]


def test_subtitle_timestamps_stay_separate():
    text = "".join(
        f"{index}\n00:00:01,000 --> 00:00:04,000\n{textwrap.fill(sentence, 42)}\n\n"
        for index, sentence in enumerate(generate_sentences(100, min_words=12, max_words=14))
    )
    assert read_text(text) == split_lines(text)


def test_lines_with_a_fixed_word_count_are_joined():
    blocks = (
        "\n".join(" ".join(words[i : i + 10]) for i in range(0, len(words), 10))
        for words in EXPECTED
    )
    assert read_text("\n\n".join(blocks)) == EXPECTED


def test_repeated_lines_of_similar_length_stay_separate():
    text = 100 * (
        "the quick brown fox jumps over the lazy dog\n"
        "a small cat sleeps on the warm mat all day\n"
        "we went to the market to buy some bread\n"
        "dogs and cats are the most common pets here\n"
    )
    assert read_text(text) == split_lines(text)


def test_unpunctuated_chinese_lines_of_one_length_stay_separate():
    rng, words = random.Random(0), ["我们", "今天", "学习", "语言", "研究", "北京", "大学", "问题"]
    text = "".join("".join(rng.choices(words, k=10)) + "\n" for _ in range(100))
    assert read_text(text) == split_lines(text)


def test_long_table_of_contents_does_not_prevent_detection():
    contents = "\n".join(generate_sentences(200, min_words=2, max_words=9))
    assert read_text(f"{contents}\n\n{wrap_paragraphs(PARAGRAPHS * 8)}")[-160:] == EXPECTED * 8


@pytest.mark.parametrize("width", [20, 38])
def test_chinese_lines_are_joined_without_a_space(width):
    rng, words = (
        random.Random(0),
        ["我们", "今天", "学习", "的", "语言", "研究", "在", "北京", "大学", "很多", "问题"],
    )
    clauses = ["".join(rng.choices(words, k=rng.randint(3, 9))) + "，。"[i % 2] for i in range(96)]
    paragraphs = ["".join(clauses[i : i + 12]) for i in range(0, 96, 12)]
    assert read_text(wrap_paragraphs(paragraphs, width)) == [[text] for text in paragraphs]
    assert read_text("\n".join(clauses)) == [[clause] for clause in clauses]
    segmented = [" ".join(rng.choices(words, k=90)) + " 。" for _ in range(8)]
    assert read_text(wrap_paragraphs(segmented, 60)) == [text.split() for text in segmented]


def test_existing_hyphens_are_kept():
    paragraphs = [paragraph.replace("well", "well-known") for paragraph in PARAGRAPHS]
    text = wrap_paragraphs(paragraphs, 40)
    assert "well-\n" in text
    assert read_text(text) == [paragraph.split() for paragraph in paragraphs]


@pytest.mark.parametrize("hyphen", ["-", "\xad"])
def test_inserted_hyphens_are_removed(hyphen):
    syllables = {"garden": "gar-den", "morning": "morn-ing", "remembered": "re-mem-bered"}
    text = wrap_paragraphs([" ".join(syllables.get(w, w) for w in words) for words in EXPECTED], 40)
    assert "gar-\n" in text
    text = text.replace("-\n", "=\n").replace("-", "").replace("=", hyphen)
    text += "\nShe was in the old garden of a well-\nknown Anglo-\nSaxon neighbour.\n"
    last_paragraph = "She was in the old garden of a well-known Anglo-Saxon neighbour."
    assert read_text(text) == [*EXPECTED, last_paragraph.split()]


def test_email_keeps_its_header_fields_and_quote_levels():
    header = "From: ann@example.org\nTo: bob@example.org\nSubject: The garden\n\n"
    quote = wrap_paragraphs(
        PARAGRAPHS[:2], 72, "\n>\n", initial_indent="> ", subsequent_indent="> "
    )
    expected = read_text(header + "\n".join(PARAGRAPHS[:3]), tokenizer="words", sequence="line")
    assert read_text(header + quote + wrap_paragraphs(PARAGRAPHS[2:3]), 300, "words") == expected


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("chunk_bytes", [400, 2**20])
def test_each_record_is_classified_separately(suffix, chunk_bytes):
    sentences, diagnostics = "\n".join(generate_sentences(12)), ReadDiagnostics()
    data = ENCODERS[suffix]([wrap_paragraphs(), sentences, wrap_paragraphs(PARAGRAPHS[:1], 60)])
    actual = read_file(f"a.{suffix}", data, chunk_bytes, diagnostics, tokenizer="whitespace")
    assert actual == [*EXPECTED, *split_lines(sentences), EXPECTED[0]]
    assert diagnostics.get_count(UNWRAPPED) == 2


def generate_unwrapped_lines():
    rng, sentences = random.Random(1), generate_sentences(200)
    uniform = generate_sentences(200, min_words=10, max_words=12)
    phrases = [sentence[:-1].lower() for sentence in uniform]
    verse = [textwrap.wrap(phrase + " " + phrase, 44)[0] for phrase in phrases]
    return {
        "sentences": sentences,
        "uniform sentences": uniform,
        "tokenised sentences": [sentence.lower().replace(".", " .") for sentence in uniform],
        "unpunctuated sentences": phrases,
        "verse": [line.capitalize() + "." * (i % 4 == 3) for i, line in enumerate(verse)],
        "log": [f"2021-03-04 10:{i % 60:02} {line}" for i, line in enumerate(verse)],
        "playlists": [" ".join(f"t{rng.randrange(9999):04}" for _ in range(12)) for _ in verse],
        "walks": [" ".join(str(rng.randrange(9999)) for _ in range(15)) for _ in verse],
        "word list": WORDS,
    }


@pytest.mark.parametrize("kind", generate_unwrapped_lines())
@pytest.mark.parametrize("line_count", [6, 200])
def test_unwrapped_text_keeps_its_lines(kind, line_count):
    text = "\n".join(generate_unwrapped_lines()[kind][:line_count])
    assert read_text(text) == split_lines(text)


@pytest.mark.slow
def test_unwrapping_is_logged_as_progress(tmp_path, run, caplog, capsys):
    write_file(tmp_path / "corpus" / "book.txt", wrap_paragraphs().encode())
    write_file(tmp_path / "corpus" / "lines.txt", "\n".join(generate_sentences(50)).encode())
    lexwalk.count(tmp_path / "corpus", run, progress=True)
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "wrapped" in line)
    assert "Joined the lines of 1 hard-wrapped text: " in line
    assert line.endswith("book.txt")
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_word_is_joined_across_an_indented_last_line():
    text = wrap_paragraphs() + "\n\nA gar\xad\n  den.\n\nIt is well-\n  known.\n\n"
    assert read_text(text)[-2:] == [["A", "garden."], ["It", "is", "well-known."]]


FRAGMENTS = [*"\n\n\r\t >-\xad.é中\f", "\r\n", "ab ", "To: x\n", "-- \n", "x" * 70, "ab cd " * 450]


@pytest.mark.slow
@settings(max_examples=60 * FUZZ_SCALE, derandomize=True)
@given(
    parts=st.lists(st.sampled_from(FRAGMENTS), max_size=30),
    separator=st.sampled_from(["\n", "\n\n"]),
    chunk_bytes=st.integers(50, 3000),
)
def test_result_is_independent_of_chunk_size_and_compression(parts, separator, chunk_bytes):
    noise = "".join(parts)
    wrap_detection.detect_wrapping(noise.encode() + b"\xff")
    text = wrap_paragraphs(separator=separator) + noise
    with pytest.MonkeyPatch.context() as patch:  # The noise is streamed after the sample.
        patch.setattr(wrap_detection, "_HEAD_BYTES", 2000)
        patch.setattr("lexwalk.corpus.unwrapping.RAW_HEAD_BYTES", 4000)
        expected, data = read_text(text), gzip.compress(text.encode())
        assert expected[0] == EXPECTED[0] or separator == "\n"
        assert read_text(text, chunk_bytes) == expected
        assert read_file("a.txt.gz", data, chunk_bytes, tokenizer="whitespace") == expected

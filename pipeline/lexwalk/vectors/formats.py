"""The export formats, and the words that each cannot represent."""

from typing import NamedTuple

# Every format is UTF-8, which cannot encode a lone surrogate.
SURROGATE = r"[\ud800-\udfff]"
_INVALID_LINE = rf"{SURROGATE}|[\n-\r\x1c-\x1e\x85\u2028\u2029]"
_INVALID_FIELD = rf"{SURROGATE}|[\t-\r ]|\A\Z"
_INVALID_LABEL = rf"{_INVALID_LINE}|\t|\A[\s\ufeff]*\Z"
FASTTEXT_MAGIC = b"\xba\x16O/"


class Format(NamedTuple):
    summary: str
    unsupported_pattern: str  # Matches a word that the format's readers would split or change.
    words_suffix: str | None = None  # Set if the words are stored in a second file.
    supports_gzip: bool = False


FORMATS = {
    "word2vec": Format("text with a header", _INVALID_FIELD, supports_gzip=True),
    "word2vec-binary": Format("float32 with a header", _INVALID_FIELD, supports_gzip=True),
    "glove": Format("text", _INVALID_FIELD, supports_gzip=True),
    "npy": Format("a NumPy array, and a file of words", _INVALID_LINE, ".words.txt"),
    "parquet": Format("the columns word and vector", SURROGATE),
    "projector": Format("TensorFlow Embedding Projector TSVs", _INVALID_LABEL, ".metadata.tsv"),
    "fasttext": Format("fastText's .bin, with subwords", rf"{SURROGATE}|\x00", supports_gzip=True),
}


def get_words_name(name: str, format: str) -> str:
    """The name of the word file that accompanies the vector file `name`."""
    # Keep other suffixes, which distinguish names such as model.v1 and model.v2.
    stem = name[:-4] if name[1:].lower().endswith((".npy", ".tsv")) else name
    return f"{stem}{FORMATS[format].words_suffix}"

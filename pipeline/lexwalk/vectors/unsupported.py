"""Name the formats that are mistaken for vector files, each with a remedy. None is deserialised."""

import re
from pathlib import Path

_SAVE_ARRAY = "Save the matrix as x.npy, and its words, one per line, as x.words.txt"
_SAVE_WORD2VEC = "If you trust it, load it in gensim and call save_word2vec_format on its vectors"
FASTTEXT_REMEDY = "Pass its .vec file, or write one with `fasttext print-word-vectors`"
SPACY_DESCRIPTION = f"it is from a spaCy pipeline, whose matrix is nlp.vocab.vectors. {_SAVE_ARRAY}"
_DESCRIPTIONS = {
    rb"\x80[\x02-\x05]|\(dp\d+\n|ccopy_reg\n": "it is a Python pickle, such as a gensim .model or "
    f".kv file, and unpickling can run code. {_SAVE_WORD2VEC}",
    rb'.{4}\0{4}\{\s*"': f"it is a safetensors file. {_SAVE_ARRAY}",
    rb"\x89HDF\r\n": f"it is an HDF5 file. {_SAVE_ARRAY}",
    rb"MATLAB \d\.\d MAT": f"it is a MATLAB file. {_SAVE_ARRAY}",
    rb"GGUF.\0": f"it is a GGUF model. {_SAVE_ARRAY}",
    rb"ARROW1\0": "it is an Arrow or Feather file. Save the table as Parquet",
    rb"SQLite format 3\0": f"it is a SQLite database, such as a Magnitude file. {_SAVE_ARRAY}",
    rb"FiFu.\0": "it is a finalfusion file. Convert it to word2vec with `finalfusion convert`",
    rb"RD[AX][23]\n|X\n\0\0\0[\x02\x03]": "it is an R data file. Save the matrix with write.csv",
    rb"\xd0\xcf\x11\xe0": "it is a Microsoft Office document. Save the table as CSV",
    rb"%PDF-\d": "it is a PDF document. Pass a vector file",
    rb"version https://git-lfs": "it is a Git LFS pointer. Run `git lfs pull` to get the file",
    rb"(\xef\xbb\xbf)?\s*(?i:<!doctype\s+html|<html|<head|<\?xml|<!--)": "it is an HTML or XML "
    "page, probably from a failed download. Download the file again from its direct URL",
    rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[\[{"])': f"it is JSON. {_SAVE_ARRAY}",
    rb".{257}ustar[\0 ]": "it is a tar archive. Extract it, and pass the vector file",
    rb"7z\xbc\xaf|Rar!\x1a": "it is a 7z or RAR archive. Extract it, and pass the vector file",
    rb'\x04"M\x18': "it is compressed with LZ4. Decompress it first",
    # Without a magic number, the file starts with `dim`, five settings, the loss and the model.
    rb"..\0\0(...\0){5}([\1-\3]\0\0\0){2}": "it is a fastText model in the unversioned format "
    f"of 2016. {FASTTEXT_REMEDY}",
}
_NESTED_ARCHIVE = re.compile(rb"\x1f\x8b|PK\x03\x04")


def describe_unsupported_file(sample: bytes) -> str | None:
    """`sample` is the start of the decompressed content."""
    if _NESTED_ARCHIVE.match(sample):
        return "it is compressed twice. Decompress it first"
    matches = (text for magic, text in _DESCRIPTIONS.items() if re.match(magic, sample, re.DOTALL))
    return next(matches, None)


def describe_unsupported_archive(members: list[str]) -> str | None:
    """Several formats are zip archives."""
    if members and all(member.endswith(".npy") for member in members):
        return f"it is a NumPy .npz archive. {_SAVE_ARRAY}"
    if any(member.endswith("/data.pkl") for member in members):
        return f"it is a PyTorch checkpoint, and unpickling can run code. {_SAVE_ARRAY}"
    if any(member.endswith("vocab/key2row") for member in members):
        return SPACY_DESCRIPTION
    if "[Content_Types].xml" in members or "META-INF/manifest.xml" in members:
        return "it is a spreadsheet or an office document. Save the table as CSV"
    return None


def is_spacy_directory(directory: Path) -> bool:
    return any((directory / name).is_file() for name in ("key2row", "vocab/key2row"))

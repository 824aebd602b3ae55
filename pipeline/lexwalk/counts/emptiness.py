"""Diagnoses why a count matrix is empty."""

from collections.abc import Iterable

import numpy as np

from lexwalk.corpus.tokens import Chunk
from lexwalk.corpus.vocabulary import Vocabulary
from lexwalk.counts.matrix import CountMatrix, MatrixStage
from lexwalk.counts.stage import CountsStage
from lexwalk.kernels.strings import BREAK, Ids, intern_strings


def describe_empty_counts(stage: MatrixStage, counts: CountMatrix) -> str:
    """Names the first filter that leaves no pair of words. Without tokens, it names all."""
    subsample = counts.settings.subsample
    prefix = "No two words of the vocabulary occur in one line"
    if not (isinstance(stage, CountsStage) and stage.tokens.is_finished()):
        suffix = f" after --subsample {subsample:g}" if subsample else ""
        hint = "Count again with longer lines, a larger vocabulary or less subsampling."
        return f"{prefix}{suffix}, so the count matrix is empty. {hint}"
    chunks = stage.tokens.load_output().chunks
    if not _has_pair(chunk.directory.read("ids") for chunk in chunks):
        hint = "Put a sentence or document on each line, or pass another --sequence."
        return f"No two words occur in one line: the corpus has one word a line. {hint}"
    if subsample and _has_pair(_read_known_ids(chunks, counts.vocabulary)):
        cause = f"subsampling (--subsample {subsample:g}) discards too many tokens of this corpus"
        return f"{prefix}, because {cause}. Pass --subsample 0, or a larger value."
    limits = stage.vocabulary.settings
    if limits.vocabulary:
        option, hint = "--vocabulary", "Add words to its file."
    elif limits.max_vocab == counts.vocabulary.size:
        option, hint = f"--max-vocab {limits.max_vocab}", "Raise it."
    else:
        option, hint = f"--min-count {limits.min_count}", "Lower it."
    return f"{prefix}, because {option} omits their neighbours. {hint}"


def _read_known_ids(chunks: list[Chunk], vocabulary: Vocabulary) -> Iterable[Ids]:
    """Each chunk's ids, without those of words that are not in `vocabulary`."""
    _, dictionary = intern_strings(vocabulary.directory.read("words"))
    for chunk in chunks:
        ids, ranks = chunk.directory.read("ids"), dictionary.find_ids(chunk.directory.read("words"))
        yield ids[np.append(ranks >= 0, True)[ids]]  # `BREAK` is -1, so it indexes the last entry.


def _has_pair(chunks: Iterable[Ids]) -> bool:
    """Whether two words are adjacent. A sequence continues across chunks."""
    is_word = np.zeros(1, bool)
    for ids in chunks:
        is_word = np.append(is_word[-1:], ids != BREAK)
        if (is_word[1:] & is_word[:-1]).any():
            return True
    return False

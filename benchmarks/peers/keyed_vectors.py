"""Load, query and score vectors with gensim."""

import json
import sys
from collections.abc import Callable

from gensim.models import KeyedVectors


def load_text(path: str) -> None:
    print(len(KeyedVectors.load_word2vec_format(path)))


def print_similar(path: str, word: str) -> None:
    print(KeyedVectors.load(path, mmap="r").most_similar(word))


def print_scores(path: str, *files: str) -> None:
    """Prints each file's score, in order."""
    vectors = KeyedVectors.load(path)
    scores = [
        vectors.evaluate_word_analogies(file, restrict_vocab=len(vectors))[0]
        if file.endswith(".analogies")
        else vectors.evaluate_word_pairs(file, restrict_vocab=len(vectors))[1].statistic
        for file in files
    ]
    print(json.dumps(scores))


COMMANDS: dict[str, Callable[..., None]] = {
    "load": load_text,
    "similar": print_similar,
    "evaluate": print_scores,
}

if __name__ == "__main__":
    COMMANDS[sys.argv[1]](*sys.argv[2:])

"""Sentence similarity (Cer et al. 2017): the cosine of two sentences' document vectors."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from itertools import chain, compress

import numpy as np
from numpy.typing import NDArray

from lexwalk.evaluation.items import SimilaritySet
from lexwalk.evaluation.lexicon import Lexicon, compute_cosines
from lexwalk.settings.tokenizers import Tokenizer
from lexwalk.vectors.rows import Floats
from lexwalk.vectors.word_vectors import WordVectors

# (vectors, documents, weighting, frequencies) to a row for each document. The caller supplies it,
# because `DocumentVectorizer` is in a higher layer.
Vectorize = Callable[[WordVectors, list[list[str]], str, Mapping[str, float]], Floats]

WEIGHTING_BY_METRIC = {"spearman-mean": "mean", "spearman-sif": "sif"}
# For every model: a vector file's whitespace tokenizer would leave punctuation on the words.
_TOKENIZER = Tokenizer("words", keep_case=True)


def compute_sentence_cosines(
    lexicon: Lexicon, dataset: SimilaritySet, vectorize: Vectorize
) -> Floats:
    """Each pair's cosine, with shape (metrics, pairs). It is NaN if a sentence has no vector."""
    documents = _split_sentences(lexicon, dataset)
    frequencies = Counter(chain.from_iterable(documents))
    array = lexicon.vectors.get_vectors(list(frequencies))
    has_vector = np.asarray(array.any(axis=1))
    vectors = WordVectors(list(compress(frequencies, has_vector)), array[has_vector])
    documents = [[word for word in document if word in vectors] for document in documents]
    is_answered = np.array(list(map(bool, documents))).reshape(-1, 2).all(axis=1)
    cosines = np.full((len(WEIGHTING_BY_METRIC), len(dataset.pairs)), np.nan, np.float32)
    for index, weighting in enumerate(WEIGHTING_BY_METRIC.values()) if is_answered.any() else ():
        rows = vectorize(vectors, documents, weighting, frequencies)
        cosines[index, is_answered] = compute_cosines(rows[::2], rows[1::2])[is_answered]
    return cosines


def find_inferred_pairs(lexicon: Lexicon, dataset: SimilaritySet) -> NDArray[np.bool_]:
    """Whether each pair has a word whose vector comes from subwords."""
    documents = _split_sentences(lexicon, dataset)
    unknown_words = [w for w in set(chain.from_iterable(documents)) if w not in lexicon.vectors]
    has_vector = np.asarray(lexicon.vectors.get_vectors(unknown_words).any(axis=1))
    inferred_words = set(compress(unknown_words, has_vector))
    is_inferred = [not inferred_words.isdisjoint(document) for document in documents]
    return np.asarray(np.reshape(is_inferred, (-1, 2)).any(axis=1))


def _split_sentences(lexicon: Lexicon, dataset: SimilaritySet) -> list[list[str]]:
    """The two sentences of each pair in turn, as words in the vocabulary's spelling."""
    find_spelling = cache(lexicon.find_spelling)
    sentences = (sentence for pair in dataset.pairs for sentence in pair[:2])
    return [list(map(find_spelling, _TOKENIZER.split(sentence))) for sentence in sentences]

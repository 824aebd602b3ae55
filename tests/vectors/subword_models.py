import numpy as np

from lexwalk.vectors.ngrams import hash_ngrams
from lexwalk.vectors.rows import HeldRows
from lexwalk.vectors.subwords import NgramVectors


def create_subwords(words, dim):
    """Random vectors for all n-grams of `words`."""
    hashes = np.unique(hash_ngrams(words)[1])
    array = np.random.default_rng(1).standard_normal((len(hashes), dim), np.float32)
    return NgramVectors(hashes, HeldRows(array))

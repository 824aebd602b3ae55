"""A scikit-learn transformer from documents to the mean or SIF of their words' vectors."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from lexwalk.api.vectors import load
from lexwalk.errors import InputError
from lexwalk.settings.tokenizers import TOKENIZERS, Tokenizer
from lexwalk.store.storage import Location
from lexwalk.vectors.rows import Floats
from lexwalk.vectors.word_vectors import WordVectors

Documents = Iterable[str | Iterable[str]]
_NO_COLUMN = -1
# Bounds the memory for the vectors of words outside the vocabulary.
_BATCH_WORD_COUNT = 1 << 15


class _TermCounts(NamedTuple):
    """`matrix` has a row for each document, and a column for each word of the vocabulary and then
    of `unknown_words`. `token_count` includes the tokens that have no column."""

    matrix: csr_array
    unknown_words: list[str]
    token_count: int


class DocumentVectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """One row for each document, which is a string or a list of words.

    `weighting="mean"` averages the vectors of a document's words. `"sif"` (Arora, Liang and
    Ma, 2017) weights each by a / (a + p(word)), and then removes the first `remove` singular
    directions of the fitted documents, but fewer than their rank. p comes from `frequencies`, or
    else from those documents.

    `vectors` and `name` are as for `lexwalk.load`. Strings are split by the corpus's tokenizer,
    unless `tokenizer` is "words", "whitespace" or a function. A word outside the vocabulary gets
    the vector of its subwords. It is ignored if it has none, or if `subwords` is false.
    """

    subwords = True  # Pickles of earlier releases lack the attribute.

    def __init__(
        self,
        vectors: WordVectors | Location,
        weighting: str = "mean",
        *,
        name: str | None = None,
        tokenizer: str | Callable[[str], Iterable[str]] | None = None,
        a: float = 1e-3,
        remove: int = 1,
        frequencies: Mapping[str, float] | None = None,
        subwords: bool = True,
    ) -> None:
        self.vectors = vectors
        self.weighting = weighting
        self.name = name
        self.tokenizer = tokenizer
        self.a = a
        self.remove = remove
        self.frequencies = frequencies
        self.subwords = subwords

    def fit(self, X: Documents, y: object = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Documents, y: object = None) -> Floats:
        """Reads the documents once, so they may be a generator."""
        source = self.vectors
        vectors = source if isinstance(source, WordVectors) else load(source, self.name)
        self._validate_parameters(vectors.dim)
        counts = self._count_words(vectors, X)
        is_sif = self.weighting == "sif"
        weights = self._compute_sif_weights(vectors, counts) if is_sif else {}
        self.vectors_ = vectors
        self._n_features_out = vectors.dim
        self.weights_ = np.array([weights.get(word, 1) for word in vectors.words], np.float32)
        unknown_words = weights.keys() - vectors.words if self._uses_subwords(vectors) else ()
        self.unknown_weights_ = {word: weights[word] for word in sorted(unknown_words)}
        averages = self._average_vectors(counts)
        if is_sif and not averages.any():
            raise InputError("No document has a known word, so SIF cannot be fitted.")
        no_components = np.empty((0, vectors.dim), np.float32)
        self.components_ = _compute_components(averages, self.remove) if is_sif else no_components
        return self._remove_components(averages) if is_sif else averages

    def transform(self, X: Documents) -> Floats:
        check_is_fitted(self, "components_")
        return self._remove_components(self._average_vectors(self._count_words(self.vectors_, X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags

    def _validate_parameters(self, dim: int) -> None:
        if self.weighting not in ("mean", "sif"):
            raise InputError(f'weighting is {self.weighting!r}. Use "mean" or "sif".')
        if isinstance(self.tokenizer, str) and self.tokenizer not in TOKENIZERS:
            names = ", ".join(map(repr, TOKENIZERS))
            raise InputError(f"tokenizer is {self.tokenizer!r}. Use {names} or a function.")
        if not 0 < self.a < np.inf:
            raise InputError(f"a is {self.a}. Use a positive number, such as 0.001.")
        if self.weighting == "sif" and self.remove not in range(dim):
            raise InputError(f"remove is {self.remove}. Use an integer from 0 to {dim - 1}.")
        if not isinstance(self.subwords, bool | np.bool_):
            raise InputError(f"subwords is {self.subwords!r}. Use True or False.")

    def _uses_subwords(self, vectors: WordVectors) -> bool:
        return self.subwords and vectors.subwords is not None

    def _count_words(self, vectors: WordVectors, documents: Documents) -> _TermCounts:
        if isinstance(documents, str | bytes) or getattr(documents, "ndim", 1) != 1:
            type_name = type(documents).__name__
            raise InputError(f"The documents are one {type_name}. Pass a list or one column.")
        cache = _ColumnCache(vectors, self._uses_subwords(vectors))
        columns, counts, offsets, token_count = list[int](), list[int](), [0], 0
        for index, document in enumerate(documents):
            terms = Counter(map(cache.__getitem__, self._tokenize(vectors, document, index)))
            token_count += terms.total()
            terms.pop(_NO_COLUMN, None)
            columns += terms
            counts += terms.values()
            offsets.append(len(columns))
        shape = len(offsets) - 1, len(vectors) + len(cache.unknown_columns)
        matrix = csr_array((counts, columns, offsets), shape, np.float32)
        known_count = matrix.data.sum(dtype=np.float64, where=matrix.indices < len(vectors))
        if 2 * known_count < token_count:
            message = "Only %d of the documents' %d words are in the vocabulary. Check `tokenizer`."
            logging.getLogger("lexwalk").warning(message, known_count, token_count)
        return _TermCounts(matrix, list(cache.unknown_columns), token_count)

    def _tokenize(self, vectors: WordVectors, document: object, index: int) -> Iterable[str]:
        if isinstance(document, str):
            if callable(self.tokenizer):
                return self.tokenizer(document)
            if self.tokenizer:
                return Tokenizer(self.tokenizer, version=vectors.rule.version).split(document)
            return vectors.rule.split(document)
        if isinstance(document, Iterable) and not isinstance(document, bytes):
            return document
        hint = 'Pass a string or a list of words, and "" for a missing text.'
        raise InputError(f"Document {index} is {document!r:.40}. {hint}")

    def _compute_sif_weights(self, vectors: WordVectors, counts: _TermCounts) -> dict[str, float]:
        """A word that the result omits has probability 0, and so weight 1."""
        if self.frequencies is None:
            words = [*vectors.words, *counts.unknown_words]
            probabilities = counts.matrix.sum(axis=0, dtype=np.float64) / max(counts.token_count, 1)
        else:
            frequencies = dict(self.frequencies)
            words, values = list(frequencies), np.array(list(frequencies.values()), np.float64)
            if not (0 < values.sum() < np.inf and values.min() >= 0):
                raise InputError("frequencies must be non-negative counts with a sum above 0.")
            probabilities = values / values.sum()
        return dict(zip(words, (self.a / (self.a + probabilities)).tolist(), strict=True))

    def _average_vectors(self, counts: _TermCounts) -> Floats:
        vocabulary_size = len(self.vectors_)
        known_counts = counts.matrix[:, :vocabulary_size]
        word_counts = known_counts.sum(axis=1)
        known_counts.data *= self.weights_[known_counts.indices]
        sums = known_counts @ self.vectors_.array
        unknown_counts = counts.matrix[:, vocabulary_size:].tocsc()
        for start in range(0, len(counts.unknown_words), _BATCH_WORD_COUNT):
            batch = slice(start, start + _BATCH_WORD_COUNT)
            words, batch_counts = counts.unknown_words[batch], unknown_counts[:, batch]
            array = self.vectors_.get_vectors(words)
            word_counts += batch_counts @ array.any(axis=1)
            array *= np.array([self.unknown_weights_.get(w, 1) for w in words], np.float32)[:, None]
            sums += batch_counts @ array
        return sums / np.maximum(word_counts, 1)[:, None]

    def _remove_components(self, averages: Floats) -> Floats:
        return averages - averages @ self.components_.T @ self.components_


class _ColumnCache(dict[str, int]):
    """Memoises each token's column in `_TermCounts`. A word with a zero vector has none."""

    def __init__(self, vectors: WordVectors, includes_unknown_words: bool) -> None:
        self._vectors, self._includes_unknown_words = vectors, includes_unknown_words
        self.unknown_columns: dict[str, int] = {}

    def __missing__(self, word: object) -> int:
        if not isinstance(word, str):
            raise InputError(f"A document contains {word!r:.40}. Words must be strings.")
        self[word] = self._assign_column(word)
        return self[word]

    def _assign_column(self, word: str) -> int:
        if (row := self._vectors.find(word)) is not None:
            return row if self._vectors.lengths[row] else _NO_COLUMN
        if not self._includes_unknown_words:
            return _NO_COLUMN
        next_column = len(self._vectors) + len(self.unknown_columns)
        return self.unknown_columns.setdefault(self._vectors.normalise(word), next_column)


def _compute_components(rows: Floats, component_count: int) -> Floats:
    """Right singular vectors, with no centring, as in the paper's Algorithm 1."""
    matrix = rows.astype(np.float64)
    values, directions = np.linalg.eigh(matrix.T @ matrix)
    # Exclude the null space of a rank-deficient matrix, whose basis is arbitrary.
    indices = np.flatnonzero(values > 1e-12 * values[-1])
    if component_count >= len(indices):  # Removing every direction would leave only zeros.
        max_count = max(0, len(indices) - 1)
        message = "The documents' vectors have rank %d, so SIF uses remove=%d instead of %d."
        logging.getLogger("lexwalk").warning(message, len(indices), max_count, component_count)
        component_count = max_count
    return directions.T[indices[::-1][:component_count]].astype(np.float32)

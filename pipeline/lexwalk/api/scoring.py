"""The parts of `evaluate` that need a run's records or `DocumentVectorizer`."""

from collections.abc import Callable, Iterator, Mapping

from lexwalk.api.catalog import list_models
from lexwalk.evaluation.scores import Score
from lexwalk.evaluation.stability import evaluate_stability
from lexwalk.store.run import Run
from lexwalk.vectors.rows import Floats
from lexwalk.vectors.word_vectors import WordVectors


def vectorize_documents(
    vectors: WordVectors,
    documents: list[list[str]],
    weighting: str,
    frequencies: Mapping[str, float],
) -> Floats:
    from lexwalk.api.documents import DocumentVectorizer  # scikit-learn is slow to import.

    remove = min(1, vectors.dim - 1)
    vectorizer = DocumentVectorizer(vectors, weighting, remove=remove, frequencies=frequencies)
    return vectorizer.fit_transform(documents)


def evaluate_seeds(run: Run, load_model: Callable[[str], WordVectors]) -> Iterator[Score]:
    settings = {model: record["settings"] for model, record in list_models(run, None).items()}
    return evaluate_stability(settings, load_model)

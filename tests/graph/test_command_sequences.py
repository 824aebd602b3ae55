"""A model equals that of a fresh run, regardless of the run's earlier commands."""

import random
import re
from functools import cache
from itertools import count

import numpy as np
import pytest

import lexwalk
from lexwalk.methods.registry import METHODS
from tests.support import generate_topical_text

pytestmark = pytest.mark.slow

STEP_COUNT = 24
# Few values, so that one run contains stages that differ in only one setting.
COUNT_CHOICES = {"subsample": [0.01], "window": [2], "seed": [0, 1, 2], "min_count": [5, 5, 30]}
MODEL_CHOICES = {"dim": [3], "epochs": [1], "remove_top": [0, 0, 1], "vectors": ["w", "w+c"]}
EXPECTED_ERRORS = (
    "already has a model|needs the text|several co(rpora|unts)|no counts (named|with the settings)"
    "|no finished counts|cannot change counts"
)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Two corpora and two matrices, and a function that trains on either in a fresh run."""
    directory, run_ids = tmp_path_factory.mktemp("sequences"), count()
    corpus_paths = [directory / f"{seed}.txt" for seed in range(2)]
    for seed, path in enumerate(corpus_paths):
        path.write_text(generate_topical_text(words=40, lines=150, seed=seed))
    cells = np.random.default_rng(0).integers(1, 50, (2, 12, 12))
    words = [f"w{index}" for index in range(12)]

    def store_counts(run, source, label):
        if isinstance(source, int):
            return lexwalk.import_counts(cells[source] + cells[source].T, words, run, name=label)
        return lexwalk.count(source[0], run, name=label, **dict(source[1]))

    @cache
    def train_in_fresh_run(corpus_path, source, settings):
        run, label = directory / f"run-{next(run_ids)}", None if corpus_path else "only"
        if label:
            store_counts(run, source, label)
        return lexwalk.train(corpus_path, run, counts=label, **dict(settings)).array.tobytes()

    return corpus_paths, store_counts, train_in_fresh_run


def draw_settings(rng, choices, method="pmi-svd"):
    return {name: rng.choice(choices[name]) for name in choices if name in METHODS[method].settings}


@pytest.mark.parametrize("seed", range(8))
def test_every_model_equals_a_fresh_run(sources, run, seed):
    corpus_paths, store_counts, train_in_fresh_run = sources
    rng, sources_by_label, models, trained_count = random.Random(seed), {}, {}, 0
    methods = [rng.choice(sorted(METHODS)), rng.choice(["lexvec-als", "pmi-svd", "glove"])]
    corpus_paths = corpus_paths[: 1 + seed % 2]
    store_counts(run, (corpus_paths[0], ()), None)
    for _ in range(STEP_COUNT):
        action = rng.choices(["count", "import", "clean", "train"], [3, 1, 2, 9])[0]
        if action == "clean":
            kinds = {stage["kind"] for stage in lexwalk.stages(run)} & {"tokens", "counts"}
            lexwalk.clean(run, rng.choice([(), *sorted(kinds)]), unfinished=True)
        elif action != "train":
            source = rng.choice(corpus_paths), tuple(draw_settings(rng, COUNT_CHOICES).items())
            label, source = rng.choice("xy"), rng.randrange(2) if action == "import" else source
            store_counts(run, source, label)
            sources_by_label[label] = source
        else:
            method, name, overwrite = rng.choice(methods), rng.choice("ab"), rng.random() < 0.8
            label = rng.choice([None, None, *sources_by_label, *sources_by_label])
            corpus_path = None if label else rng.choice([*corpus_paths, None])
            settings = draw_settings(
                rng, MODEL_CHOICES if label else MODEL_CHOICES | COUNT_CHOICES, method
            )
            options = {"method": method, **settings}
            try:
                vectors = lexwalk.train(
                    corpus_path, run, counts=label, name=name, overwrite=overwrite, **options
                )
            except lexwalk.InputError as error:
                assert re.search(EXPECTED_ERRORS, str(error))
            else:
                models[name], trained_count = vectors.array.tobytes(), trained_count + 1
                # Without a corpus or a label, success means that the run has only one corpus.
                corpus_path = None if label else corpus_path or corpus_paths[0]
                assert models[name] == train_in_fresh_run(
                    corpus_path, sources_by_label.get(label), tuple(options.items())
                )
        assert {name: lexwalk.load(run, name).array.tobytes() for name in models} == models
    assert trained_count >= 3

"""Selection of the rating among several numeric columns without known labels."""

import pytest

from lexwalk.errors import InputError
from lexwalk.evaluation.datasets import load_datasets


@pytest.mark.parametrize(
    "text",
    [
        "cup\tmug\t8.5\t0.9\nfog\ttax\t1.25\t1.4\n",
        "cup mug 8.5 13\nfog tax 1.25 16\n",
        "uno,dos,media,desviación,jueces\ncup,mug,8.5,0.9,13\nfog,tax,1.25,1.4,16\n",
    ],
)
def test_statistics_after_the_mean_are_ignored(tmp_path, text):
    (file := tmp_path / "pairs.txt").write_text(text, encoding="utf-8")
    (dataset,) = load_datasets(file)
    assert dataset.pairs == [("cup", "mug", 8.5), ("fog", "tax", 1.25)]


@pytest.mark.parametrize(
    "text",
    [
        "cup mug 130 8.5\nfog tax 16 1.25\n",
        "cup mug 0.9 8.5\nfog tax 1.4 1.25\n",
        "cup mug 8.5 7.5 8\nfog tax 1.5 1 1.25\n",
        "w1,w2,similarity,relatedness\ncup,mug,8.5,9\nfog,tax,1.25,2\n",
    ],
)
def test_several_plausible_rating_columns_are_rejected(tmp_path, text):
    (file := tmp_path / "pairs.txt").write_text(text)
    with pytest.raises(InputError, match="may be the rating"):
        load_datasets(file)

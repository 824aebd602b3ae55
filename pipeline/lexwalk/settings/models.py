"""The settings of the methods. An `Options` class is a mixin that several methods share."""

import math
from functools import cached_property
from typing import Any

from lexwalk.errors import InputError
from lexwalk.settings.counting import SeedOptions
from lexwalk.settings.fields import Constraint, Settings, at_least, between, declare_field, one_of
from lexwalk.settings.user_code import UserFunction, find_association

# The vectors stage applies these, so changing one retrains nothing.
PUBLISHING_SETTINGS = ("vectors", "centre", "remove_top", "subwords")


class ModelSettings(SeedOptions):
    dim: int = declare_field(300, "length of each vector", at_least(1))
    remove_top: int = declare_field(
        0, "remove the mean and this many principal components from the vectors", at_least(0)
    )
    subwords: bool = declare_field(
        False, "fit character n-grams, which improve rare words and give unknown words a vector"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.remove_top >= self.dim:
            raise InputError(f"--remove-top {self.remove_top} must be below --dim {self.dim}.")

    @property
    def user_function(self) -> UserFunction | None:
        """The user's code that every worker must load."""
        return None


class ContextOptions(Settings):
    vectors: str = declare_field(
        "w", "publish word vectors, or their sum with the context vectors", one_of("w", "w+c")
    )


class EpochOptions(Settings):
    epochs: int = declare_field(5, "passes over the data", at_least(1))


class SamplingOptions(Settings):
    negatives: int = declare_field(
        5, "negative samples per token, or per pair in sgns", between(1, 100)
    )


class ShiftOptions(Settings):
    shift: float = declare_field(
        1.0, "subtract the log of this from PMI (SPPMI's k)", at_least(0.01)
    )


class SmoothingOptions(Settings):
    smoothing: float = declare_field(
        0.75, "raise context counts to this power in PMI", between(0.01, 1)
    )


def _is_weight_list(text: str) -> bool:
    try:
        weights = [float(weight) for weight in text.split(",")]
    except ValueError:
        return not text
    return min(weights) >= 0 and math.isclose(sum(weights), 1, abs_tol=1e-6)


class WalkOptions(SeedOptions):
    walk_alpha: float = declare_field(
        0.8, "weight of the one-step counts; the rest goes to two-step walks", between(0, 1)
    )
    walk_weights: str = declare_field(
        "",
        "weights of walks of 1, 2, 3 or more steps, instead of --walk-alpha",
        Constraint("weights that add up to 1, such as 0.6,0.3,0.1", _is_weight_list),
    )
    walk_words: int = declare_field(0, "walk only among this many words; 0 is all", at_least(0))
    walk_select: str = declare_field(
        "frequent",
        "which words: frequent, rare, sparse (fewest contexts) or divergent (from uniform)",
        one_of("frequent", "rare", "sparse", "divergent"),
    )
    walk_random: bool = declare_field(
        False, "sample them in proportion to that score, not by its rank"
    )

    @property
    def step_weights(self) -> tuple[float, ...]:
        """The α_k of eq. 10, without trailing zeros."""
        weights = [self.walk_alpha, round(1 - self.walk_alpha, 12)]
        if self.walk_weights:
            weights = [float(weight) for weight in self.walk_weights.split(",")]
        while not weights[-1]:
            weights.pop()
        return tuple(weights)


class AlsSettings(
    ShiftOptions, SmoothingOptions, SamplingOptions, EpochOptions, ContextOptions, ModelSettings
):
    downweight: float = declare_field(
        0.0, "weight a word of frequency f by sqrt(this / f) in the counts; 0 is off", between(0, 1)
    )
    ridge: float = declare_field(
        1.25, "penalty on a vector's squared length, per root of its weight", between(1e-3, 1e3)
    )
    cg_steps: int = declare_field(
        2, "conjugate-gradient steps for each vector in a pass", at_least(1)
    )
    centre: bool = declare_field(True, "subtract the mean of the vectors from each")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.subwords and not self.centre:
            raise InputError("--subwords centres the vectors. Omit it or --no-centre.")


class SvdSettings(ModelSettings):
    eigen_weight: float = declare_field(
        0.5, "scale each dimension by its singular value to this power", between(0, 2)
    )
    tolerance: float = declare_field(
        0.03, "stop the SVD when every relative residual is below this", between(1e-5, 1)
    )
    svd_dim: int = declare_field(
        0, "rank of the SVD, which every --dim up to it shares", at_least(0)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.svd_dim < self.dim:
            raise InputError(f"--svd-dim {self.svd_dim} must be at least --dim {self.dim}, or 0.")

    @property
    def rank(self) -> int:
        return self.svd_dim or self.dim

    def get_parameters(self) -> dict[str, Any]:
        """An `svd_dim` equal to `dim` is the same model as the default."""
        parameters = super().get_parameters()
        if self.rank == self.dim:
            del parameters["svd_dim"]
        if function := self.user_function:
            parameters["association_code"] = function.checksum
        return parameters


class PmiSettings(SvdSettings):
    association: str = declare_field(
        "pmi", "MODULE:FUNCTION of the arrays (joint, word, context probabilities), instead of pmi"
    )

    @cached_property
    def user_function(self) -> UserFunction | None:
        return None if self.association == "pmi" else find_association(self.association)


class WalkSettings(WalkOptions, PmiSettings):
    sif: float = declare_field(
        0.0, "mix in this fraction of independent words' counts", between(0, 1)
    )


class PpmiSettings(ShiftOptions, SmoothingOptions, ContextOptions, SvdSettings):
    pass


class SgdSettings(EpochOptions, ModelSettings):
    learning_rate: float = declare_field(0.025, "the initial step size", at_least(1e-9))


class SamplingSettings(SamplingOptions, ContextOptions, SgdSettings):
    pass


class LexvecSettings(SmoothingOptions, SamplingSettings):
    weight_decay: float = declare_field(
        0.0, "each step shrinks its two vectors by this times the rate; 0 is off", at_least(0)
    )
    mini_batch: bool = declare_field(False, "sum a word's steps over a window and its negatives")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learning_rate * self.weight_decay >= 1:
            flags = f"--learning-rate {self.learning_rate:g} with --weight-decay"
            reason = "would erase the vectors at every step. Their product must be below 1."
            raise InputError(f"{flags} {self.weight_decay:g} {reason}")


class LogCountSettings(ContextOptions, WalkOptions, SgdSettings):
    x_max: float = declare_field(100.0, "counts above this all have the same weight", at_least(1))

"""The methods. Their code is imported on first use, so that `--help` loads no NumPy."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from lexwalk.errors import InputError
from lexwalk.settings import models
from lexwalk.settings.counting import COUNTING_SETTINGS
from lexwalk.settings.fields import get_fields

if TYPE_CHECKING:
    from lexwalk.counts.matrix import MatrixStage
    from lexwalk.graph.stage import Stage
    from lexwalk.methods.factors import Factors


class SizeDependentDefault(NamedTuple):
    """A default that decays as a power of the token count, beyond a million tokens."""

    initial_value: float
    power: float
    floor: float = 0.0

    def compute_value(self, token_count: int) -> float:
        value = self.initial_value * (1e6 / max(token_count, 1e6)) ** self.power
        return float(f"{max(self.floor, value):.2g}")

    def __str__(self) -> str:
        return f"from {self.initial_value:g}, by corpus size"


@dataclass(frozen=True)
class Method:
    summary: str
    # MODULE:FUNCTION, from a counts stage and settings to a stage that yields `Factors`.
    factory: str
    settings_type: type[models.ModelSettings]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    unused_settings: tuple[str, ...] = ()
    needs_tokens: bool = False
    can_warm_start: bool = False  # Whether the factory takes `initial_factors` as a third argument.
    # The values that differed in 0.2.0, which stored models may have.
    previous_defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Field[Any]]:
        fields = COUNTING_SETTINGS | get_fields(self.settings_type)
        return {name: fields[name] for name in fields if name not in self.unused_settings}

    def get_size_dependent_defaults(self, token_count: int) -> dict[str, float]:
        return _evaluate_rules(self.defaults, token_count)

    def get_previous_defaults(self, token_count: int) -> dict[str, Any]:
        return {**self.previous_defaults, **_evaluate_rules(self.previous_defaults, token_count)}

    def get_default(self, name: str) -> Any:
        return self.defaults.get(name, self.settings[name].default)

    def create_stage(
        self,
        counts: "MatrixStage",
        settings: models.ModelSettings,
        initial_factors: "Stage[Factors] | None" = None,
    ) -> "Stage[Factors]":
        if initial_factors and not self.can_warm_start:
            raise InputError(f"{self.summary} cannot start from existing factors.")
        return resolve_name(self.factory)(counts, settings, *filter(None, [initial_factors]))


def _evaluate_rules(defaults: Mapping[str, Any], token_count: int) -> dict[str, float]:
    rules = {name: rule for name, rule in defaults.items() if type(rule) is SizeDependentDefault}
    return {name: rule.compute_value(token_count) for name, rule in rules.items()}


_PREVIOUS_ALS_DEFAULTS = {
    "window": 8,
    "weighting": "linear",
    "subsample": SizeDependentDefault(1e-3, 0.3, 1e-4),
    "epochs": 4,
    "negatives": 15,
    "downweight": 0.0,
    "ridge": SizeDependentDefault(2, 0.17, 1.25),
    "subwords": False,
}
_ALS_DEFAULTS = {
    "window": 16,
    "weighting": "harmonic",
    "epochs": 3,
    "negatives": 35,
    "shift": 0.5,
    "downweight": SizeDependentDefault(1e-3, 0.3, 1e-4),
    "ridge": SizeDependentDefault(1.6, 0.25, 0.3),
    "subwords": True,
}
# The paper's settings, except for three that underfit or overfit a small corpus.
_LEXVEC_DEFAULTS = {
    "window": 2,
    "positional": True,
    "subsample": SizeDependentDefault(1e-3, 0.6, floor=1e-5),
    "learning_rate": SizeDependentDefault(0.05, 0.2, floor=0.025),
    "weight_decay": SizeDependentDefault(0.1, 1 / 3),
}
_LOG_COUNT_DEFAULTS = {"epochs": 15, "learning_rate": 0.05, "walk_alpha": 1.0}


def _declare_lexvec(summary: str, factory: str, *unused_settings: str) -> Method:
    settings = models.LexvecSettings, _LEXVEC_DEFAULTS, ("weighting", *unused_settings)
    return Method(summary, f"lexwalk.methods.lexvec:{factory}", *settings, needs_tokens=True)


METHODS = {
    "lexvec-als": Method(
        "LexVec's loss by alternating least squares",
        "lexwalk.methods.als.stage:create_stage",
        models.AlsSettings,
        _ALS_DEFAULTS,
        can_warm_start=True,
        previous_defaults=_PREVIOUS_ALS_DEFAULTS,
    ),
    "walk": Method(
        "SVD of PMI after a lazy random walk",
        "lexwalk.methods.spectral:create_walk_stage",
        models.WalkSettings,
        {"max_vocab": 80_000},
        unused_settings=("positional",),
    ),
    "pmi-svd": Method(
        "SVD of sparse PMI", "lexwalk.methods.spectral:create_pmi_stage", models.PmiSettings
    ),
    "ppmi-svd": Method(
        "SVD of smoothed positive PMI",
        "lexwalk.methods.spectral:create_ppmi_stage",
        models.PpmiSettings,
        {"window": 5, "subsample": 1e-4},
    ),
    "lexvec": _declare_lexvec("LexVec by window and negative sampling", "create_stage"),
    "lexvec-si": _declare_lexvec(
        "LexVec from shuffled pairs on disk (single iteration)", "create_si_stage"
    ),
    "lexvec-mi": _declare_lexvec(
        "LexVec from aggregated pairs on disk (multiple iteration)", "create_mi_stage", "mini_batch"
    ),
    "glove": Method(
        "GloVe",
        "lexwalk.methods.log_counts:create_glove_stage",
        models.LogCountSettings,
        {**_LOG_COUNT_DEFAULTS, "weighting": "harmonic", "vectors": "w+c"},
    ),
    "sgns": Method(
        "skip-gram with negative sampling",
        "lexwalk.methods.sgns:create_stage",
        models.SamplingSettings,
        {"weighting": "linear", "subsample": 1e-4},
        needs_tokens=True,
    ),
    "squared-norm": Method(
        "the Squared Norm objective of Arora et al.",
        "lexwalk.methods.log_counts:create_squared_norm_stage",
        models.LogCountSettings,
        _LOG_COUNT_DEFAULTS,
        unused_settings=("positional", "vectors"),
    ),
}
DEFAULT_METHOD = "lexvec-als"
# The method whose defaults `count` uses if none is named: the walk paper's, with no `max_vocab`.
DEFAULT_COUNT_METHOD = "pmi-svd"


def get_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"--method must be one of {', '.join(METHODS)}, not {name!r}.")
    return METHODS[name]


def get_all_settings() -> dict[str, Field[Any]]:
    return COUNTING_SETTINGS | get_fields(*(method.settings_type for method in METHODS.values()))

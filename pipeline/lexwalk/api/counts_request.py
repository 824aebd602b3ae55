"""Training on stored counts: those that the user names, or those that the settings describe."""

from dataclasses import dataclass

from lexwalk.api.catalog import reject_counts_choice
from lexwalk.api.request import BaseRequest, Request
from lexwalk.corpus.reuse import find_token_count, get_tokens_name
from lexwalk.corpus.vocabulary import VocabularyStage
from lexwalk.counts.stage import CountsStage, StoredCounts
from lexwalk.errors import InputError
from lexwalk.methods.registry import METHODS, get_method
from lexwalk.methods.resolution import PipelineSettings
from lexwalk.settings.counting import COUNTING_SETTINGS
from lexwalk.settings.differences import describe_differences, fill_defaults
from lexwalk.settings.fields import format_flag, get_fields
from lexwalk.settings.models import WalkOptions
from lexwalk.store.directory import Manifest


@dataclass(frozen=True)
class CountsRequest(BaseRequest):
    """For counts that are used unchanged, regardless of the method's counting defaults."""

    counts: StoredCounts

    def __post_init__(self) -> None:
        self.resolve_settings()
        selection = (self.counts.directory.read_manifest() or {}).get("selection", {})
        stored_settings = [fill_defaults(self.counts.inputs | selection)]
        models = self.counts.scope.run.models.read_child_manifests().values()
        stored_settings += [m["settings"] for m in models if m["counts"] == self.counts.name]
        for name in self.overrides.keys() & COUNTING_SETTINGS.keys() - {"seed"}:
            if all(settings.get(name) != self.overrides[name] for settings in stored_settings):
                hint = "Omit it, or name a corpus."
                raise InputError(f"{format_flag(name)} cannot change counts that exist. {hint}")

    def get_parameters(self, token_count: int) -> Manifest:
        inputs = {name: value for name, value in self.counts.inputs.items() if name != "layout"}
        model = self.resolve_settings(token_count).model
        return {**inputs, "method": self.method, **model.get_parameters()}

    def compare_model(self, record: Manifest) -> list[str]:
        settings = self.resolve_settings(record["tokens"])
        return compare_on_counts(self.upgrade_defaults(record), self.counts.name, settings)

    def validate_counts(self) -> None:
        method, settings = get_method(self.method), self.resolve_settings()
        if method.needs_tokens:
            alternatives = ", ".join(name for name in METHODS if not METHODS[name].needs_tokens)
            raise InputError(f"{self.method} needs the text. Name a corpus, or use {alternatives}.")
        has_steps = isinstance(settings.model, WalkOptions) and len(settings.model.step_weights) > 1
        needs_square = has_steps or "positional" in method.unused_settings
        if needs_square and self.counts.get_count_settings().positional:
            raise InputError(f"These counts are positional. {self.method} needs a square matrix.")
        max_vocab, word_count = settings.vocabulary.max_vocab, self.counts.get_word_count()
        if 0 < max_vocab < word_count:
            sizes = f"keeps {max_vocab:,} words, and these counts have {word_count:,}"
            hint = f"Import or count them with --max-vocab {max_vocab}, or give --walk-words."
            raise InputError(f"{self.method} {sizes}. {hint}")


def compare_on_counts(record: Manifest, counts_name: str, settings: PipelineSettings) -> list[str]:
    """How a stored model differs from the one that `settings` give on this counts stage."""
    if record["counts"] != counts_name:
        return ["other counts"]
    names = {"method", "association_code", *get_fields(type(settings.model))}
    stored_settings = {name: value for name, value in record["settings"].items() if name in names}
    return describe_differences(
        stored_settings, settings.model.get_parameters() | {"method": settings.method}
    )


def find_described_counts(request: Request) -> tuple[CountsStage, int]:
    """For a corpus whose tokens are deleted: the counts of these settings, and the token count."""
    tokens, method = request.tokens, request.method
    if get_method(method).needs_tokens:
        raise InputError(f"{method} needs the text, and its tokens are deleted. Name the corpus.")
    vocabulary = VocabularyStage(tokens, request.resolve_settings().vocabulary)
    if sizes := _find_vocabulary_sizes(vocabulary):
        word_count, token_count = sizes[0], find_token_count(tokens) or sizes[1]
        settings = request.resolve_settings(token_count).counts
        if (counts := CountsStage(tokens, vocabulary, word_count, settings)).is_finished():
            return counts, token_count
    reason = f"has no tokens, and no counts with the settings of {method}. Name the corpus"
    reject_counts_choice(tokens.scope.run, reason + ", or choose other counts", "--counts")


def _find_vocabulary_sizes(vocabulary: VocabularyStage) -> tuple[int, int] | None:
    """The word count and token count of `vocabulary`, from any stage that determines them."""
    run, parameters = vocabulary.scope.run, vocabulary.settings.get_parameters()
    # Counts of 0.2.0 have no `selection`, so their models' settings replace it.
    records = run.models.read_child_manifests().values()
    models = {m["counts"]: m["settings"] for m in records if "min_count" in m["settings"]}
    for name, manifest in run.read_stage_manifests("vocabulary", "counts").items():
        inputs = models.get(name, {}) | manifest.get("selection", {}) | manifest["inputs"]
        size = manifest.get("size") or inputs["vocabulary_size"]
        is_uncapped = not 0 < inputs.get("max_vocab", 0) <= size
        is_superset = is_uncapped and inputs.get("min_count", 0) == parameters.get("min_count")
        is_match = is_superset or parameters.items() <= inputs.items()
        if is_match and get_tokens_name(manifest) == vocabulary.tokens.name:
            path = name if "size" in manifest else f"{name}/vocabulary"
            token_count = int((run.stages / path).read("counts").sum())
            return min(size, vocabulary.settings.max_vocab or size), token_count
    return None

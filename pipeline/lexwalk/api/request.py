"""A command's corpus, method and settings, and the graph that they describe."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lexwalk.corpus.chunk_writer import identify_tokenizer
from lexwalk.corpus.diagnostics import FORMAT_TOPIC_PREFIX, ReadDiagnostics
from lexwalk.corpus.formats.detection import FORMAT_TITLES
from lexwalk.corpus.iterables import TOKEN_LISTS, open_corpus
from lexwalk.corpus.list_detection import detect_list_items
from lexwalk.corpus.tokens import TokensStage
from lexwalk.corpus.user_tokenizer import UserTokenizer
from lexwalk.corpus.vocabulary import VocabularyStage
from lexwalk.counts.stage import CountsStage
from lexwalk.errors import InputError
from lexwalk.execution.layout import Layout
from lexwalk.execution.worker_validation import WorkerCheck
from lexwalk.graph.builder import Builder
from lexwalk.graph.stage import Scope
from lexwalk.methods.registry import get_method
from lexwalk.methods.resolution import PipelineSettings, resolve_settings
from lexwalk.settings.counting import COUNTING_SETTINGS
from lexwalk.settings.differences import describe_differences
from lexwalk.settings.fields import format_option
from lexwalk.settings.user_code import get_function_name
from lexwalk.store.directory import Manifest
from lexwalk.store.run import Run
from lexwalk.store.storage import Location

# Paths, globs and URLs; or strings, token lists or records, from any iterable or from Dask.
Sources = Location | Iterable[Any]


@dataclass(frozen=True)
class BaseRequest:
    method: str
    overrides: Mapping[str, Any]
    # Whether a model that an earlier release made from the same command matches.
    accepts_outdated: bool = field(default=True, kw_only=True)

    def resolve_settings(self, token_count: int = 0) -> PipelineSettings:
        return resolve_settings(self.method, self.overrides, token_count)

    def is_outdated(self, record: Manifest) -> bool:
        return self._has_previous_defaults(record)

    def upgrade_defaults(self, record: Manifest) -> Manifest:
        """`record`, with the current default for each previous one that the command omits."""
        if not (self.accepts_outdated and self._has_previous_defaults(record)):
            return record
        settings = dict(record["settings"])
        current_values = self.resolve_settings(record["tokens"]).get_parameters()
        for name, value in get_method(self.method).get_previous_defaults(record["tokens"]).items():
            if name not in self.overrides and settings.get(name, value) == value:
                settings[name] = current_values[name]
        return record | {"settings": settings}

    def _has_previous_defaults(self, record: Manifest) -> bool:
        settings = record["settings"]
        is_earlier = settings["method"] == self.method and "subwords" not in settings
        return is_earlier and bool(get_method(self.method).previous_defaults)

    def list_worker_checks(self) -> list[WorkerCheck]:
        function = self.resolve_settings().model.user_function
        return [function.verify] if function else []


@dataclass(frozen=True)
class Request(BaseRequest):
    tokens: TokensStage
    description: str = ""  # The run's corpus and inherited settings, if the command names none.

    def resolve_settings(self, token_count: int = 0) -> PipelineSettings:
        return replace(super().resolve_settings(token_count), text=self.tokens.settings)

    def get_parameters(self, token_count: int) -> Manifest:
        """Everything that determines the model, if the corpus has `token_count` tokens."""
        inputs = {k: v for k, v in self.tokens.inputs.items() if k in ("corpus", "tokens_version")}
        return inputs | self.resolve_settings(token_count).get_parameters()

    def is_outdated(self, record: Manifest) -> bool:
        return super().is_outdated(record) or self._has_previous_tokens(record)

    def _has_previous_tokens(self, record: Manifest) -> bool:
        return record["settings"].get("tokens_version", 1) < self.tokens.version

    def compare_model(self, record: Manifest) -> list[str]:
        settings = self.upgrade_defaults(record)["settings"]
        if self.accepts_outdated and self._has_previous_tokens(record):
            settings = settings | {"tokens_version": self.tokens.version}
            if (corpus := self.tokens.source) and settings.get("corpus") == corpus.legacy_identity:
                settings["corpus"] = corpus.identity
            if settings.get("sequence") == "line" and "sequence" not in self.overrides:
                del settings["sequence"]  # `line` was the default in tokens version 1.
        return describe_differences(settings, self.get_parameters(record["tokens"]))

    def list_worker_checks(self) -> list[WorkerCheck]:
        """Every worker needs the user's functions and the corpus's files."""
        checks, settings = super().list_worker_checks(), self.tokens.settings
        if corpus := self.tokens.source:
            checks.append(corpus.worker_check)
            if settings.has_user_tokenizer:
                tokenizer = UserTokenizer(settings.tokenizer, corpus.tokenizer_hash)
                checks.append(tokenizer.verify_source)
        return checks

    def build_vocabulary(self, builder: Builder) -> tuple[CountsStage, int]:
        """Builds the stages whose sizes determine the rest of the graph. Returns the counts stage,
        still unbuilt, and the number of tokens."""
        context, corpus = builder.context, self.tokens.source
        if self.description:
            context.reporter.log_message(f"Using the run's corpus: {self.description}")
        tokens = builder.build(self.tokens)
        self._log_diagnostics(builder, tokens.diagnostics)
        if corpus:
            # Workers that join later do not need the files.
            context.checks[:] = [check for check in context.checks if check != corpus.worker_check]
            # An existing corpus record is replaced only after the command succeeds.
            if not (context.run.corpora / corpus.corpus_id).read_manifest():
                self.write_corpus_record()
        defaults = get_method(self.method).get_size_dependent_defaults(tokens.total)
        settings = self.resolve_settings(tokens.total)
        values = settings.get_parameters()
        names = [k for k in defaults if k not in self.overrides and values[k] == defaults[k]]
        if options := " ".join(format_option(name, values[name]) for name in names):
            context.reporter.log_message(f"Chosen for this corpus's size: {options}")
        vocabulary = VocabularyStage(self.tokens, settings.vocabulary)
        word_count = builder.build(vocabulary).size
        return CountsStage(self.tokens, vocabulary, word_count, settings.counts), tokens.total

    def write_corpus_record(self) -> None:
        """Lets `train` use these tokens and counting settings without the corpus."""
        if corpus := self.tokens.source:
            settings = self.resolve_settings()
            values = asdict(settings.text) | asdict(settings.vocabulary) | asdict(settings.counts)
            overrides = {name: values[name] for name in self.overrides if name in COUNTING_SETTINGS}
            record = {"sources": corpus.sources, "tokens": self.tokens.inputs, "given": overrides}
            (self.tokens.scope.run.corpora / corpus.corpus_id).write_manifest(record)

    def _log_diagnostics(self, builder: Builder, topics: Manifest) -> None:
        corpus = self.tokens.source
        diagnostics = ReadDiagnostics.merge([corpus.diagnostics.topics if corpus else {}, topics])
        formats = {
            topic.removeprefix(FORMAT_TOPIC_PREFIX)
            for topic in topics
            if topic.startswith(FORMAT_TOPIC_PREFIX)
        }
        if self.tokens.settings.list_items == "tokens":
            if titles := formats & {FORMAT_TITLES[x] for x in ("text", "wikiextractor", "wet")}:
                message = f"The corpus mixes token lists and {min(titles)} files"
                raise InputError(f"{message}. Pass --exclude, or count them separately.")
            builder.context.reporter.log_message("Counted each list as a sequence of tokens")
        has_files = corpus and not corpus.is_spooled
        if has_files and "text_field" in self.overrides and formats == {FORMAT_TITLES["text"]}:
            message = "--text-field had no effect, since every file was read as plain text. %s"
            hint = "If they are tables or records, give their --corpus-format."
            logging.getLogger("lexwalk").warning(message, hint)
        diagnostics.log_diagnostics(builder.context.reporter.log_message)


def drop_none(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def create_request(
    sources: Sources | None, run: Run, method: str, overrides: Mapping[str, Any], client: Any = None
) -> Request:
    if callable(overrides.get("tokenizer")):
        overrides = {**overrides, "tokenizer": get_function_name(overrides["tokenizer"])}
    pipeline_settings = resolve_settings(method, overrides)
    pipeline_settings.get_parameters()  # Loads the word list and the association before any work.
    settings = pipeline_settings.text
    run.validate_output_directory()
    if sources is None:
        return _create_stored_corpus_request(run, method, overrides)
    corpus = open_corpus(sources, settings, client)
    if settings.list_items == "auto" and not corpus.is_spooled:
        settings = replace(settings, list_items=detect_list_items(corpus, settings))
        if settings.list_items != "auto":
            overrides = {**overrides, "list_items": settings.list_items}
    if corpus.sources == (TOKEN_LISTS,) or settings.list_items == "tokens":
        overrides = _require_verbatim_tokens(overrides)
        settings = replace(settings, tokenizer="whitespace", sequence="line")
    if settings.has_user_tokenizer:
        corpus = replace(corpus, tokenizer_hash=identify_tokenizer(corpus, settings))
    tokens = TokensStage.from_corpus(Scope(run, Layout.from_config()), corpus, settings)
    return Request(method, overrides, tokens)


def _require_verbatim_tokens(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `overrides` with the settings that count each token list as one sequence."""
    required_values = {"tokenizer": "whitespace", "sequence": "line"}
    defaults = dict.fromkeys(("keep_case", "numbers_as_words", "rejoin_hyphens"), False)
    for name, value in (required_values | defaults).items():
        if overrides.get(name, value) not in (value, "auto", "record"):
            hint = f"Omit {format_option(name, overrides[name])}, or pass strings."
            raise InputError(f"Token lists are counted verbatim, each as a sequence. {hint}")
    return {**overrides, **required_values}


def _create_stored_corpus_request(run: Run, method: str, overrides: Mapping[str, Any]) -> Request:
    """The run's corpus, with the counting settings that were last passed for it."""
    if not (records := list(run.corpora.read_child_manifests().values())):
        raise InputError(f"{run.location} has no tokens yet. Name a corpus.")
    if len(records) > 1:
        sources = "; ".join(" ".join(record["sources"]) for record in records)
        raise InputError(f"{run.location} has several corpora: {sources}. Name one.")
    record, inherited_names = records[0], get_method(method).settings.keys() - overrides.keys()
    # A word list and a frequency threshold exclude each other.
    if overrides.get("vocabulary"):
        inherited_names -= {"min_count", "max_vocab"}
    elif overrides.keys() & {"min_count", "max_vocab"}:
        inherited_names -= {"vocabulary"}
    base_values = {k: v for k, v in record["given"].items() if k in inherited_names}
    tokens = TokensStage.from_inputs(run, record["tokens"])
    stored_settings = replace(tokens.settings, exclude=record["given"].get("exclude", ()))
    settings = resolve_settings(method, {**base_values, **overrides}).text
    for name, value in asdict(stored_settings).items():
        if name in overrides and getattr(settings, name) != value:
            message = f"The tokens in {run.location} were read with {format_option(name, value)}"
            raise InputError(f"{message}. Name the corpus to read it again.")
    description = " ".join([*record["sources"], *(format_option(*x) for x in base_values.items())])
    return Request(method, {**base_values, **overrides}, tokens, description)

"""Reads and validates a workflow file, and expands its lists of values into named models."""

import glob
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from lexwalk.errors import InputError
from lexwalk.methods.registry import DEFAULT_METHOD, METHODS, get_all_settings
from lexwalk.methods.resolution import PipelineSettings, find_inactive_settings, resolve_settings
from lexwalk.report.workflow_state import ReportOptions
from lexwalk.settings.fields import find_nearest, format_flag
from lexwalk.settings.paths import expand_home
from lexwalk.settings.yaml_nodes import YamlNode
from lexwalk.store.disk import Disk
from lexwalk.store.run import validate_name
from lexwalk.store.storage import find_storage

_DEFAULT_CORPUS = "corpus"
_KEYS = ("title", "corpus", "corpora", "run", "data", "seeds", "settings", "models", "report")
_REPORT_KEYS = ("published", "compare", "clusters", "map")
_PUBLISHED_KEYS = ("source", "tests", "scores")
_MAX_MODEL_COUNT = 10_000
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_FLAG = re.compile(r"--[a-z-]+")
Nodes = dict[str, YamlNode]


@dataclass(frozen=True)
class ModelSpec:
    name: str
    corpus: str
    method: str
    overrides: Mapping[str, Any]
    source_location: str

    @property
    def settings(self) -> PipelineSettings:
        return resolve_settings(self.method, self.overrides)

    @property
    def identity(self) -> tuple[object, ...]:
        sized_names = (
            self.overrides.keys() & METHODS[self.method].get_size_dependent_defaults(0).keys()
        )
        return self.name, self.corpus, self.settings, sized_names


@dataclass(frozen=True)
class Workflow:
    name: str
    run: str
    corpora: Mapping[str, Sequence[str]]  # Empty if no corpus is specified.
    models: list[ModelSpec]
    report_options: ReportOptions
    source_locations: Mapping[str, str]  # The file and line of each key and of each corpus.


def read_workflow(file: Path, corpus: Sequence[str] = (), data: Sequence[str] = ()) -> Workflow:
    """`corpus` and `data` come from the command line, and replace those of the file."""
    root, setting_names = YamlNode.read(file, "workflow"), get_all_settings()
    for key, node in root.get_entries().items():
        if (name := key.replace("-", "_")) in (*setting_names, "method"):
            parent = "a model" if name == "method" else "`settings`, or a model"
            node.reject(f"{key} belongs under {parent}. Indent it there.")
    if "models" not in (nodes := root.get_fields(_KEYS)):
        root.reject("a workflow needs `models`, such as `models: [walk, glove]`.")
    corpora = {_DEFAULT_CORPUS: nodes["corpus"]} if "corpus" in nodes else {}
    if "corpora" in nodes:
        if corpora:
            nodes["corpora"].reject("corpus and corpora are both specified. Keep one.")
        corpora = nodes["corpora"].get_entries()
    shared = nodes["settings"].get_fields([*setting_names, "seeds"]) if "settings" in nodes else {}
    if "seeds" in nodes and shared.setdefault("seeds", nodes["seeds"]) is not nodes["seeds"]:
        nodes["seeds"].reject("seeds is specified twice. Keep one.")
    if corpus and len(corpora) > 1:
        nodes["corpora"].reject("the command line cannot replace several corpora. Edit them here.")
    corpus_names = list(corpora) or [_DEFAULT_CORPUS]
    models = _expand_models(nodes["models"], shared, corpus_names)
    nodes |= nodes["report"].get_fields(_REPORT_KEYS) if "report" in nodes else {}
    options = _parse_report_options(nodes, [model.name for model in models])
    if data:  # Absolute, since `lexwalk report` reads them from the run, in any directory.
        options = replace(options, data=[str(expand_home(path).absolute()) for path in data])
        nodes.pop("data", None)
    options = replace(options, title=nodes["title"].get_text() if "title" in nodes else file.stem)
    run = _parse_location(nodes["run"]) if "run" in nodes else str(Path("runs", file.stem))
    sources = {name: _parse_locations(node) for name, node in corpora.items()}
    sources |= {corpus_names[0]: list(corpus)} if corpus else {}
    nodes |= {f"corpus {name}": node for name, node in corpora.items() if not corpus}
    return Workflow(file.stem, run, sources, models, options, {k: nodes[k].location for k in nodes})


def _parse_locations(node: YamlNode) -> list[str]:
    return [_parse_location(item, allow_glob=True) for item in node.get_items()]


def _parse_report_options(nodes: Nodes, model_names: list[str]) -> ReportOptions:
    options = _parse_published(nodes["published"]) if "published" in nodes else {}
    if node := nodes.get("data"):
        options["data"] = _parse_locations(node)
    if node := nodes.get("compare"):
        options["compare"] = [pair.parse_choices(model_names) for pair in node.get_items()]
        if any(len(set(pair)) != 2 or len(pair) != 2 for pair in options["compare"]):
            node.reject("compare takes pairs of two models, such as [[walk, glove]].")
    if node := nodes.get("clusters"):
        options["clusters"] = node.parse_as(int)
        if options["clusters"] < 2:
            node.reject(f"clusters must be at least 2, not {node.get_text()}.")
    if node := nodes.get("map"):
        options["mapped"] = node.parse_choice(model_names)
    return ReportOptions(**options)


def _parse_published(node: YamlNode) -> dict[str, Any]:
    """Inline, or in a file that several workflows share and may use only a part of."""
    if not node.is_mapping:
        node = YamlNode.read(Path(_parse_location(node)), "table of scores")
    nodes = node.get_fields(_PUBLISHED_KEYS)
    if missing_keys := [key for key in _PUBLISHED_KEYS if key not in nodes]:
        node.reject(f"published scores also need {' and '.join(missing_keys)}.")
    tests, scores = [test.get_text() for test in nodes["tests"].get_items()], {}
    for name, row in nodes["scores"].get_entries().items():
        values = [item.parse_as(float) for item in row.get_items()]
        if len(values) != len(tests) or max(map(abs, values)) > 1:
            row.reject(f"{name} needs {len(tests)} scores, one per test, as 0.627 and not 62.7.")
        scores[name] = dict(zip(tests, values, strict=True))
    return {"published": scores, "published_source": nodes["source"].get_text()}


def _expand_models(entries: YamlNode, defaults: Nodes, corpora: list[str]) -> list[ModelSpec]:
    """In the file's order. Two entries may describe the same model under one name."""
    models, defaults = dict[str, ModelSpec](), _normalize_seed_key(defaults)
    for entry in entries.get_items("a model"):
        for model in _expand_entry(entry, defaults, corpora):
            first_model = models.setdefault(model.name.casefold(), model)  # Paths may ignore case.
            if first_model is not model and first_model.identity != model.identity:
                description = f"another model, from {first_model.source_location}"
                entry.reject(f"{model.name} is also the name of {description}. Change one `name`.")
    for name, node in defaults.items():
        if not any(name in model.overrides for model in models.values()):
            node.reject(f"no model takes {name} from here. Omit it.")
    return list(models.values())


def _normalize_seed_key(nodes: Nodes) -> Nodes:
    if "seeds" in nodes and "seed" in nodes:
        nodes["seeds"].reject("seed and seeds are the same key. Keep one.")
    return {"seed" if key == "seeds" else key: node for key, node in nodes.items()}


def _parse_location(node: YamlNode, allow_glob: bool = False) -> str:
    """A URL, or a path relative to the file's directory."""
    if not (text := node.get_text()):
        node.reject(f"{node.key} is empty. Give a path, or omit it.")
    storage, path_text = find_storage(text)
    if not isinstance(storage, Disk):
        return text
    directory, path = expand_home(node.file).absolute().parent, expand_home(path_text)
    is_glob = allow_glob and glob.escape(path_text) != path_text and not (directory / path).exists()
    return str((glob.escape(str(directory)) if is_glob else directory) / path)


def _expand_entry(entry: YamlNode, defaults: Nodes, corpora: list[str]) -> Iterator[ModelSpec]:
    keys = ("name", "method", "corpus", "seeds", *get_all_settings())
    nodes = entry.get_fields(keys) if entry.is_mapping else {"method": replace(entry, key="method")}
    fields = _normalize_seed_key(nodes)
    template, method_node, corpus_node = (fields.pop(key, None) for key in keys[:3])
    methods = method_node.parse_choices(METHODS) if method_node else [DEFAULT_METHOD]
    for name, node in fields.items():
        if not any(name in METHODS[method].settings for method in methods):
            node.reject(f"{' or '.join(methods)} does not use {name}. Omit it.")
    corpus_names = corpus_node.parse_choices(corpora) if corpus_node else corpora
    unused_names = set(fields)
    for corpus, method in product(corpus_names, methods):
        nodes = {k: v for k, v in (defaults | fields).items() if k in METHODS[method].settings}
        axes = {name: _parse_values(name, node) for name, node in nodes.items()}
        if math.prod(map(len, axes.values())) > _MAX_MODEL_COUNT:
            entry.reject(f"this grid has more than {_MAX_MODEL_COUNT:,} models. Shorten its lists.")
        axis_names = ["corpus"] * (len(corpora) > 1) + ["method"] * (len(methods) > 1)
        axis_names += [name for name in axes if _is_axis(name, nodes[name]) and name != "seed"]
        for combination in product(*axes.values()):
            values = dict(zip(axes, combination, strict=True))
            with _locate_errors(entry, nodes):
                inactive_names = find_inactive_settings(values, METHODS[method])
                overrides = {name: values[name] for name in values if name not in inactive_names}
                settings = resolve_settings(method, overrides)
                settings.get_parameters()  # Opens the user's word list and association.
                if 0 < settings.vocabulary.max_vocab < (dim := settings.model.dim):
                    raise InputError(f"--dim {dim} is more than --max-vocab. Lower it.")
            unused_names -= overrides.keys()
            values |= {"method": method, "corpus": corpus}
            name = _format_name(template, entry, values, axis_names)
            yield ModelSpec(name, corpus, method, overrides, entry.location)
    for name in unused_names:
        fields[name].reject(f"the model's other settings leave {name} unused. Omit it.")


def _is_axis(name: str, node: YamlNode) -> bool:
    """`walk_weights: [0.6, 0.3, 0.1]` is one value, as is a list of `exclude` patterns."""
    if node.is_list and name == "walk_weights":
        return any(item.is_list or "," in item.get_text() for item in node.get_items())
    return node.is_list and name != "exclude"


def _parse_values(name: str, node: YamlNode) -> list[Any]:
    items = node.get_items() if _is_axis(name, node) else [node]
    if name == "walk_weights":
        return [",".join(weight.get_text() for weight in item.get_items()) for item in items]
    if name == "exclude":
        return [tuple(pattern.get_text() for pattern in node.get_items())]
    if name == "vocabulary":
        return list(map(_parse_location, items))
    values = [item.parse_as(get_all_settings()[name].type) for item in items]
    for index, value in enumerate(values):
        if value in values[:index]:  # Decimal commas cause duplicates: [0,5, 0,8].
            node.reject(f"{name} lists {value} twice. Keep one, and write decimals with a point.")
    return values


@contextmanager
def _locate_errors(entry: YamlNode, nodes: Nodes) -> Iterator[None]:
    """Reports an error at the line of the first setting that it names, with keys for flags."""
    try:
        yield
    except InputError as error:
        keys = {format_flag(name): name for name in get_all_settings()}
        names = (keys.get(flag) for flag in _FLAG.findall(str(error)))
        node = next((nodes[name] for name in names if name in nodes), entry)
        node.reject(_FLAG.sub(lambda match: keys.get(match[0], match[0]), str(error)))


def _format_name(
    name_node: YamlNode | None, entry: YamlNode, values: dict[str, Any], axis_names: list[str]
) -> str:
    """Appends each varied setting that the template omits, and any seed but 0."""
    node, template = name_node or entry, name_node.get_text() if name_node else "{method}"
    method = METHODS[values["method"]]
    values = {name: method.get_default(name) for name in method.settings} | values
    used_keys = [key.replace("-", "_") for key in _PLACEHOLDER.findall(template)]
    for key in used_keys:
        if key not in values:
            suggestion = find_nearest(key, values)
            node.reject(f"{values['method']} has no {{{key}}}. The nearest is {{{suggestion}}}.")
    name = _PLACEHOLDER.sub(lambda m: _format_value(m[1].replace("-", "_"), values), template)
    for key in (*axis_names, *["seed"] * bool(values["seed"])):
        if key not in used_keys:
            needs_key = key not in ("method", "corpus") and not isinstance(values[key], bool)
            name += "-" + f"{key}=" * needs_key + _format_value(key, values)
    try:
        return validate_name(name)
    except InputError:
        node.reject(f"a model's name takes up to 100 letters, digits and _ . + = -, not {name!r}.")


def _format_value(key: str, values: Mapping[str, Any]) -> str:
    value = Path(values[key]).stem if key == "vocabulary" else values[key]
    if isinstance(value, bool):
        return key if value else f"no_{key}"
    return re.sub(r"[^\w.+=-]+", "_", f"{value:.12g}" if isinstance(value, float) else str(value))

"""The command line's grammar. Settings and their help come from `lexwalk.settings`."""

from argparse import SUPPRESS, Action, ArgumentParser, BooleanOptionalAction
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import lexwalk
from lexwalk.cli import commands
from lexwalk.methods.registry import DEFAULT_COUNT_METHOD, DEFAULT_METHOD, METHODS, get_all_settings
from lexwalk.settings.counting import COUNTING_SETTINGS
from lexwalk.settings.fields import STRING_LIST, find_nearest, format_flag
from lexwalk.vectors.formats import FORMATS

_AddCommand = Callable[[str, Callable[..., None]], ArgumentParser]
_RUN_HELP = "directory or URL of the run"
_CORPUS_HELP = (
    "files, directories, globs or URLs of text, JSON, JSON Lines, Parquet, CSV, TSV, "
    "WikiExtractor or WET; plain, .gz, .bz2, .xz or .zst, or in zip or tar archives"
)


class _CommandParser(ArgumentParser):
    """Accepts operands after flags, and suggests the nearest match for an unknown flag."""

    _is_intermixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        options, extra_args = super().parse_known_args(args, namespace)
        # Intermixed parsing is only the fallback, since it can drop a `--`. It calls this method.
        if not extra_args or self._is_intermixing:
            return options, extra_args
        self._is_intermixing = True
        try:
            options, extra_args = self.parse_known_intermixed_args(args, namespace)
        finally:
            self._is_intermixing = False
        for flag in (argument.partition("=")[0] for argument in extra_args):
            if flag.startswith("-") and (name := flag.lstrip("-").replace("-", "_")):
                names = [f[2:].replace("-", "_") for f in self._option_string_actions if f[2:]]
                nearest_flag = format_flag(find_nearest(name, names))
                self.error(f"There is no flag {flag}. The nearest is {nearest_flag}.")
        return options, extra_args


class _VersionAction(Action):
    """Reads the version lazily, since the lookup would slow every other command."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"lexwalk {lexwalk.__version__}")
        parser.exit()


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("lexwalk", description="Word embeddings from co-occurrence counts.")
    text = "show the version and exit"
    parser.add_argument("--version", action=_VersionAction, nargs=0, default=SUPPRESS, help=text)
    group = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=_CommandParser)

    def add_command(name: str, function: Callable[..., None]) -> ArgumentParser:
        summary = function.__doc__
        subparser = group.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(command=function)
        return subparser

    _add_training_commands(add_command)
    _add_workflow_commands(add_command)
    _add_vector_commands(add_command)
    _add_storage_commands(add_command)
    _add_shared_flags(group.choices)
    return parser


def _add_training_commands(add: _AddCommand) -> None:
    train, count = add("train", commands.train_model), add("count", commands.count_cooccurrences)
    plan = add("plan", commands.print_plan)
    train.usage = "%(prog)s [corpus ...] -o RUN [options]"
    count.usage = "%(prog)s corpus [corpus ...] -o RUN [options]"
    plan.usage = "%(prog)s [corpus ...] [options]"
    for parser in (train, plan):
        parser.add_argument("corpus", nargs="*", help=f"{_CORPUS_HELP} (default: RUN's tokens)")
        _add_output_flag(parser, required=parser is train)
        _add_settings(parser, get_all_settings(), DEFAULT_METHOD)
        parser.add_argument("--name", help="the model's name (default: the method)")
        parser.add_argument("--overwrite", action="store_true", help="replace the named model")
    train.add_argument("--counts", metavar="NAME", help="train on these stored counts, unchanged")
    count.add_argument("corpus", nargs="+", help=_CORPUS_HELP)
    _add_output_flag(count)
    _add_settings(count, COUNTING_SETTINGS, None)
    count.add_argument("--name", help="a name to load these counts by")


def _add_workflow_commands(add: _AddCommand) -> None:
    run, report = add("run", commands.run_workflow), add("report", commands.write_report)
    run.usage = "%(prog)s WORKFLOW [corpus ...] [options]"
    run.add_argument("workflow", metavar="WORKFLOW", help="a YAML file")
    text = "files, directories, globs or URLs that override the workflow's corpus"
    run.add_argument("corpus", nargs="*", default=[], help=text)
    _add_output_flag(run, "default: the workflow's, or runs/WORKFLOW", required=False)
    run.add_argument("--overwrite", action="store_true", help="also replace other commands' models")
    run.add_argument("--no-report", dest="report", action="store_false", help="only train")
    run.add_argument("--dry-run", action="store_true", help="only validate, and list the models")
    report.add_argument("run", metavar="RUN", help=_RUN_HELP)
    text = "a directory (default: RUN/report), or an .html file for only the page"
    report.add_argument("-o", "--output", help=text)
    text = "include models that were removed from the workflow"
    report.add_argument("--all", dest="everything", action="store_true", help=text)


def _add_vector_commands(add: _AddCommand) -> None:
    evaluate = add("evaluate", commands.evaluate_vectors)
    similar, analogy = add("similar", commands.find_similar), add("analogy", commands.solve_analogy)
    export = add("export", commands.export_vectors)
    for parser in (evaluate, similar, analogy, export):
        parser.add_argument("vectors", metavar="VECTORS", help="a run, or a vector file")
        parser.add_argument("--name", help="the model of a run, or the file of a zip archive")
    similar.add_argument("words", nargs="+", metavar="WORD")
    for word in "abc":
        analogy.add_argument(word, metavar=word.upper())
    for query in (similar, analogy):
        query.add_argument("--top", type=int, default=10, metavar="N", help="results (default: 10)")
    export.add_argument("file", metavar="FILE", help="the file to write")
    export.add_argument("--overwrite", action="store_true", help="replace existing files")
    text = "; ".join(f"{name}: {entry.summary}" for name, entry in FORMATS.items())
    export.add_argument("--format", choices=FORMATS, required=True, metavar="F", help=text)
    add("fetch", commands.fetch_dataset).add_argument("name", choices=("eval", "text8"))


def _add_storage_commands(add: _AddCommand) -> None:
    status, stop = add("status", commands.print_status), add("stop", commands.stop_run)
    stages, clean = add("stages", commands.list_stages), add("clean", commands.clean_run)
    share = add("share", commands.share_models)
    importer = add("import-counts", commands.import_counts)
    exporter = add("export-counts", commands.export_counts)
    for parser in (status, stop, stages, clean, share, exporter):
        parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    text = "a kind, such as tokens, or a stage's full name"
    clean.add_argument("names", nargs="*", metavar="STAGE", help=text)
    clean.add_argument("--unfinished", action="store_true", help="discard resumable work")
    share.add_argument("destination", metavar="DESTINATION", help="a new directory or URL")
    share.add_argument("--name", help="the model (default: all models)")
    add_argument = importer.add_argument
    add_argument("cells", metavar="CELLS", help="GloVe's co-occurrence file, or a SciPy .npz file")
    add_argument("words", metavar="VOCABULARY", help="one word per line, with an optional count")
    _add_output_flag(importer)
    add_argument("--name", help="a name to load these counts by")
    add_argument("--max-vocab", type=int, default=0, help="keep only this many most frequent words")
    add_argument("--symmetrize", action="store_true", help="add the transpose of one-sided counts")
    exporter.add_argument("directory", metavar="DIRECTORY", help="a new or empty directory")
    exporter.add_argument("--format", choices=("glove", "npz"), default="glove")
    exporter.add_argument("--name", help="the counts, if the run has several")


def _add_shared_flags(parsers: Mapping[str, ArgumentParser]) -> None:
    for name in ("plan", "evaluate", "similar", "analogy", "status", "stages"):
        parsers[name].add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    for name in ("train", "count", "run"):
        parsers[name].add_argument("--detach", action="store_true", help="run in the background")
    for name in ("evaluate", "run", "report"):
        default = "" if name == "evaluate" else "the workflow's, or "
        text = f"a test set, or a directory of them (default: {default}the standard sets, cached)"
        parsers[name].add_argument("--data", action="append", default=[], metavar="PATH", help=text)
    for name in ("train", "count", "plan", "run", "import-counts"):
        add_argument = parsers[name].add_argument_group("cluster").add_argument
        add_argument("--workers", type=int, metavar="N", help="threads (default: one per core)")
        add_argument("--memory", metavar="SIZE", help="total budget (default: half of the RAM)")
        add_argument("--scheduler", metavar="ADDRESS", help="use this Dask scheduler instead")
        add_argument("--cluster", metavar="PROFILE", help="start the cluster in this YAML file")


def _add_output_flag(parser: ArgumentParser, text: str = _RUN_HELP, required: bool = True) -> None:
    parser.add_argument("-o", "--output", dest="run", required=required, metavar="RUN", help=text)


def _add_settings(parser: ArgumentParser, settings: Mapping[str, Any], method: str | None) -> None:
    summaries = "; ".join(f"{name}: {entry.summary}" for name, entry in METHODS.items())
    text = f"{summaries} (default: {method})"
    if method is None:
        text = f"use this method's defaults (default: those of {DEFAULT_COUNT_METHOD})"
    parser.add_argument("--method", choices=METHODS, default=method, metavar="M", help=text)
    group = parser.add_argument_group("settings")
    for name, field in settings.items():
        text = field.metadata["description"]
        if defaults := _describe_defaults(name):
            text += f" ({defaults})"
        is_switch = field.type is bool
        options: Any = {"action": BooleanOptionalAction} if is_switch else {"type": field.type}
        if field.type == STRING_LIST:
            options = {"action": "append", "metavar": "GLOB"}
        group.add_argument(format_flag(name), help=text, **options)


def _describe_defaults(name: str) -> str:
    """The most common default, the methods with another default, and the methods that use it."""
    methods = [method for method in METHODS if name in METHODS[method].settings]
    methods_by_value = defaultdict(list)
    for method in methods:
        methods_by_value[METHODS[method].get_default(name)].append(method)
    top_value, *other_values = sorted(methods_by_value, key=lambda v: -len(methods_by_value[v]))
    parts = [f"default: {top_value}"] if top_value not in ("", ()) else []
    parts += [f"{', '.join(methods_by_value[value])}: {value}" for value in other_values]
    if len(methods) < len(METHODS):
        parts.append(f"only for {', '.join(methods)}")
    return "; ".join(parts)

"""One function per command. `lexwalk` imports lazily, so that `--help` loads no library."""

import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import lexwalk
from lexwalk.cli.tables import print_json, print_neighbours, print_plan_table, print_table
from lexwalk.evaluation.score_table import format_score_rows
from lexwalk.formatting import escape_controls, format_amount, format_duration, format_stage

if TYPE_CHECKING:
    from lexwalk.vectors.word_vectors import WordVectors


def train_model(
    corpus: list[str], run: str, method: str, name: str | None, overwrite: bool, **options: Any
) -> None:
    """Train word vectors, or resume training."""
    from lexwalk.api.training import run_training
    from lexwalk.execution.cluster import ClusterOptions

    flags = {key: options.pop(key) for key in ("scheduler", "cluster", "workers", "memory")}
    cluster, counts = ClusterOptions(**flags), options.pop("counts")
    sources = corpus or None
    name = run_training(sources, run, method, name, overwrite, counts, cluster, True, options)
    print(f"Model {name} is in {run}")


def count_cooccurrences(corpus: list[str], run: str, **options: Any) -> None:
    """Count co-occurrences, or resume counting."""
    counts = lexwalk.count(corpus, run, **options)
    row_count, col_count = counts.shape
    print(f"{counts.cells:,} cells of {row_count:,} words by {col_count:,} contexts are in {run}")


def print_plan(corpus: list[str], run: str | None, as_json: bool, **options: Any) -> None:
    """Estimate the time, memory and disk space that train would need."""
    plan = lexwalk.plan(corpus or None, run, **options)
    if as_json:
        return print_json(plan.as_dict())
    print_plan_table(plan)


def run_workflow(workflow: str, corpus: list[str], run: str | None, **options: Any) -> None:
    """Train and compare the models of a workflow file, or resume the workflow."""
    result = lexwalk.run_workflow(workflow, corpus, run, **options)
    if options["dry_run"]:
        return print_table([[f"model in {result.run}", "state"], *result.models.items()])
    print(f"Models in {escape_controls(result.run)}: {', '.join(result.models)}")
    if result.report:
        print(f"The report is {escape_controls(result.report)}")


def write_report(run: str, output: str | None, **options: Any) -> None:
    """Compare a run's models in one HTML page, with its figures as PNG and its tables as CSV."""
    print(f"The report is {escape_controls(lexwalk.write_report(run, output, **options))}")


def evaluate_vectors(vectors: str, data: list[str], name: str | None, as_json: bool) -> None:
    """Score vectors on similarity and analogy sets."""
    scores = lexwalk.evaluate(vectors, data or None, name)
    if as_json:
        return print_json(scores)
    print_table(format_score_rows(scores))


def find_similar(vectors: str, words: list[str], name: str | None, top: int, as_json: bool) -> None:
    """List each word's nearest neighbours."""
    model = lexwalk.load(vectors, name)
    results = {word: model.similar(word, top) for word in words}
    _print_inferred_words(model, (w for result in results.values() for w in result.inferred))
    if as_json:
        return print_json([{"query": w, **n._asdict()} for w in results for n in results[w]])
    print_neighbours(results)


def solve_analogy(vectors: str, name: str | None, top: int, as_json: bool, **words: str) -> None:
    """Solve the analogy A : B :: C : ?"""
    model = lexwalk.load(vectors, name)
    neighbours = model.analogy(words["a"], words["b"], words["c"], top)
    _print_inferred_words(model, neighbours.inferred)
    if as_json:
        return print_json([neighbour._asdict() for neighbour in neighbours])
    print_neighbours({"{a} : {b} :: {c} : ?".format(**words): neighbours})


def export_vectors(vectors: str, file: str, format: str, name: str | None, overwrite: bool) -> None:
    """Write vectors in another tool's format."""
    print(*lexwalk.export(vectors, file, format, name, overwrite=overwrite), sep="\n")


def fetch_dataset(name: str) -> None:
    """Download and cache the standard test sets or the text8 corpus, and print the path."""
    print(lexwalk.fetch(name))


def print_status(run: str, as_json: bool) -> None:
    """Show a run's state and progress, from any machine that can read it."""
    status = lexwalk.status(run)
    if as_json:
        return print_json(status)
    rows = [["state", ". ".join(filter(None, [status["state"], status["reason"]]))]]
    if status["job"]:
        rows.append(["command", f"{status['job']} (process {status['pid']} on {status['host']})"])
        elapsed, age = status["updated"] - status["started"], time.time() - status["updated"]
        rows.append(["time", f"{format_duration(elapsed)}, updated {format_duration(age)} ago"])
    if status["state"] in ("running", "stalled") and status["dashboard"]:
        rows.append(["dashboard", status["dashboard"]])
    rows += [[f"  {stage['name']}", format_stage(stage)] for stage in status["stages"]]
    print_table([*rows, ["models", ", ".join(status["models"]) or "none"]])


def stop_run(run: str) -> None:
    """Stop the command that is writing to a run. Rerun that command to resume."""
    print("Stopped." if lexwalk.stop(run) else f"No command is writing to {escape_controls(run)}")


def list_stages(run: str, as_json: bool) -> None:
    """List a run's stages and their sizes."""
    stages = lexwalk.stages(run)
    if as_json:
        return print_json(stages)
    totals = {key: sum(stage[key] for stage in stages) for key in ("bytes", "files")}
    rows = [["stage", "role", "size", "files", "used by"]]
    for stage in [*stages, {"name": "all", "role": "", "used_by": [], **totals}]:
        size, used_by = f"{format_amount(stage['bytes'])}B", ", ".join(stage["used_by"])
        rows.append([stage["name"], stage["role"], size, f"{stage['files']:,}", used_by])
    print_table(rows)


def clean_run(run: str, names: list[str], unfinished: bool) -> None:
    """Delete a run's intermediate stages, or the named ones. Models are not deleted."""
    deleted_stages = lexwalk.clean(run, names, unfinished=unfinished)
    for stage in deleted_stages:
        print(f"Deleted {escape_controls(stage['name'])}")
    print(f"Freed {format_amount(sum(stage['bytes'] for stage in deleted_stages))}B")


def share_models(run: str, destination: str, name: str | None) -> None:
    """Copy a run's models, without any corpus data, to a new run."""
    names = lexwalk.share(run, destination, name)
    print(escape_controls(f"Copied {', '.join(names)} to {destination}"))


def import_counts(cells: str, words: str, run: str, **options: Any) -> None:
    """Store GloVe's or SciPy's counts in a run, to train from."""
    counts = lexwalk.import_counts(cells, words, run, **options)
    print(f"{counts.cells:,} cells of {counts.shape[0]:,} words are in {run}")


def export_counts(run: str, directory: str, format: str, name: str | None) -> None:
    """Write a run's counts as GloVe's or SciPy's files."""
    lexwalk.export_counts(run, directory, format, name)
    print(f"The counts are in {directory}")


def _print_inferred_words(model: "WordVectors", words: Iterable[str]) -> None:
    """An unknown word may be a typo, so each note includes spelling suggestions."""
    from lexwalk.vectors.word_vectors import describe_inferred_word, format_suggestions

    for word in words:
        hint = format_suggestions(model.suggest_words(word))
        print(f"lexwalk: {describe_inferred_word(word)} {hint}".rstrip(), file=sys.stderr)

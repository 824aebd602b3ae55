"""The names in a run: its corpora, counts and models. Each is a record that refers to stages."""

from typing import NoReturn

from lexwalk.errors import InputError
from lexwalk.settings.counting import COUNTING_SETTINGS
from lexwalk.settings.differences import fill_defaults
from lexwalk.settings.fields import format_option
from lexwalk.store.directory import Manifest
from lexwalk.store.run import Run


def list_models(run: Run, name: str | None) -> dict[str, Manifest]:
    """Returns the record of the model `name`, or all records if `name` is None."""
    if not (models := run.require_existing().models.read_child_manifests()):
        hint = _get_training_hint(run) or "Run `lexwalk train` on it."
        raise InputError(f"{run.location} has no finished model. {hint}")
    if name is not None and name not in models:
        message = f"{run.location} has no model {name!r}. It has {', '.join(models)}."
        raise InputError(f"{message} {_get_training_hint(run)}".rstrip())
    return models if name is None else {name: models[name]}


def _get_training_hint(run: Run) -> str:
    from lexwalk.api.status import ACTIVE_STATES, status  # Loading a model does not need it.

    report = status(run.location)
    is_training = report["state"] in ACTIVE_STATES and report["job"].startswith(("train ", "run "))
    return "It is still training. Follow it with `lexwalk status`." if is_training else ""


def reject_replacement(run: Run, name: str, differences: list[str]) -> None:
    if differences:
        reason = f"already has a model named {name}, made with {', '.join(differences)}"
        hint = "Give another --name, or --overwrite to replace it."
        raise InputError(f"{run.location} {reason}. {hint}")


def write_model_record(run: Run, name: str, record: Manifest) -> None:
    """Replaces the record of `name` atomically, then deletes its old vectors if unreferenced."""
    old_record = (run.models / name).read_manifest()
    (run.models / name).write_manifest(record)
    used_stages = {model["vectors"] for model in run.models.read_child_manifests().values()}
    if old_record and old_record["vectors"] not in used_stages:
        (run.stages / old_record["vectors"]).remove()


def find_counts(run: Run, name: str | None, flag: str = "--name") -> str:
    """The stage of the counts that have this label, this model or this stage name."""
    stages = run.require_existing().read_stage_manifests("counts")
    if name is None and len(stages) == 1:
        return next(iter(stages))
    if name is not None and (stage_name := _read_counts_labels(run).get(name, name)) in stages:
        return stage_name
    reason = "has several counts" if name is None else f"has no counts named {name!r}"
    reject_counts_choice(run, reason, flag)


def reject_counts_choice(run: Run, reason: str, flag: str) -> NoReturn:
    choices, labels = "", _read_counts_labels(run)
    for stage_name, manifest in run.read_stage_manifests("counts").items():
        names = ", ".join(label for label in labels if labels[label] == stage_name)
        choices += f"\n  {names or stage_name}: {describe_counts(manifest['inputs'])}"
    if not choices:
        raise InputError(f"{run.location} has no finished counts. Run `lexwalk count` on it.")
    raise InputError(f"{run.location} {reason}. Give {flag} one of these names:{choices}")


def describe_counts(inputs: Manifest) -> str:
    defaults = fill_defaults({})
    names = [k for k in COUNTING_SETTINGS if k in inputs and inputs[k] != defaults.get(k)]
    options = " ".join(format_option(name, inputs[name]) for name in names)
    return f"{inputs['vocabulary_size']:,} words, {'imported' if 'imported' in inputs else options}"


def _read_counts_labels(run: Run) -> dict[str, str]:
    records = run.models.read_child_manifests() | run.counts.read_child_manifests()
    return {label: record["counts"] for label, record in records.items()}

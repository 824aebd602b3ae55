"""Load the test sets at a list of paths, with unique names and without duplicates."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from lexwalk.errors import InputError
from lexwalk.evaluation import known_sets
from lexwalk.evaluation.items import AnalogySet, Dataset
from lexwalk.evaluation.known_sets import BATS_RELATION, MEAN_OF_NINE, compute_set_fingerprint
from lexwalk.evaluation.set_files import find_test_files, get_primary_file, read_datasets
from lexwalk.settings.paths import expand_home, list_paths
from lexwalk.store.storage import Location

log = logging.getLogger("lexwalk")


class _Entry(NamedTuple):
    path: Path  # A file, or the root directory of BATS.
    dataset: Dataset  # Its name is the stem of `path`, and the sheet if there are several.
    depth: int = 1  # The number of components of `path` below the searched directory.


def load_datasets(paths: Location | Iterable[Location]) -> list[Dataset]:
    """Read the files in `paths`, and search its directories recursively. Log skipped files."""
    if not (roots := list(map(expand_home, list_paths(paths)))):
        raise InputError("No test sets were specified. Pass a file or directory with --data.")
    # Explicit files come first, so that they take precedence over a copy in a directory.
    files = [get_primary_file(path) for path in roots if not path.is_dir()]
    entries = list(_read_entries(files))
    for directory in filter(Path.is_dir, roots):
        matches = _merge_bats_relations(_read_entries(find_test_files(directory)), directory)
        entries += [e._replace(depth=len(e.path.relative_to(directory).parts)) for e in matches]
    entry_by_fingerprint = _drop_duplicates(entries)
    names = dict(zip(entry_by_fingerprint, _derive_names(entry_by_fingerprint), strict=True))
    # Known sets come first, in the papers' order.
    datasets: dict[str, Dataset] = {}
    for fingerprint, name in known_sets.NAME_BY_FINGERPRINT.items():
        if fingerprint in entry_by_fingerprint and name not in datasets:
            datasets[name] = entry_by_fingerprint.pop(fingerprint).dataset._replace(name=name)
    other_sets = (e.dataset._replace(name=names[key]) for key, e in entry_by_fingerprint.items())
    return [*datasets.values(), *other_sets]


def _read_entries(files: Iterable[Path]) -> Iterator[_Entry]:
    return (_Entry(file, dataset) for file in files for dataset in read_datasets(file))


def _merge_bats_relations(entries: Iterable[_Entry], directory: Path) -> list[_Entry]:
    """BATS is one set with a file per relation, in numbered subdirectories for its categories."""
    other_entries, relations_by_root = [], dict[Path, list[_Entry]]()
    for entry in entries:
        if BATS_RELATION.match(entry.path.name) and isinstance(entry.dataset, AnalogySet):
            parent = entry.path.parent
            is_category = parent != directory and parent.name[:1].isdigit()
            relations_by_root.setdefault(parent.parent if is_category else parent, []).append(entry)
        else:
            other_entries.append(entry)
    for root, relations in relations_by_root.items():
        sets = (entry.dataset for entry in relations if isinstance(entry.dataset, AnalogySet))
        questions = [question for dataset in sets for question in dataset.questions]
        merged_set = AnalogySet(root.resolve().name, questions, has_alternatives=True)
        other_entries.append(_Entry(root, merged_set) if len(relations) > 1 else relations[0])
    return other_entries


def _drop_duplicates(entries: list[_Entry]) -> dict[str, _Entry]:
    """Map each fingerprint to its first entry."""
    unique_entries: dict[str, _Entry] = {}
    duplicates = []
    for entry in entries:
        fingerprint = compute_set_fingerprint(entry.dataset, ignore_case=True)
        # In a custom set, case may be what distinguishes two words.
        if fingerprint not in known_sets.NAME_BY_FINGERPRINT:
            fingerprint = "custom " + compute_set_fingerprint(entry.dataset)
        first = unique_entries.setdefault(fingerprint, entry)
        if (first.path.resolve(), first.dataset.name) != (entry.path.resolve(), entry.dataset.name):
            duplicates.append(f"{_format_source(entry)} (a copy of {_format_source(first)})")
    if duplicates:
        log.warning("Skipped duplicate test sets: %s", ", ".join(duplicates))
    return unique_entries


def _format_source(entry: _Entry) -> str:
    _, separator, sheet = entry.dataset.name.partition("/")
    return f"{entry.path}{separator}{sheet}"


def _derive_names(entries: dict[str, _Entry]) -> list[str]:
    """Each stem, with its directories if it is not unique or resembles a known set's name."""
    reserved = set(map(_simplify_name, [*known_sets.NAME_BY_FINGERPRINT.values(), MEAN_OF_NINE]))
    paths = [(*e.path.parent.resolve().parts, e.dataset.name) for e in entries.values()]
    counts = Counter(path[start:] for path in paths for start in range(len(path)))
    names = []
    for path, entry in zip(paths, entries.values(), strict=True):
        if counts[path] > 1:  # Only the file extension differs.
            names.append(_format_source(entry))
            continue
        lengths = (1, *range(max(2, entry.depth), len(path)), len(path))
        suffixes = (path[-length:] for length in lengths)
        unique_names = (Path(*suffix).as_posix() for suffix in suffixes if counts[suffix] == 1)
        names.append(next(name for name in unique_names if _simplify_name(name) not in reserved))
    return names


def _simplify_name(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())

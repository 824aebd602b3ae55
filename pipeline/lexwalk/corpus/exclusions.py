"""The rules that exclude a corpus file by its path: `--exclude`, hidden files and markers."""

import os
import re
from collections.abc import Iterable

from lexwalk.corpus.diagnostics import IGNORED
from lexwalk.settings.paths import expand_home
from lexwalk.store.run import DESKTOP_FILES

MARKER_NAME = re.compile(
    r"_SUCCESS(\.crc)?|_(common_)?metadata|_(started|committed)_\d+|_temporary|_delta_log"
    r"|_spark_metadata|__MACOSX|__pycache__|.*_\$folder\$"
)
HIDDEN_TOPIC, RUN_TOPIC = IGNORED + "hidden", IGNORED + "Lexwalk runs"
EXCLUDED_TOPIC = IGNORED + "--exclude"


def is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name in DESKTOP_FILES


class Exclusions:
    """A glob matches the last components of a path, or a path from the working directory."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._regexes = {pattern: _compile_glob(pattern) for pattern in patterns}
        self.unmatched_patterns = set(self._regexes)

    def matches(self, path: str, root: str = "") -> bool:
        """Also test the directories of `path` that are below `root`, if there is one."""
        if not self._regexes:
            return False
        parts = _normalize_path(path).split("/")
        depth = _normalize_path(root).count("/") + 1 if root else len(parts) - 1
        paths = ["/".join(parts[: index + 1]) for index in range(depth, len(parts))]
        patterns = {p for p, regex in self._regexes.items() if any(map(regex.match, paths))}
        self.unmatched_patterns -= patterns
        return bool(patterns)


def _normalize_path(path: str) -> str:
    return re.sub(r"^\w+://", "", path).replace(os.sep, "/").strip("/")


def _compile_glob(pattern: str) -> re.Pattern[str]:
    from fsspec.utils import glob_translate

    absolute_path = os.path.abspath(expand_home(pattern))  # noqa: PTH100
    regexes = []
    for path in (pattern.removeprefix("./"), absolute_path):
        # glob_translate rejects ** within a component.
        glob = re.sub(r"(?<=[^/*])\*{2,}|\*{2,}(?=[^/*])|\*{3,}", "*", _normalize_path(path))
        regexes += [glob_translate(glob), re.escape(_normalize_path(path)) + r"\Z"]
    return re.compile(f"(?s:.*/)?(?:{'|'.join(regexes)})")

"""`fetch`: the standard test sets and text8, cached and verified on every use."""

import hashlib
import logging
import os
import shutil
import sys
import tempfile
import zipfile
from itertools import groupby
from pathlib import Path
from posixpath import basename, join
from urllib.parse import unquote

import platformdirs

from lexwalk.errors import InputError, LexwalkError
from lexwalk.evaluation.sources import BATS_DIRECTORY, STANDARD_SETS, TEXT8, TEXT8_MD5, Source
from lexwalk.settings.paths import expand_home
from lexwalk.vectors.atomic_files import replace_atomically

_TIMEOUT_SECONDS = 30
# An offline user with an older cache waits for this timeout at every use.
_OPTIONAL_TIMEOUT_SECONDS = 5


def fetch(name: str) -> Path:
    """The directory of the standard test sets for "eval", or the corpus file for "text8"."""
    if name not in ("eval", "text8"):
        raise InputError(f"There is no download named {name!r}. Use eval or text8.")
    return fetch_standard_sets()[0].parent if name == "eval" else _fetch_text8()


def fetch_standard_sets(include_bats: bool = True) -> list[Path]:
    """Each set's file or directory. An optional set that cannot be fetched is omitted."""
    directory = _get_cache_directory() / "eval"
    offline_hint = "With no network, pass local test sets with --data, or run `lexwalk fetch eval` "
    offline_hint += f"on another machine and copy its files into {directory}."
    sources = (s for s in STANDARD_SETS if include_bats or s.subdirectory != BATS_DIRECTORY)
    paths = []
    for _, group in groupby(sources, lambda source: source.credit):
        first_source, *_ = set_sources = list(group)
        try:
            file, *_ = _download_files(set_sources, directory, offline_hint)
            paths.append(file.parent if first_source.subdirectory else file)
        except LexwalkError as error:
            if not first_source.is_optional:
                raise
            logging.getLogger("lexwalk").warning("Skipped %s. %s", first_source.credit, error)
    return paths


def _fetch_text8() -> Path:
    text_path = _get_cache_directory() / "text8"
    # An intact file is never rewritten, so the runs that use it remain valid.
    if _compute_checksum(text_path, "md5") == TEXT8_MD5:
        return text_path
    offline_hint = f"With no network, copy text8.zip into {text_path.parent} and rerun the command."
    (archive,) = _download_files([TEXT8], text_path.parent, offline_hint)
    # pooch.Unzip is not atomic: SIGKILL would leave a truncated corpus at the final path.
    with zipfile.ZipFile(archive) as zip_file, replace_atomically(text_path) as (stream,):
        shutil.copyfileobj(zip_file.open(text_path.name), stream)
    archive.unlink(missing_ok=True)
    return text_path


def _download_files(sources: list[Source], directory: Path, offline_hint: str) -> list[Path]:
    """`sources` have one credit. Downloads only the files that are missing or corrupt."""
    files = {s: directory / s.subdirectory / unquote(basename(s.url)) for s in sources}
    missing_sources = [s for s in sources if _compute_checksum(files[s], "sha256") != s.sha256]
    if missing_sources:
        print(f"Fetching {sources[0].credit}", file=sys.stderr)
    for source in missing_sources:
        _download_file(source, files[source], offline_hint)
    return list(files.values())


def _download_file(source: Source, file: Path, offline_hint: str) -> None:
    import pooch

    mirror, directory = os.environ.get("LEXWALK_MIRROR"), file.parent
    url = join(mirror, source.subdirectory, basename(source.url)) if mirror else source.url
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        message = f"Cannot cache downloads in {directory}: {error.strerror}"
        raise InputError(f"{message}. Set LEXWALK_CACHE to a writable directory.") from None
    timeout = _OPTIONAL_TIMEOUT_SECONDS if source.is_optional else _TIMEOUT_SECONDS
    downloader = pooch.HTTPDownloader(timeout=timeout, headers={"User-Agent": "lexwalk"})
    try:
        pooch.retrieve(url, f"sha256:{source.sha256}", file.name, directory, downloader=downloader)
    except OSError as error:
        # requests wraps "Connection refused" in three levels of pool and retry exceptions.
        root_cause: BaseException = error
        while cause := root_cause.__cause__ or root_cause.__context__:
            root_cause = cause
        reason = getattr(root_cause, "strerror", None) or root_cause
        raise LexwalkError(f"Cannot download {url}: {reason}. {offline_hint}") from None
    except ValueError:
        message = f"{url} does not have the expected SHA-256, {source.sha256}, so it was discarded"
        hint = f"A proxy or a login page may have replaced the response. {offline_hint}"
        raise LexwalkError(f"{message}. {hint}") from None


def _get_cache_directory() -> Path:
    path = os.environ.get("LEXWALK_CACHE")
    return expand_home(path).resolve() if path else platformdirs.user_cache_path("lexwalk")


def _compute_checksum(file: Path, algorithm: str) -> str | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest()

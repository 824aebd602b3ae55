"""Determines who may read a run, from the inputs of the command that writes to it."""

from collections.abc import Iterable
from pathlib import Path

from lexwalk.api.request import BaseRequest, Request
from lexwalk.store.disk import Disk
from lexwalk.store.permissions import OWNER, Readers, find_readers
from lexwalk.store.run import Run
from lexwalk.store.storage import find_storage


def find_request_readers(run: Run, *requests: BaseRequest) -> Readers:
    """Text from Python has no mode, and may come from a private file, so it is private."""
    text_requests = [request for request in requests if isinstance(request, Request)]
    corpora = [corpus for request in text_requests if (corpus := request.tokens.source)]
    if any(corpus.is_spooled for corpus in corpora):
        return OWNER
    paths = {(file.archive or file).path for corpus in corpora for file in corpus.files}
    paths |= {request.resolve_settings().vocabulary.vocabulary for request in text_requests}
    return find_file_readers(run, paths - {""})


def find_file_readers(run: Run, locations: Iterable[str]) -> Readers:
    """Paths must be resolved. A URL has no mode, so it does not restrict the run."""
    paths = (Path(path) for path in locations if isinstance(find_storage(path)[0], Disk))
    return find_readers(paths, run.root.path)

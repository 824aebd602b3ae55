"""`plan`, which estimates the cost of `train` without running it."""

import uuid
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from lexwalk.api.request import Sources, create_request, drop_none
from lexwalk.errors import InputError
from lexwalk.execution.blas import limit_blas_threads
from lexwalk.execution.cluster import Cluster, ClusterOptions
from lexwalk.methods.registry import DEFAULT_METHOD
from lexwalk.planning.plan import Plan, create_plan
from lexwalk.planning.statistics import estimate_statistics
from lexwalk.store.run import Run
from lexwalk.store.storage import Location

if TYPE_CHECKING:
    from distributed import Client


def plan(
    corpus: Sources | None,
    run: Location | None = None,
    *,
    method: str = DEFAULT_METHOD,
    name: str | None = None,
    overwrite: bool = False,
    client: "Client | None" = None,
    scheduler: str | None = None,
    cluster: Location | None = None,
    workers: int | None = None,
    memory: str | int | None = None,
    progress: bool = True,
    **settings: Any,
) -> Plan:
    """Estimates the cost of `train` from a corpus sample, excluding finished stages of `run`.

    It writes nothing, and starts no cluster. `name`, `overwrite` and `progress` are ignored.
    """
    if settings.get("counts") is not None:
        raise InputError("A plan starts from a corpus or a run's tokens. Omit `counts`.")
    if corpus is None and run is None:
        raise InputError("Name a corpus, or give -o a run that contains its tokens.")
    options = ClusterOptions(client, scheduler, workers, memory, cluster)
    store = Run(uuid.uuid4().hex if run is None else run)  # A run that does not exist is empty.
    request = create_request(corpus, store, method, drop_none(settings), client)
    with ExitStack() as cleanup, limit_blas_threads():
        target, source = Cluster(options, cleanup), request.tokens.source
        target.reserve_client_memory(store.location, *(source.sources if source else ()))
        statistics = estimate_statistics(request.tokens, method, request.overrides)
        free_bytes = None if run is None else store.root.get_free_bytes()
        return create_plan(statistics, target, workers, free_bytes)

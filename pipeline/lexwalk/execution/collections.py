"""Evaluates a user's Dask collection: a bag, an array or a series."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import dask.base
import dask.threaded
from dask.delayed import delayed

from lexwalk.execution.cluster import get_default_client
from lexwalk.store.spool import Spool


def is_collection(value: Any) -> bool:
    return dask.base.is_dask_collection(value) and hasattr(value, "npartitions")


def compute_items(collection: Any, client: Any) -> Iterator[Any]:
    """Load one partition at a time, but compute all together, so that a shuffle runs only once."""
    partitions = list(collection.to_delayed())
    if client := client or get_default_client():
        futures = client.compute(partitions)
        while futures:
            yield from futures.pop(0).result()
        return
    spool = Spool()
    tasks = [delayed(_save_partition)(partition, spool) for partition in partitions]
    # A bag's default scheduler starts processes, which cannot write to the spool.
    scheduler = "threads" if dask.base.get_scheduler() is dask.threaded.get else "synchronous"
    for byte_range in dask.base.compute(*tasks, scheduler=scheduler):
        yield from pickle.loads(spool.read_bytes(byte_range))


def _save_partition(partition: Iterable[Any], spool: Spool) -> range:
    return spool.append_bytes(pickle.dumps(list(partition)))

"""Word embeddings from co-occurrence counts, for corpora larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lexwalk.errors import InputError as InputError
from lexwalk.errors import LexwalkError as LexwalkError

if TYPE_CHECKING:  # `as` marks a name as exported, since type checkers cannot evaluate `__all__`.
    from lexwalk.api.cleanup import clean as clean
    from lexwalk.api.cleanup import share as share
    from lexwalk.api.cleanup import stages as stages
    from lexwalk.api.documents import DocumentVectorizer as DocumentVectorizer
    from lexwalk.api.exchange import export_counts as export_counts
    from lexwalk.api.exchange import import_counts as import_counts
    from lexwalk.api.fetching import fetch as fetch
    from lexwalk.api.planning import plan as plan
    from lexwalk.api.status import status as status
    from lexwalk.api.status import stop as stop
    from lexwalk.api.training import count as count
    from lexwalk.api.training import load_counts as load_counts
    from lexwalk.api.training import train as train
    from lexwalk.api.vectors import evaluate as evaluate
    from lexwalk.api.vectors import export as export
    from lexwalk.api.vectors import load as load
    from lexwalk.report.writing import write_report as write_report
    from lexwalk.workflow.running import run_workflow as run_workflow

    __version__: str

_MODULES = {
    "api.training": ("count", "load_counts", "train"),
    "api.documents": ("DocumentVectorizer",),
    "api.exchange": ("export_counts", "import_counts"),
    "api.fetching": ("fetch",),
    "api.planning": ("plan",),
    "api.cleanup": ("clean", "share", "stages"),
    "api.vectors": ("evaluate", "export", "load"),
    "api.status": ("status", "stop"),
    "report.writing": ("write_report",),
    "workflow.running": ("run_workflow",),
}
__all__ = ["InputError", "LexwalkError", *(name for names in _MODULES.values() for name in names)]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that reading vectors does not load Dask and Numba."""
    if name == "__version__":
        return import_module("importlib.metadata").version("lexwalk")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"lexwalk.{module}"), name)
    raise AttributeError(f"module 'lexwalk' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)

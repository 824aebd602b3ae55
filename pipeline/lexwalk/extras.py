"""The libraries that only some features need, by their extra in `pyproject.toml`."""

from importlib.util import find_spec

from lexwalk.errors import InputError

EXTRAS = {
    "cluster": ("cryptography", "dask-jobqueue"),
    "gensim": ("gensim",),
    "report": ("dask-ml", "jinja2", "matplotlib"),
    "s3": ("s3fs",),
}


def require_extra(extra: str, feature: str) -> None:
    """The error lists the libraries, since pip would look `lexwalk[extra]` up in a registry."""
    if packages := [name for name in EXTRAS[extra] if not find_spec(name.replace("-", "_"))]:
        hint = f"In Lexwalk's Python environment, run: pip install {' '.join(packages)}"
        raise InputError(f"{feature} needs Lexwalk's {extra} extra. {hint}")

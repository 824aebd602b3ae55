"""User functions, named as MODULE:FUNCTION and identified by a checksum."""

import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from itertools import product
from typing import Any, Self

from lexwalk.errors import InputError
from lexwalk.settings.dependencies import compute_source_checksum, import_function

# (joint, word, context) probabilities. Prime denominators keep outputs off rounding ties.
_MARGINALS = enumerate(product((1 / 19, 1 / 317, 1 / 5591, 1 / 146407), repeat=2))
ASSOCIATION_SAMPLE = [(p * q * (2 * i + 1) ** 2 / 61, p, q) for i, (p, q) in _MARGINALS]
_latest_checksums: dict[str, str] = {}


@dataclass(frozen=True)
class UserFunction:
    name: str
    checksum: str  # The checksum that enters stage keys.

    @classmethod
    def find(cls, name: str) -> Self:
        checksum = _latest_checksums[name] = cls._compute_checksum(name)
        return cls(name, checksum)

    def verify(self) -> None:
        """Raise unless this process computes the same checksum."""
        if self.find(self.name) != self:
            subject = f"{self.name}, of a file that it depends on, or of its run-time state"
            hint = "Use the same on the client and on every worker."
            raise InputError(f"A worker has another version of {subject}. {hint}")

    def load(self) -> Callable[..., Any]:
        """Verify only once per process, because every task calls this."""
        if _latest_checksums.get(self.name) != self.checksum:
            self.verify()
        return import_function(self.name)[0]

    _compute_checksum = staticmethod(compute_source_checksum)


class _Association(UserFunction):
    """The checksum also covers the output on a sample, and thereby state set at run time."""

    @staticmethod
    def _compute_checksum(name: str) -> str:
        checksum, (function, _) = compute_source_checksum(name), import_function(name)
        output = _format_sample_output(function)
        is_deterministic = output == _format_sample_output(function)
        return f"{checksum}-{zlib.crc32(output.encode())}" if is_deterministic else checksum


def find_association(name: str) -> UserFunction:
    return _Association.find(name)


def _format_sample_output(function: Callable[..., Any]) -> str:
    """Round to 4 significant digits, because the last bits of a logarithm vary between CPUs."""
    np = import_module("numpy")  # Deferred, so that --help does not load it.
    try:
        with np.errstate(all="ignore"):
            values = np.asarray(function(*np.array(ASSOCIATION_SAMPLE).T.copy()), float)
    except Exception as error:  # The stage reports the failure, if real cells cause it too.
        return type(error).__name__
    return " ".join(f"{value:.3e}" for value in values.flat)


def get_function_name(function: Callable[..., Any]) -> str:
    """Return the MODULE:FUNCTION by which another process imports `function`."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
    if getattr(sys.modules.get(module), name, None) is not function:
        hint = "Define it at the top level of a module."
        raise InputError(f"Workers cannot import {function!r}. {hint}")
    return f"{module}:{name}"

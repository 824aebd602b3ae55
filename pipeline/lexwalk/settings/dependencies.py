"""The checksum of the source and data files that a user's function depends on."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module, util
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from lexwalk.errors import InputError

_READ_CALL = re.compile(r"open|read|load|dict|file|model", re.IGNORECASE)
_WRITE_CALL = re.compile(r"write|save|dump|(?<![a-z])log|Handler|basicConfig")
_WRITE_MODE = re.compile(r"[wax][bt+]*")
_initial_checksums: dict[str, str] = {}


def import_function(name: str) -> tuple[Callable[..., Any], ModuleType]:
    module_name, _, function_name = name.partition(":")
    try:
        module = import_module(module_name)
        Path(str(module.__file__)).stat()
        return getattr(module, function_name), module
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"Cannot load {name!r} as MODULE:FUNCTION from a file: {error}.") from None


def compute_source_checksum(name: str) -> str:
    """Hash the module of MODULE:FUNCTION, the modules that it imports and the files that they read.

    The user's modules are followed to any depth, installed ones are not. Stored runs are matched
    by the result, so it must stay the same for unchanged files.
    """
    _, module = import_function(name)
    root = Path(str(module.__file__))
    checksums, stack = {"": _hash_file(str(root), module)}, [(root, module.__package__)]
    while stack:
        path, package = stack.pop()
        try:
            tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError):  # An extension module, or one that was never imported.
            continue
        if module.__name__ != "__main__" or path != root:  # A script also reads corpus and results.
            for literal, file in _find_input_files(tree, path.parent):
                checksums[f"{path.name} {literal}"] = _hash_file(file)
        for spec in _find_imports(tree, package):
            if spec.name in checksums or not spec.origin:
                continue
            if _is_installed(spec):
                checksums[spec.name] = _hash_file(spec.origin)
            else:
                checksums[spec.name] = _hash_file(spec.origin, sys.modules.get(spec.name))
                stack.append((Path(spec.origin), spec.parent))
    return hashlib.sha256(repr(sorted(checksums.items())).encode()).hexdigest()[:16]


def _hash_file(path: str, module: ModuleType | None = None) -> str:
    """Reject a modified file, because this process keeps using the version that it loaded."""
    content = Path(path).read_bytes()
    checksum = hashlib.sha256(content).hexdigest()[:16]
    is_stale = path not in _initial_checksums and module and _is_stale(module, content, path)
    if is_stale or _initial_checksums.setdefault(path, checksum) != checksum:
        hint = "Restart Python, and any Dask workers."
        raise InputError(f"{path} has changed since Python imported it. {hint}")
    return checksum


def _is_stale(module: ModuleType, source: bytes, path: str) -> bool:
    """Detect an edit between the import of `module` and the first checksum of its file."""
    if type(getattr(module, "__loader__", None)) is not SourceFileLoader:
        return False  # Other loaders may rewrite the code.
    try:
        code_objects = [compile(source, path, "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return True
    for code in code_objects:  # The list grows, because generic functions are nested code objects.
        code_objects += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    codes = {name: f.__code__ for name, f in vars(module).items() if type(f) is FunctionType}
    local_codes = (c for name, c in codes.items() if (c.co_filename, c.co_qualname) == (path, name))
    return any(code not in code_objects for code in local_codes)


def _find_imports(tree: ast.Module, package: str | None) -> Iterator[ModuleSpec]:
    names, packages = [], set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
            # `import a.b` also binds the package `a`.
            packages |= {a.name[:i] for a in node.names for i, c in enumerate(a.name) if c == "."}
        elif isinstance(node, ast.ImportFrom):
            parent = "." * node.level + (node.module or "")
            names += [parent, *(parent + "." * bool(node.module) + a.name for a in node.names)]
    for name in (*names, *packages):
        if name.partition(".")[0] not in (*sys.stdlib_module_names, "lexwalk"):
            with suppress(ImportError, ValueError, AttributeError):  # Not every name is a module.
                spec = util.find_spec(name, package)
                if spec and spec.has_location and (name in names or not _is_installed(spec)):
                    yield spec


def _is_installed(spec: ModuleSpec) -> bool:
    return bool({"site-packages", "dist-packages"} & set(Path(str(spec.origin)).parts))


def _find_input_files(tree: ast.Module, directory: Path) -> Iterator[tuple[str, str]]:
    """Yield (literal, path) for files passed to a read call, directly or through a variable."""
    constants: dict[str, set[str]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Name):
                    constants.setdefault(target.id, set()).update(_find_strings(node.value, {}))
    inputs, outputs = set[str](), set[str]()
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        callee = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        arguments = (*call.args, *(keyword.value for keyword in call.keywords))
        modes = (_WRITE_MODE.fullmatch(str(getattr(node, "value", ""))) for node in arguments)
        if (callee == "open" and any(modes)) or _WRITE_CALL.search(callee):
            outputs.update(_find_strings(call, constants))
        elif _READ_CALL.search(" ".join([callee, *(k.arg or "" for k in call.keywords)])):
            inputs.update(_find_strings(call, constants))
    for literal in inputs - outputs:
        candidates = Path(literal).absolute(), directory / literal
        if path := next(filter(os.path.isfile, candidates), None):  # Path.is_file may raise.
            yield literal, str(path)


def _find_strings(tree: ast.AST, constants: dict[str, set[str]]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.Name):
            yield from constants.get(node.id, ())

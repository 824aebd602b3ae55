"""Lists in a table's cells, as pandas writes a column of Python lists or NumPy arrays."""

import ast
import json
import re
from contextlib import suppress

_ESCAPE = r"""\\[\\'"bfnrtxuU]"""
_NUMBER = r"-?\d++(?:\.\d*+)?(?:e[+-]?\d++)?"
_SCALAR = rf"""'(?:[^'\\]++|{_ESCAPE})*+'|"(?:[^"\\]++|{_ESCAPE})*+"|{_NUMBER}|None|null"""
_ITEM = re.compile(rf"(?:np\.\w+\()?({_SCALAR}|\.\.\.)\)?")
_LIST = re.compile(rf"\[\s*+(?:{_ITEM.pattern}(?:,\s*+|\s++|(?=\])))*+\]")


def parse_list(cell: str) -> list[object] | None:
    """Return None if `cell` is not a flat list. NumPy's abbreviation `...` becomes Ellipsis."""
    if not _LIST.fullmatch(cell := cell.strip()):
        return None
    with suppress(ValueError):
        return json.loads(cell)
    # NumPy omits the commas, and Python would concatenate the adjacent strings.
    literals = ("None" if item == "null" else item for item in _ITEM.findall(cell))
    with suppress(ValueError, SyntaxError):
        return [_parse_scalar(literal) for literal in literals]
    return None


def _parse_scalar(literal: str) -> object:
    if literal[0] in "'\"" and "\\" not in literal:
        return literal[1:-1]
    return literal if literal.lstrip("-").isdecimal() else ast.literal_eval(literal)

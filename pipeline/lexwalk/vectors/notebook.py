"""HTML tables that notebooks display instead of an object's repr."""

from collections.abc import Iterable, Sequence
from html import escape

PREVIEW_WORD_COUNT = 8


def format_html_table(
    caption: str, header: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str] = ()
) -> str:
    """Words come from a corpus, so they must not be rendered as HTML or TeX."""
    head = "".join(f"<th>{escape(cell)}</th>" for cell in header)
    lines = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    footer = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(caption)}</b></p>'
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{footer}</div>"
    )

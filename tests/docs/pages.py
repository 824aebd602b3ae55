"""Parse the manual's pages into code blocks, sections, anchors and links."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "cluster/*.md", "workflows/*.md")
    for path in ROOT.glob(pattern)
)


@dataclass(frozen=True)
class CodeBlock:
    language: str
    text: str
    location: str

    @property
    def file_name(self):
        """The file name in a first line such as `# study.yaml`, or None."""
        match = re.match(r"# (\w+\.(?:py|yaml))\b", self.text)
        return match and match[1]


def read_page(page):
    return (ROOT / page).read_text("utf-8")


@cache
def _parse_page(page):
    return MarkdownIt().enable("table").parse(read_page(page))


def get_code_blocks(page):
    fences = (token for token in _parse_page(page) if token.type == "fence")
    return [CodeBlock(fence.info, fence.content, f"{page}:{fence.map[0] + 1}") for fence in fences]


def get_links(page):
    children = (child for token in _parse_page(page) for child in token.children or ())
    return [
        target for child in children if (target := child.attrGet("href") or child.attrGet("src"))
    ]


def get_anchors(page):
    """Return the anchors that GitHub generates from the headings of `page`."""
    tokens = _parse_page(page)
    headings = (tokens[i + 1] for i, token in enumerate(tokens) if token.type == "heading_open")
    titles = ("".join(child.content for child in heading.children) for heading in headings)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def get_section(page, title):
    """Return the text of `page` between the heading `title` and the next heading."""
    match = re.search(rf"^#+ {re.escape(title)}\n(.*?)(?=^##|\Z)", read_page(page), re.M | re.S)
    assert match, f"{page} has no section {title}"
    return match[1]

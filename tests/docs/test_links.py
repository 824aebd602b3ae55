from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, get_anchors, get_links


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_and_anchors_resolve(page):
    broken_links = []
    for link in map(urlsplit, get_links(page)):
        target = (ROOT / page).parent / unquote(link.path) if link.path else ROOT / page
        if not link.scheme and not (
            target.exists() and (not link.fragment or unquote(link.fragment) in get_anchors(target))
        ):
            broken_links.append(link.geturl())
    assert not broken_links

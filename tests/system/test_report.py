"""The report in Chromium, with no network, from words and paths that look like markup."""

import json
import re

from playwright.sync_api import expect

import lexwalk
from tests.support import generate_topical_text
from tests.system.test_page import MARKUP, page  # noqa: F401
from tests.workflow.support import write_test_sets, write_workflow

PREFIXES = ["</svg><b>", "$\\x$", "=1+", "&amp;", "]]><!--", "日本", "\x1b", "_"]


def inject_markup(text):
    return re.sub(r"t(\d)w", lambda topic: PREFIXES[int(topic[1])] + "w", text)


def test_report_opens_offline_and_escapes_markup(page, tmp_path):  # noqa: F811
    corpus = tmp_path / f"{MARKUP}.txt"
    corpus.write_text(inject_markup(generate_topical_text()))
    data_directory = write_test_sets(tmp_path / "sets")
    pairs = inject_markup((data_directory / "topics.txt").read_text())
    (data_directory / f"$\\frac$ {MARKUP}.txt").write_text(pairs)
    text = f"""
    title: {json.dumps(MARKUP)}
    data: sets
    settings: {{tokenizer: whitespace}}
    models: {{method: walk, dim: [8, 10, 12]}}
    report: {{clusters: 8}}
    """
    report = lexwalk.run_workflow(write_workflow(tmp_path, text), corpus, tmp_path / "run").report
    requests, console_messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))
    page.context.set_offline(True)
    page.goto(f"file://{report}")

    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#models")).to_contain_text(MARKUP)
    expect(page.locator("#figure-sweep-dim svg")).to_contain_text(f"$\\frac$ {MARKUP}")
    for prefix in PREFIXES:
        expect(page.locator("#figure-map svg")).to_contain_text(
            prefix.replace("\x1b", "\\x1b") + "w"
        )
    assert page.locator("img, script, figure b").count() == 0
    assert all(svg.bounding_box()["height"] > 100 for svg in page.locator("figure > svg").all())
    assert [url for url in requests if not url.startswith("data:")] == [f"file://{report}"]
    assert not console_messages

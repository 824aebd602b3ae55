"""The /lexwalk page in Chromium."""

import operator
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import lexwalk
from tests.processes import ENDLESS_JOB, TIMEOUT_SECONDS, wait_until

MARKUP = "<img src=x onerror=document.body.remove()>"
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS
        )
        yield browser.new_page()
        browser.close()


@pytest.mark.parametrize("is_external", [False, True], ids=["embedded", "external"])
def test_page_shows_live_progress(processes, page, corpus, tmp_path, is_external):
    run, cluster_flags = tmp_path / MARKUP, []
    if is_external:
        cluster_flags = [
            "--scheduler",
            processes.start_scheduler("--dashboard-prefix", "team").address,
        ]
        processes.start_workers(cluster_flags[1], 2)
    command = processes.start_lexwalk("train", corpus, "-o", run, *ENDLESS_JOB, *cluster_flags)
    dashboard_url = command.wait_for_output(r"Dashboard: (\S+)")[1]
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(dashboard_url)

    expect(page.locator(".stage", has_text="counts")).to_contain_text("100%")
    training_row = page.locator(".stage", has_text="als")
    expect(training_row).to_contain_text(re.compile(r"sweeps/s.*left"))

    def read_progress():
        percent = training_row.get_by_role("progressbar").get_attribute("aria-valuenow")
        return int(percent), len(page.locator("polyline").get_attribute("points").split())

    initial_progress = read_progress()
    wait_until(lambda: all(map(operator.gt, read_progress(), initial_progress)))
    expect(page.locator(".badge")).to_have_text("running")
    expect(page.locator(".worker")).to_have_count(2 if is_external else 1)
    expect(page.locator(".worker").first).to_contain_text(re.compile(r"\d+ MB of \d"))
    expect(page.locator(".run")).to_contain_text(MARKUP)
    assert not page.locator("img").count()

    assert lexwalk.stop(run)
    if is_external:
        expect(page.locator(".badge")).to_have_text("stopped")
    else:
        expect(page.get_by_role("alert")).to_be_visible()
    assert all(url.startswith(dashboard_url) for url in requests)
    assert not errors

"""User workflows on the demo data."""

import csv
import re

import pytest
from playwright.sync_api import expect


def find_link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def test_overview_links_to_failure_cause(page):
    find_link(page, "Failed runs").click()
    expect(page.locator(".runs tbody tr")).to_have_count(1)
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    failure_section = page.get_by_role("region", name="Why it failed")
    expect(failure_section).to_contain_text(
        page.request.get("/api/runs/last-failed").json()["reason"]
    )
    failure_section.get_by_role("link").last.click()
    expect(page.locator(".step:target")).to_contain_text("Status 400")
    # Every request repeats the history, but the page renders it once.
    expect(page.locator(".block.system")).to_have_count(1)

    page.locator(".step:target").get_by_role("link", name="Inspect").click()
    expect(page.locator(".block:has(.badge.new)")).to_have_class("block result")
    find_link(page, "Parent").click()
    annotation = page.locator(".block.system .annotation")
    expect(annotation).to_have_text(re.compile(r"\d tokens · \$0\.\d+"))
    find_link(page, "Request").click()
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").startswith("curl ")


def test_playback_renders_reply_incrementally(page):
    page.goto("/runs/last-failed")
    step_count = page.locator(".step").count()
    find_link(page, "Play back").click()
    reply = page.locator("[data-frames] .text")
    full_text = "".join(reply.all_text_contents())
    set_value_script = "(el, value) => { el.value = value; el.dispatchEvent(new Event('input')) }"
    lengths = []
    for percent in range(0, 100, 3):
        page.get_by_label("Position").evaluate(set_value_script, 1 + percent / 100)
        lengths.append(len("".join(reply.all_text_contents())))
    assert lengths == sorted(lengths) and len(set(lengths)) > 3
    assert (lengths[0], lengths[-1]) == (0, len(full_text))

    page.get_by_label("Speed").select_option("16")
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#step-view .step-message").first).to_contain_text("Status 400")
    expect(page.get_by_role("button", name="Play")).to_be_visible()
    page.keyboard.press("ArrowLeft")
    expect(page).to_have_url(re.compile(f"step={step_count - 1}$"))


def test_filters_and_step_navigation_work_without_javascript(no_script_page):
    no_script_page.goto("/runs")
    no_script_page.get_by_label("Outcome").select_option("failed")
    no_script_page.get_by_role("button", name="Apply").click()
    no_script_page.locator(".runs a").click()
    find_link(no_script_page, "Play back").click()
    find_link(no_script_page, "Next").click()
    expect(no_script_page.locator("#step-view .ordinal")).to_have_text("2")


def test_search_links_to_matching_step(page):
    run = page.request.get("/api/runs/last-failed").json()
    [word, *_] = run["exchanges"][0]["tool_calls"][0]["arguments"].values()
    page.keyboard.press("/")
    page.keyboard.type(f"{word.lower()}\n")
    expect(page.locator("mark").first).to_have_text(word)
    page.get_by_label("Outcome").select_option("failed")
    expect(page).to_have_url(re.compile("outcome=failed"))
    page.locator(".runs a").click()
    expect(page.locator("h1")).to_have_text(run["title"])

    page.goto("/runs")
    page.get_by_label("Search prompts and results").fill("xylophone")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("No runs match")


def test_comparison_expands_first_divergence(page):
    page.goto("/runs/last-failed")
    find_link(page, "Compare").click()
    page.locator("a.list-row").first.click()
    first_divergence = page.locator(".pair[open]")
    expect(first_divergence).to_contain_text("First difference")
    expect(first_divergence.locator(".diff .added").first).to_be_visible()

    page.goto("/compare?a=last&b=last")
    expect(page.locator("main")).to_contain_text("The runs do not diverge")


def test_cost_table_sorts_exports_csv_and_links_to_tool_page(page):
    bill = page.request.get("/api/costs").json()
    find_link(page, "Tools").click()
    first_row_header = page.locator(".costs tbody th").first
    expect(first_row_header).to_have_text("order_history")
    find_link(page, "Calls").click()
    expect(first_row_header).to_have_text(max(bill, key=lambda row: row["calls"])["key"])
    with page.expect_download() as download:
        find_link(page, "Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    costs = {row["tool"]: float(row["cost_usd"]) for row in rows}
    assert costs == {row["key"]: row["cost_usd"] for row in bill}

    find_link(page, "order_history").click()
    expect(page.locator("main")).to_contain_text("Limiting results to")
    expect(page.locator("main")).to_contain_text("Lists every order of an account")


def test_run_can_be_downloaded_and_replayed(page, tmp_path):
    page.goto("/runs/last-failed")
    step_count = page.locator(".step").count()
    page.locator("summary", has_text="Download").click()
    for name in ["Cassette", "HTML"]:
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        download.value.save_as(tmp_path / f"{name}.html")
    cassette = page.request.get(f"/api/cassette?run={download.value.suggested_filename[4:-5]}")
    assert (tmp_path / "Cassette.html").read_text() == cassette.text()

    page.locator("summary", has_text="Replay").click()
    page.get_by_role("button", name="Start a replay URL").click()
    base_url = page.locator("main code").inner_text().removesuffix("/NAME")
    assert page.request.get(f"{base_url}/replay/turns").ok

    page.goto("about:blank")
    page.set_content((tmp_path / "HTML.html").read_text())
    expect(page.locator(".step")).to_have_count(step_count)
    expect(page.locator(".failure-summary")).to_have_css("display", "flex")
    expect(page.locator("[href]:not([href^='#']), [src], form")).to_have_count(0)


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/runs",
        "/tools",
        "/tools/order_history",
        "/findings",
        "/status",
        "/runs/last-failed",
        "/runs/last-failed/play",
        "/compare?a=last&b=last-failed",
    ],
)
def test_page_has_no_horizontal_overflow_on_mobile(mobile_page, path):
    assert mobile_page.goto(path).ok
    assert mobile_page.evaluate("document.documentElement.scrollWidth") == 375

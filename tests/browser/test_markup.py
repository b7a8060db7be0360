"""Every recorded field contains HTML markup, which every page must escape."""

import csv
import os
from urllib.parse import parse_qs, urlencode, urlsplit

from playwright.sync_api import expect

MARKUP = os.environ["MARKUP"]
INJECTED_SELECTOR = (
    "img, iframe, .planted, [onerror], [href^='javascript'], main script, main [style]"
)
DOWNLOAD_SUFFIXES = (".csv", "/cassette", "/saved")
RESOLVE_LINKS_SCRIPT = "links => links.map(a => new URL(a.getAttribute('href'), location).href)"


def test_markup_is_escaped_on_every_reachable_page(page):
    queue = ["/", "/runs?" + urlencode({"q": MARKUP}), "/tools?" + urlencode({"app": MARKUP})]
    visited_views, sections_with_markup = set(), set()
    while queue:
        url = urlsplit(queue.pop())
        query = parse_qs(url.query)
        view = (url.path, *(str(query.get(name)) for name in ["view", "by", "q"]))
        view += ("b" in query,)
        if (
            view in visited_views
            or url.path.endswith(DOWNLOAD_SUFFIXES)
            or url.query == "view=items"
        ):
            continue
        visited_views.add(view)
        print(url.geturl())
        assert page.goto(url.geturl()).ok, url
        assert page.locator(INJECTED_SELECTOR).count() == 0, url
        if MARKUP in page.locator("body").text_content():
            sections_with_markup.add(url.path.split("/")[1])
        links = page.eval_on_selector_all("main a[href]:not(.markdown a)", RESOLVE_LINKS_SCRIPT)
        queue += [link for link in links if "since=" not in link or "since=7d" in link]
    assert sections_with_markup >= {"", "runs", "tools", "exchanges", "compare", "findings"}

    page.goto("about:blank")
    page.set_content(page.request.get("/runs/last-failed/saved").text())
    expect(page.locator("h1")).to_contain_text(MARKUP)
    assert page.locator(INJECTED_SELECTOR).count() == 0


def test_csv_export_escapes_formulas(page):
    rows = list(csv.reader(page.request.get("/tools.csv").text().splitlines()))
    assert f"'={MARKUP}" in [row[0] for row in rows]

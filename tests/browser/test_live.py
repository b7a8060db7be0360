"""Live updates of an initially empty dashboard."""

from playwright.sync_api import expect


def test_new_runs_appear_without_manual_reload(page):
    proxy_url = page.locator(".command", has_text="export").inner_text().split()[1].split("=")[1]

    def send_prompt(prompt):
        messages = [{"role": "user", "content": prompt}]
        body = {"model": "claude-sonnet-5-5", "max_tokens": 99, "messages": messages}
        assert page.request.post(f"{proxy_url}/v1/messages", data=body).ok

    send_prompt("Is anybody there?")
    expect(page.locator("h1")).to_have_text("Overview")
    page.goto("/runs")
    send_prompt("And now?")
    expect(page.locator(".runs a")).to_have_text(["And now?", "Is anybody there?"])

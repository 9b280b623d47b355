"""The chat page in headless Chromium: on the real model, and on scripted answers."""

import json
import re
import shutil

import pytest
from conftest import SMOLLM2, TINY, serving
from playwright.sync_api import expect, sync_playwright
from wire import figures, wait_until

expect.set_options(timeout=60_000)

MARKDOWN = """# Title
Some **bold *and* plain**, `a < b`, snake_case_name, 2 * 3 * 4 and [a link](https://example.org/a_(b)).

3. three
   - inner
4. four

| left | right |
| --- | --: |
| `a\\|b` | 2 |

> quoted

```python
if a:
    print("**<b>**")
"""
MARKUP = '<img src=x onerror="document.title=1"> <script>document.title=1</script> [x](javascript:void(0)) &amp;'


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(found, None))


@pytest.fixture(scope="module")
def tiny():
    with serving(TINY, "--alias", "<i>tiny</i>") as (url, _):
        yield url


@pytest.fixture
def page(browser):
    """Fails a test in which a script fails, breaks the page's policy, or asks another host."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def finished(page, count):
    expect(page.locator("article:not([aria-busy])")).to_have_count(count)
    return page.locator("article").last


def script(page, *chunks):
    events = "".join(f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk)}\n\n" for chunk in chunks)
    page.route("**/chat/completions", lambda route: route.fulfill(body=events, content_type="text/event-stream"))


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def usage(turn):
    return [int(turn.locator(part).inner_text().split()[0]) for part in [".reused", ".computed"]]


def test_a_chat_with_edit_and_regenerate(page):
    sent = []
    page.on("request", lambda request: request.post_data and sent.append(request.post_data_json["messages"]))
    with serving(SMOLLM2, "--temperature", "0", "--context", "256") as (url, _):
        page.goto(url)
        send(page, "What is the capital of France?")
        first = finished(page, 1)
        expect(first.locator(".answer")).to_contain_text("Paris")
        expect(first.locator(".speed")).to_have_text(re.compile(r"[\d.]+ tokens/s"))
        reused, prompt = usage(first)
        assert reused == 0

        send(page, "What is the capital of Italy?")
        second = finished(page, 2)
        reused, computed = usage(second)
        assert reused > prompt
        whole, part = (second.locator(name).bounding_box()["width"] for name in [".bar", ".bar span"])
        assert part / whole == pytest.approx(reused / (reused + computed), abs=0.01)

        button(second, "Regenerate").click()
        assert usage(finished(page, 2)) == [reused + computed, 0]
        assert sent[2] == sent[1] and [m["role"] for m in sent[2]] == ["user", "assistant", "user"]

        button(page, "Edit").first.click()
        page.get_by_label("Edited message").first.fill("What is the capital of Spain?")
        page.keyboard.press("Enter")
        expect(finished(page, 1).locator(".answer")).to_contain_text("Madrid")
        assert sent[3] == [{"role": "user", "content": "What is the capital of Spain?"}]

        button(page, "New chat").click()
        expect(page.get_by_text("Ask something")).to_be_visible()


def test_text_shows_as_it_streams_and_stop_cancels_it(page):
    with serving(SMOLLM2, "--logit-bias", "2=-inf", "--temperature", "0") as (url, _):
        page.goto(url)
        send(page, "What is the capital of France?")
        expect(page.locator("[aria-busy] .answer")).to_contain_text("Paris")
        button(page, "Stop").click()
        expect(finished(page, 1)).to_contain_text(re.compile("Paris.*Stopped", re.DOTALL))
        expect(button(page, "Send")).to_be_visible()
        wait_until(lambda: figures(url).get('requests_total{outcome="cancelled"}') == 1)


def test_markdown_is_rendered_and_reasoning_folded(page, tiny):
    script(page, delta(reasoning_content="Let me *think*."), *(delta(content=char) for char in MARKDOWN), "[DONE]")
    page.goto(tiny)
    send(page, "Show me")
    turn = finished(page, 1)
    for selector, texts in {
        "h2": ["Title"],
        "strong": ["bold and plain"],
        "em": ["and"],
        "p > code": ["a < b"],
        'a[href="https://example.org/a_(b)"][rel~=noopener]': ["a link"],
        'ol[start="3"] > li > p': ["three", "four"],
        "ol ul li": ["inner"],
        "th": ["left", "right"],
        "td": ["a|b", "2"],
        "blockquote": ["quoted"],
        "pre": ['if a:\n    print("**<b>**")\n'],
    }.items():
        assert turn.locator(f".answer {selector}").all_text_contents() == texts
    expect(turn.locator(".reasoning em")).to_be_hidden()
    turn.get_by_text("Reasoning").click()
    expect(turn.locator(".reasoning em")).to_be_visible()


def test_text_stays_text(page, tiny):
    nested = "\n\n".join(["> " * 5000 + "deep", "- " * 5000 + "deep", "*a " * 2000, "![image](https://example.org/i)"])
    script(page, delta(reasoning_content=MARKUP), delta(content=f"{MARKUP}\n\n{nested}"), "[DONE]")
    assert "default-src 'none'" in page.goto(tiny).headers["content-security-policy"]
    send(page, MARKUP)
    turn = finished(page, 1)
    for part in [".question p", ".reasoning", ".answer > p"]:
        assert turn.locator(part).first.text_content() == MARKUP
    assert turn.locator("img, script").count() == 0 and turn.locator("a").all_text_contents() == ["image"]
    assert page.locator("#model").inner_text() == "<i>tiny</i>" and page.title() == "reprise"


def test_failures_are_shown_and_the_chat_goes_on(page, tiny):
    page.goto(tiny)
    send(page, "long " * 3000)
    expect(finished(page, 1).get_by_role("alert")).to_contain_text("maximum context length")
    send(page, "short")
    expect(finished(page, 2).locator(".usage")).to_be_visible()
    script(page, delta(content="half"))
    send(page, "again")
    expect(finished(page, 3).get_by_role("alert")).to_contain_text("connection was lost")


def test_a_key_is_asked_for_until_it_is_right(page):
    with serving(TINY, "--api-key", "right", "--alias", "guarded", "--context", "64") as (url, _):
        page.goto(url)
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_text("The server refused that key.")).to_be_visible()
        page.get_by_label("API key").fill("right")
        page.keyboard.press("Enter")
        expect(page.locator("#model")).to_have_text("guarded")
        page.reload()
        send(page, "hi")
        expect(finished(page, 1).locator(".usage")).to_be_visible()


def test_a_narrow_screen_does_not_scroll_sideways(page, tiny):
    script(page, delta(content=f"{'w' * 200}\n\n|{'cell|' * 30}\n|{'-|' * 30}\n\n```\n{'x' * 200}"), "[DONE]")
    page.set_viewport_size({"width": 320, "height": 600})
    page.goto(tiny)
    send(page, "y" * 200)
    finished(page, 1)
    for part in ["html", "main"]:
        assert page.locator(part).evaluate("node => node.scrollWidth") <= 320

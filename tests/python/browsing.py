"""Someone who uses the chat page in headless Chromium. conftest.py makes the fixtures known."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(found, None))


@pytest.fixture
def profile(browser, request):
    """Tabs that share a store. It fails a test in which a script fails, breaks the policy, or asks another host."""
    context, faults = browser.new_context(**getattr(request, "param", {})), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    context.on("request", lambda sent: re.match(r"(blob:)?http://127\.0\.0\.1:", sent.url) or faults.append(sent.url))
    yield context
    context.close()
    assert not faults


@pytest.fixture
def page(profile):
    return profile.new_page()


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def box(page):
    return page.get_by_label("Message", exact=True)


def send(page, text):
    box(page).fill(text)
    page.keyboard.press("Enter")


def finished(page, count):
    """The last of so many turns."""
    expect(page.locator("article:not([aria-busy])")).to_have_count(count)
    return page.locator("article").last


def ask(page, text):
    count = page.locator("article").count()
    send(page, text)
    return finished(page, count + 1)


def shows_questions(page, *texts):
    expect(page.locator(".question > p")).to_have_text(list(texts))


def recorded(page):
    """A list that gets the body of each request for an answer."""
    bodies = []
    page.on("request", lambda sent: sent.url.endswith("/completions") and bodies.append(sent.post_data_json))
    return bodies


def dictate(page, text, **fields):
    """Has the real model write `text`, by adding a grammar to the page's requests."""
    added = {"grammar": f"root ::= {json.dumps(text, ensure_ascii=False)}", "max_tokens": -1} | fields
    page.route("**/completions", lambda route: route.continue_(post_data=route.request.post_data_json | added))


def stored(page, store):
    """The records in one of the page's stores, once all that it has begun to write is written."""
    script = """store => new Promise(done => indexedDB.open("reprise").onsuccess = ({ target: { result } }) => {
        result.transaction(store).objectStore(store).getAll().onsuccess = ({ target }) => done(target.result);
        result.close();
    })"""
    return page.evaluate(script, store)


def export_file(turns, title="Imported", chat="a"):
    """The file of a chat without branches, from its pairs of a question and an answer."""
    texts = [text for turn in turns for text in turn]
    messages = [
        {"id": str(n), "parent": str(n - 1) if n else "root", "role": role, "created": n, "content": text}
        for n, (role, text) in enumerate(zip(["user", "assistant"] * len(turns), texts))
    ]
    chats = [{"id": chat, "title": title, "updated": 1, "messages": messages}]
    return {"format": "reprise-chats", "version": 1, "chats": chats}


def upload(page, opener, name, contents, media_type=""):
    with page.expect_file_chooser() as chooser:
        button(page, opener).click()
    data = contents if isinstance(contents, bytes) else json.dumps(contents).encode()
    chooser.value.set_files({"name": name, "mimeType": media_type or "application/octet-stream", "buffer": data})


def open_imported(page, url, turns):
    page.goto(url)
    if not button(page, "Import").is_visible():
        button(page, "List of chats").click()
    upload(page, "Import", "chats.json", export_file(turns))
    expect(page.locator("#notice")).to_contain_text("Imported 1 chat")
    button(page, "Dismiss").click()
    page.goto(f"{url}/#a")
    return finished(page, len(turns))

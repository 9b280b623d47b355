"""The chat page keeps chats and drafts: across reloads, between tabs, and in files."""

import copy
import json
import re

import pytest
from browsing import ask, box, button, export_file, finished, recorded, send, shows_questions, stored, upload
from conftest import FIXTURES, SMOLLM2, serving
from playwright.sync_api import expect
from wire import wait_until

VERSION_1 = FIXTURES / "version-1.chats.json"


def tab(profile, url):
    page = profile.new_page()
    page.goto(url)
    return page


def lists(page, *titles):
    expect(page.locator("#chats a")).to_have_text(list(titles))


def manage(page, title, action):
    button(page, f"Options for {title}").click()
    button(page, action).click()


def exported(page, click):
    with page.expect_download() as download:
        click()
    return json.loads(download.value.path().read_text(encoding="utf-8"))


def test_chats_and_drafts_outlast_a_reload_and_a_closed_tab(profile, tiny):
    page = tab(profile, tiny)
    ask(page, "one")
    box(page).fill("half a\nthought")
    upload(page, "Attach text files or pictures", "a.txt", b"text")
    expect(button(page, "Remove a.txt")).to_be_visible()
    button(page, "New chat").click()
    expect(box(page)).to_have_value("")
    box(page).fill("another")
    stored(page, "drafts")
    page.reload()
    expect(box(page)).to_have_value("another")
    page.close()

    page = tab(profile, tiny)
    expect(box(page)).to_have_value("another")
    ask(page, "another")
    page.get_by_role("link", name="one").click()
    expect(finished(page, 1).locator(".answer")).to_have_text("a")
    expect(box(page)).to_have_value("half a\nthought")
    expect(ask(page, "whole").locator(".attachments li")).to_have_text("a.txt")
    assert stored(page, "drafts") == []


def test_an_answer_goes_on_behind_another_chat_and_its_start_outlasts_the_tab(profile):
    with serving(SMOLLM2, "--logit-bias", "2=-inf", "--temperature", "0") as (url, _):
        page, watcher = tab(profile, url), tab(profile, url)
        send(page, "What is the capital of France?")
        button(page, "New chat").click()
        expect(button(page, "Send")).to_be_visible()
        watcher.get_by_role("link").click()
        expect(watcher.locator(".answer")).to_contain_text("Paris")
        page.go_back()
        expect(page.locator(".running .answer")).to_contain_text("Paris")
        page.close()
        watcher.reload()
        expect(finished(watcher, 1)).to_contain_text(re.compile("Paris.*Unfinished", re.DOTALL))


def test_two_tabs_do_not_overwrite_each_other(profile, tiny):
    first = tab(profile, tiny)
    ask(first, "one")
    box(first).fill("first's draft")
    second = tab(profile, first.url)
    finished(second, 1)
    second.wait_for_timeout(400)
    expect(box(second)).to_have_value("")
    ask(second, "two")
    shows_questions(first, "one", "two")
    box(second).fill("second's draft")

    # A tab that the browser has frozen hears of nothing, and then writes from what it knew.
    frozen = profile.new_page()
    frozen.add_init_script("Object.defineProperty(BroadcastChannel.prototype, 'onmessage', { set() {} })")
    frozen.goto(first.url)
    finished(frozen, 2)
    for page, draft in [(first, "first's draft"), (second, "second's draft")]:
        page.reload()
        expect(box(page)).to_have_value(draft)
    button(first, "Settings").click()
    first.get_by_label("System prompt").fill("rules")
    button(first, "Done").click()
    ask(first, "three")
    button(frozen, "Settings").click()
    frozen.get_by_label("Seed").fill("7")
    button(frozen, "Done").click()
    ask(frozen, "third")

    shows_questions(first, "one", "two", "three")
    button(first, "Next question").click()
    shows_questions(first, "one", "two", "third")
    assert stored(first, "chats")[0]["settings"] == {"model": "<i>tiny</i>", "system": "rules", "seed": 7}


def test_chats_are_searched_renamed_and_deleted(profile, tiny):
    page = tab(profile, tiny)
    ask(page, "Owls")
    ask(page, "Where do they NEST?")
    other = tab(profile, page.url)
    page.bring_to_front()
    button(page, "New chat").click()
    ask(page, "Larks")
    lists(page, "Larks", "Owls")
    for words, titles in [("nest owl", ["Owls"]), ("(", []), ("", ["Larks", "Owls"])]:
        page.get_by_label("Search chats").fill(words)
        lists(page, *titles)

    button(page, "Options for Owls").click()
    page.get_by_label("Title").fill("<b>Birds</b>")
    page.keyboard.press("Enter")
    lists(other, "Larks", "<b>Birds</b>")
    box(other).fill("unsent")
    manage(page, "<b>Birds</b>", "Delete")
    button(page, "Cancel").click()
    assert len(stored(page, "messages")) == 6
    manage(page, "<b>Birds</b>", "Delete")
    button(page, "Delete for good").click()
    lists(other, "Larks")
    expect(other.get_by_text("Ask something")).to_be_visible()
    expect(box(other)).to_have_value("unsent")
    assert len(stored(page, "messages")) == 2


def shows_version_1(page):
    sent = recorded(page)
    page.get_by_role("link", name="Owls").click()
    shows_questions(page, "What is this?", "And at night?")
    expect(page.locator(".left-out img")).not_to_have_js_property("naturalWidth", 0)
    expect(finished(page, 2).locator(".answer strong")).to_have_text("hunt")
    ask(page, "More")
    answer = {"role": "assistant", "content": "They **hunt**.", "reasoning_content": "Hm."}
    assert [message["content"] for message in sent[0]["messages"][::3]] == ["Be brief.", "More"]
    assert sent[0]["messages"][2] == answer and sent[0]["top_k"] == 20
    button(page, "Next question").click()
    expect(finished(page, 2).get_by_role("alert")).to_contain_text("cannot be reached")


def test_a_file_of_version_1_is_imported_and_exported_whole(page, tiny):
    page.goto(tiny)
    expected = json.loads(VERSION_1.read_text(encoding="utf-8"))
    upload(page, "Import", "chats.json", VERSION_1.read_bytes())
    lists(page, "Owls")
    assert exported(page, button(page, "Export all").click) == expected
    assert exported(page, lambda: manage(page, "Owls", "Export")) == expected
    shows_version_1(page)

    # An older copy takes nothing back, however it was saved.
    before = stored(page, "messages")
    for encoding in ["utf-8-sig", "utf-16"]:
        upload(page, "Import", encoding, json.dumps(expected, indent=2).replace("\n", "\r\n").encode(encoding))
        expect(page.locator("#notice")).to_contain_text(f"0 chats from {encoding}. It had 1 more that you have already")
    assert stored(page, "messages") == before


def test_a_database_of_version_1_opens(page, tiny):
    script = """({ messages, ...chat }) => new Promise(done => {
        const request = indexedDB.open("reprise", 1);
        request.onupgradeneeded = () => {
            const store = (name, keyPath) => request.result.createObjectStore(name, { keyPath });
            store("chats", "id").add(chat);
            const own = store("messages", ["chat", "id"]);
            for (const message of messages) own.add({ ...message, chat: chat.id });
            const draft = { chat: "", tab: "gone", part: "text", value: "unsent", updated: 1 };
            store("drafts", ["chat", "tab", "part"]).add(draft);
        };
        request.onsuccess = () => done(request.result.close());
    })"""
    page.goto(f"{tiny}/health")
    page.evaluate(script, json.loads(VERSION_1.read_text(encoding="utf-8"))["chats"][0])
    page.goto(tiny)
    expect(box(page)).to_have_value("unsent")
    shows_version_1(page)


@pytest.fixture
def faulty_files():
    sound = export_file([("one", "a")])

    def changed(index, **fields):
        chat = copy.deepcopy(sound["chats"][0]) | {"id": "b"}
        (chat if index is None else chat["messages"][index]).update(fields)
        return sound | {"chats": [*sound["chats"], chat]}

    return [
        (json.dumps(sound).encode()[:-9], "damaged"),
        (b"null", "not from this page"),
        (sound | {"version": 2}, "later version"),
        (sound | {"chats": [None]}, 'in chat 1, "id" is not a string'),
        (changed(None, settings={"seed": "7"}), 'in chat 2, "seed" is not a number'),
        (changed(None, id="../a"), "other characters"),
        (changed(0, content=["a"]), '"content" is not a string'),
        (changed(0, parent="1"), "does not follow"),
        (changed(1, id="0"), "the same id"),
        (changed(1, role="system"), "do not alternate"),
        (changed(0, attachments=[{"name": "a", "url": "https://example.org/a.png"}]), "not a data URL"),
    ]


def test_a_faulty_file_is_refused_whole(page, tiny, faulty_files):
    page.goto(tiny)
    for number, (contents, words) in enumerate(faulty_files):
        upload(page, "Import", f"{number}.json", contents)
        expect(page.locator("#notice")).to_contain_text(re.compile(f"{number}.json was not imported: .*{words}"))
    assert stored(page, "chats") == []


def test_an_unfinished_edit_is_kept(page, tiny):
    page.goto(tiny)
    ask(page, "one")
    button(page, "Edit").click()
    page.get_by_label("Edited message").fill("better")
    stored(page, "drafts")
    page.reload()
    expect(page.get_by_label("Edited message")).to_have_value("better")
    button(page, "Save and send").click()
    shows_questions(page, "better")
    assert stored(page, "drafts") == []


def test_a_tab_that_misses_the_roll_call_keeps_its_draft(profile, tiny):
    busy = profile.new_page()
    busy.add_init_script("BroadcastChannel.prototype.postMessage = () => {}")
    busy.goto(tiny)
    box(busy).fill("mine")
    stored(busy, "drafts")
    other = tab(profile, tiny)
    expect(box(other)).to_have_value("mine")
    box(other).fill("another")
    wait_until(lambda: sorted(draft["value"] for draft in stored(busy, "drafts")) == ["another", "mine"])
    busy.reload()
    expect(box(busy)).to_have_value("mine")


def test_a_thousand_chats_are_listed_once(page, tiny):
    page.goto(tiny)
    page.evaluate("window.count = 0; new MutationObserver(() => count++).observe(chats, { childList: true })")
    chats = [export_file([("one", "a")], chat=str(number))["chats"][0] for number in range(1000)]
    upload(page, "Import", "chats.json", export_file([]) | {"chats": chats})
    expect(page.locator("#chats a")).to_have_count(1000)
    assert page.evaluate("count") == 1

"""The chat page when a request fails, the context is full, or the server goes away."""

import re

from browsing import ask, button, finished, recorded, send, shows_questions, stored
from conftest import SAYS_A, SMOLLM2, TINY, serving
from playwright.sync_api import expect

UNSENT = "the model does not see this later"


def contents(body):
    return [message["content"] for message in body["messages"]]


def test_a_lost_connection_keeps_the_text_and_the_header_follows_a_restart(page):
    sent = recorded(page)
    with serving(SMOLLM2, "--alias=before", "--logit-bias=2=-inf", "--temperature=0") as (url, server):
        page.goto(url)
        send(page, "What is the capital of France?")
        expect(page.locator(".running .answer")).to_contain_text("Paris")
        server.kill()
    first = finished(page, 1)
    expect(first.get_by_role("alert")).to_contain_text("connection was lost")
    expect(first.locator(".answer")).to_contain_text("Paris")
    expect(first.get_by_text(UNSENT)).to_be_hidden()
    second = ask(page, "two")
    expect(second.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(second.get_by_text(UNSENT)).to_be_visible()

    with serving(TINY, "--alias=after", *SAYS_A, port=url.rsplit(":", 1)[1]):
        expect(page.locator("#model")).to_have_text("after")
        expect(page.locator(".plain")).to_have_count(0)
        button(second.locator(".failure"), "Retry").click()
        expect(finished(page, 2).locator(".answer")).to_have_text("a")
        assert sent[-1]["model"] == "after" and "Paris" in contents(sent[-1])[1]
        for gone in [second.get_by_text(UNSENT), second.get_by_role("alert"), button(second, "Previous answer")]:
            expect(gone).to_be_hidden()


def test_a_question_that_is_too_long_is_marked_and_left_out(page, tiny):
    sent = recorded(page)
    page.goto(tiny)
    ask(page, "one")
    turn = ask(page, "long " * 3000)
    expect(turn.get_by_role("alert")).to_have_text(re.compile(r"this message comes to [\d,]+ tokens.* 2,048. Shorten"))
    expect(button(turn, "Leave out the oldest turns")).to_be_hidden()
    ask(page, "three")
    assert contents(sent[-1]) == ["one", "a", "three"]
    expect(page.get_by_text(UNSENT).nth(1)).to_be_visible()


def test_a_full_context_offers_to_leave_out_the_oldest_turns(page):
    sent = recorded(page)
    with serving(TINY, "--context=256", *SAYS_A) as (url, _):
        page.goto(url)
        questions = []
        while not page.locator(".failure:visible").count():
            questions.append(f"turn {len(questions)}")
            turn = ask(page, questions[-1])
        expect(turn.get_by_role("alert")).to_have_text(re.compile(r"This chat has grown to \d+ tokens.* holds 256\."))
        button(turn, "Leave out the oldest turns").click()
        expect(finished(page, len(questions)).locator(".answer")).to_have_text("a")
        left_out = page.locator(".left-out").count()
        assert left_out >= len(questions) // 2 and contents(sent[-1])[::2] == questions[left_out:]

        page.reload()
        shows_questions(page, *questions)
        turn = ask(page, "next")
        assert int(turn.locator(".reused").inner_text().split()[0]) > 80
        button(page, "Include them again").click()
        expect(ask(page, "last").get_by_role("alert")).to_contain_text("This chat has grown")


def test_an_answer_that_fills_the_context_can_be_given_room(page):
    with serving(TINY, "--context=128", "--logit-bias=67=99") as (url, _):
        page.goto(url)
        turn = ask(page, "one")
        expect(turn.locator(".ending")).to_have_text("Cut short: the context is full")
        expect(turn.locator(".failure")).to_be_hidden()
        button(ask(page, "two"), "Leave out the oldest turns").click()
        expect(finished(page, 2).locator(".answer")).to_contain_text("aaaa")


def test_the_servers_words_are_only_the_detail(page, tiny):
    page.goto(tiny)
    for status, words in [(429, "The server is busy"), (503, "shutting down"), (502, "did not answer")]:
        error = {"error": {"message": "<b>the queue</b>"}}
        page.route("**/completions", lambda route, _, it={"status": status, "json": error}: route.fulfill(**it))
        turn = ask(page, "one")
        expect(turn.get_by_role("alert")).to_contain_text(words)
        expect(turn.get_by_text("<b>the queue</b>")).to_be_hidden()
        turn.get_by_text("Details").click()
        expect(turn.get_by_text("<b>the queue</b>")).to_be_visible()


def test_a_long_system_prompt_is_named(page, tiny):
    page.goto(tiny)
    button(page, "Settings").click()
    page.get_by_label("System prompt").fill("long " * 3000)
    button(page, "Done").click()
    expect(ask(page, "hi").get_by_role("alert")).to_contain_text("Shorten it in Settings")


def test_what_the_browser_refuses_to_store_is_kept_and_stored_later(page, tiny):
    page.add_init_script("""const put = IDBObjectStore.prototype.put;
        IDBObjectStore.prototype.put = function (record) {
            if (record.content === "big" && !window.hasRoom) this.transaction.abort();
            return put.call(this, record);
        }""")
    page.goto(tiny)
    for question in ["one", "big", "three"]:
        ask(page, question)
    expect(page.locator("#notice")).to_contain_text("not saving chats")
    assert len(stored(page, "messages")) == 2
    button(page, "New chat").click()
    page.go_back()
    shows_questions(page, "one", "big", "three")
    with page.expect_download() as download:
        button(page, "Export all").click()
    assert "three" in download.value.path().read_text()

    page.evaluate("window.hasRoom = true")
    ask(page, "four")
    page.reload()
    shows_questions(page, "one", "big", "three", "four")

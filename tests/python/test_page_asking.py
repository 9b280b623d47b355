"""The chat page: questions, branches, settings, attachments and models."""

import base64
import re

import pytest
from browsing import ask, box, button, dictate, finished, recorded, send, shows_questions, stored, upload
from conftest import FIXTURES, SAYS_A, SMOLLM2, TINY, serving, write_config, write_thinking_template
from playwright.sync_api import expect
from wire import figures, wait_until

ATTACH = "Attach text files or pictures"


def usage(turn):
    return [int(turn.locator(part).inner_text().split()[0]) for part in [".reused", ".computed"]]


def edit(page, index, text):
    button(page, "Edit").nth(index).click()
    page.get_by_label("Edited message").fill(text)
    page.keyboard.press("Enter")


def configure(page, **labels):
    button(page, "Settings").click()
    for label, value in labels.items():
        field = page.locator("#settings").get_by_label(label.replace("_", " "))
        field.select_option(value) if label == "Reasoning" else field.fill(value)
    button(page, "Done").click()


def test_a_chat_with_edit_and_regenerate(page):
    sent = recorded(page)
    with serving(SMOLLM2, "--temperature", "0", "--context", "256") as (url, _):
        page.goto(url)
        first = ask(page, "What is the capital of France?")
        expect(first.locator(".answer")).to_contain_text("Paris")
        expect(first.locator(".speed")).to_have_text(re.compile(r"[\d.]+ tokens/s"))
        reused, prompt = usage(first)
        assert reused == 0

        second = ask(page, "What is the capital of Italy?")
        reused, computed = usage(second)
        assert reused > prompt
        expect(second.locator(".why")).to_have_text("(new text)")
        whole, part = (second.locator(name).bounding_box()["width"] for name in [".bar", ".bar span"])
        assert part / whole == pytest.approx(reused / (reused + computed), abs=0.01)

        button(second, "Regenerate").click()
        assert usage(finished(page, 2)) == [reused + computed, 0]
        assert sent[2]["messages"] == sent[1]["messages"] and sent[2]["seed"] == -1

        edit(page, 0, "What is the capital of Spain?")
        expect(finished(page, 1).locator(".answer")).to_contain_text("Madrid")
        assert sent[3]["messages"] == [{"role": "user", "content": "What is the capital of Spain?"}]
        why = re.compile(r"\(differs from a cached prompt at token \d+, in message 1: “Spain\?”\)")
        expect(finished(page, 1).locator(".why")).to_have_text(why)

        button(page, "New chat").click()
        expect(page.get_by_text("Ask something")).to_be_visible()


def test_branches_are_walked_back_even_after_a_retry_that_fails(page, tiny):
    sent = recorded(page)
    page.goto(tiny)
    for question in ["one", "two", "three"]:
        ask(page, question)
    page.route("**/completions", lambda route: route.abort(), times=1)
    button(page, "Regenerate").first.click()
    expect(finished(page, 1).get_by_role("alert")).to_contain_text("cannot be reached")
    button(page, "Previous answer").click()
    shows_questions(page, "one", "two", "three")

    edit(page, 1, "second")
    finished(page, 2)
    ask(page, "third")
    assert [message["content"] for message in sent[-1]["messages"]] == ["one", "a", "second", "a", "third"]
    button(page, "Previous question").click()
    shows_questions(page, "one", "two", "three")
    stored(page, "chats")
    page.reload()
    shows_questions(page, "one", "two", "three")
    button(page, "Next question").click()
    shows_questions(page, "one", "second", "third")


def test_stop_cancels_and_a_double_click_does_not(page):
    with serving(SMOLLM2, "--logit-bias", "2=-inf", "--temperature", "0") as (url, _):
        page.goto(url)
        box(page).fill("What is the capital of France?")
        button(page, "Send").dblclick(delay=50)
        expect(page.locator(".running .answer")).to_contain_text("Paris")
        box(page).fill("a draft")
        page.wait_for_timeout(500)
        expect(page.locator(".running")).to_be_visible()
        button(page, "Stop").dblclick(delay=50)
        expect(finished(page, 1)).to_contain_text(re.compile("Paris.*Stopped", re.DOTALL))
        expect(box(page)).to_have_value("a draft")
        wait_until(lambda: figures(url).get('requests_total{outcome="cancelled"}') == 1)


def test_stop_works_while_the_list_of_models_hangs(page, tiny):
    page.route("**/v1/models", lambda route: None)
    page.goto(tiny)
    send(page, "one")
    button(page, "Stop").click()
    expect(finished(page, 1).locator(".ending")).to_have_text("Stopped")
    expect(button(page, "Send")).to_be_visible()


def test_reasoning_is_folded_kept_and_switched_off(page, tmp_path):
    sent = recorded(page)
    with serving(TINY, "--chat-template", write_thinking_template(tmp_path), "--logit-bias=67=99") as (url, _):
        page.goto(url)
        dictate(page, "**Yes**", thinking_budget_tokens=3)
        turn = ask(page, "one")
        expect(turn.locator(".answer strong")).to_have_text("Yes")
        expect(turn.locator(".reasoning")).to_be_hidden()
        page.reload()
        turn.get_by_text("Reasoning").click()
        expect(turn.locator(".reasoning p:not(.plain)")).to_have_text("aaa")

        configure(page, Reasoning="off")
        expect(ask(page, "two").locator(".thought")).to_be_hidden()
        assert sent[1]["messages"][1] == {"role": "assistant", "content": "**Yes**", "reasoning_content": "aaa"}


def test_each_chat_keeps_its_system_prompt_settings_and_model(page, tmp_path):
    sent = recorded(page)
    models = {"embedder": FIXTURES / "retrieval/bert", "first": TINY, "second": FIXTURES / "qwen3"}
    config = write_config(tmp_path, {name: {"model": model} for name, model in models.items()})
    with serving("--config", config, *SAYS_A) as (url, _):
        page.goto(url)
        expect(page.locator("#model option")).to_have_text(["first", "second"])
        ask(page, "plain")
        button(page, "New chat").click()
        page.get_by_label("Model").select_option("second")
        configure(page, System_prompt="rules", Temperature="0.5", Presence_penalty="0", Most_tokens="3", Seed="7")
        # They outlast a reload even before the first question.
        stored(page, "drafts")
        page.reload()
        expect(page.locator("#open-settings.changed")).to_be_visible()
        turn = ask(page, "tuned")
        expect(turn).to_contain_text(re.compile("aaa.*Cut short by the limit", re.DOTALL))

        page.reload()
        for title in ["plain", "tuned"]:
            page.get_by_role("link", name=title).click()
            shows_questions(page, title)
            ask(page, "again")
        tuned = {"model": "second", "temperature": 0.5, "max_tokens": 3, "seed": 7}
        assert tuned.items() <= sent[3].items() and sent[3]["messages"][0] == {"role": "system", "content": "rules"}
        assert sent[2]["model"] == "first" and "seed" not in sent[2] and len(sent[2]["messages"]) == 3

        configure(page, Repetition_penalty="0")
        expect(ask(page, "wrong").get_by_role("alert")).to_contain_text('"Repetition penalty". Change it in Settings')


def test_text_files_go_before_the_question(page, tiny):
    sent = recorded(page)
    page.goto(tiny)
    text = "é\r\n```\r\n"
    for name, data in [("a.txt", text.encode("utf-8-sig")), ("gone.txt", b"x"), ("b.md", text.encode("utf-16"))]:
        upload(page, ATTACH, name, data)
    button(page, "Remove gone.txt").click()
    for name, data, media_type, words in [
        ("old.txt", text.encode("cp1252"), "text/plain", "as text in UTF-8"),
        ("a.pdf", b"%PDF-1.4", "application/pdf", "cannot be attached"),
        ("empty.txt", b"", "text/plain", "is empty"),
        ("huge.txt", b"a" * (9 << 20), "text/plain", "limit of 8 MiB"),
        ("cut.png", b"\x89PNG", "image/png", "is damaged"),
    ]:
        upload(page, ATTACH, name, data, media_type)
        expect(page.locator("#notice")).to_contain_text(re.compile(f"{name} .*{words}|{name} {words}"))
    expect(ask(page, "Why?").locator(".attachments li")).to_have_text(["a.txt", "b.md"])
    assert sent[0]["messages"][0]["content"] == f"a.txt:\n````\n{text}````\n\nb.md:\n````\n{text}````\n\nWhy?"


def test_the_real_model_reads_an_attached_picture(page):
    with serving("HuggingFaceTB/SmolVLM-256M-Instruct", "--image-tokens=64", "--temperature=0") as (url, _):
        page.goto(url)
        upload(page, ATTACH, "word.png", (FIXTURES / "vision/word.png").read_bytes(), "image/png")
        turn = ask(page, "What word is written in the picture?")
        expect(turn.locator(".answer")).to_contain_text("harbour", ignore_case=True)
        page.reload()
        expect(turn.locator("img")).not_to_have_js_property("naturalWidth", 0)


def test_a_pasted_or_dropped_picture_can_be_taken_out_for_a_model_that_cannot_see(page, tiny):
    page.goto(tiny)
    script = """(node, data) => {
        const files = new DataTransfer();
        files.items.add(new File([Uint8Array.from(atob(data), c => c.charCodeAt(0))], "a.png", { type: "image/png" }));
        node.dispatchEvent(new ClipboardEvent("paste", { clipboardData: files }));
        node.dispatchEvent(new DragEvent("drop", { dataTransfer: files, bubbles: true }));
    }"""
    box(page).evaluate(script, base64.b64encode((FIXTURES / "vision/wide.png").read_bytes()).decode())
    expect(ask(page, "What?").get_by_role("alert")).to_contain_text("This model cannot see pictures")
    button(page, "Edit").click()
    for _ in range(2):
        button(page, "Remove a.png").first.click()
    button(page, "Save and send").click()
    expect(page.locator(".answer")).to_have_text("a")


def test_a_key_is_asked_for_until_it_is_right(page):
    with serving(TINY, "--api-key", "right", "--alias", "guarded", *SAYS_A) as (url, _):
        assert page.request.post(f"{url}/page/render", data={"text": "a"}).status == 401
        page.goto(url)
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_text("The server refused that key.")).to_be_visible()
        page.get_by_label("API key").fill("right")
        page.keyboard.press("Enter")
        expect(page.locator("#model")).to_have_text("guarded")
        page.reload()
        expect(ask(page, "hi").locator(".answer p:not(.plain)")).to_have_text("a")

"""How the chat page shows text: Markdown, copying, markup that must stay text, scrolling and small screens."""

import re

import pytest
from browsing import ask, box, button, dictate, export_file, finished, open_imported, send, upload
from conftest import SMOLLM2, serving
from playwright.sync_api import expect
from wire import wait_until

LITERAL = r"2*3*4, __init__, C:\Users\me\.config and $5 or $6"
CODE = 'if a < b:\n\tprint("**<b>**")  # &amp;'
MARKDOWN = f"""# Title
Some **bold *and* plain**, `a < b` and [a link](https://example.org/a_(b)).

{LITERAL}

    indented *code*
      more

3. three
   - inner
4. four

| left | right |
| --- | --: |
| `a | b` | 2 |

> quoted \\(x^2\\)

$$
\\frac{{a}}{{b}}
$$

```python
{CODE}
```
"""
MARKUP = '<img src=x onerror="document.title=1"> <script>document.title=1</script> [x](javascript:void(0)) &amp;'
AT_END = (
    "() => { const it = document.querySelector('main'); return it.scrollHeight - it.scrollTop - it.clientHeight < 2 }"
)
PHONE = {"viewport": {"width": 320, "height": 600}, "has_touch": True, "is_mobile": True}


def test_markdown_maths_and_code_are_shown_and_copied(page, tiny):
    page.goto(tiny)
    dictate(page, MARKDOWN)
    turn = ask(page, "Show me")
    for selector, texts in {
        "h2": ["Title"],
        "strong": ["bold and plain"],
        "em": ["and"],
        "> p:nth-of-type(2)": [LITERAL],
        "p > code": ["a < b"],
        'a[href="https://example.org/a_(b)"][rel~=noopener]': ["a link"],
        'ol[start="3"] > li': ["threeinner", "four"],
        "th": ["left", "right"],
        "td": ["a | b", "2"],
        "blockquote msup": ["x2"],
        "pre": ["indented *code*\n  more\n", f"{CODE}\n"],
        "pre .comment": ["# &amp;\n"],
    }.items():
        assert turn.locator(f".answer {selector}").all_text_contents() == texts
    above, below = (turn.locator("mfrac > mi").nth(index).bounding_box() for index in range(2))
    assert above["y"] + above["height"] < below["y"]
    keyword, plain = (turn.locator(it).first.evaluate("it => getComputedStyle(it).color") for it in [".keyword", "pre"])
    assert keyword != plain

    for copy, text in [(button(turn, "Copy code").last, CODE), (button(turn, "Copy"), MARKDOWN)]:
        copy.click()
        box(page).fill("")
        page.keyboard.press("ControlOrMeta+V")
        assert box(page).input_value() == text


def test_text_stays_text(page, tiny):
    links = "![image](https://example.org/i) [a](data:text/html,a) <mailto:a@example.org> $\\href{javascript:a}{b}$"
    page.goto(tiny)
    dictate(page, f"a {MARKUP}\n\n{links}")
    written = ask(page, MARKUP)
    assert written.locator(".question p").text_content() == MARKUP
    assert written.locator(".answer > p").first.text_content() == f"a {MARKUP}"

    file = export_file([(MARKUP, "\n\n".join([f"a {MARKUP}", links, "> " * 5000 + "deep", "*a " * 2000]))], MARKUP)
    question, answer = file["chats"][0]["messages"]
    question["attachments"] = [{"name": MARKUP, "text": MARKUP}]
    answer |= {"reasoning": MARKUP, "error": MARKUP, "detail": MARKUP, "ending": MARKUP, "model": MARKUP}
    for is_imported in [False, True]:
        if is_imported:
            upload(page, "Import", MARKUP, file)
            page.locator('#chats a[href="#a"]').click()
            expect(page.locator(".answer blockquote").first).to_contain_text("deep")
            for part in ["#chats a[aria-current]", "article .attachments span", ".reasoning", "article .error"]:
                assert page.locator(part).text_content() == MARKUP
        assert page.locator("#turns, #chats, #notice").locator("img, script").count() == 0
        assert page.locator("article [href]").all_text_contents() == ["image"]
        assert (
            page.locator("#model").inner_text() == "<i>tiny</i>"
            and page.title() == f"{MARKUP if is_imported else MARKUP[:60].strip()} · reprise"
        )


def test_the_policy_stops_what_a_fault_in_the_page_would_let_through(browser, tiny):
    """Each attempt is aimed at the test's own server, under its other name."""
    page = browser.new_page()
    page.goto(tiny)
    script = """elsewhere => {
        const blocked = (window.blocked = new Set());
        document.addEventListener("securitypolicyviolation", ({ effectiveDirective }) => blocked.add(effectiveDirective));
        const add = (tag, properties) => document.body.appendChild(Object.assign(document.createElement(tag), properties));
        for (const attempt of [
            () => (document.body.innerHTML = "<b>"),
            () => trustedTypes.createPolicy("own", {}),
            () => add("a", { href: "javascript:document.title=1" }).click(),
            () => add("img", { src: elsewhere }),
            () => add("iframe", { src: elsewhere }),
            () => add("link", { rel: "stylesheet", href: elsewhere }),
            () => add("form", { action: elsewhere }).submit(),
            () => fetch(elsewhere).catch(() => {}),
        ]) {
            try { attempt(); } catch {}
        }
    }"""
    page.evaluate(script, tiny.replace("127.0.0.1", "localhost") + "/page/icon.svg")
    kinds = [
        "require-trusted-types-for",
        "trusted-types",
        "img-src",
        "frame-src",
        "style-src-elem",
        "form-action",
        "connect-src",
    ]
    for _ in range(100):
        if set(kinds) <= set(blocked := page.evaluate("[...blocked]")):
            break
        page.wait_for_timeout(100)
    assert set(kinds) <= set(blocked) and page.evaluate("document.title") == "reprise"
    page.close()


def test_a_text_that_is_too_long_to_render_is_shown_as_it_is(page, tiny):
    turn = open_imported(page, tiny, [("one", "**a** " * 200_000)])
    assert turn.locator(".answer .plain").evaluate("it => it.textContent.length") == 1_200_000


def is_soon_at_end(page):
    for _ in range(100):
        if page.evaluate(AT_END):
            return True
        page.wait_for_timeout(50)
    return False


def test_the_view_follows_until_the_reader_scrolls_up(page):
    with serving(SMOLLM2, "--logit-bias", "2=-inf", "--temperature", "0") as (url, _):
        page.set_viewport_size({"width": 500, "height": 500})
        page.goto(url)
        send(page, "\n" * 20 + "Tell me a long story.")
        main, answer = page.locator("main"), page.locator(".running .answer")

        def grows():
            length = len(answer.text_content()) + 150
            expect(answer).to_have_text(re.compile(f"^.{{{length}}}", re.DOTALL))

        box(page).fill("line\n" * 8)
        grows()
        assert is_soon_at_end(page)
        box(page).fill("")
        grows()
        assert is_soon_at_end(page)

        main.hover()
        page.mouse.wheel(0, -200)
        grows()
        top = main.evaluate("it => it.scrollTop")
        grows()
        assert main.evaluate("it => it.scrollTop") == top and not page.evaluate(AT_END)
        main.evaluate("it => it.scrollTop = it.scrollHeight")
        grows()
        assert is_soon_at_end(page)


def test_a_long_chat_opens_at_its_end_and_renders_only_what_is_near(page, tiny):
    rendered = []
    page.on("request", lambda sent: sent.url.endswith("/render") and rendered.append(sent))
    last = open_imported(page, tiny, [(f"question {turn}", f"**{turn}**\n\n{MARKDOWN}") for turn in range(300)])
    expect(last.locator("strong").first).to_have_text("299")
    finished(page, 300)
    assert is_soon_at_end(page) and len(rendered) < 30
    page.locator("main").evaluate("it => it.scrollTop = 0")
    expect(page.locator("article").first.locator("strong").first).to_be_in_viewport()


@pytest.mark.parametrize("profile", [PHONE], indirect=True)
def test_a_phone_has_large_targets_and_does_not_scroll_sideways(page, tiny):
    wide = f"{'w' * 200}\n\n|{'cell|' * 30}\n|{'-|' * 30}\n\n$${'a+' * 60}a$$\n\n```\n{'x' * 200}"
    open_imported(page, tiny, [("y" * 200, wide)])
    expect(page.locator(".answer pre")).to_be_visible()
    button(page, "Regenerate").tap()
    button(finished(page, 1), "Previous answer").tap()
    box(page).fill("long " * 3000)
    page.keyboard.press("Enter")
    assert box(page).input_value().endswith("\n")
    button(page, "Send").tap()
    finished(page, 2)
    for opener in [None, "Settings", "List of chats"]:
        if opener:
            page.keyboard.press("Escape")
            button(page, opener).tap()
        targets = page.locator(":is(button, select, input, textarea, summary, nav a):visible")
        sizes = targets.evaluate_all("all => all.map(it => [it.outerHTML, it.offsetWidth, it.offsetHeight])")
        assert [html for html, *sides in sizes if min(sides) < 44] == []
        for part in ["html", "main", "#settings"]:
            assert page.locator(part).evaluate("node => node.scrollWidth <= node.clientWidth")
    page.get_by_role("link", name="Imported").tap()
    expect(page.locator("nav")).to_be_hidden()


def test_an_arrow_keeps_its_place_and_the_focus(page, tiny):
    open_imported(page, tiny, [("one", "line\n\n" * 60), ("two", "line\n\n" * 60)])
    button(page, "Regenerate").last.click()
    expect(finished(page, 2).locator(".answer")).to_have_text("a")
    expect(box(page)).to_be_focused()
    arrow = button(page, "Previous answer")
    top = arrow.bounding_box()["y"]
    arrow.click()
    expect(finished(page, 2).locator(".answer p")).to_have_count(60)
    expect(arrow).to_be_focused()
    wait_until(lambda: abs(arrow.bounding_box()["y"] - top) < 2)


def test_code_can_be_copied_while_it_grows(page, smollm2):
    page.goto(smollm2)
    # One line, so that the button stays in its place, and no end, so that the answer outlasts the click.
    dictate(page, "", grammar='root ::= "```\\n" "abc def "+', logit_bias={"2": -100})
    send(page, "Write")
    button(page, "Copy code").click(delay=300)
    expect(button(page.locator(".running"), "Copied")).to_be_visible()
    button(page, "Stop").click()
    finished(page, 1)

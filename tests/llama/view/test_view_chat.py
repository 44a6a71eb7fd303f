"""The live page's chat. A grammar makes the real model say what a test needs."""

import json

import pytest
from live_page import expect_last_line_in_sight, shows_last_line, visit
from places import GRANITE, SOURCE
from playwright.sync_api import expect
from serving import cached

CONTEXT = 1024
ENDLESS = 'root ::= "more\\n" root'
MARKDOWN = "# Title\n\n- **one**\n- `two`\n\n```c\nif (a < b) {}\n```\n\n| x | y |\n|---|---|\n| 1 | 2 |\n\n[link](https://a.example)"
MARKUP = (
    "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>\n\n"
    "[a](javascript:alert(1)) [b](JaVa&#83;cript:alert(1)) ![c](https://a.example/picture.png)\n\n"
    '```"><b onclick=alert(1)>\nd\n```'
)


@pytest.fixture(scope="module")
def server():
    with cached(GRANITE, 700, "--temp", 0, "-c", CONTEXT) as running:
        yield running


@pytest.fixture
def chat(page, server):
    visit(page, server, "/")
    return Chat(page)


def saying(text):
    return f"root ::= {json.dumps(text)}"


def numbers(count):
    return "\n".join(map(str, range(count)))


class Chat:
    def __init__(self, page):
        self.page = page
        self.answer = page.locator(".assistant").last
        self.note = page.locator("#messages .note").last
        self.problem = page.locator(".problem").last
        self.message = page.locator("#message")
        self.added = {}
        page.route("**/chat/completions", self.add_to_request)

    def add_to_request(self, route):
        route.continue_(post_data=route.request.post_data_json | self.added)

    def send(self, question, **added):
        """Returns the roles of the messages that were sent."""
        self.added = added
        self.message.fill(question)
        with self.page.expect_request("**/chat/completions") as asked:
            self.message.press("Enter")
        return [message["role"] for message in asked.value.post_data_json["messages"]]

    def ask(self, question, **added):
        roles = self.send(question, **added)
        expect(self.page.locator("#send")).to_be_enabled()
        return roles

    def is_full(self):
        return self.page.locator("#messages").evaluate("box => box.scrollHeight > box.clientHeight")


@pytest.mark.full
def test_a_conversation_and_its_draft_outlast_a_reload(page, chat):
    chat.ask("What is the capital of <b>France</b>? One word.")
    expect(chat.note).to_contain_text("a second")
    chat.message.fill("a draft")
    page.reload()
    expect(chat.answer).to_contain_text("Paris")
    expect(page.locator(".user")).to_have_text("What is the capital of <b>France</b>? One word.")
    expect(chat.message).to_have_value("a draft")
    expect(chat.problem).to_be_hidden()

    assert chat.send("Go on.", grammar=ENDLESS) == ["user", "assistant", "user"]
    expect(chat.answer).to_contain_text("more")
    page.reload()
    expect(chat.answer).to_contain_text("more")
    expect(chat.note).to_have_text("Stopped.")

    page.click("#forget")
    page.reload()
    assert chat.ask("Hello.", grammar=saying("Hello.")) == ["user"]


def test_answers_and_errors_stay_in_sight_in_a_full_log(page, chat):
    chat.ask("Count.", grammar=saying(numbers(35)))
    assert chat.is_full()
    expect_last_line_in_sight(chat.note)

    chat.ask("Count again.", grammar=saying(numbers(35)))
    expect(chat.answer).to_contain_text("34")
    expect_last_line_in_sight(chat.answer)

    too_long = "word " * CONTEXT + "end"
    chat.ask(too_long)
    expect(chat.problem).to_contain_text("the context holds 1,024. Shorten the message, start a new chat")
    expect_last_line_in_sight(chat.problem)
    expect(chat.message).to_have_value(too_long)

    page.set_viewport_size({"width": 390, "height": 660})
    expect_last_line_in_sight(chat.problem)
    assert chat.ask("Hello.", grammar=saying("Hello.")) == ["user", "assistant"] * 2 + ["user"]


@pytest.mark.full
def test_a_reader_who_scrolls_up_is_left_there(page, chat):
    question = page.locator(".user")
    chat.send("Go on.", grammar=ENDLESS)
    expect(chat.answer.locator("br").nth(35)).to_be_attached()
    expect_last_line_in_sight(chat.answer)
    assert not shows_last_line(question)

    page.hover("#messages")
    page.mouse.wheel(0, -5000)
    expect_last_line_in_sight(question)
    lines = chat.answer.locator("br").count()
    expect(chat.answer.locator("br").nth(lines + 10)).to_be_attached()
    assert shows_last_line(question)

    page.click("#stop")
    chat.ask("Hello.", grammar=saying("Hello."))
    expect_last_line_in_sight(chat.answer)


@pytest.mark.full
def test_an_answer_that_fills_the_context_says_that_it_was_cut_off(chat):
    chat.ask("word " * (CONTEXT - 100), grammar=ENDLESS)
    expect(chat.answer).to_contain_text("more")
    expect(chat.problem).to_contain_text("The answer was cut off")
    expect_last_line_in_sight(chat.problem)


def test_a_double_click_sends_once_and_the_buttons_keep_the_focus_in_the_message(page, chat):
    chat.added = {"grammar": ENDLESS}
    chat.message.fill("Go on.")
    page.dblclick("#send", delay=50)
    expect(chat.answer).to_contain_text("more")
    expect(page.locator(".user")).to_have_count(1)
    expect(chat.message).to_be_focused()
    page.click("#stop")
    expect(chat.note).to_have_text("Stopped.")
    expect(chat.message).to_be_focused()


def test_markdown_is_rendered(chat):
    chat.ask("Show off.", grammar=saying(MARKDOWN))
    expect(chat.answer.get_by_role("link")).to_have_attribute("target", "_blank")
    shown = {"h1": "Title", "li strong": "one", "li code": "two", "pre": "if (a < b) {}", "td >> nth=1": "2"}
    for selector, text in shown.items():
        expect(chat.answer.locator(selector)).to_have_text(text)
        assert shows_last_line(chat.answer.locator(selector))


@pytest.mark.full
def test_an_answer_that_cannot_be_rendered_is_shown_as_text(page, chat):
    page.route("**/markdown", lambda route: route.abort())
    chat.ask("Show off.", grammar=saying(MARKUP))
    expect(chat.answer.locator(".plain")).to_have_text(MARKUP)
    expect(chat.answer.locator("*")).to_have_count(1)


def test_a_models_markup_stays_text(page, chat):
    chat.ask("Show off.", grammar=saying(MARKUP))
    expect(chat.answer).to_contain_text(MARKUP.splitlines()[0])
    expect(chat.answer.locator("pre")).to_have_text("d")
    tags = chat.answer.locator("*").evaluate_all("all => all.map(item => item.localName)")
    assert tags == ["p", "p", "a", "pre", "code"]
    expect(chat.answer.locator("a")).to_have_attribute("href", "https://a.example/picture.png")
    assert page.title() == "Expert cache" and not page.query_selector("[onclick]")


def test_thoughts_are_shown_apart_and_fold_away_as_the_answer_begins(page):
    template = SOURCE / "models/templates/Qwen-Qwen3-0.6B.jinja"
    with cached(GRANITE, 700, "--chat-template-file", template) as server:
        visit(page, server)
        chat = Chat(page)
        thought = page.locator(".thought p").last
        chat.send("Think.", grammar='root ::= "<think>\\n" more\nmore ::= "hmm " more')
        expect(thought).to_contain_text("hmm")
        expect_last_line_in_sight(thought)
        page.click("#stop")

        chat.ask("Think.", grammar=saying("<think>\nIt is <b>easy</b>.\n</think>\n\nFour."))
        expect(chat.answer).to_have_text("Four.")
        expect(thought).to_be_hidden()
        page.locator(".thought summary").last.click()
        expect(thought).to_have_text("It is <b>easy</b>.")
        expect_last_line_in_sight(thought)


@pytest.mark.full
def test_the_whole_map_is_in_sight_beside_an_answer(page, chat):
    chat.ask("Count.", grammar=saying(numbers(35)))
    expect(page.locator("#verdict")).to_contain_text("More memory would help")
    for selector in ("#verdict", "#map", "#hits", "#send"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    expect_last_line_in_sight(chat.answer)

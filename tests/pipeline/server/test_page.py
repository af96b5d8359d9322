import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import torch
from playwright.sync_api import expect

from pipeline.chat.bot import Bot
from pipeline.server.sharing import build_share_urls
from tests.support.server import serve_in_thread

MARKUP = '<img src=x onerror="document.title=1"><b>zorp</b>'
CHAT_ROUTE = "**/v1/chat/completions"

expect.set_options(timeout=30_000)


def wait_for_inspector(page):
    page.wait_for_selector("#inspector[aria-busy=false]")


def press_tab_until_focused(page, selector):
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return
    raise AssertionError(f"Tab never reaches {selector}")


def submit_text(page, selector, text):
    page.fill(selector, text)
    page.press(selector, "Enter")


def expect_turns(page, *turns):
    expect(page.locator(".turn")).to_have_text(list(turns))
    expect(page.locator("#send")).to_be_visible()


def test_chat_and_inspector_work_by_keyboard(page, server_url, bot):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(server_url)
    wait_for_inspector(page)
    expect(page.locator("#model-summary")).to_contain_text("sft step 150 · validation loss 0.250")
    page.keyboard.type("Is that a quokka?\n")
    expect_turns(page, "Is that a quokka?", "It is a quokka.")
    assert page.locator("#log mark").all_inner_texts() == ["quokka"]

    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    wait_for_inspector(page)
    expect(page.locator("#tokens")).to_be_in_viewport(ratio=1)
    prompt = bot.reply(["Is that a quokka?"]).prompt
    ids = [*prompt, *bot.tokenizer.encode("It is a quokka."), bot.tokenizer.eos]
    assert page.locator(".token small").all_inner_texts() == list(map(str, ids))
    logits, attention_weights = bot.checkpoint.model.inspect(torch.tensor([ids]))
    press_tab_until_focused(page, "#step")
    page.keyboard.press("Enter")
    press_tab_until_focused(page, "#head")
    page.keyboard.press("ArrowDown")
    press_tab_until_focused(page, "#heatmap")
    page.keyboard.press("ArrowLeft")
    row = len(prompt)
    expect(page.locator("#cell")).to_have_text(f"It → <bot>: {attention_weights[0, 0, 1, row, row - 1]:.1%}")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#cell")).to_have_text("It → ·is: masked")
    press_tab_until_focused(page, "#temperature")
    page.keyboard.press("End")
    expect(page.locator(".candidate.actual")).to_have_text(f"·is{(logits[0, row] / 2).softmax(-1).max():.1%}")
    page.keyboard.press("Home")
    expect(page.locator(".candidate")).to_have_text(["·is100.0%"])
    assert all(url.startswith(server_url) for url in requested_urls)


def test_stepping_generates_the_reply_and_markup_stays_text(page, server_url):
    page.goto(server_url)
    submit_text(page, "#text", "I am tired.")
    page.fill("#temperature", "0")
    for _ in range(5):
        page.click("#step")
    wait_for_inspector(page)
    assert "".join(page.locator(".token span").all_inner_texts()) == "<user>I·am·tired.<bot>Go·to·bed.<eos>"

    for selector in ("#text", "#message"):
        submit_text(page, selector, MARKUP)
    page.wait_for_selector(".inspect")
    page.reload()
    expect(page.locator(".user")).to_have_text(MARKUP)
    assert (page.locator("img, b").count(), page.title()) == (0, "plainchat")


def test_empty_and_long_messages_get_a_notice(page, server_url):
    page.goto(server_url)
    submit_text(page, "#message", " ")
    expect(page.locator("#chat-status")).to_have_text("Type a message first.")
    submit_text(page, "#message", "a" * 4001)
    expect(page.locator("#chat-status")).to_contain_text("4001 characters")
    expect(page.locator("#message")).to_have_value("a" * 4001)
    submit_text(page, "#message", "word " * 200)
    expect(page.locator(".notice")).to_contain_text("read only its end")
    submit_text(page, "#text", "word " * 200)
    expect(page.locator("#error")).to_contain_text("does not fit")


def test_chat_survives_a_reload_until_new_chat(page, server_url):
    page.goto(server_url)
    submit_text(page, "#message", "Hello!")
    expect_turns(page, "Hello!", "Good morning.")
    page.fill("#message", "a draft")
    page.reload()
    expect_turns(page, "Hello!", "Good morning.")
    expect(page.locator("#message")).to_have_value("a draft")
    page.click(".inspect")
    expect(page.locator(".token span").last).to_have_text("<eos>")
    page.click("#new-chat")
    expect(page.locator("#log")).to_be_empty()
    expect(page.locator(".token, .candidate")).to_have_count(0)
    expect(page.locator("#heatmap")).to_be_hidden()
    expect(page.locator("#message")).to_have_value("")
    assert page.evaluate("localStorage.length") == 0


def test_retry_replaces_the_reply_at_the_selected_temperature(page, server_url):
    page.goto(server_url)
    submit_text(page, "#message", "Hello!")
    expect_turns(page, "Hello!", "Good morning.")
    page.fill("#temperature", "0")
    with page.expect_request(CHAT_ROUTE) as request:
        page.click(".retry")
    body = request.value.post_data_json
    assert (body["temperature"], body["messages"]) == (0, [{"role": "user", "content": "Hello!"}])
    expect_turns(page, "Hello!", "Good morning.")


def test_hung_request_can_be_stopped_and_times_out(page, server_url):
    page.clock.install()
    page.goto(server_url)
    wait_for_inspector(page)
    page.route(CHAT_ROUTE, lambda route: None)
    submit_text(page, "#message", "Hello!")
    expect(page.locator("#chat-status")).to_have_text("Writing a reply…")
    submit_text(page, "#message", "Next")
    expect(page.locator("#chat-status")).to_contain_text("Not sent yet")
    expect(page.locator("#message")).to_have_value("Next")
    page.click("#stop")
    expect_turns(page, "Hello!")
    expect(page.locator("#error")).to_be_hidden()
    with page.expect_request(CHAT_ROUTE):
        page.click(".retry")
    page.clock.fast_forward(30_000)
    expect(page.locator("#error")).to_contain_text("nothing for 30 seconds")
    page.unroute_all(behavior="ignoreErrors")
    page.click(".retry")
    expect_turns(page, "Hello!", "Good morning.")


def test_server_restart_with_a_key_loses_nothing(page, bot):
    with serve_in_thread(bot) as url:
        page.goto(url)
        wait_for_inspector(page)
        partial_event = json.dumps({"choices": [{"delta": {"content": "Good"}, "finish_reason": None}]})
        page.route(CHAT_ROUTE, lambda route: route.fulfill(body=f"data: {partial_event}\n\n"), times=1)
        submit_text(page, "#message", "Hello!")
        expect(page.locator("#error")).to_contain_text("connection to the server was lost")
        expect_turns(page, "Hello!")
    cell_text = page.inner_text("#cell")
    page.select_option("#head", "1")
    wait_for_inspector(page)
    expect(page.locator("#error")).to_contain_text("connection to the server was lost")
    assert (page.input_value("#head"), page.inner_text("#cell")) == ("0", cell_text)
    with serve_in_thread(bot, "secret", port=urlsplit(url).port):
        page.click(".retry")
        submit_text(page, "#key", "secret")
        expect_turns(page, "Hello!", "Good morning.")


@pytest.mark.parametrize("wrong_key", ["wrong", "ключ"])
def test_key_form_rejects_a_wrong_key_and_keeps_the_right_one(page, checkpoint, wrong_key):
    with serve_in_thread(Bot(replace(checkpoint, stage="pretrain"), MARKUP), "secret") as url:
        page.goto(url)
        submit_text(page, "#key", wrong_key)
        expect(page.locator("#error")).to_contain_text("That key is not right")
        expect(page.locator("#key-form")).to_be_in_viewport(ratio=1)
        assert page.locator("#key").bounding_box()["width"] > 200
        submit_text(page, "#key", "secret")
        page.wait_for_selector(".candidate")
        page.reload()
        expect(page.locator("#model-summary")).to_contain_text(MARKUP)
        expect(page.locator("#message")).to_be_disabled()
        expect(page.locator(".token span").first).to_have_text("<eos>")
        page.click("#forget-key")
        expect(page.locator("#key")).to_be_visible()


def test_share_link_opens_the_chat_only_view(page, checkpoint):
    api_key = "a+b &#%41"
    [share_url] = map(urlsplit, build_share_urls("192.0.2.7", 8000, api_key))
    with serve_in_thread(Bot(replace(checkpoint, roles=("doctor",)), "roles"), api_key) as url:
        page.goto(f"{url}/?{share_url.query}#{share_url.fragment}")
        page.select_option("#role", "doctor")
        with page.expect_request(CHAT_ROUTE) as request:
            page.click("text=Good morning!")
        assert request.value.post_data_json["role"] == "doctor"
        expect(page.locator("#send")).to_be_in_viewport(ratio=1)
        assert page.url == f"{url}/?view=chat"
        expect(page.locator("#inspector:visible, .inspect:visible, .opener:visible")).to_have_count(0)
        with page.expect_download() as download:
            page.click("#save-chat")
        transcript = download.value.path().read_text(encoding="utf-8")
        assert transcript == f"User: Good morning!\nBot: {page.inner_text('.bot')}\n"


class EmptyPageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_page_of_another_origin_cannot_use_the_server(browser, server_url, monkeypatch):
    calls = []
    respond = Bot.respond
    monkeypatch.setattr(Bot, "respond", lambda *args, **kwargs: calls.append(args) or respond(*args, **kwargs))
    script = """async (url) => {
        const body = JSON.stringify({messages: [{role: "user", content: "Hello!"}]});
        const variants = [{mode: "no-cors"}, {headers: {"Content-Type": "application/json"}}];
        const requests = variants.map((init) => fetch(`${url}/v1/chat/completions`, {method: "POST", body, ...init}));
        return (await Promise.allSettled(requests)).some((result) => result.value?.ok);
    }"""
    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyPageHandler) as other_server, browser.new_page() as page:
        threading.Thread(target=other_server.serve_forever, args=[0.01], daemon=True).start()
        page.goto(f"http://127.0.0.1:{other_server.server_port}")
        other_server.shutdown()
        assert (page.evaluate(script, server_url), calls) == (False, [])
        page.goto(server_url)
        assert (page.evaluate(script, server_url), len(calls)) == (True, 1)

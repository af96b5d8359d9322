"""Retake the README's screenshot of the page, with a workspace's model. Requires the `dev` extra and chromium on PATH.

python -m scripts.screenshot WORKSPACE
"""

import argparse
from pathlib import Path

from pipeline.chat.bot import Bot
from tests.support.server import launch_chromium, serve_in_thread

DEFAULT_MESSAGES = [
    "Hello! How are you?",
    "I saw a flamingo in the park today.",
    "I am very tired now.",
    "Where is the station?",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="a workspace, or the directory of a run or a checkpoint")
    parser.add_argument("--out", type=Path, default=Path("docs/images/page.png"))
    parser.add_argument("--message", action="append", help="a user message; repeatable")
    parser.add_argument("--inspect", type=int, default=1, help="the reply to inspect, counted from 1")
    parser.add_argument("--width", type=int, default=1360, help="the viewport width in CSS pixels")
    options = parser.parse_args()

    with serve_in_thread(Bot.load(options.source)) as url, launch_chromium() as browser:
        page = browser.new_page(viewport={"width": options.width, "height": 900}, device_scale_factor=1.5)
        page.goto(url)
        for index, message in enumerate(options.message or DEFAULT_MESSAGES):
            page.fill("#message", message)
            page.press("#message", "Enter")
            page.locator(".inspect").nth(index).wait_for()
        page.locator(".inspect").nth(options.inspect - 1).click()
        page.click("#step")
        page.wait_for_selector("#inspector[aria-busy=false]")
        page.screenshot(path=options.out, full_page=True)
        print("\n".join(page.locator(".turn").all_inner_texts()))


if __name__ == "__main__":
    main()

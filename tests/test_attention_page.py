"""Checks the page that `headwise attention --html` writes, in Chromium.

    HEADWISE_BIN=target/release/headwise pytest tests/test_attention_page.py

Needs pytest, the playwright package, and `chromium` on PATH.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

WEIGHTS = Path(__file__).resolve().parent.parent / "weights"
HOSTILE = "</script><img src=x onerror=alert(1)><!--"
Maps = list[dict[str, Any]]
Show = Callable[..., Maps]


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A page that fails its test on any error, dialog or request for something other than itself."""
    page = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True)
    problems: list[str] = []
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("console", lambda message: problems.append(message.text))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    page.on("request", lambda r: None if r.url.endswith("/page.html") else problems.append(r.url))
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def show(page: Page, tmp_path: Path) -> Show:
    """Opens a model's page, and returns what `--json` prints for the same arguments."""

    def run(model: str | Path, *arguments: str) -> Maps:
        command = [os.environ["HEADWISE_BIN"], "attention", "--model", str(WEIGHTS / model), *arguments]
        subprocess.run([*command, "--html", tmp_path / "page.html"], check=True, stdout=subprocess.DEVNULL)
        page.goto((tmp_path / "page.html").as_uri())
        return [json.loads(line) for line in subprocess.check_output([*command, "--json"]).splitlines()]

    return run


def pick(page: Page, **choices: str | int) -> None:
    for name, value in choices.items():
        page.locator(f'input[name="{name}"][value="{value}"]').check()


def assert_shows(page: Page, weights: list[list[float]], query: int, key: int) -> None:
    expect(page.locator("#queries span")).to_have_count(len(weights))
    expect(page.locator("#keys span")).to_have_count(len(weights[0]))
    readout = page.inner_text("#readout")
    assert re.match(rf"Query {query} .* → key {key} ", readout)
    assert float(readout.split()[-1]) == pytest.approx(weights[query][key], abs=6e-4)
    assert float(page.locator("#top td").nth(2).inner_text()) == pytest.approx(max(weights[query]), abs=6e-4)


def test_every_layer_and_head(page: Page, show: Show) -> None:
    layers = show("gpt2", "The tide comes in.")[0]["decoder"]
    page.locator("#queries span").nth(3).click()
    page.locator("#keys span").nth(1).click()
    pictures = set()
    for layer, heads in enumerate(layers):
        for head, weights in enumerate(heads):
            pick(page, layer=layer, head=head)
            assert_shows(page, weights, 3, 1)
            pictures.add(page.locator("#heat").screenshot())
    assert len(pictures) == len(layers) * len(layers[0])


def test_keyboard(page: Page, show: Show) -> None:
    layers = show("gpt2", "The tide comes in.")[0]["decoder"]
    page.focus("#layer input:checked")
    for key in ["ArrowRight", "Tab", "ArrowRight"]:
        page.keyboard.press(key)
    for key in ["Home", "ArrowRight", "ArrowRight"]:
        page.press("#queries", key)
    for key in ["ArrowDown", "ArrowRight"]:
        page.press("#map", key)
    assert_shows(page, layers[1][1], 3, 1)


def test_hover_gives_the_weight_and_the_vocabulary_entry(page: Page, show: Show) -> None:
    maps = show("gpt2", "The tide comes in 바다")[0]
    box = page.locator("#heat").bounding_box()
    assert box
    page.mouse.move(box["x"] + box["width"] - 4, box["y"] + box["height"] - 4)
    tip = page.inner_text("#tip")
    assert f"Key {len(maps['tokens']) - 1}:" in tip
    assert maps["tokens"][-1] in tip
    assert float(tip.split()[-1]) == pytest.approx(maps["decoder"][0][0][-1][-1], abs=6e-4)


def test_korean_and_emoji_in_a_second_input(page: Page, show: Show) -> None:
    show("gpt2", "The tide.", "안녕 🌊")
    page.select_option("#input", index=1)
    assert re.sub(r"[\s…␣]", "", page.inner_text("#queries")) == "안녕🌊"


def test_markup_stays_text(page: Page, show: Show, tmp_path: Path) -> None:
    # Ordinary tokens are too short to spell a tag, so one special token is renamed to hold it all.
    model = shutil.copytree(WEIGHTS / "gpt2", tmp_path / "model")
    for path in model.glob("tokenizer*.json"):
        path.write_bytes(path.read_bytes().replace(b"<|endoftext|>", HOSTILE.encode()))
    assert HOSTILE in show(model, f"a{HOSTILE}b")[0]["tokens"]
    page.locator("#queries span").nth(1).click()
    for place in ["#queries", "#keys", "#readout", "#tip"]:
        expect(page.locator(place)).to_contain_text(HOSTILE)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("script")).to_have_count(2)


def test_encoder_decoder(page: Page, show: Show) -> None:
    maps = show("own-post-norm", "--target", "It goes out.", "The tide comes in twice a day.")[0]
    for kind in ["cross", "decoder", "encoder"]:
        pick(page, kind=kind, layer=1, head=2)
        page.locator("#queries span").nth(2).click()
        assert_shows(page, maps[kind][1][2], 2, 0)
    expect(page.locator("#notice")).to_be_hidden()


def test_linformer_says_that_its_keys_are_slots(page: Page, show: Show) -> None:
    maps = show("linformer-headwise", "The tide comes in twice a day.")[0]
    expect(page.locator("#notice")).to_contain_text("8 projected slots")
    assert_shows(page, maps["encoder"][0][0], 0, 0)

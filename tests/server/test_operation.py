"""Running a server: metrics, keys, the queue, signals and start-up."""

import json
import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import openai
import pytest
from serving import BINARY, ENDLESS, ENVIRONMENT, KEY, T5, Server, golden, serving, wait_until

# The client marks its completions endpoint as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def test_metrics_count_requests_and_tokens(server: Server) -> None:
    server.ask("/v1/embeddings", {"input": "Rain."})
    names = [
        'requests_total{route="/v1/embeddings",status="200"}',
        'response_seconds_bucket{route="/v1/embeddings",le="+Inf"}',
        "prompt_tokens_total",
    ]
    before = [server.metric(name) for name in names]
    tokens = server.ask("/v1/embeddings", {"input": "Rain."})[1]["usage"]["prompt_tokens"]
    assert [server.metric(name) - old for name, old in zip(names, before, strict=True)] == [1, 1, tokens]


def test_a_key_guards_all_but_health(narrow: Server) -> None:
    assert [model.id for model in narrow.client().models.list()] == [T5]
    for wrong in ["best-key", KEY[:-1], KEY + "s"]:
        with pytest.raises(openai.AuthenticationError):
            narrow.client(wrong).models.list()
    assert narrow.ask("/metrics", Authorization="")[0] == 401
    assert narrow.ask("/health", Authorization="") == (200, {"status": "ok"})
    assert narrow.ask("/v1/models", Host="gpu-box.example")[0] == 200


def test_an_endpoint_without_a_model_says_so(narrow: Server) -> None:
    status, reply = narrow.ask("/v1/embeddings", {"input": "Rain."})
    assert (status, reply["error"]["code"]) == (404, "model_not_found")


@pytest.mark.parametrize("way", [{"stream": True}, {}, {"beams": 4}, {"beams": 4, "stream": True}], ids=str)
def test_a_full_queue_refuses_until_the_client_leaves(narrow: Server, way: dict[str, Any]) -> None:
    cancelled, submitted = narrow.metric("cancelled_requests_total"), narrow.metric("gpu_submissions_total")
    short = {"model": T5, "prompt": "Rain.", "max_tokens": 2, "temperature": 0}
    with closing(narrow.send("/v1/completions", {**short, **ENDLESS, **way})):
        wait_until(lambda: narrow.metric("gpu_submissions_total") > submitted + 3)
        with pytest.raises(openai.RateLimitError):
            narrow.client().completions.create(**short)
    wait_until(lambda: narrow.metric("requests_in_progress") == 0)
    assert narrow.metric("cancelled_requests_total") == cancelled + 1

    assert narrow.client().completions.create(**short).usage.completion_tokens == 2
    submitted = narrow.metric("gpu_submissions_total")
    time.sleep(0.2)
    assert narrow.metric("gpu_submissions_total") == submitted


def test_sigterm_finishes_what_was_accepted() -> None:
    case = golden(T5)
    body = json.dumps({"prompt": case["texts"][0], "max_tokens": 12, "temperature": 0}).encode()
    with serving("-m", T5) as server, closing(server.send("/health")) as idle:
        assert idle.getresponse().read()
        # The last byte is held back, so that the request is surely unfinished at the signal.
        with closing(server.send("/v1/completions", body[:-1], Content_Length=str(len(body)))) as accepted:
            wait_until(lambda: server.metric("requests_in_progress") == 1)
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: not server.is_listening())
            accepted.send(body[-1:])
            assert json.load(accepted.getresponse())["choices"][0]["text"] == case["expect"][0]["text"]
        assert server.process.wait(8) == 0


def test_a_second_signal_cancels_what_is_left() -> None:
    request = {"prompt": "Rain.", "temperature": 0, "stream": True, **ENDLESS}
    with serving("-m", T5) as server, closing(server.send("/v1/completions", request)) as connection:
        response = connection.getresponse()
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: not server.is_listening())
        assert response.readline().startswith(b"data: ")
        assert server.process.poll() is None
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0


def run(*arguments: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run([BINARY, *arguments], env=ENVIRONMENT, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--host", "0.0.0.0"], "--no-api-key"),
        (["--api-key", ""], "API key"),
        (["--api-key", KEY, "--no-api-key"], "cannot be used with"),
        (["--max-requests", "0"], "1 to 4096"),
    ],
)
def test_unsafe_settings_are_refused_before_loading(arguments: list[str], cause: str, tmp_path: Path) -> None:
    result = run("serve", "--port", "0", "-m", str(tmp_path), *arguments)
    assert result.returncode == 2
    assert cause in result.stderr


def test_a_taken_port_is_named(server: Server, tmp_path: Path) -> None:
    result = run("serve", "--port", str(server.port), "-m", str(tmp_path))
    assert result.returncode == 1
    assert f"127.0.0.1:{server.port}" in result.stderr


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "powershell", "elvish"])
def test_shell_completions_know_the_commands(shell: str) -> None:
    result = run("completions", shell)
    assert result.returncode == 0
    assert all(word in result.stdout for word in ["fill-mask", "serve", "embedding-model"])

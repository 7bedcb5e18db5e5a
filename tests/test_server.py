"""`headwise serve` as OpenAI's own client sees it, against transformers' answers for the tiny checkpoints.

Needs `pytest` and `openai`. `HEADWISE_BIN` names the binary; the default is the dev build.
"""

import base64
import http.client
import json
import math
import os
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai
import pytest

ROOT = Path(__file__).resolve().parent.parent
BINARY = str(Path(os.environ.get("HEADWISE_BIN", ROOT / "target/debug/headwise")).resolve())
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "HEADWISE_API_KEY"}
LLAMA, EMBED, RERANK, T5 = (f"weights/{name}" for name in ["llama", "bert-embed", "bert-rerank", "t5"])
KEY = "test-key"
MAX_BODY_BYTES = 200_000
# T5 has no last position, so this goes on until it is cancelled.
ENDLESS = {"max_tokens": 100_000, "min_new_tokens": 100_000}
USER = [{"role": "user", "content": "Rain."}]

# The client marks its completions endpoint as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def golden(model: str, index: int = 0) -> Any:
    return json.loads((ROOT / model / "golden.json").read_text(encoding="utf-8"))["cases"][index]


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


@dataclass
class Server:
    process: "subprocess.Popen[str]"
    port: int
    key: str | None

    def client(self, key: str = KEY) -> Any:
        direct = openai.DefaultHttpxClient(trust_env=False)
        url = f"http://127.0.0.1:{self.port}/v1"
        return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=120, http_client=direct)

    def send(self, path: str, body: Any = None, **headers: str) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        usual = {"Content-Type": "application/json"}
        if self.key:
            usual["Authorization"] = f"Bearer {self.key}"
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, usual | given)
        return connection

    def ask(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        with closing(self.send(path, body, **headers)) as connection:
            response = connection.getresponse()
            is_json = response.getheader("Content-Type") == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def metric(self, name: str) -> float:
        lines = self.ask("/metrics")[1].splitlines()
        return float(dict(line.rsplit(" ", 1) for line in lines if line[0] != "#")[f"headwise_{name}"])

    def is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def serving(*arguments: str, key: str | None = None) -> Iterator[Server]:
    environment = ENVIRONMENT | ({"HEADWISE_API_KEY": key} if key else {})
    command = [BINARY, "serve", "--port", "0", "--precision", "f32", *arguments]
    with subprocess.Popen(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            log = ""
            while "listening on http://127.0.0.1:" not in log:
                line = process.stderr.readline()
                assert line, log
                log += line
            yield Server(process, int(log.rsplit(":", 1)[1]), key)
        finally:
            process.kill()
        assert "panicked" not in process.stderr.read()


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    models = ["-m", LLAMA, "--embedding-model", EMBED, "--rerank-model", RERANK, "--translation-model", T5]
    with serving(*models, "--max-body-bytes", str(MAX_BODY_BYTES)) as running:
        yield running


@pytest.fixture(scope="module")
def narrow() -> Iterator[Server]:
    """Has a key, room for one request, and a model that can go on for ever."""
    with serving("-m", T5, "--max-requests", "1", key=KEY) as running:
        yield running


@pytest.fixture(scope="module")
def client(server: Server) -> Any:
    return server.client()


def test_models_are_listed_and_retrieved(client: Any) -> None:
    assert {model.id for model in client.models.list()} == {LLAMA, EMBED, RERANK, T5}
    assert client.models.retrieve(LLAMA).id == LLAMA
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("weights/gpt2")


@pytest.mark.parametrize("name", ["weights/gpt2", EMBED, f"./{LLAMA}"])
def test_a_request_cannot_name_another_model(client: Any, name: str) -> None:
    with pytest.raises(openai.NotFoundError) as refusal:
        client.completions.create(model=name, prompt="Rain.")
    assert refusal.value.code == "model_not_found"


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}])
def test_embeddings_equal_sentence_transformers(client: Any, encoding: dict[str, str]) -> None:
    case = golden(EMBED)
    reply = client.embeddings.create(model=EMBED, input=case["texts"], **encoding)
    assert [item.index for item in reply.data] == list(range(len(case["texts"])))
    for item, expected in zip(reply.data, case["expect"], strict=True):
        assert item.embedding == pytest.approx(expected["embedding"], abs=1e-4)
        assert item.truncated == expected["truncated"]
    assert reply.usage.total_tokens == sum(expected["tokens"] for expected in case["expect"])


def test_shortened_embeddings_have_length_one_in_base64(client: Any) -> None:
    case = golden(EMBED)
    reply = client.embeddings.create(
        model=EMBED, input=case["texts"][0], dimensions=5, encoding_format="base64"
    )
    start = case["expect"][0]["embedding"][:5]
    vector = struct.unpack("<5f", base64.b64decode(reply.data[0].embedding))
    assert vector == pytest.approx([value / math.hypot(*start) for value in start], abs=1e-4)


def test_completions_equal_transformers_whole_and_streamed(client: Any) -> None:
    case = golden(LLAMA)
    request = {"model": LLAMA, "prompt": case["texts"], "max_tokens": 12, "temperature": 0}
    expected = [(item["text"], item["finish"]) for item in case["expect"]]
    whole = client.completions.create(**request)
    assert [(choice.text, choice.finish_reason) for choice in whole.choices] == expected
    assert whole.usage.completion_tokens == sum(len(item["ids"]) for item in case["expect"])

    *chunks, last = client.completions.create(**request, stream=True, stream_options={"include_usage": True})
    for index, (text, finish) in enumerate(expected):
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert "".join(choice.text for choice in own) == text
        assert [choice.finish_reason for choice in own] == [None] * (len(own) - 1) + [finish]
    assert (last.choices, last.usage) == ([], whole.usage)


def test_chat_equals_transformers_whole_and_streamed(client: Any) -> None:
    case = golden(LLAMA, 1)
    request = {"model": LLAMA, "max_completion_tokens": 12, "temperature": 0}
    for text, expected in zip(case["texts"], case["expect"], strict=True):
        whole = client.chat.completions.create(messages=[{"role": "user", "content": text}], **request)
        parts = [{"role": "user", "content": [{"type": "text", "text": text}]}]
        with client.chat.completions.stream(messages=parts, **request) as stream:
            streamed = stream.get_final_completion()
        for choice in [*whole.choices, *streamed.choices]:
            assert (choice.message.role, choice.message.content) == ("assistant", expected["text"])
            assert choice.finish_reason == expected["finish"]


def test_an_answer_can_be_sent_back_and_its_cache_is_used(client: Any) -> None:
    request = {"model": LLAMA, "max_tokens": 2, "temperature": 0}
    messages = [{"role": "developer", "content": "Be"}, *USER]
    first = client.chat.completions.create(messages=messages, **request)
    messages += [first.choices[0].message.model_dump(), *USER]
    second = client.chat.completions.create(messages=messages, **request)
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens


def test_a_stream_is_framed_as_events_and_ends_with_done(server: Server) -> None:
    _, page = server.ask("/v1/chat/completions", {"messages": USER, "temperature": 0, "stream": True})
    *events, done, nothing = (event for event in page.split("\n\n") if event != ":")
    assert (done, nothing) == ("data: [DONE]", "")
    assert {json.loads(event.removeprefix("data: "))["object"] for event in events} == {
        "chat.completion.chunk"
    }


def test_stop_strings_end_the_text(client: Any) -> None:
    case = golden(LLAMA)
    request = {"model": LLAMA, "prompt": case["texts"][0], "temperature": 0, "stop": "oke"}
    expected, found, _ = case["expect"][0]["text"].partition("oke")
    assert found
    assert client.completions.create(**request).choices[0].text == expected
    chunks = client.completions.create(**request, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected


def test_the_defaults_are_openais_and_a_seed_repeats(client: Any) -> None:
    def sample(top_k: int | None = None, **options: Any) -> Any:
        extra = {"min_new_tokens": 16, "top_k": top_k}
        return client.completions.create(model=LLAMA, prompt="Rain.", extra_body=extra, **options)

    plain = sample(n=8, seed=-1)
    assert plain.choices == sample(0, n=8, seed=-1, temperature=1, top_p=1, max_tokens=16).choices
    assert plain.choices != sample(50, n=8, seed=-1).choices
    assert plain.choices != sample(n=8, seed=2).choices
    assert len({choice.text for choice in plain.choices}) == 8
    assert (plain.usage.prompt_tokens, plain.usage.completion_tokens) == (sample().usage.prompt_tokens, 128)


def test_chat_choices_differ_under_one_seed(client: Any) -> None:
    extra = {"min_new_tokens": 12, "max_new_tokens": 12}
    reply = client.chat.completions.create(model=LLAMA, messages=USER, n=3, seed=1, extra_body=extra)
    assert len({choice.message.content for choice in reply.choices}) == 3


def test_rerank_sorts_the_models_scores(server: Server) -> None:
    case = golden(RERANK)
    request = {"query": case["options"]["query"], "documents": case["texts"], "return_documents": True}
    _, reply = server.ask("/v1/rerank", request | {"top_n": 3})
    best = sorted(case["expect"], key=lambda item: -item["score"])[:3]
    for result, expected in zip(reply["results"], best, strict=True):
        assert result["index"] == expected["index"]
        assert result["document"]["text"] == case["texts"][expected["index"]]
        assert result["score"] == pytest.approx(expected["score"], abs=1e-4)
        assert result["relevance_score"] == pytest.approx(1 / (1 + math.exp(-expected["score"])), abs=1e-4)


def test_translation_equals_transformers(server: Server) -> None:
    case = golden(T5, 1)
    _, reply = server.ask("/v1/translate", {"input": case["texts"], **case["options"]})
    assert [item["text"] for item in reply["data"]] == [item["text"] for item in case["expect"]]


def test_concurrent_clients_get_their_own_answers(server: Server) -> None:
    embed, complete = golden(EMBED), golden(LLAMA)
    rankings = [{"query": query, "documents": ["Rain.", "The bees"]} for query in ["Who?", "The", "pears"]]
    alone = [server.ask("/v1/rerank", request)[1]["results"] for request in rankings]

    def check(number: int) -> None:
        own = number % 3
        _, reply = server.ask("/v1/embeddings", {"input": embed["texts"][own]})
        assert reply["data"][0]["embedding"] == pytest.approx(embed["expect"][own]["embedding"], abs=1e-4)
        _, reply = server.ask("/v1/rerank", rankings[own])
        assert reply["results"] == [pytest.approx(result, abs=1e-4) for result in alone[own]]
        request = {"prompt": complete["texts"][own], "max_tokens": 12, "temperature": 0}
        _, reply = server.ask("/v1/completions", request)
        assert reply["choices"][0]["text"] == complete["expect"][own]["text"]

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(check, range(64)))
    assert server.metric("merged_calls_total") < server.metric("merged_requests_total")


def test_a_request_joins_the_loop_while_another_runs(server: Server) -> None:
    case = golden(T5, 1)
    with closing(server.send("/v1/translate", {"input": "Rain.", "to": "de", **ENDLESS})):
        wait_until(lambda: server.metric("requests_in_progress") == 1)
        _, reply = server.ask("/v1/translate", {"input": case["texts"][0], **case["options"]})
        assert reply["data"][0]["text"] == case["expect"][0]["text"]
        assert server.metric("requests_in_progress") == 1
    wait_until(lambda: server.metric("requests_in_progress") == 0)


VALID: dict[str, dict[str, Any]] = {
    "completions": {"prompt": "Rain."},
    "chat/completions": {"messages": USER},
    "embeddings": {"input": "Rain."},
    "rerank": {"query": "Who?", "documents": ["Rain."]},
    "translate": {"input": "Rain.", "to": "de"},
}


@pytest.mark.parametrize(
    ("endpoint", "parameter", "value"),
    [
        *((endpoint, "unheard_of", 1) for endpoint in VALID),
        ("completions", "prompt", None),
        ("completions", "prompt", [1, 2]),
        ("completions", "echo", True),
        ("completions", "suffix", "end"),
        ("completions", "logprobs", 0),
        ("completions", "best_of", 2),
        ("completions", "n", 0),
        ("completions", "n", 129),
        ("completions", "max_tokens", 0),
        ("completions", "max_tokens", -1),
        ("completions", "seed", 1.5),
        ("completions", "stop", ["a"] * 17),
        ("completions", "temperature", "hot"),
        ("completions", "frequency_penalty", 0.5),
        ("completions", "logit_bias", {"5": 1}),
        ("chat/completions", "presence_penalty", 1),
        ("chat/completions", "logprobs", True),
        ("chat/completions", "tools", [{"type": "function", "function": {"name": "f"}}]),
        ("chat/completions", "tool_choice", "required"),
        ("chat/completions", "response_format", {"type": "json_object"}),
        ("chat/completions", "stream_options", {"unheard_of": True}),
        ("chat/completions", "messages", []),
        ("chat/completions", "messages", [{"role": "tool", "content": "4"}]),
        ("chat/completions", "messages", [{"role": "user", "content": "Rain.", "name": "Ana"}]),
        ("chat/completions", "messages", [{"role": "user", "content": [{"type": "image_url"}]}]),
        ("embeddings", "input", []),
        ("embeddings", "input", [[1, 2]]),
        ("embeddings", "input", [""] * 2049),
        ("embeddings", "encoding_format", "int8"),
        ("rerank", "top_n", 0),
        ("translate", "to", None),
        ("translate", "input", ["Rain. " * 1000] * 22),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(
    server: Server, endpoint: str, parameter: str, value: Any
) -> None:
    status, reply = server.ask(f"/v1/{endpoint}", {**VALID[endpoint], parameter: value})
    assert (status, reply["error"]["type"]) == (400, "invalid_request_error")
    assert reply["error"]["param"] == parameter


@pytest.mark.parametrize(
    ("endpoint", "change", "cause"),
    [
        ("completions", {"prompt": ["Rain.", "Rain. " * 200], "n": 2, "stream": True}, "input 2"),
        ("completions", {"temperature": -1}, "temperature"),
        ("completions", {"max_tokens": 3, "max_new_tokens": 4}, "different limit"),
        ("chat/completions", {"messages": USER * 50}, "at most 96"),
        ("embeddings", {"dimensions": 10_000}, "dimensions"),
        ("translate", {"to": "fr"}, "fr"),
    ],
)
def test_bad_input_gets_its_cause(server: Server, endpoint: str, change: Any, cause: str) -> None:
    status, reply = server.ask(f"/v1/{endpoint}", {**VALID[endpoint], **change})
    assert status == 400
    assert cause in reply["error"]["message"]


def test_parameters_that_change_nothing_are_accepted(client: Any) -> None:
    request = {"model": LLAMA, "messages": USER, "temperature": 0, "max_tokens": 12}
    neutral = {"frequency_penalty": 0.0, "logit_bias": {}, "logprobs": False, "stop": None, "user": "ana"}
    plain = client.chat.completions.create(**request)
    assert client.chat.completions.create(**request, **neutral).choices == plain.choices


@pytest.mark.parametrize(
    "extreme",
    [
        {"max_tokens": 2**64 - 1, "min_new_tokens": 2**64 - 1},
        {"top_k": 2**32 - 1, "no_repeat_ngram_size": 2**32 - 1},
        {"top_p": 0, "temperature": 1e-40, "seed": 2**64 - 1},
        {"prompt": ""},
    ],
    ids=str,
)
def test_extreme_values_are_answered(server: Server, extreme: dict[str, Any]) -> None:
    status, reply = server.ask("/v1/completions", {"prompt": "Rain.", **extreme})
    assert status == 200
    assert 1 <= reply["usage"]["completion_tokens"] <= 96


def test_a_cut_prompt_is_reported(server: Server) -> None:
    request = {"prompt": "Rain. " * 200, "truncate": True, "max_tokens": 1, "temperature": 0}
    assert server.ask("/v1/completions", request)[1]["choices"][0]["truncated"] is True


@pytest.mark.parametrize(
    ("path", "body", "headers", "expected"),
    [
        ("/v1/embeddings", b"{", {}, 400),
        ("/v1/embeddings", b"[]", {}, 400),
        ("/v1/embeddings", b'{"input": "\xff"}', {}, 400),
        ("/v1/models", None, {"Host": "rebound.example"}, 403),
        ("/v1/models", None, {"Host": "127.0.0.1.rebound.example:80"}, 403),
        ("/v1/unheard-of", None, {}, 404),
        ("/v1/models/%ff", None, {}, 404),
        ("/v1/embeddings", None, {}, 405),
        ("/v1/embeddings", {"input": "a" * 40 * MAX_BODY_BYTES}, {}, 413),
        ("/v1/embeddings", [b" " * MAX_BODY_BYTES, b"{}"], {}, 413),
        ("/v1/embeddings", {"input": "Rain."}, {"Content_Type": "text/plain"}, 415),
    ],
    ids=lambda value: value if isinstance(value, str | int) else "",
)
def test_http_errors_have_openais_shape(
    server: Server, path: str, body: Any, headers: dict[str, str], expected: int
) -> None:
    status, reply = server.ask(path, body, **headers)
    assert (status, set(reply["error"])) == (expected, {"message", "type", "param", "code"})


@pytest.mark.parametrize("host", ["localhost:8000", "[::1]:8000", "127.0.0.1"])
def test_loopback_names_are_answered(server: Server, host: str) -> None:
    assert server.ask("/v1/models", Host=host)[0] == 200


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

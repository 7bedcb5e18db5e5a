"""Which requests are accepted, and how the others are refused."""

from typing import Any

import pytest
from serving import LLAMA, MAX_BODY_BYTES, USER, Server

# The client marks its completions endpoint as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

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

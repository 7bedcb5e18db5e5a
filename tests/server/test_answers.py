"""What OpenAI's own client gets, against transformers' answers for the tiny checkpoints."""

import base64
import json
import math
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import openai
import pytest
from serving import (
    EMBED,
    ENDLESS,
    LLAMA,
    RERANK,
    T5,
    USER,
    Server,
    golden,
    wait_until,
)

# The client marks its completions endpoint as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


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

"""The installed wheel, against the answers of transformers in weights/. Run with pytest."""

import dataclasses
import functools
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import headwise
import numpy as np
import pytest
from safetensors.numpy import load_file

WEIGHTS = Path(__file__).parents[1] / "weights"
LONG_TEXT = "The children wait in the barn for the rain to stop."


@functools.cache
def load(task: type, name: str) -> Any:
    return task(WEIGHTS / name)


def golden(name: str) -> Any:
    return json.loads((WEIGHTS / name / "golden.json").read_text(encoding="utf-8"))


def assert_matches(found: Any, expected: Any) -> None:
    """Compares all that `expected` has, with the tolerance of f16 weights."""
    if dataclasses.is_dataclass(found):
        for name, value in expected.items():
            assert_matches(getattr(found, name), value)
    elif isinstance(expected, list):
        for item, value in zip(found, expected, strict=True):
            assert_matches(item, value)
    elif isinstance(expected, float | dict):
        assert found == pytest.approx(expected, rel=5e-3, abs=5e-3)
    else:
        assert found == expected


def run_python(*arguments: str, folder: Path) -> str:
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=120, cwd=folder
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("task", "name", "run"),
    [
        (headwise.Reranker, "bert-rerank", lambda model, texts, query: model.rerank(query, texts)),
        (headwise.Classifier, "distilbert-classify", headwise.Classifier.classify),
        (headwise.Classifier, "bart-nli", headwise.Classifier.zero_shot),
        (
            headwise.Answerer,
            "distilbert-answer",
            lambda model, texts, question: model.answer(question, texts),
        ),
        (headwise.MaskFiller, "bert-mask", headwise.MaskFiller.fill),
        (headwise.Scorer, "llama", headwise.Scorer.score),
    ],
)
def test_one_pass_tasks(task: type, name: str, run: Callable[..., Any]) -> None:
    case = golden(name)["cases"][-1]
    results = run(load(task, name), case["texts"], **case["options"])
    assert_matches(results, case["expect"])
    assert pickle.loads(pickle.dumps(results)) == results


def test_entities_slice_their_text() -> None:
    case = golden("bert-tag")["cases"][0]
    tagged = load(headwise.Tagger, "bert-tag").tag(case["texts"])
    assert_matches(tagged, [expected["entities"] for expected in case["expect"]])
    for text, entities in zip(case["texts"], tagged, strict=True):
        assert [text[entity.start : entity.end] for entity in entities] == [
            entity.text for entity in entities
        ]


def test_generate_translate_and_summarize() -> None:
    t5 = load(headwise.Generator, "t5")
    greedy, translation, summary, beams = golden("t5")["cases"]
    assert_matches(t5.generate(greedy["texts"], **greedy["options"]), greedy["expect"])
    assert_matches(t5.generate(beams["texts"], **beams["options"]), beams["expect"])
    assert_matches(t5.summarize(summary["texts"]), summary["expect"])
    options = {"max_new_tokens": 12, "beams": 4, "early_stopping": True}
    assert_matches(t5.translate(translation["texts"], "en", "de", **options), translation["expect"])
    pieces = t5.stream(translation["texts"][0], "translate", "en", "de", **options)
    assert "".join(pieces) == translation["expect"][0]["text"]


def test_a_stream_adds_up_and_can_be_closed() -> None:
    t5, case = load(headwise.Generator, "t5"), golden("t5")["cases"][0]
    text, expected = case["texts"][0], case["expect"][0]
    stream = t5.stream(text, max_new_tokens=12)
    pieces = list(stream)
    assert len(pieces) > 1
    assert "".join(pieces) == expected["text"]
    assert_matches(stream.finish(), expected)
    assert t5.generate(text, max_new_tokens=12, stop=" pie").text == expected["text"].split(" pie")[0]

    stream = t5.stream(text, max_new_tokens=12)
    next(stream)
    stream.close()
    assert list(stream) == []
    with pytest.raises(ValueError, match="closed"):
        stream.finish()


def test_chat_reuses_its_earlier_turns() -> None:
    llama, case = load(headwise.Generator, "llama"), golden("llama")["cases"][1]
    assert_matches(llama.reply(case["texts"], max_new_tokens=12), case["expect"])
    messages = [{"role": "user", "content": case["texts"][0]}]
    reply = llama.chat(messages, max_new_tokens=12)
    assert_matches(reply, case["expect"][0])
    messages += [{"role": "assistant", "content": reply.text}, {"role": "user", "content": "Why?"}]
    assert llama.stream_chat(messages, max_new_tokens=2).finish().cached_tokens >= reply.prompt_tokens


def test_threads_get_their_own_results() -> None:
    t5, case = load(headwise.Generator, "t5"), golden("t5")["cases"][0]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda text: t5.generate(text, max_new_tokens=12), case["texts"] * 2))
    assert_matches(results, case["expect"] * 2)


def test_hidden_states_logits_and_attention() -> None:
    model, given = headwise.Model(WEIGHTS / "t5"), golden("t5")["inputs"][0]
    expected = load_file(WEIGHTS / "t5/golden.safetensors")
    assert model.tokenize(given["text"]).ids == given["ids"]
    assert "".join(token.text for token in model.tokens(given["ids"])).startswith(given["text"])
    sequence = headwise.Sequence(given["ids"], target=given["target_ids"])
    states, maps = model.hidden_states(sequence), model.attention(sequence)
    for found, wanted in [
        (states.encoder, np.stack([expected[f"0.encoder.{layer}"] for layer in range(3)])),
        (states.decoder, np.stack([expected[f"0.decoder.{layer}"] for layer in range(3)])),
        (maps.encoder, expected["0.attention.encoder"]),
        (maps.decoder, expected["0.attention.decoder"]),
        (maps.cross, expected["0.attention.cross"]),
        (model.logits([sequence])[0], expected["0.logits"]),
    ]:
        assert found is not None
        assert found.shape == wanted.shape
        assert np.abs(found - wanted).max() < 0.01 * np.abs(wanted).max()


def test_encode_has_the_values_and_shapes_of_sentence_transformers() -> None:
    model, case = (
        load(headwise.SentenceTransformer, "xlm-roberta-embed"),
        golden("xlm-roberta-embed")["cases"][0],
    )
    texts, expected = case["texts"], np.array([expected["embedding"] for expected in case["expect"]])
    vectors = model.encode(texts, batch_size=2, show_progress_bar=False, convert_to_numpy=True)
    assert vectors.dtype == np.float32
    assert vectors.flags.writeable
    assert vectors.shape == (len(texts), model.get_sentence_embedding_dimension())
    assert np.abs(vectors - expected).max() < 5e-3 * np.abs(expected).max()
    assert model.encode(texts[0]).shape == expected[0].shape
    assert len(model.encode([])) == 0
    assert np.array_equal(model.encode(sentences=np.array(texts)), vectors)
    assert np.array_equal(model.encode_query(iter(texts)), vectors)
    assert np.array_equal(model.encode_document(texts), model.encode(texts, prompt="passage: "))
    cut = vectors[:, :8] / np.linalg.norm(vectors[:, :8], axis=1, keepdims=True)
    np.testing.assert_allclose(model.encode(texts, truncate_dim=8, normalize_embeddings=True), cut, atol=1e-6)


@pytest.mark.parametrize(
    "argument",
    [
        {"convert_to_tensor": True},
        {"convert_to_numpy": False},
        {"precision": "int8"},
        {"output_value": "token_embeddings"},
        {"output_value": None},
        {"device": "cuda:1"},
    ],
)
def test_encode_refuses_what_it_cannot_honour(argument: dict[str, object]) -> None:
    with pytest.raises(NotImplementedError, match=next(iter(argument))):
        load(headwise.SentenceTransformer, "xlm-roberta-embed").encode("a", **argument)


def test_a_chosen_device_holds_the_model() -> None:
    device = headwise.Device(0)
    assert device.info == headwise.devices()[0]
    sizes = []
    for precision in ("auto", "f32"):
        model = headwise.Embedder(WEIGHTS / "bert-embed", device=device, precision=precision)
        sizes.append(device.memory)
        del model
    assert 0 < sizes[0] < sizes[1]
    with pytest.raises(MemoryError):
        headwise.Embedder(WEIGHTS / "bert-embed", device=headwise.Device(memory_limit=1000))


def test_details_tell_of_cut_texts() -> None:
    model = load(headwise.Embedder, "bert-embed")
    short, long = model.embed_with_details(["The bees", LONG_TEXT * 20])
    assert (short.tokens, short.truncated, long.tokens, long.truncated) == (5, False, model.max_length, True)
    assert short.vector.shape == (model.dimensions,)


@pytest.mark.parametrize(
    ("mistake", "exception", "words"),
    [
        (lambda t5: t5.generate(["a", 1]), TypeError, "int"),
        (lambda t5: t5.generate({"text": "a"}), TypeError, "dict"),
        (lambda t5: t5.generate("\ud800"), UnicodeEncodeError, "surrogate"),
        (lambda t5: t5.generate("a", num_beams=2), TypeError, "num_beams"),
        (lambda t5: t5.generate("a", beams="2"), TypeError, "beams"),
        (lambda t5: t5.generate("a", beams=-1), ValueError, "beams"),
        (lambda t5: t5.generate("a", beams=99), ValueError, "beams"),
        (lambda t5: t5.stream("a", "translate"), ValueError, "source"),
        (lambda t5: t5.chat([{"role": "user"}]), ValueError, "content"),
        (lambda t5: t5.chat([{"role": "user", "content": "a"}]), NotImplementedError, "template"),
        (lambda _: headwise.Embedder(WEIGHTS / "absent"), OSError, "absent"),
        (lambda _: headwise.Embedder(WEIGHTS / "bert-embed", device="abacus"), RuntimeError, "abacus"),
        (lambda _: headwise.Tagger(WEIGHTS / "gpt2"), NotImplementedError, "tag"),
    ],
)
def test_mistakes_raise_ordinary_exceptions(
    mistake: Callable[[Any], object], exception: type[Exception], words: str
) -> None:
    with pytest.raises(exception, match=words):
        mistake(load(headwise.Generator, "t5"))


def test_an_error_tells_which_text_is_at_fault() -> None:
    with pytest.raises(ValueError, match="mask") as raised:
        load(headwise.MaskFiller, "bert-mask").fill(["[MASK]", "none"])
    assert vars(raised.value)["index"] == 1


@pytest.mark.parametrize(
    ("task", "name", "run", "count"),
    [
        (headwise.Embedder, "bert-embed", headwise.Embedder.embed, 2_000_000),
        (
            headwise.Generator,
            "t5",
            lambda t5, texts: t5.generate(texts, beams=32, min_new_tokens=500, max_new_tokens=500),
            500,
        ),
    ],
)
def test_ctrl_c_ends_a_long_call(task: type, name: str, run: Callable[..., Any], count: int) -> None:
    model, texts = load(task, name), [LONG_TEXT * 4] * count
    # The timer can only fire during the call if the call has released the GIL.
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    started = time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        run(model, texts)
    assert time.monotonic() - started < 10
    after = model.embed("a") if task is headwise.Embedder else model.generate("a", max_new_tokens=1).ids
    assert len(after) > 0


if hasattr(os, "fork"):

    def test_a_forked_child_gets_an_error_and_can_exit(tmp_path: Path) -> None:
        script = """
import os, signal, sys, headwise
model = headwise.Generator(sys.argv[1])
if os.fork() == 0:
    signal.alarm(30)
    try:
        model.generate("a")
    except RuntimeError as error:
        print(error)
    del model
else:
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
        assert "spawn" in run_python("-c", script, str(WEIGHTS / "gpt2"), folder=tmp_path)


def test_the_stubs_describe_the_module(tmp_path: Path) -> None:
    assert "Success" in run_python("-m", "mypy.stubtest", "headwise._native", folder=tmp_path)

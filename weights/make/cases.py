"""Chooses the texts of each case, keeping results that are telling and that f16 will reproduce."""

from collections.abc import Sequence
from typing import Any

import tasks
from corpus import LONG, MEDIUM, SHORT
from parameters import perturbed
from recipe import Case, Json, Unsuitable
from variety import end_ids, reserved_ids

PERTURBATIONS = 8
OFF = {
    "early_stopping": "false",
    "length_penalty": 1.0,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "renormalize_logits": False,
    "repetition_penalty": 1.0,
}


def discrete(value: Any) -> Any:
    """A result without its real numbers. Labels and candidates stay in order of score."""
    if isinstance(value, dict):
        return [(key, discrete(item)) for key, item in value.items()]
    if isinstance(value, list):
        return [discrete(item) for item in value]
    return None if isinstance(value, float) else value


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value


def is_plausible(model: Any, tokenizer: Any, result: Json) -> bool:
    """Whether generated text is varied, and free of what only a random model writes."""
    ids, reserved = result["ids"], reserved_ids(model, tokenizer)
    forced = model.config.model_type in ("bart", "m2m_100")
    if len(ids) < 2 + forced or 5 * len(set(ids)) < 3 * len(ids) or set(ids[forced:]) & set(reserved):
        return False
    if tokenizer.is_fast:
        return True
    # Marian's and M2M100's tokenizers strip their text. Keep the texts where that changes nothing.
    written = tokenizer.convert_ids_to_tokens(
        [index for index in ids[forced:] if index not in end_ids(model)]
    )
    return bool("".join(written).replace("▁", " ").removeprefix(" ") == result["text"])


def choose(models: list[Any], tokenizer: Any, case: Case, taken: list[Json]) -> tuple[str, Json]:
    """The case's next text and its result: the first telling alternative that all the models agree on."""
    place = len(taken)
    slot = case.texts[place]
    alternatives = [slot] if isinstance(slot, str) else slot
    off = {setting: OFF[setting] for setting in case.decisive[place : place + 1]}
    for text in alternatives + (SHORT + MEDIUM + LONG if off else []):
        results = (tasks.run(model, tokenizer, case.task, text, case.options) for model in models)
        result = next(results)
        if result in taken or ("ids" in result and not is_plausible(models[0], tokenizer, result)):
            continue
        if off and tasks.run(models[0], tokenizer, case.task, text, case.options | off) == result:
            continue
        if case.task in ("embed", "score") or all(discrete(other) == discrete(result) for other in results):
            return text, result
    raise Unsuitable(f"no stable, telling result for {case.task} of {alternatives[0]!r} {list(off)}")


def ranking(model: Any, tokenizer: Any, case: Case, texts: list[str]) -> list[str]:
    return sorted(texts, key=lambda text: tasks.rerank(model, tokenizer, text, case.options)["score"])


def settle(models: list[Any], tokenizer: Any, case: Case) -> Json:
    texts: list[str] = []
    expect: list[Json] = []
    for _ in case.texts:
        text, result = choose(models, tokenizer, case, expect)
        texts.append(text)
        expect.append(result)
    if case.task == "rerank":
        if len({tuple(ranking(model, tokenizer, case, texts)) for model in models}) > 1:
            raise Unsuitable("the ranking is unstable")
        expect = [{"index": index, **result} for index, result in enumerate(expect)]
    if case.task == "tag":
        found = [
            (text, each) for text, result in zip(texts, expect, strict=True) for each in result["entities"]
        ]
        several_words = any(" " in text[each["start"] : each["end"]] for text, each in found)
        if not several_words or len({each["label"] for _, each in found}) < 2:
            raise Unsuitable("the entities are too alike")
    return {"task": case.task, "texts": texts, "options": case.options, "expect": rounded(expect)}


def record(model: Any, tokenizer: Any, cases: Sequence[Case]) -> list[Json]:
    models = [model, *(perturbed(model) for _ in range(PERTURBATIONS))]
    settled = []
    for case in cases:
        settled.append(settle(models, tokenizer, case))
        if case.task in tasks.GENERATIVE and len(settled) == 1:
            lengths = {len(result["ids"]) for result in settled[0]["expect"]}
            if len(lengths) < 2 or max(lengths) < case.options["max_new_tokens"]:
                raise Unsuitable("the first case needs a text that stops early and one that does not")
    if model.can_generate():
        ended = {result["ids"][-1] for case in settled for result in case["expect"] if "ids" in result}
        if not ended.issuperset(end_ids(model)):
            raise Unsuitable("an end token is never written")
    return settled

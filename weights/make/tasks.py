"""What transformers and sentence-transformers answer to each command, for one text."""

import math
from collections.abc import Callable
from typing import Any

import torch
import transformers
from sentence_transformers import SentenceTransformer

from recipe import Json
from variety import end_ids

GENERATIVE = ("generate", "translate", "summarize")
LONGEST_ANSWER = 30


def prompt(model: Any, tokenizer: Any, task: str, text: str, options: Json) -> tuple[list[int], Json]:
    """The input ids of a generative task, and the settings that the checkpoint has for that task."""
    if options.get("chat"):
        turn = [{"role": "user", "content": text}]
        return tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"], {}
    name = (
        "summarization"
        if task == "summarize"
        else f"translation_{options.get('from')}_to_{options.get('to')}"
    )
    settings = dict((getattr(model.config, "task_specific_params", None) or {}).get(name, {}))
    text = settings.pop("prefix", "") + text
    if task == "translate" and model.config.model_type == "marian":
        text = f">>{options['to']}<< {text}"
    if task == "translate" and model.config.model_type == "m2m_100":
        tokenizer.src_lang = options["from"]
        tag_id = getattr(tokenizer, "get_lang_id", tokenizer.convert_tokens_to_ids)
        settings["forced_bos_token_id"] = tag_id(options["to"])
    return tokenizer(text).input_ids or [model.config.bos_token_id], settings


def generate(model: Any, tokenizer: Any, task: str, text: str, options: Json) -> Json:
    ids, settings = prompt(model, tokenizer, task, text, options)
    for name, value in options.items():
        if name == "early_stopping":
            settings[name] = {"true": True, "false": False, "never": "never"}[value]
        elif name not in ("chat", "from", "to"):
            settings["num_beams" if name == "beams" else name] = value
    batch = torch.tensor([ids])
    start = 1 if model.config.is_encoder_decoder else len(ids)
    new = model.generate(batch, attention_mask=torch.ones_like(batch), **settings)[0, start:].tolist()
    decoded = tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    limit = (
        settings.get("max_new_tokens")
        or settings.get("max_length", model.generation_config.max_length) - start
    )
    if new[-1] not in end_ids(model):
        return {"ids": new, "text": decoded, "finish": "length"}
    # An end token in the last allowed place could count as either.
    return {"ids": new, "text": decoded} | ({"finish": "stop"} if len(new) < limit else {})


def score(model: Any, tokenizer: Any, text: str, options: Json) -> Json:
    ids = tokenizer(text, return_tensors="pt").input_ids
    count = ids.shape[1] - 1
    if count < 1:
        return {"logprob": 0.0, "tokens": 0}
    loss = model(ids, labels=ids).loss.item()
    return {"logprob": -loss * count, "tokens": count, "perplexity": math.exp(loss)}


def embed(model: Any, tokenizer: Any, text: str, options: Json) -> Json:
    encoder = SentenceTransformer(
        model.name_or_path, device="cpu", model_kwargs={"attn_implementation": "eager"}
    )
    prefix = encoder.prompts.get(encoder.default_prompt_name or "") or ""
    kept = encoder.preprocess([text], prompt=prefix)["input_ids"].shape[1]
    truncated = len(tokenizer(prefix + text).input_ids) > kept
    return {"embedding": encoder.encode(text).tolist(), "tokens": kept, "truncated": truncated}


def rerank(model: Any, tokenizer: Any, text: str, options: Json) -> Json:
    # In a batch, an empty text still counts as the second half of a pair.
    return {"score": model(**tokenizer([options["query"]], [text], return_tensors="pt")).logits.item()}


def pipeline(task: Any, model: Any, tokenizer: Any) -> Any:
    return transformers.pipeline(task, model=model, tokenizer=tokenizer, device="cpu")


def classify(model: Any, tokenizer: Any, text: str, options: Json) -> Json:
    if "labels" in options:
        found = pipeline("zero-shot-classification", model, tokenizer)(text, options["labels"])
        return {"scores": dict(zip(found["labels"], found["scores"], strict=True))}
    found = pipeline("text-classification", model, tokenizer)(text, top_k=None)
    return {"scores": {entry["label"]: entry["score"] for entry in found}}


def tag(model: Any, tokenizer: Any, text: str, options: Json) -> Json:
    found = pipeline("token-classification", model, tokenizer)(text, aggregation_strategy="first")
    entities = [
        {
            "label": each["entity_group"],
            "start": each["start"],
            "end": each["end"],
            "score": float(each["score"]),
        }
        for each in found
    ]
    return {"entities": entities}


def answer(model: Any, tokenizer: Any, text: str, options: Json) -> Json:
    pair = tokenizer(options["question"], text, return_tensors="pt")
    output = model(input_ids=pair.input_ids)
    starts, ends = output.start_logits[0].tolist(), output.end_logits[0].tolist()
    context = [place for place, half in enumerate(pair.sequence_ids()) if half == 1]
    spans = [(first, last) for first in context for last in context if 0 <= last - first < LONGEST_ANSWER]
    first, last = max(spans, key=lambda span: starts[span[0]] + ends[span[1]])
    start, end = pair.token_to_chars(first).start, pair.token_to_chars(last).end
    return {"answer": text[start:end], "start": start, "end": end}


def fill_mask(model: Any, tokenizer: Any, text: str, options: Json) -> Json:
    found = pipeline("fill-mask", model, tokenizer)(text)
    candidates = [{"id": each["token"], "token": each["token_str"], "score": each["score"]} for each in found]
    return {"candidates": candidates}


SINGLE_PASS: dict[str, Callable[[Any, Any, str, Json], Json]] = {
    "score": score,
    "embed": embed,
    "rerank": rerank,
    "classify": classify,
    "tag": tag,
    "answer": answer,
    "fill-mask": fill_mask,
}


def run(model: Any, tokenizer: Any, task: str, text: str, options: Json) -> Json:
    if task in GENERATIVE:
        return generate(model, tokenizer, task, text, options)
    return SINGLE_PASS[task](model, tokenizer, text, options)

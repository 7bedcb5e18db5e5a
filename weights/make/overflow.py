"""Makes one decoder token of a gated T5 overflow f16 in the first feed-forward layer."""

from typing import Any

import torch

from recipe import Json, Unsuitable

F16_MAX = 65504.0
# The hidden units differ in size, so clamping them changes the direction of the layer's output.
GAINS = torch.tensor([600.0, -300.0, 150.0])
FIRST_STEP = 3


def greedy(model: Any, tokenizer: Any, text: str) -> list[int]:
    """The decoder's start token, then what it writes."""
    ids: list[int] = model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=12)[0].tolist()
    return ids


def plant(model: Any, tokenizer: Any, text: str) -> int:
    """Reserves channel 0 for a token that `text` leads to in mid-stream, and returns that token."""
    attention, cross, feed_forward = model.decoder.block[0].layer
    model.shared.weight[:, 0] = 0.0
    attention.SelfAttention.o.weight[0] = 0.0
    cross.EncDecAttention.o.weight[0] = 0.0
    feed_forward.DenseReluDense.wi_0.weight[: len(GAINS), 0] = GAINS.abs()
    feed_forward.DenseReluDense.wi_1.weight[: len(GAINS), 0] = GAINS
    ids = greedy(model, tokenizer, text)
    for place in range(FIRST_STEP + 1, len(ids) - 4):
        if ids[place] not in ids[:place] + tokenizer(text).input_ids:
            model.shared.weight[ids[place], 0] = 8.0
            return ids[place]
    raise Unsuitable("no new token in mid-stream")


def peaks(model: Any, ids: list[int], target_ids: list[int]) -> list[float]:
    """The largest feed-forward hidden value at each decoder position. The encoder's must all fit f16."""
    hidden: list[torch.Tensor] = []
    hooks = [
        module.register_forward_pre_hook(lambda _, arguments: hidden.append(arguments[0][0].abs()))
        for name, module in model.named_modules()
        if name.endswith(".wo")
    ]
    model(input_ids=torch.tensor([ids]), decoder_input_ids=torch.tensor([target_ids]))
    for hook in hooks:
        hook.remove()
    layers = model.config.num_layers
    assert torch.stack(hidden[:layers]).max() < F16_MAX
    return torch.stack(hidden[layers:]).amax((0, 2)).tolist()


def confirm(model: Any, tokenizer: Any, token: int, golden: Json) -> Json:
    """Checks that only `token` overflows, and not before FIRST_STEP. Returns where it first does."""
    for recorded in golden["inputs"]:
        if max(peaks(model, recorded["ids"], recorded["target_ids"])) > F16_MAX:
            raise Unsuitable("the recorded hidden states overflow")
    case, found = golden["cases"][0], []
    for text, expected in zip(case["texts"], case["expect"], strict=True):
        if token in expected["ids"][:FIRST_STEP]:
            raise Unsuitable("overflows too early")
        fed = [model.config.decoder_start_token_id, *expected["ids"][:-1]]
        found.append(peaks(model, tokenizer(text).input_ids, fed))
        for fed_id, peak in zip(fed, found[-1], strict=True):
            assert peak > 10 * F16_MAX if fed_id == token else peak < F16_MAX / 100
    step = case["expect"][0]["ids"].index(token)
    assert step >= FIRST_STEP
    return {"token": token, "step": step, "peak": round(found[0][step + 1])}

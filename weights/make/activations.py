"""Records hidden states, logits and attention maps: the contents of golden.safetensors."""

from typing import Any

import torch

from corpus import SOURCE, TARGET
from parameters import rounding_to_f16
from recipe import Json, Tensors, Unsuitable

# The lengths in tokens of each input and of its target.
LENGTHS = [(5, 4), (37, 11)]
# How far f16 rounding may move a tensor, as a share of its largest value.
F16_ERROR = 2.5e-3
EVERYTHING = {"output_hidden_states": True, "output_attentions": True}


def describe(model: Any, tokenizer: Any, length: int, target_length: int) -> Json:
    prefixes = [SOURCE[:end].rstrip() for end in range(len(SOURCE), 0, -1)]
    text = min(prefixes, key=lambda prefix: abs(len(tokenizer(prefix).input_ids) - length))
    described = {"text": text, "ids": tokenizer(text).input_ids}
    if model.config.is_encoder_decoder:
        # BART's classifier feeds the input to the decoder too, shifted by one place.
        target = tokenizer(TARGET).input_ids[:target_length] if model.can_generate() else described["ids"]
        described["target_ids"] = [model.config.decoder_start_token_id, *target[:-1]]
    return described


def run(model: Any, described: Json, in_full: bool) -> Tensors:
    feed = {"input_ids": torch.tensor([described["ids"]])}
    if model.config.is_encoder_decoder:
        encoded = model.get_encoder()(**feed, **EVERYTHING)
        feed["decoder_input_ids"] = torch.tensor([described["target_ids"]])
        decoded = model.get_decoder()(
            input_ids=feed["decoder_input_ids"], encoder_hidden_states=encoded.last_hidden_state, **EVERYTHING
        )
        stacks = {"encoder": encoded, "decoder": decoded}
    else:
        stacks = {"decoder" if model.can_generate() else "encoder": model.base_model(**feed, **EVERYTHING)}

    tensors: Tensors = {}
    for stack, output in stacks.items():
        states = [*output.hidden_states[:-1], output.last_hidden_state]
        assert len(states) == model.config.num_hidden_layers + 1
        tensors |= {f"{stack}.{layer}": state[0] for layer, state in enumerate(states)}
        if in_full:
            tensors[f"attention.{stack}"] = torch.cat(output.attentions)
    if in_full and model.config.is_encoder_decoder:
        tensors["attention.cross"] = torch.cat(stacks["decoder"].cross_attentions)
    if in_full and model.get_output_embeddings() is not None:
        tensors["logits"] = model(**feed).logits[0]
    return tensors


def run_all(model: Any, inputs: list[Json]) -> Tensors:
    return {
        f"{index}.{name}": tensor.contiguous()
        for index, described in enumerate(inputs)
        for name, tensor in run(model, described, in_full=index == 0).items()
    }


def record(model: Any, tokenizer: Any) -> tuple[list[Json], Tensors]:
    inputs = [describe(model, tokenizer, *lengths) for lengths in LENGTHS]
    tensors = run_all(model, inputs)
    for name, rounded in run_all(rounding_to_f16(model), inputs).items():
        if not (rounded - tensors[name]).abs().max() <= F16_ERROR * tensors[name].abs().max():
            raise Unsuitable(f"{name} amplifies f16 rounding")
    return inputs, tensors

"""Checks the goldens of a model with Shaw's relative positions against CTranslate2."""

import tempfile
from typing import Any

import ctranslate2
import numpy
import torch
from ctranslate2 import specs

from own_model import OwnModel
from recipe import Json


def array(tensor: torch.Tensor) -> Any:
    return tensor.detach().float().numpy()


def fill_linear(spec: Any, weight: torch.Tensor, bias: torch.Tensor) -> None:
    spec.weight, spec.bias = array(weight), array(bias)


def fill_norm(spec: Any, norm: Any) -> None:
    spec.gamma, spec.beta = array(norm.weight), array(norm.bias)


def fill_attention(spec: Any, attention: Any, norm: Any, cuts: list[int]) -> None:
    """CTranslate2 keeps the three input projections together, but for cross-attention's queries."""
    parts = (whole.tensor_split(cuts) for whole in (attention.in_proj_weight, attention.in_proj_bias))
    for linear, weight, bias in zip(spec.linear[:-1], *parts, strict=True):
        fill_linear(linear, weight, bias)
    fill_linear(spec.linear[-1], attention.out_proj.weight, attention.out_proj.bias)
    fill_norm(spec.layer_norm, norm)


def stack_spec(model: OwnModel, name: str) -> Any:
    config, module = model.spec, model.stack(name)
    shape = len(module.layers), config["heads"]
    options = {"pre_norm": config.get("norm_first", False), "relative_position": True}
    if name == "encoder":
        spec = specs.TransformerEncoderSpec(*shape, **options)
        embeddings = spec.embeddings[0]
    else:
        spec = specs.TransformerDecoderSpec(*shape, **options, with_encoder_attention="encoder" in config)
        embeddings, output = spec.embeddings, model.get_submodule(config["output"])
        fill_linear(spec.projection, output.get_parameter("weight"), output.get_parameter("bias"))
    embeddings.weight = array(model.get_parameter(config[name]["embedding"]))
    spec.scale_embeddings = numpy.float32(config.get("embedding_scale", 1))
    if module.norm is not None:
        fill_norm(spec.layer_norm, module.norm)
    for to, layer in zip(spec.layer, module.layers, strict=True):
        fill_attention(to.self_attention, layer.self_attn, layer.norm1, [])
        # CTranslate2 wants both tables; one of zeros changes nothing.
        tables = layer.self_attn.tables
        zeros = torch.zeros_like(next(iter(tables.values())))
        to.self_attention.relative_position_keys = array(tables.get("keys", zeros))
        to.self_attention.relative_position_values = array(tables.get("values", zeros))
        if hasattr(layer, "multihead_attn"):
            fill_attention(to.attention, layer.multihead_attn, layer.norm2, [config["width"]])
        fill_norm(to.ffn.layer_norm, getattr(layer, "norm3", layer.norm2))
        fill_linear(to.ffn.linear_0, layer.linear1.weight, layer.linear1.bias)
        fill_linear(to.ffn.linear_1, layer.linear2.weight, layer.linear2.bias)
    return spec


def convert(model: OwnModel) -> Any:
    """A CTranslate2 Translator, Generator or Encoder, whose tokens are the ids in decimal."""
    stacks = [stack_spec(model, name) for name in model.stacks]
    vocabulary = words(list(range(model.spec["vocabulary"])))
    if model.config.is_encoder_decoder:
        runner, spec = ctranslate2.Translator, specs.TransformerSpec(*stacks)
        spec.register_source_vocabulary(vocabulary)
        spec.register_target_vocabulary(vocabulary)
        spec.config.decoder_start_token = str(model.spec["decoder_start_token_id"])
    else:
        runner = ctranslate2.Generator if model.can_generate() else ctranslate2.Encoder
        kind = (
            specs.TransformerDecoderModelSpec if model.can_generate() else specs.TransformerEncoderModelSpec
        )
        spec = kind(*stacks)
        spec.register_vocabulary(vocabulary)
    spec.config.unk_token = spec.config.bos_token = spec.config.eos_token = str(
        model.spec.get("eos_token_id", 0)
    )
    spec.validate()
    with tempfile.TemporaryDirectory() as folder:
        spec.optimize()
        spec.save(folder)
        return runner(folder, compute_type="float32", intra_threads=1)


def words(ids: list[int]) -> list[str]:
    return [str(index) for index in ids]


def compared(peer: Any, model: OwnModel, ids: list[int], target_ids: list[int] | None) -> tuple[Any, Any]:
    """Both implementations' log-probabilities, logits or last hidden state, whichever CTranslate2 gives."""
    if target_ids is None:
        ours, theirs = model(torch.tensor([ids])), peer.forward_batch([ids])
        return (ours.logits, theirs) if model.can_generate() else (ours.state, theirs.last_hidden_state)
    # A Translator scores only the tokens that it is given, so give it every token after every prefix.
    ours = model(torch.tensor([ids]), torch.tensor([target_ids])).logits[0].log_softmax(-1)
    ends, tokens = range(1, len(target_ids) + 1), range(model.spec["vocabulary"])
    targets = [words([*target_ids[1:end], token]) for end in ends for token in tokens]
    scored = peer.score_batch([words(ids)] * len(targets), targets, max_batch_size=len(tokens))
    return ours.flatten(), [
        each.log_probs[len(target) - 1] for each, target in zip(scored, targets, strict=True)
    ]


def generated(peer: Any, model: OwnModel, ids: list[int], limit: int) -> list[int]:
    options = {"beam_size": 1, "return_end_token": True}
    if model.config.is_encoder_decoder:
        found = peer.translate_batch(
            [words(ids)], max_decoding_length=limit, min_decoding_length=0, **options
        )
        return [int(token) for token in found[0].hypotheses[0]]
    found = peer.generate_batch([words(ids)], max_length=limit, include_prompt_in_result=False, **options)
    return list(found[0].sequences_ids[0])


def confirm(model: OwnModel, tokenizer: Any, golden: Json) -> None:
    peer = convert(model)
    for described in golden["inputs"]:
        if "relations" not in described:
            ours, theirs = compared(peer, model, described["ids"], described.get("target_ids"))
            numpy.testing.assert_allclose(array(ours), numpy.array(theirs), rtol=0, atol=5e-5)
    for case in golden["cases"]:
        for text, expected in zip(case["texts"], case["expect"], strict=True):
            ids = generated(peer, model, tokenizer(text).input_ids, case["options"]["max_new_tokens"])
            assert ids == expected["ids"], text

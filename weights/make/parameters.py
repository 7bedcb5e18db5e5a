"""Random weights under which every parameter affects the output."""

import copy
import math
import re
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from recipe import Recipe

QUERY = re.compile(r"\.(q|q_proj|q_lin|query)$")
ATTENTION_END = re.compile(r"\.(o|o_proj|out_proj|attn\.c_proj)$")
FEED_FORWARD_END = re.compile(r"\.(wo|down_proj|fc2|mlp\.c_proj)$")


def spread(name: str, module: Any, recipe: Recipe) -> float:
    """The standard deviation of the weight of an embedding or a linear layer."""
    if isinstance(module, torch.nn.Embedding):
        return 1.0 if name.endswith("relative_attention_bias") else recipe.embedding_std
    std: float = module.weight.shape[0 if isinstance(module, Conv1D) else 1] ** -0.5
    if QUERY.search(name):
        # T5 does not divide its scores by the root of the head size.
        return std * (0.3 if "d_kv" in recipe.config else 1.4)
    if name == "lm_head":
        return std * 2.0
    if ATTENTION_END.search(name):
        return std * math.sqrt(recipe.feed_forward_gain)
    return std * recipe.feed_forward_gain if FEED_FORWARD_END.search(name) else std


def randomise(model: Any, recipe: Recipe) -> None:
    if not getattr(model.config, "scale_decoder_outputs", True):
        # transformers 5 builds every T5 with a tied head.
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for path, parameter in model.named_parameters():
        name, _, kind = path.rpartition(".")
        module = model.get_submodule(name)
        if "Sinusoidal" in type(module).__name__:
            continue
        if kind == "bias":
            parameter.normal_(0.0, 0.1)
        elif parameter.ndim == 1:
            parameter.normal_(1.0, 0.15)
        else:
            parameter.normal_(0.0, spread(name, module, recipe))
            if FEED_FORWARD_END.search(name):
                # Activations are mostly positive, which would add the same vector to every token.
                parameter -= parameter.mean(0 if isinstance(module, Conv1D) else 1, keepdim=True)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_(0.0, 0.3)


def rounding_to_f16(model: Any) -> Any:
    """A copy whose linear layers round their weights, inputs and outputs to f16."""
    other = copy.deepcopy(model)
    for module in other.modules():
        if isinstance(module, torch.nn.Linear | Conv1D):
            module.weight.copy_(module.weight.half())
            module.register_forward_pre_hook(lambda _, arguments: arguments[0].half().float())
            module.register_forward_hook(lambda _, arguments, output: output.half().float())
    return other


def perturbed(model: Any) -> Any:
    """A copy whose weights are off by several times the rounding error of f16."""
    other = copy.deepcopy(model)
    for parameter in other.parameters():
        parameter *= 1.0 + 2e-3 * torch.randn_like(parameter)
    return other

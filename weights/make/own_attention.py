"""The attention variants of headwise's own format, as masks for nn.MultiheadAttention or stand-ins for it."""

import math
from typing import Any

import torch
from linformer import LinformerSelfAttention
from torch import Tensor, nn

from recipe import Json

U64 = 2**64 - 1


def splitmix64(x: int) -> int:
    x = (x + 0x9E3779B97F4A7C15) & U64
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & U64
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & U64
    return x ^ (x >> 31)


def seen_blocks(blocks: Json, i: int, count: int) -> set[int]:
    if i < blocks["global"]:
        return set(range(count))
    fixed = {j for j in range(count) if j < blocks["global"] or abs(j - i) <= blocks["window"]}
    others = sorted(set(range(count)) - fixed, key=lambda j: splitmix64(blocks["seed"] << 40 ^ i << 20 ^ j))
    return fixed | set(others[: blocks["random"]])


def distances(length: int) -> Tensor:
    """The key's position minus the query's, by [query, key]."""
    return torch.arange(length) - torch.arange(length)[:, None]


def mask(stack: Json, length: int, causal: bool) -> Tensor:
    """True where a query may not see a key."""
    hidden: Tensor = distances(length).abs() > stack.get("window", length)
    if causal:
        hidden |= distances(length) > 0
    if blocks := stack.get("blocks"):
        count, block_of = math.ceil(length / blocks["size"]), torch.arange(length) // blocks["size"]
        unseen = [[j not in seen_blocks(blocks, i, count) for j in range(count)] for i in range(count)]
        hidden |= torch.tensor(unseen)[block_of][:, block_of]
    return hidden


class Variant(nn.Module):
    """Keeps nn.MultiheadAttention's parameters under their names. OwnModel names and stores the tables."""

    batch_first = True

    def __init__(self, plain: nn.MultiheadAttention) -> None:
        super().__init__()
        self.heads = plain.num_heads
        self.tables: dict[str, Tensor] = {}
        self.in_proj_weight, self.in_proj_bias = plain.in_proj_weight, plain.in_proj_bias
        self.out_proj = plain.out_proj


class Shaw(Variant):
    """Shaw's relative positions, written densely. shaw_peer.py checks them against CTranslate2."""

    # Table rows by [query, key], which replace the clipped distances.
    relations: Tensor | None = None

    def forward(self, x: Tensor, *_: Tensor, attn_mask: Tensor, **__: Any) -> tuple[Tensor, Tensor]:
        projected = nn.functional.linear(x, self.in_proj_weight, self.in_proj_bias)
        query, key, value = projected.reshape(*x.shape[:2], 3, self.heads, -1).unbind(2)
        clip = len(next(iter(self.tables.values()))) // 2
        rows = distances(x.shape[1]).clamp(-clip, clip) + clip if self.relations is None else self.relations
        scores = torch.einsum("bihd,bjhd->bhij", query, key)
        if "keys" in self.tables:
            scores = scores + torch.einsum("bihd,ijd->bhij", query, self.tables["keys"][rows])
        weights = (scores / math.sqrt(query.shape[-1])).masked_fill(attn_mask.bool(), -math.inf).softmax(-1)
        mixed = torch.einsum("bhij,bjhd->bihd", weights, value)
        if "values" in self.tables:
            mixed = mixed + torch.einsum("bhij,ijd->bihd", weights, self.tables["values"][rows])
        return self.out_proj(mixed.flatten(2)), weights


class Linformer(Variant):
    """The linformer package's attention, run once for each head so that heads can differ in their tables."""

    def head(self, x: Tensor, index: int) -> tuple[Tensor, Tensor]:
        keys, values = self.tables["keys"], self.tables.get("values", self.tables["keys"])
        if keys.ndim == 3:
            keys, values = keys[index], values[index]
        peer = LinformerSelfAttention(x.shape[-1], *keys.shape, heads=1, dim_head=x.shape[-1] // self.heads)
        peer.proj_k.data, peer.proj_v.data = keys, values
        matrices, biases = (whole.chunk(3 * self.heads) for whole in (self.in_proj_weight, self.in_proj_bias))
        for part, linear in enumerate([peer.to_q, peer.to_k, peer.to_v]):
            # The package makes these layers without a bias, but applies one that they are given.
            linear.weight.data = matrices[part * self.heads + index]
            linear.bias = nn.Parameter(biases[part * self.heads + index])
        peer.to_out = nn.Identity()
        seen: list[Tensor] = []
        peer.dropout.register_forward_hook(lambda _, __, weights: seen.append(weights))
        return peer(x), seen[0]

    def forward(self, x: Tensor, *_: Tensor, **__: Any) -> tuple[Tensor, Tensor]:
        mixed, weights = zip(*(self.head(x, index) for index in range(self.heads)), strict=True)
        return self.out_proj(torch.cat(mixed, -1)), torch.cat(weights, 1)

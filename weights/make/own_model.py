"""Builds what a config.json in headwise's own format describes, from the parts of torch.nn.Transformer."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from own_attention import Linformer, Shaw, mask
from recipe import Json


def sinusoids(length: int, width: int) -> Tensor:
    angles = torch.arange(length)[:, None] / 10000 ** (torch.arange(0, width, 2, dtype=torch.float64) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


class OwnModel(nn.Module):
    """Has as much of a transformers model's interface as cases.py and variety.py use."""

    def __init__(self, spec: Json, final_norm: bool = True, output_bias: bool = True) -> None:
        super().__init__()
        self.spec, self.stacks = spec, [name for name in ("encoder", "decoder") if name in spec]
        self.config = SimpleNamespace(
            **spec, vocab_size=spec["vocabulary"], is_encoder_decoder=len(self.stacks) == 2
        )
        for name in self.stacks:
            self.add_stack(name, final_norm)
        if "output" in spec:
            self.place(spec["output"], nn.Linear(spec["width"], spec["vocabulary"], bias=output_bias))
        self.double().eval()

    def place(self, path: str, part: Any) -> Any:
        """Stores a part under a dotted name, unless one is there already, and returns the stored one."""
        *parents, last = path.split(".")
        holder: nn.Module = self
        for name in parents:
            if not hasattr(holder, name):
                holder.add_module(name, nn.Module())
            holder = holder.get_submodule(name)
        if not hasattr(holder, last):
            setattr(holder, last, part)
        return getattr(holder, last)

    def table(self, path: str, *shape: int) -> Any:
        return self.place(path, nn.Parameter(torch.zeros(shape)))

    def add_stack(self, name: str, final_norm: bool) -> None:
        spec, stack = self.spec, self.spec[name]
        width, heads, depth = spec["width"], spec["heads"], stack["layers"]
        options = {
            key: spec[key] for key in ("activation", "norm_first", "layer_norm_eps", "bias") if key in spec
        }
        whole = nn.Transformer(width, heads, depth, depth, spec["feed_forward"], batch_first=True, **options)
        # Without an encoder to attend to, a decoder is an encoder with a causal mask.
        module = self.place(stack["module"], getattr(whole, name if "encoder" in spec else "encoder"))
        if not final_norm:
            module.norm = None
        self.table(stack["embedding"], spec["vocabulary"], width)
        if isinstance(stack["positions"], dict):
            self.table(stack["positions"]["learned"], spec["max_positions"], width)
        variant: type[Shaw | Linformer]
        if settings := stack.get("relative"):
            variant, shape = Shaw, [2 * settings["clip"] + 1, width // heads]
        elif settings := stack.get("linformer"):
            variant, shape = Linformer, [spec["max_positions"], settings["slots"]]
            shape = [heads, *shape] if settings["sharing"] == "none" else shape
        else:
            return
        for index, layer in enumerate(module.layers):
            layer.self_attn = variant(layer.self_attn)
            for kind in ("keys", "values"):
                if kind in settings:
                    layer.self_attn.tables[kind] = self.table(settings[kind].format(layer=index), *shape)

    def stack(self, name: str) -> Any:
        return self.get_submodule(self.spec[name]["module"])

    def run_stack(self, name: str, ids: Tensor, memory: Tensor | None = None) -> Any:
        stack, length = self.spec[name], ids.shape[1]
        x = self.get_parameter(stack["embedding"])[ids] * self.spec.get("embedding_scale", 1)
        if stack["positions"] == "sinusoidal":
            x = x + sinusoids(length, self.spec["width"])
        elif stack["positions"] != "none":
            x = x + self.get_parameter(stack["positions"]["learned"])[:length]
        hidden = mask(stack, length, causal=name == "decoder")
        return self.stack(name)(x, hidden) if memory is None else self.stack(name)(x, memory, hidden)

    def forward(self, input_ids: Tensor, decoder_input_ids: Tensor | None = None) -> SimpleNamespace:
        state = self.run_stack(self.stacks[0], input_ids)
        if decoder_input_ids is not None:
            state = self.run_stack("decoder", decoder_input_ids, state)
        if not self.can_generate():
            return SimpleNamespace(state=state, logits=None)
        if "output" in self.spec:
            return SimpleNamespace(state=state, logits=self.get_submodule(self.spec["output"])(state))
        return SimpleNamespace(
            state=state, logits=state @ self.get_parameter(self.spec["decoder"]["embedding"]).T
        )

    def can_generate(self) -> bool:
        return "decoder" in self.spec

    def generate(self, ids: Tensor, attention_mask: Tensor, max_new_tokens: int) -> Tensor:
        """Greedy search for one input, with no cache."""
        source = [ids] if self.config.is_encoder_decoder else []
        written = torch.tensor([[self.spec["decoder_start_token_id"]]]) if source else ids
        for _ in range(max_new_tokens):
            written = torch.cat([written, self(*source, written).logits[:, -1:].argmax(-1)], dim=1)
            if written[0, -1] == self.spec["eos_token_id"]:
                break
        return written

"""Makes the checkpoints in headwise's own format, and the goldens of the example chatbot."""

import json
import shutil
import warnings
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor

import activations
import cases
import main
import shaw_peer
import variety
from catalogue import decoding
from own_catalogue import COMMON, RECIPES, OwnRecipe
from own_model import OwnModel
from recipe import Case, Json, Tensors, write_json

QUESTIONS = ["안녕하세요", "점심 뭐 먹을까?", "어텐션이 뭐야?", "오늘 날씨 어때?"]


def randomise(model: OwnModel) -> None:
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.normal_(*((0.0, 0.1) if name.endswith("bias") else (1.0, 0.15)))
        elif "relative" in name:
            parameter.normal_(0.0, 0.8)
        elif "project" in name:
            parameter.normal_(0.0, 0.2)
        elif ".layers." in name:
            parameter.normal_(0.0, (2.0 if "linear2" in name else 1.1) * parameter.shape[1] ** -0.5)
            if "linear2" in name:
                # Activations are mostly positive, which would add the same vector to every token.
                parameter.sub_(parameter.mean(1, keepdim=True))
        else:
            parameter.normal_(0.0, 0.3)


def observe(model: OwnModel, described: Json, in_full: bool) -> Tensors:
    """What activations.run records of a transformers model."""
    seen: dict[str, list[Tensor]] = {}

    def keep_state(key: str, _: Any, inputs: tuple[Tensor, ...]) -> None:
        seen.setdefault(key, []).append(inputs[0])

    def keep_result(key: str, _: Any, __: Any, result: Any) -> None:
        seen.setdefault(key, []).append(result[1] if isinstance(result, tuple) else result)

    def ask_for_maps(_: Any, inputs: Any, options: Json) -> tuple[Any, Json]:
        return inputs, options | {"need_weights": True, "average_attn_weights": False}

    with ExitStack() as hooks:
        for name in model.stacks:
            hooks.push(model.stack(name).register_forward_hook(partial(keep_result, name)))
            for layer in model.stack(name).layers:
                hooks.push(layer.register_forward_pre_hook(partial(keep_state, name)))
                for kind, part in (
                    (name, layer.self_attn),
                    ("cross", getattr(layer, "multihead_attn", None)),
                ):
                    if part is not None:
                        hooks.push(part.register_forward_pre_hook(ask_for_maps, with_kwargs=True))
                        hooks.push(part.register_forward_hook(partial(keep_result, f"attention.{kind}")))
                if name == "encoder" and "relations" in described:
                    layer.self_attn.relations = torch.tensor(described["relations"])
                    hooks.callback(setattr, layer.self_attn, "relations", None)
        logits = model(
            *(torch.tensor([described[key]]) for key in ("ids", "target_ids") if key in described)
        ).logits

    tensors = {
        f"{name}.{layer}": state[0] for name in model.stacks for layer, state in enumerate(seen.pop(name))
    }
    if in_full:
        tensors |= {name: torch.cat(maps) for name, maps in seen.items()}
        tensors |= {} if logits is None else {"logits": logits[0]}
    return tensors


def load_tokenizer(folder: Path) -> Any:
    backend: Any = transformers.TokenizersBackend
    return backend(tokenizer_file=str(folder / "tokenizer.json"))


def write_goldens(folder: Path, model: OwnModel, inputs: list[Json], settled: list[Json]) -> None:
    packages = ["torch", "tokenizers"]
    golden: Json = {"made_with": {}, "inputs": inputs, "cases": settled}
    if "relative" in model.spec[model.stacks[0]]:
        shaw_peer.confirm(model, load_tokenizer(folder), golden)
        packages.append("ctranslate2")
    if "linformer" in model.spec[model.stacks[0]]:
        packages.append("linformer")
    golden["made_with"] = {package: version(package) for package in packages}
    main.write_golden(folder / "golden.json", golden)
    tensors = {
        f"{index}.{name}": tensor.float().contiguous()
        for index, described in enumerate(inputs)
        for name, tensor in observe(model, described, in_full=index == 0).items()
    }
    save_file(tensors, folder / "golden.safetensors")


def make(folder: Path, recipe: OwnRecipe) -> None:
    known = recipe.tokenizer(folder)
    (folder / "tokenizer_config.json").unlink()
    tokenizer = load_tokenizer(folder)
    config = COMMON | {"vocabulary": known["vocab_size"]} | recipe.config
    if "decoder" in config:
        start = known.get("decoder_start_token_id", known.get("bos_token_id"))
        config |= {"decoder_start_token_id": start, "eos_token_id": known["eos_token_id"]}
    write_json(folder / "config.json", config)

    model = OwnModel(config, recipe.final_norm, recipe.output_bias)
    randomise(model)
    if model.can_generate():
        variety.enliven(model, tokenizer)
    save_file({name: each.half() for name, each in model.state_dict().items()}, folder / "model.safetensors")
    model.load_state_dict(load_file(folder / "model.safetensors"))

    inputs = [activations.describe(model, tokenizer, *lengths) for lengths in recipe.lengths]
    if recipe.relations:
        rows, length = 2 * config["encoder"]["relative"]["clip"] + 1, len(inputs[0]["ids"])
        inputs.append(inputs[0] | {"relations": torch.randint(rows, (length, length)).tolist()})
    write_goldens(folder, model, inputs, cases.record(model, tokenizer, [decoding()] * model.can_generate()))


def chatbot(folder: Path) -> None:
    """Adds goldens to what examples/chatbot/train.py saved."""
    shutil.copytree(main.WEIGHTS / "chatbot", folder, dirs_exist_ok=True)
    model, tokenizer = OwnModel(json.loads((folder / "config.json").read_text())), load_tokenizer(folder)
    model.load_state_dict(load_file(folder / "model.safetensors"))
    case = cases.settle([model], tokenizer, Case("generate", QUESTIONS, {"max_new_tokens": 40}))
    inputs = [
        {
            "text": text,
            "ids": tokenizer(text).input_ids,
            "target_ids": [model.spec["decoder_start_token_id"], *result["ids"][:-1]],
        }
        for text, result in zip(QUESTIONS[1:3], case["expect"][1:3], strict=True)
    ]
    write_goldens(folder, model, inputs, [case])


if __name__ == "__main__":
    # The fused path would skip both the hooks and the stand-ins for nn.MultiheadAttention.
    torch.backends.mha.set_fastpath_enabled(False)
    warnings.filterwarnings("ignore", "enable_nested_tensor")
    main.main({name: partial(make, recipe=recipe) for name, recipe in RECIPES.items()} | {"chatbot": chatbot})

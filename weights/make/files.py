"""Writes a model's configuration and weights the way they are published, and reads them back."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from recipe import Json, Recipe, Tensors, write_json

NEW_IN_VERSION_5 = ["dtype", "layer_types", "rope_parameters", "scale_decoder_outputs"]


def write_config(folder: Path, recipe: Recipe, from_tokenizer: Json) -> None:
    given = recipe.config | from_tokenizer | {"architectures": [recipe.architecture]}
    config_class = getattr(transformers, recipe.architecture).config_class
    config = json.loads(config_class(**copy.deepcopy(given), dtype=recipe.dtype).to_json_string())
    if recipe.spelling == 4:
        config |= given | {"torch_dtype": config["dtype"], "transformers_version": "4.46.0"}
        config = {key: value for key, value in config.items() if key not in NEW_IN_VERSION_5}
        if config.get("tie_word_embeddings"):
            del config["tie_word_embeddings"]  # Version 4 leaves out this default.
    write_json(folder / "config.json", dict(sorted(config.items())))


def write_generation_config(folder: Path, recipe: Recipe, from_tokenizer: Json) -> None:
    settings = {key: value for key, value in from_tokenizer.items() if key.endswith("_token_id")}
    if recipe.architecture == "MarianMTModel":
        settings["bad_words_ids"] = [[settings["pad_token_id"]]]
    write_json(folder / "generation_config.json", settings | recipe.generation)


def write_pickle(folder: Path, state: Tensors, dtype: torch.dtype) -> None:
    """Tied names share a storage. Vectors stay in f32, so the file has two types of storage."""
    stored = {tensor.data_ptr(): tensor.to(dtype if tensor.ndim > 1 else None) for tensor in state.values()}
    named = {
        name: stored[tensor.data_ptr()] for name, tensor in state.items() if "embed_positions" not in name
    }
    torch.save(named, folder / "pytorch_model.bin")


def write_shards(folder: Path, tensors: Tensors) -> None:
    weight_map = {
        name: f"model-0000{1 + name.startswith('decoder')}-of-00002.safetensors" for name in tensors
    }
    for shard in set(weight_map.values()):
        part = {name: tensor for name, tensor in tensors.items() if weight_map[name] == shard}
        save_file(part, folder / shard, {"format": "pt"})
    metadata = {"total_size": sum(tensor.nbytes for tensor in tensors.values())}
    write_json(folder / "model.safetensors.index.json", {"metadata": metadata, "weight_map": weight_map})


def write_weights(folder: Path, recipe: Recipe, model: Any) -> None:
    state: Tensors = model.state_dict()
    if recipe.container == "pickle":
        write_pickle(folder, state, recipe.dtype)
        return
    first_names = {tensor.data_ptr(): name for name, tensor in reversed(state.items())}
    tensors = recipe.rename({name: state[name].to(recipe.dtype) for name in sorted(first_names.values())})
    if recipe.container == "shards":
        write_shards(folder, tensors)
    else:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def build(folder: Path, recipe: Recipe) -> Any:
    """A new f32 model with the folder's configuration."""
    config = transformers.AutoConfig.from_pretrained(folder, dtype=torch.float32)
    return getattr(transformers, recipe.architecture)(config).eval()


def reload(folder: Path, recipe: Recipe, original: Any) -> Any:
    """Loads the folder in f32, and checks that transformers found every tensor of `original` there."""
    model_class = getattr(transformers, recipe.architecture)
    model = model_class.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=2**-8, atol=1e-6)
    return model

"""The files that sentence-transformers adds to a checkpoint."""

from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

from recipe import Json, write_json

WIDTH = 36
MODES = ["cls_token", "mean_tokens", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]


def write_version_5(
    folder: Path, kinds: list[str], limit: int, modes: list[str], include_prompt: bool, prompts: Json
) -> None:
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{kind}" if index else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for index, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": limit, "do_lower_case": False})
    flags = {f"pooling_mode_{mode}": mode in modes for mode in MODES}
    pooling = {"word_embedding_dimension": WIDTH, **flags, "include_prompt": include_prompt}
    write_json(folder / "1_Pooling" / "config.json", pooling)
    settings = {
        "model_type": "SentenceTransformer",
        "__version__": {"sentence_transformers": "5.1.0"},
        **prompts,
        "similarity_fn_name": "cosine",
    }
    write_json(folder / "config_sentence_transformers.json", settings)


def mean_normalized(folder: Path) -> None:
    prompts: Json = {"prompts": {}, "default_prompt_name": None}
    write_version_5(folder, ["Transformer", "Pooling", "Normalize"], 24, ["mean_tokens"], True, prompts)


def concatenated_without_prompt(folder: Path) -> None:
    prompts = {"prompts": {"query": "query: ", "document": "passage: "}, "default_prompt_name": "query"}
    write_version_5(folder, ["Transformer", "Pooling"], 40, MODES[2:], False, prompts)


def first_token_dense(folder: Path) -> None:
    """Saves the checkpoint again through the installed sentence-transformers, in its own layout."""
    outputs = 20
    dense = Dense(
        WIDTH,
        outputs,
        activation_function=torch.nn.Tanh(),
        init_weight=torch.randn(outputs, WIDTH) * WIDTH**-0.5,
        init_bias=torch.randn(outputs) * 0.1,
    )
    modules = [Transformer(str(folder), max_seq_length=32), Pooling(WIDTH, "cls"), dense]
    SentenceTransformer(modules=modules, device="cpu").save(str(folder), create_model_card=False)

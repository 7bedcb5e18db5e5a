"""The description of a checkpoint, from which the other modules build it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch

Json = dict[str, Any]
Tensors = dict[str, torch.Tensor]

POSITIONS = 96


class Unsuitable(Exception):
    """The weights drawn from this seed would make a weak or a fragile test."""


@dataclass(frozen=True)
class Case:
    """A command and its options. Each text is a string, or a list of alternatives in order of preference."""

    task: str
    texts: Sequence[str | list[str]]
    options: Json = field(default_factory=dict)
    # Generation settings, one for each of the first texts, whose absence must change that text's result.
    decisive: Sequence[str] = ()


@dataclass(frozen=True)
class Recipe:
    """One checkpoint: its architecture, its files and its cases."""

    architecture: str
    config: Json
    # Writes the tokenizer's files and returns the config entries that follow from them.
    tokenizer: Callable[[Path], Json]
    cases: Sequence[Case]
    # The major version of transformers whose config keys are used.
    spelling: Literal[4, 5] = 4
    # Defaults for generation_config.json, besides the token ids.
    generation: Json = field(default_factory=dict)
    dtype: torch.dtype = torch.float16
    container: Literal["safetensors", "shards", "pickle"] = "safetensors"
    # Changes the tensors' names to those of a published checkpoint.
    rename: Callable[[Tensors], Tensors] = dict
    # Writes the sentence-transformers files.
    modules: Callable[[Path], None] | None = None
    embedding_std: float = 0.3
    # Scales the feed-forward output. Unless it outweighs the embedding, a tied head repeats its input.
    feed_forward_gain: float = 2.0
    overflows: bool = False


def write_json(path: Path, value: Json | list[Json], indent: int | None = 2) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, indent=indent, ensure_ascii=False) + "\n", encoding="utf-8")

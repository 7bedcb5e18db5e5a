"""What the tasks return. The extension module fills these in by keyword."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(slots=True)
class Generation:
    """What a model wrote for one input."""

    text: str
    """The new text, up to any stop string."""
    ids: list[int]
    """The new ids, with the closing end token."""
    finish: Literal["stop", "length"]
    prompt_tokens: int
    cached_tokens: int
    """How many of the prompt's tokens an earlier turn of the conversation had read already."""
    truncated: bool


@dataclass(slots=True, eq=False)
class Embedding:
    """One text's vector, the tokens that were read, and whether the text had more."""

    vector: Floats
    tokens: int
    truncated: bool


@dataclass(slots=True)
class Ranking:
    """A text's place among the inputs, and its raw logit. Higher is better."""

    index: int
    score: float
    truncated: bool


@dataclass(slots=True)
class Classification:
    """Each label and its probability, best first. A regression model gives its raw outputs."""

    scores: dict[str, float]
    truncated: bool


@dataclass(slots=True)
class Entity:
    """Adjacent words of one kind. `start` and `end` slice the input."""

    label: str
    text: str
    start: int
    end: int
    score: float


@dataclass(slots=True)
class Answer:
    """The best span of one text, and the sum of its start and end logits."""

    answer: str
    start: int
    end: int
    score: float


@dataclass(slots=True)
class Candidate:
    """A token that may stand for a mask, and its probability."""

    id: int
    token: str
    score: float


@dataclass(slots=True)
class Filling:
    """The five best tokens for a text's first mask, and for each further one."""

    candidates: list[Candidate]
    later_masks: list[list[Candidate]]


@dataclass(slots=True)
class Score:
    """The log-probability, in nats, of all tokens after the first."""

    logprob: float
    tokens: int
    perplexity: float | None


@dataclass(slots=True)
class Sequence:
    """Token ids for a `Model`, and what may go with them."""

    ids: list[int]
    segments: list[int] = field(default_factory=list)
    """The segment of each id, for models such as BERT. Empty means all zero."""
    target: list[int] = field(default_factory=list)
    """The decoder's input, for an encoder-decoder. It begins with the start token."""
    relations: list[int] | None = None
    """For Shaw's relative positions: the table row for each pair of ids, query by query."""


@dataclass(slots=True)
class Token:
    """A token's entry in the vocabulary, and the text that it adds."""

    entry: str
    text: str


@dataclass(slots=True, eq=False)
class HiddenStates:
    """For each stack, `(layers + 1, tokens, width)`: the input of each layer, then the output."""

    encoder: Floats | None
    decoder: Floats | None


@dataclass(slots=True, eq=False)
class AttentionMaps:
    """For each kind of attention that the model has, `(layers, heads, queries, keys)`."""

    encoder: Floats | None
    decoder: Floats | None
    cross: Floats | None


@dataclass(slots=True)
class DeviceInfo:
    """An adapter. `pci_address` is empty where the driver does not tell."""

    index: int
    name: str
    backend: str
    kind: Literal["discrete", "integrated", "virtual", "other", "software"]
    driver: str
    pci_address: str
    kernels: str
    available_kernels: list[str]

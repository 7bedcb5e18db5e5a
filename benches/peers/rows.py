"""The work that is timed, the peers that do it, and the ratios to reach."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any


class Peer(StrEnum):
    LLAMA = "llama.cpp"
    LLAMA_NATIVE = "llama.cpp, native"
    CTRANSLATE = "CTranslate2"
    TRANSFORMERS = "transformers"
    GRAPH = "CUDA graph"
    COMPILED = "compiled CUDA graph"
    SENTENCE = "sentence-transformers"


@dataclass(frozen=True)
class Row:
    name: str
    model: str
    # How many times faster than each peer headwise should be. A peer with None is only shown.
    targets: dict[Peer, float | None]
    texts: int = 1
    # Of each text, with its special tokens. None for texts of mixed length.
    tokens: int | None = None
    new_tokens: int = 0
    beams: int = 1

    @property
    def title(self) -> str:
        if self.tokens is None:
            return f"{self.model}, {self.texts:,} texts of mixed length"
        if self.new_tokens == 1:
            return f"{self.model}, prompt of {self.tokens}"
        if self.tokens == 1:
            return f"{self.model}, {self.new_tokens} new tokens"
        search = f"beam {self.beams}" if self.beams > 1 else "greedy"
        output = f" \N{RIGHTWARDS ARROW} {self.new_tokens}, {search}" if self.new_tokens else ""
        return f"{self.model}, {self.texts} \N{MULTIPLICATION SIGN} {self.tokens}{output}"


_EAGER: dict[Peer, float | None] = {Peer.TRANSFORMERS: None}


def _llama(target: float) -> dict[Peer, float | None]:
    return {Peer.LLAMA: target, Peer.LLAMA_NATIVE: None}


# Each row, and what changes in it when there is no GPU.
_TABLE: list[tuple[Row, dict[str, Any]]] = [
    (
        Row("marian-1", "Marian base", {Peer.CTRANSLATE: 4, **_EAGER}, 1, 32, 32, 4),
        {"tokens": 16, "new_tokens": 16},
    ),
    (
        Row("marian-batch", "Marian base", {Peer.CTRANSLATE: 2, **_EAGER}, 32, 32, 32, 4),
        {"texts": 4, "tokens": 16, "new_tokens": 16},
    ),
    (Row("t5", "t5-small", {Peer.TRANSFORMERS: 20}, 1, 32, 32), {"tokens": 16, "new_tokens": 16}),
    (Row("gpt2-decode", "GPT-2", {**_llama(2.5), **_EAGER}, 1, 1, 128), {"new_tokens": 32}),
    (Row("gpt2-prompt", "GPT-2", {**_llama(2), **_EAGER}, 1, 512, 1), {"tokens": 64}),
    (Row("smollm2-decode", "SmolLM2-135M", {**_llama(2.5), **_EAGER}, 1, 1, 128), {"new_tokens": 32}),
    (Row("minilm-1", "MiniLM-L6", {**_llama(4), Peer.GRAPH: 1.5, **_EAGER}, 1, 16), {}),
    (Row("minilm-corpus", "MiniLM-L6", {Peer.SENTENCE: 2}, 10_000), {"texts": 100}),
    (
        Row("bert-short", "BERT-base", {**_llama(3), Peer.GRAPH: 1.3, Peer.COMPILED: None, **_EAGER}, 1, 128),
        {"tokens": 16},
    ),
    (Row("bert-long", "BERT-base", {**_llama(2), **_EAGER}, 1, 512), {"tokens": 64}),
    (
        Row("bert-batch", "BERT-base", {Peer.GRAPH: 1, Peer.COMPILED: None, **_EAGER}, 32, 128),
        {"texts": 4, "tokens": 16},
    ),
]


def rows(full: bool) -> list[Row]:
    """All rows, with those of one model together."""
    return [row if full else replace(row, **less) for row, less in _TABLE]

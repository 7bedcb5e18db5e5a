# A str is an iterable of str, so the overloads for one text and for many overlap.
# mypy: disable-error-code="overload-overlap"

from collections import abc
from collections.abc import Iterable
from os import PathLike
from typing import Literal, Self, TypeAlias, TypedDict, Unpack, final, overload

from headwise._results import (
    Answer,
    AttentionMaps,
    Classification,
    DeviceInfo,
    Embedding,
    Entity,
    Filling,
    Floats,
    Generation,
    HiddenStates,
    Ranking,
    Score,
    Sequence,
    Token,
)

__all__ = [
    "Answerer",
    "Classifier",
    "Device",
    "Embedder",
    "Generator",
    "MaskFiller",
    "Model",
    "Reranker",
    "Scorer",
    "Stream",
    "Tagger",
    "devices",
]

_Input: TypeAlias = Sequence | abc.Sequence[int]

class _LoadOptions(TypedDict, total=False):
    device: Device | int | str | None
    precision: Literal["auto", "f32"] | None

class _EmbedOptions(TypedDict, total=False):
    prompt: str | None
    prompt_name: str | None
    truncate_dim: int | None
    normalize: bool | None

class _GenerateOptions(TypedDict, total=False):
    max_new_tokens: int | None
    min_new_tokens: int | None
    beams: int | None
    length_penalty: float | None
    early_stopping: bool | Literal["never"] | None
    no_repeat_ngram_size: int | None
    repetition_penalty: float | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    seed: int | None
    stop: str | Iterable[str] | None
    truncate: bool | None

def devices() -> list[DeviceInfo]: ...

@final
class Device:
    def __new__(
        cls,
        adapter: int | str | None = None,
        *,
        kernels: Literal["cooperative", "subgroup", "baseline", "software"] | None = None,
        memory_limit: int | None = None,
    ) -> Self: ...
    @property
    def info(self) -> DeviceInfo: ...
    @property
    def memory(self) -> int: ...

@final
class Stream:
    def __iter__(self) -> Self: ...
    def __next__(self) -> str: ...
    def finish(self) -> Generation: ...
    def close(self) -> None: ...

@final
class Generator:
    def __new__(cls, model: str | PathLike[str], **options: Unpack[_LoadOptions]) -> Self: ...
    @overload
    def generate(self, texts: str, **options: Unpack[_GenerateOptions]) -> Generation: ...
    @overload
    def generate(self, texts: Iterable[str], **options: Unpack[_GenerateOptions]) -> list[Generation]: ...
    @overload
    def translate(
        self, texts: str, source: str, target: str, **options: Unpack[_GenerateOptions]
    ) -> Generation: ...
    @overload
    def translate(
        self, texts: Iterable[str], source: str, target: str, **options: Unpack[_GenerateOptions]
    ) -> list[Generation]: ...
    @overload
    def summarize(self, texts: str, **options: Unpack[_GenerateOptions]) -> Generation: ...
    @overload
    def summarize(self, texts: Iterable[str], **options: Unpack[_GenerateOptions]) -> list[Generation]: ...
    @overload
    def reply(self, texts: str, **options: Unpack[_GenerateOptions]) -> Generation: ...
    @overload
    def reply(self, texts: Iterable[str], **options: Unpack[_GenerateOptions]) -> list[Generation]: ...
    def chat(
        self, messages: abc.Sequence[dict[str, str]], **options: Unpack[_GenerateOptions]
    ) -> Generation: ...
    def stream_chat(
        self, messages: abc.Sequence[dict[str, str]], **options: Unpack[_GenerateOptions]
    ) -> Stream: ...
    def stream(
        self,
        text: str,
        task: Literal["generate", "translate", "summarize", "reply"] = "generate",
        source: str | None = None,
        target: str | None = None,
        **options: Unpack[_GenerateOptions],
    ) -> Stream: ...

@final
class Embedder:
    def __new__(cls, model: str | PathLike[str], **options: Unpack[_LoadOptions]) -> Self: ...
    @property
    def dimensions(self) -> int: ...
    @property
    def max_length(self) -> int: ...
    def embed(self, texts: str | Iterable[str], **options: Unpack[_EmbedOptions]) -> Floats: ...
    @overload
    def embed_with_details(self, texts: str, **options: Unpack[_EmbedOptions]) -> Embedding: ...
    @overload
    def embed_with_details(
        self, texts: Iterable[str], **options: Unpack[_EmbedOptions]
    ) -> list[Embedding]: ...

@final
class Reranker:
    def __new__(cls, model: str | PathLike[str], **options: Unpack[_LoadOptions]) -> Self: ...
    @overload
    def rerank(self, query: str, texts: str) -> Ranking: ...
    @overload
    def rerank(self, query: str, texts: Iterable[str]) -> list[Ranking]: ...

@final
class Classifier:
    def __new__(cls, model: str | PathLike[str], **options: Unpack[_LoadOptions]) -> Self: ...
    @overload
    def classify(self, texts: str) -> Classification: ...
    @overload
    def classify(self, texts: Iterable[str]) -> list[Classification]: ...
    @overload
    def zero_shot(self, texts: str, labels: Iterable[str]) -> Classification: ...
    @overload
    def zero_shot(self, texts: Iterable[str], labels: Iterable[str]) -> list[Classification]: ...

@final
class Tagger:
    def __new__(cls, model: str | PathLike[str], **options: Unpack[_LoadOptions]) -> Self: ...
    @overload
    def tag(self, texts: str) -> list[Entity]: ...
    @overload
    def tag(self, texts: Iterable[str]) -> list[list[Entity]]: ...

@final
class Answerer:
    def __new__(cls, model: str | PathLike[str], **options: Unpack[_LoadOptions]) -> Self: ...
    @overload
    def answer(self, question: str, texts: str) -> Answer: ...
    @overload
    def answer(self, question: str, texts: Iterable[str]) -> list[Answer]: ...

@final
class MaskFiller:
    def __new__(cls, model: str | PathLike[str], **options: Unpack[_LoadOptions]) -> Self: ...
    @property
    def mask_token(self) -> str: ...
    @overload
    def fill(self, texts: str) -> Filling: ...
    @overload
    def fill(self, texts: Iterable[str]) -> list[Filling]: ...

@final
class Scorer:
    def __new__(cls, model: str | PathLike[str], **options: Unpack[_LoadOptions]) -> Self: ...
    @overload
    def score(self, texts: str) -> Score: ...
    @overload
    def score(self, texts: Iterable[str]) -> list[Score]: ...

@final
class Model:
    def __new__(cls, model: str | PathLike[str], **options: Unpack[_LoadOptions]) -> Self: ...
    @property
    def projected_keys(self) -> int | None: ...
    def tokenize(self, text: str, target: str | None = None) -> Sequence: ...
    def tokens(self, ids: abc.Sequence[int]) -> list[Token]: ...
    def hidden_states(self, sequence: _Input) -> HiddenStates: ...
    def attention(self, sequence: _Input) -> AttentionMaps: ...
    def logits(self, sequences: Iterable[_Input]) -> list[Floats]: ...

"""The interface of sentence-transformers, over `Embedder`."""

import os
from collections.abc import Iterable
from typing import Any, Literal

from headwise._native import Device, Embedder
from headwise._results import Floats


def _refuse(given: dict[str, object], **harmless: tuple[object, ...]) -> None:
    """Lets an argument pass only if it has a value that asks for nothing."""
    for name, value in given.items():
        if value is not None and value not in harmless.get(name, ()):
            raise NotImplementedError(f"headwise does not support `{name}={value!r}`")


def _adapter(device: Device | int | str | None) -> Device | int | str | None:
    if not isinstance(device, str):
        return device
    if device == "cpu" or device.startswith("cuda:"):
        raise NotImplementedError(
            f"`{device}` is PyTorch's name for a device; give one from headwise.devices(), or None"
        )
    return None if device in ("cuda", "mps") else device


class SentenceTransformer:
    """Stands in for `sentence_transformers.SentenceTransformer`, and refuses what it cannot honour."""

    def __init__(
        self,
        model_name_or_path: str | os.PathLike[str],
        *,
        device: Device | int | str | None = None,
        revision: str | None = None,
        truncate_dim: int | None = None,
        precision: Literal["auto", "f32"] = "auto",
        **others: object,
    ) -> None:
        _refuse(others, trust_remote_code=(False,), local_files_only=(False,), backend=("torch",))
        name = os.fspath(model_name_or_path)
        if not os.path.exists(name):  # noqa: PTH110 (pathlib takes "" for the working directory)
            name = name if "/" in name else f"sentence-transformers/{name}"
            name = f"{name}@{revision}" if revision else name
        self._embedder = Embedder(name, device=_adapter(device), precision=precision)
        self.truncate_dim = truncate_dim

    @property
    def max_seq_length(self) -> int:
        """The number of tokens at which a text is cut."""
        return self._embedder.max_length

    def get_embedding_dimension(self) -> int:
        """The length of a vector."""
        return min(self._embedder.dimensions, self.truncate_dim or self._embedder.dimensions)

    get_sentence_embedding_dimension = get_embedding_dimension

    def encode(
        self,
        inputs: str | Iterable[str] | None = None,
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int = 32,
        show_progress_bar: bool | None = None,
        *,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        sentences: str | Iterable[str] | None = None,
        **others: object,
    ) -> Floats:
        """A float32 array with a row for each text, or for one text, its vector.

        `batch_size` and `show_progress_bar` have no effect: batches are made by tokens, and no bar is drawn.
        """
        _refuse(
            others,
            output_value=("sentence_embedding",),
            precision=("float32",),
            convert_to_numpy=(True,),
            convert_to_tensor=(False,),
        )
        if others.get("output_value", "") is None:
            raise NotImplementedError("headwise does not support `output_value=None`")
        texts = sentences if inputs is None else inputs
        if texts is None or (inputs is not None and sentences is not None):
            raise TypeError("give the texts once, as `inputs` or as `sentences`")
        kept = self.truncate_dim if truncate_dim is None else truncate_dim
        return self._embedder.embed(
            texts,
            prompt=prompt,
            prompt_name=prompt_name,
            normalize=normalize_embeddings,
            truncate_dim=kept if kept is None else min(kept, self._embedder.dimensions),
        )

    def encode_query(self, inputs: str | Iterable[str], **options: Any) -> Floats:
        """As `encode`, with the model's prompt for queries."""
        return self.encode(inputs, options.pop("prompt_name", None) or "query", **options)

    def encode_document(self, inputs: str | Iterable[str], **options: Any) -> Floats:
        """As `encode`, with the model's prompt for documents."""
        return self.encode(inputs, options.pop("prompt_name", None) or "document", **options)

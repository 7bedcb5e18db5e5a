"""The peers that run on PyTorch: in f16 on CUDA, and in f32 on the CPU."""

from importlib.metadata import version
from typing import Any

import torch

from .rows import Row
from .timing import AbsentError, Timing, Trial


def _dtype(trial: Trial) -> torch.dtype:
    return torch.float16 if trial.cuda else torch.float32


def _load(trial: Trial) -> Any:
    reference = trial.checkpoint.model
    options = {"add_pooling_layer": False} if reference.config.model_type == "bert" else {}
    model = type(reference).from_pretrained(trial.checkpoint.folder, dtype=_dtype(trial), **options)
    return model.to(trial.torch_device)


def _setting(trial: Trial) -> str:
    return f"PyTorch {torch.__version__}, {'f16 on CUDA' if trial.cuda else 'f32 on the CPU'}"


def _pooled(model: Any, ids: torch.Tensor) -> Any:
    return model(ids).last_hidden_state.mean(1)


def generate(model: Any, ids: torch.Tensor, row: Row) -> Any:
    ids = ids.to(model.device)
    lengths = {"min_new_tokens": row.new_tokens, "max_new_tokens": row.new_tokens}
    return model.generate(ids, attention_mask=torch.ones_like(ids), num_beams=row.beams, **lengths).cpu()


def time_transformers(trial: Trial) -> Timing:
    model, ids = _load(trial), trial.checkpoint.ids(trial.texts)
    if trial.row.new_tokens:
        seconds = trial.time(lambda: generate(model, ids, trial.row))
    else:
        seconds = trial.time(lambda: _pooled(model, ids.to(model.device)).cpu())
    return Timing(seconds, f"{version('transformers')}, {_setting(trial)}")


def time_graph(trial: Trial, compiled: bool = False) -> Timing:
    if not trial.cuda:
        raise AbsentError("there is no CUDA device")
    model, on_host = _load(trial), trial.checkpoint.ids(trial.texts).pin_memory()
    forward = torch.compile(_pooled, dynamic=False) if compiled else _pooled
    cuda: Any = torch.cuda
    ids = on_host.cuda()
    # Whatever is set up on a first call must be set up before the capture, and off the default stream.
    cuda.synchronize()
    with cuda.stream(cuda.Stream()):
        for _ in range(3):
            forward(model, ids)
    cuda.synchronize()
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        vectors = forward(model, ids)

    def replay() -> object:
        ids.copy_(on_host, non_blocking=True)
        graph.replay()
        return vectors.cpu()

    return Timing(trial.time(replay), _setting(trial))


def time_sentence_transformers(trial: Trial) -> Timing:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        str(trial.checkpoint.folder), device=trial.torch_device, model_kwargs={"dtype": _dtype(trial)}
    )

    def timed(size: int) -> tuple[float, int]:
        return trial.time(lambda: model.encode(trial.texts, batch_size=size)), size

    seconds, size = min(map(timed, (64, 256, 1024) if trial.cuda else (4, 16)))
    return Timing(seconds, f"{version('sentence-transformers')}, {_setting(trial)}, batches of {size}")

"""headwise, called through its wheel on text, and checked against transformers in f32 before it is timed."""

from typing import Any

import headwise
import torch

from .checkpoints import END
from .timing import Trial
from .torch_peers import generate

_CHECKED_TEXTS = 8


class WrongError(Exception):
    """headwise's output is not that of transformers."""


def _require_close(what: str, error: Any, limit: Any) -> None:
    if not error <= limit:
        raise WrongError(f"{what}: off by {float(error):.3g}, where {float(limit):.3g} is allowed")


def _sample(trial: Trial) -> range:
    return range(0, len(trial.texts), max(1, len(trial.texts) // _CHECKED_TEXTS))


def _check_vectors(trial: Trial, reference: Any, vectors: Any) -> None:
    for index in _sample(trial):
        ids = trial.checkpoint.ids([trial.texts[index]]).to(reference.device)
        expected = reference(ids).last_hidden_state[0].mean(0).cpu()
        error = (torch.from_numpy(vectors[index]) - expected).norm()
        _require_close(f"the vector of text {index}", error, 0.01 * expected.norm())


def _logits(reference: Any, prompt: list[int], written: list[int]) -> tuple[torch.Tensor, headwise.Sequence]:
    """The reference's logits before each written token, and the input that gives them."""
    if reference.config.is_encoder_decoder:
        sequence = headwise.Sequence(prompt, target=[reference.config.decoder_start_token_id, *written[:-1]])
        inputs = {"input_ids": sequence.ids, "decoder_input_ids": sequence.target}
    else:
        sequence = headwise.Sequence(prompt + written[:-1])
        inputs = {"input_ids": sequence.ids}
    output = reference(**{name: torch.tensor([ids], device=reference.device) for name, ids in inputs.items()})
    return output.logits[0, -len(written) :].cpu(), sequence


def _mean_log_probability(logits: torch.Tensor, ids: list[int]) -> torch.Tensor:
    return logits.log_softmax(-1)[range(len(ids)), ids].mean()


def _check_generations(
    trial: Trial, reference: Any, device: headwise.Device, generations: list[headwise.Generation]
) -> None:
    """Random weights give many near ties, so the tokens need only be as good as the reference's."""
    for index in _sample(trial):
        prompt, written = trial.checkpoint.ids([trial.texts[index]]), generations[index].ids
        _require_close("the number of new tokens", abs(len(written) - trial.row.new_tokens), 0)
        _require_close(
            "the number of input tokens", abs(generations[index].prompt_tokens - prompt.numel()), 0
        )
        logits, sequence = _logits(reference, prompt[0].tolist(), written)
        spread = logits.std()
        if index == 0:
            [found] = headwise.Model(trial.checkpoint.folder, device=device).logits([sequence])
            error = (torch.from_numpy(found[-len(written) :]) - logits).abs().max()
            _require_close("the logits", error, 0.05 * spread)
        if trial.row.beams == 1:
            logits[:, END] = -torch.inf
            shortfall = (logits.amax(-1) - logits[range(len(written)), written]).max()
        else:
            best = generate(reference, prompt, trial.row)[0, 1:].tolist()
            shortfall = _mean_log_probability(_logits(reference, prompt[0].tolist(), best)[0], best)
            shortfall -= _mean_log_probability(logits, written)
        # A near tie can send a beam search down another path, which ends only about as well.
        _require_close(
            f"the tokens of text {index}", shortfall, (0.05 if trial.row.beams == 1 else 0.25) * spread
        )


def time_headwise(trial: Trial, device: headwise.Device) -> float:
    row, reference = trial.row, trial.checkpoint.model.to(trial.torch_device)
    if not row.new_tokens:
        embedder = headwise.Embedder(trial.checkpoint.folder, device=device)
        _check_vectors(trial, reference, embedder.embed(trial.texts))
        return trial.time(lambda: embedder.embed(trial.texts))

    generator = headwise.Generator(trial.checkpoint.folder, device=device)

    def work() -> list[headwise.Generation]:
        return generator.generate(
            trial.texts, beams=row.beams, min_new_tokens=row.new_tokens, max_new_tokens=row.new_tokens
        )

    _check_generations(trial, reference, device, work())
    return trial.time(work)

"""Nudges a random model until what it generates varies and ends at different lengths.

Left alone, it repeats one token: its states share a large constant part, and a tied head favours its input.
"""

import re
from typing import Any

import torch

ROUNDS = 8
# Each step moves a weight by about this share of its tensor's standard deviation.
STEP_SIZE = 0.01
BATCH, LENGTH = 16, 14
# The mean standard score wanted for an end token at each place. It takes about 2.7 to win.
END_SCORES = torch.linspace(0.5, 2.2, LENGTH)
# Training these would saturate the attention, or change a table that is not stored.
FIXED = re.compile(r"\.(q|k|q_proj|k_proj|c_attn|relative_attention_bias|embed_positions)\.")


def end_ids(model: Any) -> list[int]:
    ends = model.config.eos_token_id
    return ends if isinstance(ends, list) else [ends]


def reserved_ids(model: Any, tokenizer: Any) -> list[int]:
    """Ids that a trained model would not write: tags, unused rows and special tokens but for the end."""
    ordinary = {
        index
        for token, index in tokenizer.get_vocab().items()
        if index not in tokenizer.added_tokens_decoder and not re.fullmatch(r">>\w+<<|__\w+__", token)
    }
    return sorted(set(range(model.config.vocab_size)) - ordinary - set(end_ids(model)))


def monotony(logits: torch.Tensor, fed: torch.Tensor, ends: list[int], reserved: list[int]) -> torch.Tensor:
    """A loss on standard scores, so that shrinking all the logits gains nothing."""
    scores = (logits - logits.mean(-1, keepdim=True)) / logits.std(-1, keepdim=True)
    repeats = sum((scores.gather(-1, fed.roll(back, 1)[..., None]) + 1).relu().mean() for back in range(4))
    # No token should lead throughout a text, nor at one place whatever the text, least of all the first.
    favourites = sum(mean.square().mean() for mean in (scores.mean(1), scores.mean(0), scores[:, 0].mean(0)))
    unwanted = (scores[..., reserved] - 1).relu().sum(-1).mean()
    ending = (scores[..., ends].mean(0) - END_SCORES[:, None]).square().mean(0).sum()
    loss: torch.Tensor = 0.5 * repeats + 2 * favourites + 0.3 * unwanted + ending
    return loss


def enliven(model: Any, tokenizer: Any) -> None:
    ends, reserved = end_ids(model), reserved_ids(model, tokenizer)
    ordinary = torch.tensor(sorted(set(range(model.config.vocab_size)) - {*reserved, *ends}))
    names = ["input_ids", "decoder_input_ids"] if model.config.is_encoder_decoder else ["input_ids"]
    matrices = [each for name, each in model.named_parameters() if each.ndim == 2 and not FIXED.search(name)]
    optimiser = torch.optim.Adam(
        [{"params": [each], "lr": STEP_SIZE * each.std().item()} for each in matrices]
    )
    for _ in range(ROUNDS):
        batch = {name: ordinary[torch.randint(len(ordinary), (BATCH, LENGTH))] for name in names}
        fed = batch[names[-1]]
        if model.config.is_encoder_decoder:
            fed[:, 0] = model.config.decoder_start_token_id
        for _ in range(LENGTH):
            with torch.enable_grad():
                logits = model(**batch).logits
                loss: Any = monotony(logits, fed, ends, reserved)
                loss.backward()
            optimiser.step()
            model.zero_grad()
            # Feeding back the best tokens leads to the loops that greedy decoding would fall into.
            fed[:, 2:] = ordinary[logits[:, 1:-1, ordinary].argmax(-1)]
    if model.config.model_type == "marian":
        # Padding would often win, were it not in bad_words_ids; banning it makes renormalize_logits count.
        model.final_logits_bias[0, model.config.pad_token_id] = 5.0

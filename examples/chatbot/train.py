"""Trains a small Korean chatbot on torch.nn.Transformer and saves it in headwise's own format.

    pip install torch tokenizers safetensors
    python examples/chatbot/train.py weights/chatbot
    headwise generate --model weights/chatbot "점심 뭐 먹을까?"

The pairs in pairs.tsv were written by a language model. The chatbot learns them by heart and knows
nothing else. docs/own-models.md describes the files that `save` writes.
"""

import argparse
import json
import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from torch import Tensor, nn

WIDTH, HEADS, FEED_FORWARD, LAYERS, MAX_POSITIONS = 64, 4, 128, 2, 64
EPOCHS, BATCH = 200, 16
SPECIAL = ["<pad>", "<s>", "</s>", "<unk>"]
PAD, START, END, UNKNOWN = range(4)


def read_pairs() -> list[list[str]]:
    lines = Path(__file__).with_name("pairs.tsv").read_text(encoding="utf-8").splitlines()
    return [line.split("\t") for line in lines if not line.startswith("#")]


def train_tokenizer(texts: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token=SPECIAL[UNKNOWN]))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    tokenizer.decoder = decoders.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=800, special_tokens=SPECIAL, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    # headwise applies this template too, so the encoder sees what it saw in training.
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", END)])
    return tokenizer


class Chatbot(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, WIDTH)
        self.transformer = nn.Transformer(WIDTH, HEADS, LAYERS, LAYERS, FEED_FORWARD, batch_first=True)
        self.generator = nn.Linear(WIDTH, vocabulary)
        nn.init.normal_(self.embed.weight, std=WIDTH**-0.5)
        angles = torch.arange(MAX_POSITIONS)[:, None] / 10000 ** (torch.arange(0, WIDTH, 2) / WIDTH)
        self.positions = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)

    def embedded(self, ids: Tensor) -> Tensor:
        tokens: Tensor = self.embed(ids)
        return tokens * math.sqrt(WIDTH) + self.positions[: ids.shape[1]]

    def forward(self, question: Tensor, answer: Tensor) -> Tensor:
        hidden = self.transformer(
            self.embedded(question),
            self.embedded(answer),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(answer.shape[1]),
            src_key_padding_mask=question == PAD,
            memory_key_padding_mask=question == PAD,
        )
        logits: Tensor = self.generator(hidden)
        return logits


def padded(rows: list[list[int]]) -> Tensor:
    return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=PAD)


def train(model: Chatbot, questions: list[list[int]], answers: list[list[int]]) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    steps = EPOCHS * math.ceil(len(questions) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=steps)
    for epoch in range(1, EPOCHS + 1):
        for batch in torch.randperm(len(questions)).chunk(math.ceil(len(questions) / BATCH)):
            question = padded([questions[i] for i in batch])
            answer = padded([[START, *answers[i]] for i in batch])
            # Hiding some tokens teaches the model to answer questions that are worded a little differently.
            question[(torch.rand(question.shape) < 0.1) & (question > UNKNOWN)] = UNKNOWN
            logits = model(question, answer[:, :-1])
            loss = nn.functional.cross_entropy(logits.transpose(1, 2), answer[:, 1:], ignore_index=PAD)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
        if epoch % 20 == 0:
            print(f"epoch {epoch}: loss {loss.item():.3f}")


def save(model: Chatbot, tokenizer: Tokenizer, folder: Path) -> None:
    """Writes everything that headwise needs. The names in the config are those of Chatbot's attributes."""
    stack = {"layers": LAYERS, "embedding": "embed.weight", "positions": "sinusoidal"}
    config = {
        "model_type": "headwise",
        "format_version": 1,
        "vocabulary": tokenizer.get_vocab_size(),
        "width": WIDTH,
        "heads": HEADS,
        "feed_forward": FEED_FORWARD,
        "max_positions": MAX_POSITIONS,
        "embedding_scale": math.sqrt(WIDTH),
        "encoder": {"module": "transformer.encoder", **stack},
        "decoder": {"module": "transformer.decoder", **stack},
        "output": "generator",
        "decoder_start_token_id": START,
        "eos_token_id": END,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (folder / "generation_config.json").write_text(json.dumps({"max_new_tokens": 40}) + "\n")
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    save_file({name: t.half() for name, t in model.state_dict().items()}, folder / "model.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the example chatbot.")
    parser.add_argument("folder", type=Path, help="where to save it")
    folder = parser.parse_args().folder
    torch.manual_seed(0)
    torch.set_num_threads(1)
    pairs = read_pairs()
    tokenizer = train_tokenizer([text for pair in pairs for text in pair])
    model = Chatbot(tokenizer.get_vocab_size())
    train(model, [tokenizer.encode(q).ids for q, _ in pairs], [tokenizer.encode(a).ids for _, a in pairs])
    save(model, tokenizer, folder)


if __name__ == "__main__":
    main()

"""Checkpoints of the published shapes, with seeded random weights and made-up words."""

import random
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from .rows import Row

_MARIAN = {
    "vocab_size": 58101,
    "d_model": 512,
    "encoder_layers": 6,
    "decoder_layers": 6,
    "encoder_attention_heads": 8,
    "decoder_attention_heads": 8,
    "encoder_ffn_dim": 2048,
    "decoder_ffn_dim": 2048,
    "max_position_embeddings": 512,
    "activation_function": "swish",
    "scale_embedding": True,
    "forced_eos_token_id": None,
}
_SMOLLM = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
_SHAPES: dict[str, tuple[str, dict[str, Any]]] = {
    "Marian base": ("MarianMTModel", _MARIAN),
    "t5-small": ("T5ForConditionalGeneration", {}),
    "GPT-2": ("GPT2LMHeadModel", {}),
    "SmolLM2-135M": ("LlamaForCausalLM", _SMOLLM),
    "MiniLM-L6": ("BertModel", {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}),
    "BERT-base": ("BertModel", {}),
}
END = 0
_START = 2


@dataclass
class Checkpoint:
    folder: Path
    # In f32, with the values of the stored f16 weights.
    model: Any
    tokenizer: Any
    words: list[str]

    def texts(self, row: Row) -> list[str]:
        chance = random.Random(row.name)
        special = len(self.tokenizer.encode("").ids)

        def text() -> str:
            # Mostly sentences and some paragraphs, within MiniLM's limit of 256 tokens.
            tokens = row.tokens or min(256, 4 + round(chance.lognormvariate(3.3, 0.8)))
            return " ".join(chance.choices(self.words, k=tokens - special))

        return [text() for _ in range(row.texts)]

    def ids(self, texts: list[str]) -> torch.Tensor:
        """For texts of one length."""
        return torch.tensor([encoding.ids for encoding in self.tokenizer.encode_batch(texts)])


def _words(count: int) -> list[str]:
    chance = random.Random(0)
    words: dict[str, None] = {}
    while len(words) < count:
        words["".join(chance.choices(string.ascii_lowercase, k=chance.randint(3, 8)))] = None
    return list(words)


def _tokenizer(config: Any, words: list[str]) -> Any:
    """BERT's pipeline, which makes one token of each word, with the special tokens of the family."""
    entries = ["</s>", "<unk>", "<s>", *words, "<pad>"]
    vocabulary = {entry: index for index, entry in enumerate(entries)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="<unk>"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    frame = "<s> $A </s>" if config.model_type == "bert" else "$A </s>" if config.is_encoder_decoder else "$A"
    special = [("<s>", _START), ("</s>", END)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(frame, special_tokens=special)
    return tokenizer


def make(name: str, folder: Path) -> Checkpoint:
    class_name, shape = _SHAPES[name]
    model_class = getattr(transformers, class_name)
    config = model_class.config_class(**shape)
    config.eos_token_id, config.bos_token_id, config.pad_token_id = END, _START, config.vocab_size - 1
    if config.is_encoder_decoder:
        config.decoder_start_token_id = config.pad_token_id
    torch.manual_seed(0)
    model = model_class(config).eval()
    if config.model_type == "t5":
        # At its initial scale the tied embedding drowns the layers, and the start token is all it writes.
        model.shared.weight *= 0.05
    model.half().save_pretrained(folder)

    words = _words(config.vocab_size - 4)
    tokenizer = _tokenizer(config, words)
    wrapper: Any = transformers.PreTrainedTokenizerFast
    special = {"eos_token": "</s>", "unk_token": "<unk>", "bos_token": "<s>", "pad_token": "<pad>"}
    wrapper(tokenizer_object=tokenizer, model_max_length=512, **special).save_pretrained(folder)
    # Loading anew keeps the buffers that are not stored, such as rotary frequencies, in f32.
    return Checkpoint(folder, model_class.from_pretrained(folder, dtype=torch.float32), tokenizer, words)

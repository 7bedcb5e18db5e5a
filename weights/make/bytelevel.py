"""Byte-level BPE tokenizers: GPT-2, RoBERTa, BART, ModernBERT, Llama and Qwen."""

from pathlib import Path
from typing import Any

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

import pieces
from corpus import ENGLISH
from recipe import Json

SIZE = 299

LLAMA_TEMPLATE = """\
{{- bos_token }}
{%- for message in messages %}
    {{- '<|start_header_id|>' + message['role'] + '<|end_header_id|>\\n\\n' }}
    {{- message['content'] | trim + '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}
{%- endif %}
"""

# Needs trim_blocks, lstrip_blocks and Python's string methods.
QWEN_TEMPLATE = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content.strip() }}<|im_end|>
    {% if loop.last and add_generation_prompt %}
<|im_start|>assistant
    {% endif %}
{% endfor %}
"""


def split_words(digits: str) -> Any:
    """The pre-tokenizer of Llama 3 and Qwen, which differ in how they group digits."""
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


def train(first: list[str], last: list[str | AddedToken], splitter: Any = None) -> Tokenizer:
    """Trains a vocabulary with special tokens before and after it."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = splitter or pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=SIZE - len(last),
        special_tokens=first,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(ENGLISH, trainer)
    tokenizer.add_special_tokens(last)
    return tokenizer


def ids(tokenizer: Tokenizer, **roles: str) -> Json:
    return {f"{role}_token_id": tokenizer.token_to_id(token) for role, token in roles.items()}


def gpt2(folder: Path) -> Json:
    end = "<|endoftext|>"
    tokenizer = train([], [end])
    size = pieces.save(folder, tokenizer, "GPT2Tokenizer", bos_token=end, eos_token=end)
    return {**size, **ids(tokenizer, bos=end, eos=end)}


def roberta(folder: Path, tokenizer_class: str = "RobertaTokenizer") -> Json:
    tokenizer = train(pieces.FAIRSEQ_SPECIALS, [AddedToken("<mask>", lstrip=True)])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    size = pieces.save(folder, tokenizer, tokenizer_class, **pieces.FAIRSEQ_ROLES, mask_token="<mask>")
    return {**size, **pieces.FAIRSEQ_IDS}


def bart(folder: Path) -> Json:
    return {**roberta(folder, "BartTokenizer"), "decoder_start_token_id": 2}


def modernbert(folder: Path) -> Json:
    tokenizer = train([], ["[UNK]", "[CLS]", "[SEP]", "[PAD]", AddedToken("[MASK]", lstrip=True)])
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B [SEP]",
        special_tokens=[(token, tokenizer.token_to_id(token)) for token in ("[CLS]", "[SEP]")],
    )
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")}
    inputs = ["input_ids", "attention_mask"]
    size = pieces.save(folder, tokenizer, "PreTrainedTokenizerFast", **roles, model_input_names=inputs)
    return {**size, **ids(tokenizer, bos="[CLS]", cls="[CLS]", eos="[SEP]", sep="[SEP]", pad="[PAD]")}


def llama(folder: Path) -> Json:
    begin, ends = "<|begin_of_text|>", ["<|end_of_text|>", "<|eot_id|>"]
    tokenizer = train(
        [], [begin, *ends, "<|start_header_id|>", "<|end_header_id|>"], split_words(r"\p{N}{1,3}")
    )
    add_begin = processors.TemplateProcessing(
        single=f"{begin} $A",
        pair=f"{begin} $A {begin}:1 $B:1",
        special_tokens=[(begin, tokenizer.token_to_id(begin))],
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), add_begin])
    entries = {"bos_token": begin, "eos_token": ends[1], "chat_template": LLAMA_TEMPLATE}
    size = pieces.save(folder, tokenizer, "PreTrainedTokenizerFast", **entries)
    return {**size, **ids(tokenizer, bos=begin), "eos_token_id": [tokenizer.token_to_id(end) for end in ends]}


def qwen(folder: Path, template_file: bool = False) -> Json:
    pad, end = "<|endoftext|>", "<|im_end|>"
    tokenizer = train([], [pad, "<|im_start|>", end], split_words(r"\p{N}"))
    tokenizer.normalizer = normalizers.NFC()
    entries = {"bos_token": None, "eos_token": end, "pad_token": pad, "unk_token": None}
    if template_file:
        (folder / "chat_template.jinja").write_text(QWEN_TEMPLATE)
    else:
        entries["chat_template"] = QWEN_TEMPLATE
    return {**pieces.save(folder, tokenizer, "Qwen2Tokenizer", **entries), **ids(tokenizer, bos=pad, eos=end)}

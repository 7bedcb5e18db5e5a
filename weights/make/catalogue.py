"""Every checkpoint, as data."""

from functools import partial

import torch

import bytelevel
import pieces
import sentence
import wordpiece
from corpus import ACCENTED, LONG, MEDIUM, SHORT, UNUSUAL
from recipe import POSITIONS, Case, Json, Recipe, Tensors

BERT: Json = {
    "hidden_size": 36,
    "num_attention_heads": 3,
    "intermediate_size": 52,
    "num_hidden_layers": 2,
    "max_position_embeddings": POSITIONS,
}
# Positions start after the padding id, so the table has two more rows.
MPNET = BERT | {"max_position_embeddings": POSITIONS + 2, "layer_norm_eps": 1e-5}
ROBERTA = MPNET | {"type_vocab_size": 1}
DISTILBERT = {"dim": 36, "n_heads": 3, "hidden_dim": 52, "n_layers": 2, "max_position_embeddings": POSITIONS}
MODERNBERT = BERT | {"num_hidden_layers": 3, "local_attention": 8}
BART: Json = {"d_model": 36, "max_position_embeddings": POSITIONS} | {
    f"{stack}_{key}": value
    for stack in ("encoder", "decoder")
    for key, value in {"layers": 2, "attention_heads": 3, "ffn_dim": 52}.items()
}
T5: Json = {
    "d_model": 36,
    "num_heads": 3,
    "d_kv": 12,
    "d_ff": 52,
    "num_layers": 2,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 20,
}
GATED_T5 = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
LLAMA = BERT | {"hidden_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}

PENALTIES = ["length_penalty", "min_new_tokens", "no_repeat_ngram_size", "repetition_penalty"]
T5_TASKS = {
    "summarization": {
        "prefix": "summarize: ",
        "num_beams": 3,
        "early_stopping": True,
        "length_penalty": 2.0,
        "min_length": 5,
        "max_length": 12,
        "no_repeat_ngram_size": 2,
    },
    "translation_en_to_de": {
        "prefix": "translate English to German: ",
        "num_beams": 4,
        "early_stopping": True,
        "max_length": 40,
    },
}
# The six wavelengths are 6, 18, 50 and more: one is kept, one is blended and the rest are stretched.
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


def labels(*names: str) -> Json:
    return {"id2label": dict(enumerate(names)), "label2id": pieces.numbered(list(names))}


def decoding(task: str = "generate", *defaults: str, **options: object) -> Case:
    """A case in which the penalties and limits given, and the checkpoint's `defaults` named, all show."""
    given = [name for name, value in options.items() if name in PENALTIES and value != 1.0]
    return Case(task, [MEDIUM, SHORT, LONG], {"max_new_tokens": 12, **options}, [*defaults, *given])


def translating(source: str, target: str, *defaults: str, **options: object) -> Case:
    return decoding("translate", *defaults, **{"from": source, "to": target}, **options)


def masked(mask: str) -> Case:
    texts = ["The bees {} in the orchard.", "{} is at the café 🍐", "Marta counted 48 baskets of 사과 {}"]
    return Case("fill-mask", [text.format(mask) for text in texts])


SCORE = Case("score", [LONG[0], ACCENTED, ""])
EMBED = Case("embed", [f" {SHORT[1]} ", "", UNUSUAL, f"{ACCENTED} {LONG[0]} {LONG[1]}"])
CLASSIFY = Case("classify", [SHORT[1], "", ACCENTED, LONG])


def without_prefix(tensors: Tensors) -> Tensors:
    return {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()}


def gamma_and_beta(tensors: Tensors) -> Tensors:
    return {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace(
            "LayerNorm.bias", "LayerNorm.beta"
        ): tensor
        for name, tensor in tensors.items()
    }


def embedding_under_decoder(tensors: Tensors) -> Tensors:
    return {name.replace("shared", "decoder.embed_tokens"): tensor for name, tensor in tensors.items()}


def with_unused_cross_bias(tensors: Tensors) -> Tensors:
    name = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
    return tensors | {name: torch.randn(8, 3).half()}


ENCODER_DECODERS = {
    "marian": Recipe(
        "MarianMTModel",
        BART | {"activation_function": "swish", "scale_embedding": True},
        pieces.marian,
        [
            translating("en", "de", beams=1),
            translating("en", "fr", "renormalize_logits"),
            translating("en", "de", beams=3, repetition_penalty=1.4, length_penalty=0.6),
            Case("generate", [[f">>nl<< {text}" for text in MEDIUM], [UNUSUAL, *LONG]]),
        ],
        generation={"num_beams": 4, "max_length": 12, "forced_eos_token_id": 0, "renormalize_logits": True},
        container="pickle",
        embedding_std=0.25,
        feed_forward_gain=1.2,
    ),
    "t5": Recipe(
        "T5ForConditionalGeneration",
        T5 | {"d_kv": 8, "task_specific_params": T5_TASKS},
        pieces.t5,
        [
            decoding(),
            translating("en", "de", beams=4, early_stopping="true"),
            Case("summarize", [MEDIUM, SHORT, LONG]),
            decoding(beams=2, repetition_penalty=1.3, early_stopping="never"),
        ],
        rename=with_unused_cross_bias,
        embedding_std=1.5,
        feed_forward_gain=6.0,
    ),
    "flan-t5": Recipe(
        "T5ForConditionalGeneration",
        GATED_T5,
        pieces.t5,
        [
            decoding(),
            decoding(beams=3, repetition_penalty=1.3, length_penalty=1.5),
            decoding(min_new_tokens=6, no_repeat_ngram_size=2),
        ],
        dtype=torch.bfloat16,
        container="shards",
        embedding_std=1.0,
    ),
    "t5-overflow": Recipe(
        "T5ForConditionalGeneration",
        GATED_T5,
        pieces.t5,
        [Case("generate", [MEDIUM[0], SHORT, LONG], {"max_new_tokens": 12}), decoding(beams=2)],
        spelling=5,
        embedding_std=1.0,
        overflows=True,
    ),
    "bart": Recipe(
        "BartForConditionalGeneration",
        BART,
        bytelevel.bart,
        [
            decoding("generate", "no_repeat_ngram_size", beams=1),
            Case("summarize", [MEDIUM, SHORT, LONG], decisive=["min_length"]),
            decoding(
                "summarize", beams=4, repetition_penalty=1.3, length_penalty=0.5, early_stopping="false"
            ),
        ],
        generation={
            "num_beams": 3,
            "early_stopping": True,
            "min_length": 7,
            "max_length": 13,
            "no_repeat_ngram_size": 3,
            "forced_bos_token_id": 0,
            "forced_eos_token_id": 2,
        },
        rename=embedding_under_decoder,
    ),
    "bart-nli": Recipe(
        "BartForSequenceClassification",
        BART | labels("contradiction", "neutral", "entailment"),
        bytelevel.bart,
        [Case("classify", [SHORT, ACCENTED, LONG], {"labels": ["weather", "garden", "café"]})],
    ),
    "m2m100": Recipe(
        "M2M100ForConditionalGeneration",
        BART,
        pieces.m2m100,
        [
            translating("en", "de", beams=1),
            translating("fr", "ko", "early_stopping"),
            translating("de", "zu", beams=2, repetition_penalty=1.3, length_penalty=1.5),
        ],
        generation={"num_beams": 3, "early_stopping": True},
        embedding_std=0.25,
        feed_forward_gain=6.0,
    ),
    "nllb": Recipe(
        "M2M100ForConditionalGeneration",
        BART,
        pieces.nllb,
        [
            translating("eng_Latn", "deu_Latn"),
            translating("fra_Latn", "kor_Hang", beams=3, repetition_penalty=1.3),
        ],
        spelling=5,
        embedding_std=0.25,
        feed_forward_gain=6.0,
    ),
}

DECODERS = {
    "gpt2": Recipe(
        "GPT2LMHeadModel",
        {"n_embd": 36, "n_head": 3, "n_inner": 52, "n_layer": 2, "n_positions": POSITIONS},
        bytelevel.gpt2,
        [
            Case("generate", [MEDIUM, "", LONG], {"max_new_tokens": 12}),
            decoding(beams=3, repetition_penalty=1.3, length_penalty=0.7),
            decoding(min_new_tokens=5, no_repeat_ngram_size=2, repetition_penalty=1.2),
            SCORE,
        ],
        rename=without_prefix,
    ),
    "llama": Recipe(
        "LlamaForCausalLM",
        LLAMA | {"rope_theta": 500.0, "rope_scaling": LLAMA3_SCALING, "rms_norm_eps": 1e-5},
        bytelevel.llama,
        [decoding(), decoding(chat=True), decoding(beams=3, repetition_penalty=1.3), SCORE],
        dtype=torch.bfloat16,
    ),
    "llama-linear": Recipe(
        "LlamaForCausalLM",
        LLAMA
        | {
            "rope_parameters": {"rope_type": "linear", "factor": 2.5, "rope_theta": 300.0},
            "tie_word_embeddings": True,
            "attention_bias": True,
            "mlp_bias": True,
        },
        bytelevel.llama,
        [decoding(), decoding(beams=2, length_penalty=2.0, early_stopping="never"), SCORE],
        spelling=5,
    ),
    "qwen2": Recipe(
        "Qwen2ForCausalLM",
        LLAMA
        | {"rope_theta": 1000.0, "use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
        bytelevel.qwen,
        [decoding(repetition_penalty=1.0), decoding(chat=True), decoding(beams=3), SCORE],
        generation={"repetition_penalty": 1.2},
        dtype=torch.bfloat16,
    ),
    "qwen3": Recipe(
        "Qwen3ForCausalLM",
        LLAMA | {"rope_theta": 1000.0, "head_dim": 16, "tie_word_embeddings": True},
        partial(bytelevel.qwen, template_file=True),
        [decoding(), decoding(chat=True), decoding(beams=2, repetition_penalty=1.3), SCORE],
        spelling=5,
        dtype=torch.bfloat16,
    ),
}

ENCODERS = {
    "bert-embed": Recipe(
        "BertModel",
        BERT,
        wordpiece.bert_vocab_only,
        [EMBED],
        dtype=torch.float32,
        rename=gamma_and_beta,
        modules=sentence.mean_normalized,
    ),
    "mpnet-embed": Recipe(
        "MPNetModel",
        MPNET,
        wordpiece.mpnet,
        [EMBED],
        spelling=5,
        dtype=torch.float32,
        modules=sentence.first_token_dense,
    ),
    "xlm-roberta-embed": Recipe(
        "XLMRobertaModel",
        ROBERTA,
        pieces.xlm_roberta,
        [EMBED],
        dtype=torch.float32,
        modules=sentence.concatenated_without_prompt,
    ),
    "bert-rerank": Recipe(
        "BertForSequenceClassification",
        BERT | labels("LABEL_0"),
        wordpiece.bert,
        [Case("rerank", [LONG[1], "", ACCENTED, SHORT[2]], {"query": "Who counted the pears?"})],
        dtype=torch.float32,
    ),
    "distilbert-classify": Recipe(
        "DistilBertForSequenceClassification",
        DISTILBERT | labels("NEGATIVE", "POSITIVE"),
        partial(wordpiece.bert, tokenizer_class="DistilBertTokenizer"),
        [CLASSIFY],
    ),
    "roberta-classify": Recipe(
        "RobertaForSequenceClassification",
        ROBERTA | labels("joy", "anger", "fear", "surprise") | {"problem_type": "multi_label_classification"},
        bytelevel.roberta,
        [CLASSIFY],
    ),
    "bert-tag": Recipe(
        "BertForTokenClassification",
        BERT | labels("O", "B-PER", "I-PER", "B-LOC", "I-LOC"),
        partial(wordpiece.bert, cased=True),
        [Case("tag", [LONG, "", ACCENTED, "🚂 Ana's piñata is in Málaga-North."])],
    ),
    "distilbert-answer": Recipe(
        "DistilBertForQuestionAnswering",
        DISTILBERT,
        partial(wordpiece.bert, tokenizer_class="DistilBertTokenizer", cased=True),
        [Case("answer", [SHORT, ACCENTED, f"🍐 {LONG[1]} {LONG[4]}"], {"question": "Who sent the pears?"})],
    ),
    "roberta-mask": Recipe("RobertaForMaskedLM", ROBERTA, bytelevel.roberta, [masked("<mask>")]),
    "bert-mask": Recipe("BertForMaskedLM", BERT, wordpiece.bert, [masked("[MASK]")]),
    "modernbert-mask": Recipe(
        "ModernBertForMaskedLM",
        MODERNBERT | {"global_attn_every_n_layers": 3, "global_rope_theta": 2000.0, "local_rope_theta": 50.0},
        bytelevel.modernbert,
        [masked("[MASK]")],
    ),
    "modernbert-classify": Recipe(
        "ModernBertForSequenceClassification",
        MODERNBERT
        | labels("weather", "garden", "kitchen")
        | {
            "classifier_pooling": "mean",
            "layer_types": ["full_attention", "sliding_attention", "full_attention"],
            "rope_parameters": {
                "full_attention": {"rope_type": "default", "rope_theta": 2000.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
            },
        },
        bytelevel.modernbert,
        [CLASSIFY],
        spelling=5,
    ),
}

RECIPES = ENCODER_DECODERS | DECODERS | ENCODERS

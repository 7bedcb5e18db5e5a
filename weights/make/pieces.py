"""Tokenizers that come from SentencePiece: Marian, M2M100, NLLB, T5 and XLM-RoBERTa."""

import io
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

from corpus import ENGLISH, GERMAN
from recipe import POSITIONS, Json, write_json

# Stands in for NFKC, whose compiled table is larger than a whole checkpoint.
RULES = {"ﬁ": "fi", "…": "...", "\u00a0": " ", "\t": " ", "\n": " ", "e\u0301": "é"}

FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
FAIRSEQ_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
FAIRSEQ_ROLES = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}


def train(lines: list[str], size: int, kind: str = "unigram") -> Any:
    """Returns a SentencePiece model that has `size` pieces after <unk>, <s> and </s>."""

    def code_points(text: str) -> str:
        return " ".join(f"{ord(character):X}" for character in text)

    written = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch:
        rules = Path(scratch) / "rules.tsv"
        rules.write_text("".join(f"{code_points(old)}\t{code_points(new)}\n" for old, new in RULES.items()))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=written,
            model_type=kind,
            vocab_size=size + 3,
            character_coverage=1.0,
            normalization_rule_tsv=str(rules),
            num_threads=1,
            minloglevel=2,
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue())  # type: ignore[attr-defined]
    model.normalizer_spec.ClearField("normalization_rule_tsv")  # A path that differs on every run.
    return model


def scored(model: Any) -> list[tuple[str, float]]:
    """The ordinary pieces of a model, with their scores."""
    return [(piece.piece, piece.score) for piece in model.pieces[3:]]


def numbered(tokens: list[str]) -> dict[str, int]:
    return {token: index for index, token in enumerate(tokens)}


def write_config(folder: Path, tokenizer_class: str, **entries: Any) -> None:
    config = {"tokenizer_class": tokenizer_class, "model_max_length": POSITIONS, **entries}
    write_json(folder / "tokenizer_config.json", config)


def save(folder: Path, tokenizer: Tokenizer, tokenizer_class: str, **entries: Any) -> Json:
    """Writes tokenizer.json and tokenizer_config.json, and returns the size for the model's config."""
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_config(folder, tokenizer_class, **entries)
    return {"vocab_size": tokenizer.get_vocab_size()}


def marian(folder: Path) -> Json:
    source, target = train(ENGLISH, 160), train(GERMAN, 90)
    (folder / "source.spm").write_bytes(source.SerializeToString())
    (folder / "target.spm").write_bytes(target.SerializeToString())
    shared = sorted({piece for piece, _ in scored(source) + scored(target)})
    # The last tag is there only if the size would be even without it.
    tags = [">>de<<", ">>fr<<", ">>nl<<", ">>sv<<"][: 3 + (len(shared) + 1) % 2]
    vocabulary = numbered(["</s>", "<unk>", *shared, *tags, "<pad>"])
    write_json(folder / "vocab.json", vocabulary, indent=None)
    write_config(folder, "MarianTokenizer", source_lang="en", target_lang="mul", separate_vocabs=False)
    pad = vocabulary["<pad>"]
    ids = {"eos_token_id": 0, "pad_token_id": pad, "decoder_start_token_id": pad}
    return {"vocab_size": len(vocabulary), **ids}


def m2m100(folder: Path) -> Json:
    model = train(ENGLISH + GERMAN, 121, "bpe")
    (folder / "sentencepiece.bpe.model").write_bytes(model.SerializeToString())
    vocabulary = numbered(FAIRSEQ_SPECIALS + sorted(piece for piece, _ in scored(model)))
    write_json(folder / "vocab.json", vocabulary, indent=None)
    tags = [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES["m2m100"]]
    write_config(folder, "M2M100Tokenizer", **FAIRSEQ_ROLES, additional_special_tokens=tags)
    # The tags follow vocab.json, and eight unused rows follow the tags.
    return {"vocab_size": len(vocabulary) + len(tags) + 8, **FAIRSEQ_IDS, "decoder_start_token_id": 2}


def nllb(folder: Path) -> Json:
    model = train(ENGLISH + GERMAN, 200, "bpe")
    pieces = [piece for piece, _ in scored(model)]
    splits = [(piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece))]
    merges = [(left, right) for left, right in splits if left in pieces and right in pieces]
    bpe = models.BPE(numbered(FAIRSEQ_SPECIALS + pieces), merges, unk_token="<unk>", fuse_unk=True)
    tokenizer = Tokenizer(bpe)
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap),
            normalizers.Replace(Regex(" {2,}"), " "),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    tags = ["deu_Latn", "eng_Latn", "fra_Latn", "kor_Hang", "spa_Latn", "zho_Hans"]
    tokenizer.add_special_tokens([*FAIRSEQ_SPECIALS, *tags, AddedToken("<mask>", lstrip=True)])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="eng_Latn $A </s>",
        pair="eng_Latn $A $B </s>",
        special_tokens=[(token, tokenizer.token_to_id(token)) for token in ("eng_Latn", "</s>")],
    )
    size = save(folder, tokenizer, "NllbTokenizer", **FAIRSEQ_ROLES, additional_special_tokens=tags)
    return {**size, **FAIRSEQ_IDS, "decoder_start_token_id": 2}


def unigram(specials: list[str], size: int, last: list[AddedToken]) -> Tokenizer:
    model = train(ENGLISH + GERMAN, size)
    vocabulary = [(token, 0.0) for token in specials] + scored(model) + [(str(token), 0.0) for token in last]
    tokenizer = Tokenizer(models.Unigram(vocabulary, specials.index("<unk>"), False))
    tokenizer.normalizer = normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens([*specials, *last])
    return tokenizer


def t5(folder: Path) -> Json:
    sentinels = [f"<extra_id_{index}>" for index in range(4)]
    tokenizer = unigram(["<pad>", "</s>", "<unk>"], 194, [AddedToken(token) for token in sentinels[::-1]])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>", pair="$A </s> $B </s>", special_tokens=[("</s>", 1)]
    )
    size = save(folder, tokenizer, "T5Tokenizer", extra_ids=4, additional_special_tokens=sentinels)
    return {**size, "pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}


def xlm_roberta(folder: Path) -> Json:
    tokenizer = unigram(FAIRSEQ_SPECIALS, 196, [AddedToken("<mask>", lstrip=True)])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return {**save(folder, tokenizer, "XLMRobertaTokenizer", **FAIRSEQ_ROLES), **FAIRSEQ_IDS}

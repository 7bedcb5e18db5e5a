"""WordPiece tokenizers: BERT, DistilBERT and MPNet."""

from pathlib import Path

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

import pieces
from corpus import ENGLISH
from recipe import Json

SIZE = 211
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def vocabulary(specials: list[str], cased: bool) -> list[str]:
    """Derives word pieces from a BPE model, as the WordPiece trainer gives different ones on every run."""
    normalizer, splitter = normalizers.BertNormalizer(lowercase=not cased), pre_tokenizers.BertPreTokenizer()
    lines = [normalizer.normalize_str(line) for line in ENGLISH]
    words = [word for line in lines for word, _ in splitter.pre_tokenize_str(line)]
    starts = sorted({word[0] for word in words})
    continuations = sorted({f"##{character}" for word in words for character in word[1:]})
    learned = [piece for piece, _ in pieces.scored(pieces.train(words, 300, "bpe")) if len(piece) > 1]
    longer = [piece[1:] if piece.startswith("▁") else f"##{piece}" for piece in learned]
    return list(dict.fromkeys(specials + starts + continuations + longer))[:SIZE]


def assemble(specials: list[str], cased: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(pieces.numbered(vocabulary(specials, cased)), unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=not cased)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(specials)
    return tokenizer


def bert(folder: Path, tokenizer_class: str = "BertTokenizer", cased: bool = False) -> Json:
    tokenizer = assemble(SPECIALS, cased)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    return {**pieces.save(folder, tokenizer, tokenizer_class, do_lower_case=not cased), "pad_token_id": 0}


def bert_vocab_only(folder: Path) -> Json:
    lines = "".join(f"{token}\n" for token in vocabulary(SPECIALS, cased=False))
    (folder / "vocab.txt").write_text(lines, encoding="utf-8")
    pieces.write_config(folder, "BertTokenizer", do_lower_case=True)
    return {"vocab_size": SIZE, "pad_token_id": 0}


def mpnet(folder: Path) -> Json:
    tokenizer = assemble([*pieces.FAIRSEQ_SPECIALS, "[UNK]", "<mask>"], cased=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return {**pieces.save(folder, tokenizer, "MPNetTokenizer", do_lower_case=True), **pieces.FAIRSEQ_IDS}

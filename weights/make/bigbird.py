"""Makes the BigBird checkpoint, which is block-sparse above 36 tokens."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import transformers
from safetensors.torch import save_file

import activations
import cases
import files
import main
import parameters
import pieces
from catalogue import BERT, labels
from corpus import ENGLISH, LONG, SHORT, SOURCE
from recipe import Case, Json, Recipe

# Full attention, sparse with padding, the longest with full attention, sparse without padding.
LENGTHS = [5, 37, 36, 44]


def unigram(folder: Path) -> Json:
    specials = ["<pad>", "</s>", "<s>", "<unk>", "[CLS]", "[SEP]", "[MASK]"]
    vocabulary = [(token, 0.0) for token in specials] + pieces.scored(pieces.train(ENGLISH, 150))
    tokenizer = transformers.BigBirdTokenizer(vocab=vocabulary).backend_tokenizer
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2, "sep_token_id": 5}
    return pieces.save(folder, tokenizer, "BigBirdTokenizer") | ids


RECIPE = Recipe(
    "BigBirdForSequenceClassification",
    BERT | labels("weather", "garden", "kitchen") | {"block_size": 4, "num_random_blocks": 2},
    unigram,
    [Case("classify", [[f"{SOURCE} {text}" for text in LONG], SHORT, SOURCE, LONG])],
)


def sparse_again(model: Any, _: Any) -> None:
    """One short input switches transformers to full attention for good; headwise decides for each input."""
    model.set_attention_type("block_sparse")


def make(folder: Path) -> None:
    files.write_config(folder, RECIPE, unigram(folder))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    drawn = files.build(folder, RECIPE)
    parameters.randomise(drawn, RECIPE)
    files.write_weights(folder, RECIPE, drawn)
    model = files.reload(folder, RECIPE, drawn)
    model.base_model.register_forward_pre_hook(sparse_again)
    # Switching replaces the attention modules, and with them the hooks that collect their maps.
    full = files.reload(folder, RECIPE, drawn)
    full.base_model.set_attention_type("original_full")

    inputs = [activations.describe(model, tokenizer, length, 0) for length in LENGTHS]
    assert [len(described["ids"]) for described in inputs] == LENGTHS
    tensors = {
        # All but the last hidden state come with their padding.
        f"{index}.{name}": (tensor[: LENGTHS[index]] if tensor.ndim == 2 else tensor).contiguous()
        for index, described in enumerate(inputs)
        for name, tensor in activations.run(model if index else full, described, in_full=index == 0).items()
    }
    golden = {
        "made_with": {package: version(package) for package in ("torch", "transformers", "tokenizers")},
        "inputs": inputs,
        "cases": cases.record(model, tokenizer, RECIPE.cases),
    }
    main.check_tokenizer_file(folder, golden)
    main.write_golden(folder / "golden.json", golden)
    save_file(tensors, folder / "golden.safetensors")


if __name__ == "__main__":
    main.main({"bigbird": make})

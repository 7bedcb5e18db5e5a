"""Makes the golden checkpoints: `python weights/make/main.py [NAME...]`, by default all of them."""

import argparse
import json
import shutil
import tempfile
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer

import activations
import cases
import files
import overflow
import parameters
import variety
from catalogue import RECIPES
from recipe import Json, Recipe, Unsuitable

WEIGHTS = Path(__file__).resolve().parent.parent
PACKAGES = ["torch", "transformers", "sentence-transformers", "tokenizers", "sentencepiece"]
ATTEMPTS = 100


def check_tokenizer_file(folder: Path, golden: Json) -> None:
    """transformers rebuilds most tokenizers from their vocabulary; tokenizer.json must give the same ids."""
    if (folder / "tokenizer.json").exists():
        plain = Tokenizer.from_file(str(folder / "tokenizer.json"))
        rebuilt: Any = transformers.AutoTokenizer.from_pretrained(folder)
        texts = [text for case in golden["cases"] for text in case["texts"]]
        for text in texts + [described["text"] for described in golden["inputs"]]:
            assert plain.encode(text).ids == rebuilt(text).input_ids, text


def write_golden(path: Path, golden: Json) -> None:
    """Writes one input or case a line, which keeps the file small and its changes readable."""

    def entry(value: object) -> str:
        if isinstance(value, list):
            return "[\n" + ",\n".join(f"    {entry(item)}" for item in value) + "\n  ]"
        return json.dumps(value, ensure_ascii=False, allow_nan=False)

    body = ",\n".join(f'  "{key}": {entry(value)}' for key, value in golden.items())
    path.write_text(f"{{\n{body}\n}}\n", encoding="utf-8")


def make(folder: Path, recipe: Recipe) -> None:
    from_tokenizer = recipe.tokenizer(folder)
    assert from_tokenizer["vocab_size"] % 2 == 1
    files.write_config(folder, recipe, from_tokenizer)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    drawn = files.build(folder, recipe)
    parameters.randomise(drawn, recipe)
    if drawn.can_generate():
        files.write_generation_config(folder, recipe, from_tokenizer)
        variety.enliven(drawn, tokenizer)
    trigger = overflow.plant(drawn, tokenizer, str(recipe.cases[0].texts[0])) if recipe.overflows else None
    files.write_weights(folder, recipe, drawn)
    if recipe.modules:
        recipe.modules(folder)

    model = files.reload(folder, recipe, drawn)
    inputs, tensors = activations.record(model, tokenizer)
    golden: Json = {
        "made_with": {package: version(package) for package in PACKAGES},
        "inputs": inputs,
        "cases": cases.record(model, tokenizer, recipe.cases),
    }
    if trigger is not None:
        golden["overflow"] = overflow.confirm(model, tokenizer, trigger, golden)
    check_tokenizer_file(folder, golden)
    write_golden(folder / "golden.json", golden)
    save_file(tensors, folder / "golden.safetensors")


def replace(name: str, maker: Callable[[Path], None]) -> None:
    """Tries the name's seeds in turn, and replaces its folder with the first suitable checkpoint."""
    for attempt in range(ATTEMPTS):
        torch.manual_seed(zlib.crc32(f"{name} {attempt}".encode()))
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / name
            folder.mkdir()
            try:
                maker(folder)
            except Unsuitable as reason:
                print(f"{name}: seed {attempt} skipped: {reason}")
                continue
            shutil.rmtree(WEIGHTS / name, ignore_errors=True)
            shutil.copytree(folder, WEIGHTS / name, copy_function=shutil.copyfile)
        size = sum(path.stat().st_size for path in (WEIGHTS / name).rglob("*") if path.is_file())
        print(f"{name}: seed {attempt}, {size / 1000:.0f} kB")
        return
    raise SystemExit(f"{name}: none of {ATTEMPTS} seeds is suitable")


def main(makers: Mapping[str, Callable[[Path], None]]) -> None:
    parser = argparse.ArgumentParser(description="Makes golden checkpoints, by default all of these.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(makers))
    names = parser.parse_args().names or list(makers)
    if unknown := [name for name in names if name not in makers]:
        parser.error(f"no such checkpoint: {', '.join(unknown)}")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    for name in names:
        replace(name, makers[name])


if __name__ == "__main__":
    main({name: partial(make, recipe=recipe) for name, recipe in RECIPES.items()})

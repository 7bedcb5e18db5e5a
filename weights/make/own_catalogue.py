"""The checkpoints in headwise's own format, as data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import bytelevel
import pieces
from recipe import POSITIONS, Json

COMMON: Json = {
    "model_type": "headwise",
    "format_version": 1,
    "width": 36,
    "heads": 3,
    "feed_forward": 52,
    "max_positions": POSITIONS,
}


@dataclass(frozen=True)
class OwnRecipe:
    """config.json without the common entries and the token ids, and what only the stored tensors say."""

    config: Json
    tokenizer: Callable[[Path], Json] = pieces.t5
    final_norm: bool = True
    output_bias: bool = True
    # The lengths in tokens of each input and of its target. The first goes past every window and clip.
    lengths: tuple[tuple[int, int], ...] = ((11, 9), (37, 11))
    # Adds an input with its own matrix of relations.
    relations: bool = False


def stack(
    module: str, embedding: str = "embed.weight", positions: object = "sinusoidal", **variants: object
) -> Json:
    return {"module": module, "layers": 2, "embedding": embedding, "positions": positions, **variants}


def both(**variants: object) -> Json:
    return {
        name: stack(f"transformer.{name}", "embed.weight", "sinusoidal", **variants)
        for name in ("encoder", "decoder")
    }


def shaw(
    module: str, *kinds: str, table: str = "{module}.layers.{{layer}}.self_attn.relative_{kind}"
) -> Json:
    tables = {kind: table.format(module=module, kind=kind) for kind in kinds}
    return stack(module, positions="none", relative={"clip": 4, **tables})


def linformer(sharing: str, **tables: str) -> OwnRecipe:
    encoder = stack("encoder", linformer={"slots": 8, "sharing": sharing, **tables})
    # The first input has more tokens than slots, and the last has fewer.
    return OwnRecipe({"embedding_scale": 3.0, "encoder": encoder}, lengths=((11, 0), (37, 0), (5, 0)))


BLOCKS = {"size": 4, "global": 1, "window": 1, "random": 2, "seed": 7}
PROJECTION = "encoder.layers.{layer}.self_attn.project_"

RECIPES = {
    "own-post-norm": OwnRecipe({"embedding_scale": 6.0, **both(), "output": "generator"}),
    "own-pre-norm": OwnRecipe(
        {
            "activation": "gelu",
            "norm_first": True,
            "layer_norm_eps": 1e-3,
            "encoder": stack("transformer.encoder", "source.weight", {"learned": "source_positions.weight"}),
            "decoder": stack("transformer.decoder", "target.weight", {"learned": "target_positions.weight"}),
        }
    ),
    "own-window": OwnRecipe(
        {"embedding_scale": 6.0, **both(window=3), "output": "generator"}, output_bias=False
    ),
    "own-blocks": OwnRecipe(
        {"bias": False, "embedding_scale": 6.0, "encoder": stack("encoder", blocks=BLOCKS)},
        lengths=((37, 0), (5, 0), (28, 0)),
    ),
    "own-shaw": OwnRecipe(
        {
            "embedding_scale": 6.0,
            "encoder": shaw("transformer.encoder", "keys", "values"),
            "decoder": shaw("transformer.decoder", "keys", "values"),
            "output": "generator",
        },
        final_norm=False,
        relations=True,
    ),
    "own-shaw-keys": OwnRecipe(
        {"norm_first": True, "decoder": shaw("body", "keys", table="relative.weight"), "output": "head"},
        tokenizer=bytelevel.gpt2,
    ),
    "own-shaw-values": OwnRecipe({"norm_first": True, "encoder": shaw("encoder", "values")}, relations=True),
    "linformer-none": linformer("none", keys=PROJECTION + "keys", values=PROJECTION + "values"),
    "linformer-headwise": linformer("headwise", keys=PROJECTION + "keys", values=PROJECTION + "values"),
    "linformer-key-value": linformer("key-value", keys=PROJECTION + "both"),
    "linformer-layerwise": linformer("layerwise", keys="projection"),
}

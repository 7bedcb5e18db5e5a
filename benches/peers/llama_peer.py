"""llama.cpp's own benchmark. It feeds random ids, and neither tokenizes nor chooses tokens."""

import functools
import json
import os
import shutil
import statistics
import subprocess
from pathlib import Path

from .checkpoints import Checkpoint
from .timing import AbsentError, Timing, Trial


def _write_gguf(checkpoint: Checkpoint, path: Path) -> None:
    """Enough for timing: there is no vocabulary, and rotary heads keep transformers' order."""
    import gguf

    config = checkpoint.model.config
    family, layers = config.model_type, config.num_hidden_layers
    writer = gguf.GGUFWriter(path, family)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(getattr(config, "intermediate_size", 4 * config.hidden_size))
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(getattr(config, "num_key_value_heads", config.num_attention_heads))
    (writer.add_layer_norm_rms_eps if family == "llama" else writer.add_layer_norm_eps)(1e-5)
    if family == "bert":
        writer.add_token_type_count(config.type_vocab_size)
        writer.add_causal_attention(False)
        writer.add_pooling_type(gguf.PoolingType.MEAN)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], layers)
    for source, parameter in checkpoint.model.named_parameters():
        if source.startswith("pooler."):
            continue
        name = names.get_name(source, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise RuntimeError(f"GGUF has no name for {source}")
        tensor = parameter.detach().cpu()
        if tensor.ndim == 2 and name.startswith(("blk.", "token_embd.")):
            tensor = (tensor.T if family == "gpt2" and name.startswith("blk.") else tensor).half()
        writer.add_tensor(name, tensor.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@functools.cache
def _environment(program: str, adapter: str) -> dict[str, str]:
    """Shows llama.cpp only headwise's adapter. Unless it is named, a software adapter is passed over."""
    for index in range(8):
        environment = {**os.environ, "GGML_VK_VISIBLE_DEVICES": str(index)}
        listed = subprocess.run([program, "--list-devices"], capture_output=True, text=True, env=environment)
        if f"Vulkan0: {adapter}" in listed.stdout:
            return environment
    raise AbsentError(f"this llama-bench has no Vulkan device {adapter}")


def time_llama(trial: Trial, program: str, native: bool = False) -> Timing:
    """On headwise's adapter, or if `native`, on its own CPU back end."""
    if shutil.which(program) is None:
        raise AbsentError(f"{program} was not found; name it with --llama-{'native' if native else 'bench'}")
    environment = None if native else _environment(program, trial.adapter.name)
    row, model = trial.row, trial.checkpoint.folder / "model.gguf"
    if not model.exists():
        _write_gguf(trial.checkpoint, model)
    prompt, new = (0, row.new_tokens) if row.new_tokens > 1 else (row.tokens, 0)
    arguments = {
        "--model": model,
        "--device": "none" if native else "Vulkan0",
        "--n-gpu-layers": 0 if native else 99,
        "--flash-attn": "0,1",
        "--threads": os.cpu_count() if native else 2,
        "--n-prompt": prompt,
        "--n-gen": new,
        "--embeddings": int(not row.new_tokens),
        "--repetitions": (7 if new else 30) if trial.cuda else 5 if native else 1,
        "--output": "json",
    }
    command = [program, *(str(word) for pair in arguments.items() for word in pair)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise RuntimeError(f"llama-bench ended with {done.returncode}: {done.stderr[-300:]}")
    best = min(json.loads(done.stdout), key=lambda run: statistics.median(run["samples_ns"]))
    place, flash = "the CPU" if native else "Vulkan", "on" if best["flash_attn"] else "off"
    setting = f"b{best['build_number']}, f16 on {place}, flash attention {flash}"
    return Timing(statistics.median(best["samples_ns"]) / 1e9, setting)

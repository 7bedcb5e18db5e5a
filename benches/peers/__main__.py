"""Times headwise beside each installed peer, and prints a Markdown table of times, ratios and targets.

It needs the headwise wheel, torch and transformers, and downloads nothing. The other peers are optional:
ctranslate2, sentence-transformers, and gguf with a llama-bench that was built with Vulkan. Without CUDA the
rows are smaller, and all peers but llama.cpp run on the CPU.
"""

import argparse
import functools
import itertools
import os
import platform
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import headwise
import torch
import transformers

from . import checkpoints, report
from .checked import WrongError, time_headwise
from .ctranslate_peer import time_ctranslate
from .llama_peer import time_llama
from .rows import Peer, Row, rows
from .timing import AbsentError, Timing, Trial
from .torch_peers import time_graph, time_sentence_transformers, time_transformers

Timers = dict[Peer, Callable[[Trial], Timing]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benches.peers", description=__doc__)
    names = [row.name for row in rows(full=True)]
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="WORD",
        help=f"rows whose name has one of these words: {', '.join(names)}",
    )
    parser.add_argument("--device", help="headwise's and llama.cpp's adapter: an index, PCI address or name")
    parser.add_argument(
        "--llama-bench", default="llama-bench", metavar="PROGRAM", help="if it is not on PATH"
    )
    parser.add_argument(
        "--llama-native",
        metavar="PROGRAM",
        help="also times this llama-bench on the CPU; build it for this processor: conda-forge's has no AVX2",
    )
    parser.add_argument("--compiled", action="store_true", help="also torch.compile, which adds minutes")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="writes a chart of the ratios")
    arguments = parser.parse_args()
    for word in arguments.only:
        if not any(word in name for name in names):
            parser.error(f"no row has `{word}` in its name; there are {', '.join(names)}")
    return arguments


def peer_timers(arguments: argparse.Namespace) -> Timers:
    timers: Timers = {
        Peer.LLAMA: functools.partial(time_llama, program=arguments.llama_bench),
        Peer.CTRANSLATE: time_ctranslate,
        Peer.TRANSFORMERS: time_transformers,
        Peer.GRAPH: time_graph,
        Peer.SENTENCE: time_sentence_transformers,
    }
    if arguments.llama_native:
        timers[Peer.LLAMA_NATIVE] = functools.partial(time_llama, program=arguments.llama_native, native=True)
    if arguments.compiled:
        timers[Peer.COMPILED] = functools.partial(time_graph, compiled=True)
    return timers


def measure(trial: Trial, device: headwise.Device, timers: Timers, notes: list[str]) -> report.Result:
    result = report.Result(trial.row, time_headwise(trial, device))
    for peer in (peer for peer in trial.row.targets if peer in timers):
        try:
            result.peers[peer] = timers[peer](trial)
        except (AbsentError, ModuleNotFoundError) as reason:
            notes.append(f"Absent: {peer} ({reason})")
        except Exception as error:  # One broken peer should not cost the whole run.
            notes.append(f"Failed: {peer} on {trial.row.name} ({' '.join(repr(error).split())})")
    return result


def describe_hardware(adapter: headwise.DeviceInfo, cuda: bool) -> str:
    processor, table = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    for line in table.read_text().splitlines() if table.exists() else []:
        if line.startswith("model name"):
            processor = line.partition(":")[2].strip()
    on_cuda = f"; CUDA on {torch.cuda.get_device_name()}" if cuda else ""
    return f"{adapter.name}{on_cuda}; {processor}, {os.cpu_count()} threads"


def main() -> int:
    arguments, cuda, started = parse_arguments(), torch.cuda.is_available(), time.monotonic()
    logging: Any = transformers.utils.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    device, timers = headwise.Device(arguments.device), peer_timers(arguments)
    adapter = device.info
    chosen: list[Row] = [row for row in rows(full=cuda) if any(word in row.name for word in arguments.only)]
    results: list[report.Result] = []
    notes: list[str] = []
    for model, its_rows in itertools.groupby(chosen, lambda row: row.model):
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = checkpoints.make(model, Path(folder))
            for row in its_rows:
                print(f"{time.monotonic() - started:4.0f} s  {row.title}", file=sys.stderr)
                try:
                    results.append(
                        measure(
                            Trial(row, checkpoint, checkpoint.texts(row), adapter, cuda),
                            device,
                            timers,
                            notes,
                        )
                    )
                except WrongError as error:
                    notes.append(f"Wrong, so not timed: headwise on {row.name} ({error})")

    hardware = describe_hardware(adapter, cuda)
    facts = [
        f"Hardware: {hardware}",
        f"headwise: {version('headwise')}, {adapter.kernels} kernels on {adapter.backend}, {adapter.driver}",
        *report.settings(results),
        "Times are medians, host to host. A ratio is the peer's time over headwise's.",
        "headwise and sentence-transformers start from text, the others from tokens.",
        *(
            []
            if cuda
            else ["Without CUDA the rows are smaller, and the targets, which are for a GPU, do not apply."]
        ),
        *dict.fromkeys(notes),
    ]
    print(report.table(results, judged=cuda), "", *(f"- {fact}" for fact in facts), sep="\n")
    if arguments.svg:
        arguments.svg.write_text(report.chart(results, hardware, judged=cuda), encoding="utf-8")
    return 0 if len(results) == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())

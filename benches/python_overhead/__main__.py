"""Times the same calls through the installed wheel and through the Rust library, taking turns.

The default models are tiny, which makes the wheel's share of a call as large as it gets.
"""

import argparse
import functools
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import headwise

ROOT = Path(__file__).parents[2]
TEXT = "The children wait in the barn for the rain to stop."
SECONDS_A_SIDE = 3
ROUNDS = 20


def python_times(call: Callable[[], object], calls: int) -> list[float]:
    times = []
    for _ in range(calls):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return times


def rust_times(rust: subprocess.Popen[str], work: dict[str, Any], calls: int) -> list[float]:
    assert rust.stdin and rust.stdout
    print(json.dumps({**work, "calls": calls}), file=rust.stdin, flush=True)
    if not (answer := rust.stdout.readline()):
        raise SystemExit("the Rust side stopped")
    return list(json.loads(answer))


def medians(*sides: Callable[[int], list[float]]) -> list[float]:
    """Short turns give all sides the same share of whatever else the machine is doing."""
    warm = max(min(side(3)) for side in sides)
    calls = max(1, round(SECONDS_A_SIDE / ROUNDS / warm))
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(ROUNDS):
        for side, own in zip(sides, times, strict=True):
            own += side(calls)
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.python_overhead", description=__doc__)
    parser.add_argument("--embedder", default=str(ROOT / "weights/bert-embed"), metavar="MODEL")
    parser.add_argument("--generator", default=str(ROOT / "weights/gpt2"), metavar="MODEL")
    parser.add_argument(
        "--profile", default="release", help="the cargo profile that the wheel was built with"
    )
    arguments = parser.parse_args()

    embedder, generator = headwise.Embedder(arguments.embedder), headwise.Generator(arguments.generator)
    length: dict[str, Any] = {"min_new_tokens": 16, "max_new_tokens": 16}
    rows = [
        ("Embed 1 text", 1, None),
        ("Embed 256 texts", 256, None),
        ("Generate 16 tokens", 1, length),
        ("The same for 32 prompts", 32, length),
    ]
    command = ["cargo", "run", "--manifest-path", str(ROOT / "Cargo.toml"), "--profile", arguments.profile]
    command += ["--example", "rust_calls", "--", arguments.embedder, arguments.generator]
    lines = [
        "| Call | Rust, µs | Python, µs | Difference | Within 5% or 50 µs |",
        "| --- | ---: | ---: | ---: | --- |",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as rust:
        for name, count, options in rows:
            texts = [TEXT] * count
            call = functools.partial(
                generator.generate if options else embedder.embed, texts, **options or {}
            )
            native, wheel = medians(
                functools.partial(rust_times, rust, {"texts": texts, "generate": options}),
                functools.partial(python_times, call),
            )
            within = "yes" if wheel - native <= max(0.05 * native, 50e-6) else "no"
            cells = [
                name,
                f"{native * 1e6:,.0f}",
                f"{wheel * 1e6:,.0f}",
                f"{wheel / native - 1:+.1%}",
                within,
            ]
            lines.append(f"| {' | '.join(cells)} |")
    print(*lines, "", f"Medians on {headwise.devices()[0].name}.", sep="\n")


if __name__ == "__main__":
    main()

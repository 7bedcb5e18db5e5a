"""Plots the attention suite: headwise-bench attention --json | python benches/plot_attention.py OUT.svg"""

import json
import sys
from collections import defaultdict

from matplotlib import pyplot


def main() -> None:
    rows = [json.loads(line) for line in sys.stdin]
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for row in rows:
        variant, length = row["case"].split()
        curves[variant][int(length)] = row["microseconds"] / 1000

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 4.2), layout="constrained")
    for variant, times in curves.items():
        axes.loglog(list(times), list(times.values()), marker="o", markersize=4, label=variant)
    lengths = sorted({length for times in curves.values() for length in times})
    axes.set_xticks(lengths, [f"{length:,}" for length in lengths])
    axes.set_xticks([], minor=True)
    axes.set(
        xlabel="tokens", ylabel="milliseconds", title=f"Attention, 12 heads of 64, on {rows[0]['device']}"
    )
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(sys.argv[1], metadata={"Date": None})


if __name__ == "__main__":
    main()

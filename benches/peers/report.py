"""The results as Markdown and as a chart."""

import math
from dataclasses import dataclass, field
from xml.sax.saxutils import escape

from .rows import Peer, Row
from .timing import Timing

TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass
class Result:
    row: Row
    seconds: float
    peers: dict[Peer, Timing] = field(default_factory=dict)

    def ratio(self, peer: Peer) -> float:
        return self.peers[peer].seconds / self.seconds


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def table(results: list[Result], judged: bool) -> str:
    """Targets hold on a GPU, so only there is a ratio `judged`."""
    lines = [
        _line("Work", "headwise, ms", "Peer", "Peer, ms", "Ratio", "Target"),
        "| --- | ---: | --- | ---: | ---: | --- |",
    ]
    for result in results:
        own = [result.row.title, _milliseconds(result.seconds)]
        for peer, target in result.row.targets.items():
            goal = f"{target:g}{TIMES}" if target else ""
            if peer in result.peers:
                verdict = (
                    (", met" if result.ratio(peer) >= target else ", missed") if target and judged else ""
                )
                time, ratio = _milliseconds(result.peers[peer].seconds), f"{result.ratio(peer):.2f}{TIMES}"
                lines.append(_line(*own, peer, time, ratio, goal + verdict))
            elif target:
                lines.append(_line(*own, peer, "not run", "", goal))
            else:
                continue
            own = ["", ""]
    return "\n".join(lines)


def settings(results: list[Result]) -> list[str]:
    """Each peer's version and settings, with the rows that had them where they differ."""
    used: dict[Peer, dict[str, list[str]]] = {}
    for result in results:
        for peer, timing in result.peers.items():
            used.setdefault(peer, {}).setdefault(timing.setting, []).append(result.row.name)
    return [
        f"{peer}: {setting}" + (f" ({', '.join(names)})" if len(kinds) > 1 else "")
        for peer, kinds in used.items()
        for setting, names in kinds.items()
    ]


def chart(results: list[Result], hardware: str, judged: bool) -> str:
    """A bar from 1 to each ratio on a logarithmic axis, so that a loss looks as large as the same gain."""
    bars = [
        (f"{result.row.title} / {peer}", result.ratio(peer), result.row.targets[peer] if judged else None)
        for result in results
        for peer in result.peers
    ]
    powers = [math.log2(value) for _, ratio, target in bars for value in (ratio, target or 1)]
    low, high = math.floor(min([0, *powers])), math.ceil(max([1, *powers]))
    top, step = 60, 24
    bottom = top + step * len(bars)

    def x(ratio: float) -> int:
        return round(420 + 440 * (math.log2(ratio) - low) / (high - low))

    def text(left: int, baseline: int, words: str, anchor: str) -> str:
        return f'<text x="{left}" y="{baseline}" text-anchor="{anchor}">{escape(words)}</text>'

    def box(left: int, upper: int, width: int, height: int, colour: str) -> str:
        return f'<rect x="{left}" y="{upper}" width="{width}" height="{height}" fill="{colour}"/>'

    caption = "The peer's time over headwise's" + ("; a mark is the target" if judged else "")
    shapes = [
        box(0, 0, 940, bottom + 30, "white"),
        text(16, 24, caption, "start"),
        text(16, 42, hardware, "start"),
    ]
    for tick in (2.0**power for power in range(low, high + 1)):
        shapes.append(box(x(tick), top, 1, bottom - top, "#555" if tick == 1 else "#ddd"))
        shapes.append(text(x(tick), bottom + 18, f"{tick:.3g}{TIMES}", "middle"))
    for index, (label, ratio, target) in enumerate(bars):
        y = top + step * index
        shapes.append(
            box(min(x(1), x(ratio)), y + 5, abs(x(ratio) - x(1)), 14, "#2b7bba" if ratio >= 1 else "#d9772b")
        )
        shapes += [text(410, y + 16, label, "end"), text(928, y + 16, f"{ratio:.2f}{TIMES}", "end")]
        if target:
            shapes.append(box(x(target) - 1, y + 2, 2, 20, "black"))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 940 {bottom + 30}"'
    return "\n".join([opening + ' font-family="sans-serif" font-size="13">', *shapes, "</svg>\n"])

"""What a contender is given, and how it is timed."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import headwise

from .checkpoints import Checkpoint
from .rows import Row


class AbsentError(Exception):
    """The peer cannot run on this machine."""


@dataclass
class Trial:
    row: Row
    checkpoint: Checkpoint
    texts: list[str]
    adapter: headwise.DeviceInfo
    cuda: bool

    @property
    def torch_device(self) -> str:
        return "cuda" if self.cuda else "cpu"

    def time(self, work: Callable[[], object]) -> float:
        """The median of warm calls, in seconds. `work` must leave its result on the host."""
        warm_until = time.perf_counter() + 0.2
        while time.perf_counter() < warm_until:
            work()
        times: list[float] = []
        while len(times) < (3 if self.cuda else 2) or sum(times) < 0.7:
            started = time.perf_counter()
            work()
            times.append(time.perf_counter() - started)
        return statistics.median(times)


@dataclass
class Timing:
    seconds: float
    # The version, and the settings that won.
    setting: str

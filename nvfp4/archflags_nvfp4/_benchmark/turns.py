"""The method of every benchmark: contenders take turns, and a time is a median with its spread."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

ROUNDS = 5

_Sample = TypeVar("_Sample")


class Time(NamedTuple):
    median: float
    spread: float  # half the range of the samples, over their median

    @classmethod
    def of(cls, samples: Sequence[float]) -> Time:
        median = statistics.median(samples)
        return cls(median, (max(samples) - min(samples)) / 2 / median)

    def less(self, overhead: float) -> Time:
        """With that taken from every sample."""
        median = self.median - overhead
        return Time(median, self.spread * self.median / median)

    def __str__(self) -> str:
        return f"{self.median:.1f} ±{self.spread:.0%}"


def mean_ratio(pairs: Iterable[tuple[Time, Time]]) -> str:
    """A table's cell: the geometric mean of each first time over its second."""
    return f"{statistics.geometric_mean(a.median / b.median for a, b in pairs):.2f}"


def sample_in_turns(
    samplers: Mapping[str, Callable[[], _Sample]], rounds: int = ROUNDS
) -> dict[str, list[_Sample]]:
    """One sample of each in every round. The order rotates, as a machine slows when it warms up."""
    names = list(samplers)
    samples: dict[str, list[_Sample]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(samplers[name]())
    return samples


def print_table(heading: str, rows: Sequence[tuple[str, Mapping[str, object]]]) -> None:
    """A Markdown table. The heading and the labels may hold several columns."""
    names = list(dict.fromkeys(name for _, cells in rows for name in cells))
    print(f"\n| {heading} | {' | '.join(names)} |")
    print(f"|---|{'--:|' * (heading.count('|') + len(names))}")
    for label, cells in rows:
        print(f"| {label} | {' | '.join(str(cells.get(name, '')) for name in names)} |", flush=True)

"""Comparisons of ours with a baseline, and how they are shown."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

Sample = TypeVar("Sample")


def alternate(repeats: int, runs: Mapping[str, Callable[[], Sample]]) -> dict[str, list[Sample]]:
    """Calls each run `repeats` times, reversing their order each round."""
    samples: dict[str, list[Sample]] = {name: [] for name in runs}
    order = list(runs)
    for _ in range(repeats):
        for name in order:
            samples[name].append(runs[name]())
        order.reverse()
    return samples


@dataclass
class Row:
    """One line of the table. The ratio is ours over the baseline's, by their medians."""

    measure: str
    unit: str
    ours: list[float]
    baseline_name: str = ""
    baseline: list[float] = field(default_factory=list)
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float | None:
        if not self.baseline:
            return None
        return statistics.median(self.ours) / statistics.median(self.baseline)

    @property
    def met(self) -> bool | None:
        if self.ratio is not None and self.at_most is not None:
            return self.ratio <= self.at_most
        if self.ratio is not None and self.at_least is not None:
            return self.ratio >= self.at_least
        return None


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(samples: list[float], unit: str) -> str:
    middle = f"{figure(statistics.median(samples))} {unit}".strip()
    if len(samples) == 1:
        return middle
    return f"{middle} ({figure(min(samples))} to {figure(max(samples))})"


def table(rows: list[Row]) -> str:
    lines = ["| Measure | Ours | Baseline | Ratio | Target |", "|---|---|---|---|---|"]
    for row in rows:
        baseline = f"{row.baseline_name}: {spread(row.baseline, row.unit)}" if row.baseline else ""
        ratio = "" if row.ratio is None else figure(row.ratio)
        target = ""
        if row.met is not None:
            bound = f"≤ {row.at_most:.3g}" if row.at_least is None else f"≥ {row.at_least:.3g}"
            target = f"{bound}, {'met' if row.met else '**missed**'}"
        cells = [row.measure, spread(row.ours, row.unit), baseline, ratio, target]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)

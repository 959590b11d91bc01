"""Draws each ratio beside its target."""

import math
from html import escape

from results import Row, figure

LEFT, WIDTH, STEP = 620, 400, 22


def position(ratio: float) -> float:
    """On a logarithmic axis from 0.01 to 100."""
    return LEFT + WIDTH * (math.log10(min(max(ratio, 0.01), 100)) + 2) / 4


def plot(rows: list[Row]) -> str:
    judged = [(row, row.ratio) for row in rows if row.met is not None and row.ratio is not None]
    bottom = STEP * (len(judged) + 1.5)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 30} {bottom + 26}"',
        ' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="16">Ours over the baseline. A bar marks the target.</text>',
    ]
    for tick in (0.01, 0.1, 1, 10, 100):
        x = position(tick)
        parts.append(f'<path d="M{x} {STEP}V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{tick}</text>')
    for n, (row, ratio) in enumerate(judged):
        y, x = STEP * (n + 2), position(ratio)
        target = position(row.at_most or row.at_least or 1)
        label = escape(f"{row.measure} / {row.baseline_name}")
        side = 'dx="-8" text-anchor="end"' if x < target else 'dx="8"'
        parts += [
            f'<text x="{LEFT - 40}" y="{y + 4}" text-anchor="end">{label}</text>',
            f'<path d="M{target:.1f} {y - 8}v16" stroke="black" stroke-width="2"/>',
            f'<circle cx="{x:.1f}" cy="{y}" r="5" fill="{"#1a7f37" if row.met else "#cf222e"}"/>',
            f'<text x="{x:.1f}" y="{y + 4}" {side}>{figure(ratio)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])

"""Draws each ratio beside its target."""

import math
from html import escape

from results import Row, figure

LEFT, WIDTH, STEP = 470, 420, 34
LEAST, MOST = 0.01, 30


def position(ratio: float) -> float:
    """On a logarithmic axis."""
    share = math.log(min(max(ratio, LEAST), MOST) / LEAST) / math.log(MOST / LEAST)
    return round(LEFT + WIDTH * share, 1)


def line(row: Row, ratio: float, y: float) -> list[str]:
    start, end = position(row.at_least or LEAST), position(row.at_most or MOST)
    x, colour = position(ratio), "#1a7f37" if row.met else "#cf222e"
    label = f'<text x="{LEFT - 14}" text-anchor="end"'
    return [
        f'{label} y="{y - 2}">{escape(row.measure.replace("`", ""))}</text>',
        f'{label} y="{y + 11}" font-size="11" fill="#666">{escape(row.baseline_name)}</text>',
        f'<path d="M{start} {y}H{end}" stroke="#2da44e" stroke-opacity="0.2" stroke-width="22"/>',
        f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>',
        f'<text x="{x + 8:.1f}" y="{y + 4}" fill="{colour}">{figure(ratio)}</text>',
    ]


def plot(rows: list[Row]) -> str:
    judged = [(row, row.ratio) for row in rows if row.met is not None and row.ratio is not None]
    bottom = STEP * (len(judged) + 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 20} {bottom + 26}"',
        ' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="20">Ours over the baseline. The band is the target.</text>',
    ]
    for tick in (0.01, 0.1, 1, 10):
        x = position(tick)
        parts.append(f'<path d="M{x} {STEP}V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{tick}</text>')
    for n, (row, ratio) in enumerate(judged):
        parts += line(row, ratio, STEP * (n + 1.5))
    return "\n".join([*parts, "</svg>\n"])

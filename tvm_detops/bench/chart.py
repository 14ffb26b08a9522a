"""The main rows' ratios as an SVG bar chart, on a logarithmic axis."""

import math
from html import escape

from tvm_detops.bench.report import Report

WIDTH, LEFT, RIGHT, TOP, STEP = 820, 170, 220, 62, 20
BAR, MISSED, INK = "#2f6fb3", "#c4572b", "#222"


def chart(report: Report) -> str:
    """Of a report with no main row, it shows every row that has a peer."""
    timed = [(row, result, result.ratio.minimum_us) for row, result in report.results if result.ratio]
    shown = [one for one in timed if one[0].group == "main"] or timed
    decades = max([1, *(math.ceil(math.log10(ratio)) for *_, ratio in shown)])
    bottom = TOP + STEP * len(shown)

    def x(ratio: float) -> float:
        return round(LEFT + max(math.log10(ratio), 0) / decades * (WIDTH - LEFT - RIGHT), 1)

    mean = f"; geometric mean {report.geometric_mean:.1f}x" if report.geometric_mean else ""
    parts = [
        f'<rect width="{WIDTH}" height="{bottom + 30}" fill="white"/>',
        _text(10, 22, f"Times as fast as the fastest peer{mean}", 'font-size="15" font-weight="bold"'),
        _text(10, 42, f"{report.machine}. A tick marks each row's aim."),
    ]
    for power in range(decades + 1):
        parts.append(f'<path d="M{x(10**power)} {TOP - 4}V{bottom}" stroke="#ccc"/>')
        parts.append(_text(x(10**power), bottom + 16, f"{10**power:,}x", 'text-anchor="middle"'))
    for index, (row, result, ratio) in enumerate(shown):
        top, colour = TOP + STEP * index, MISSED if ratio < (row.target or 0) else BAR
        parts.append(_text(LEFT - 8, top + 11, row.name, 'text-anchor="end"'))
        parts.append(f'<rect x="{LEFT}" y="{top}" width="{x(ratio) - LEFT:.1f}" height="14" fill="{colour}"/>')
        if row.target:
            parts.append(f'<path d="M{x(row.target)} {top - 2}v18" stroke="{INK}" stroke-width="2"/>')
        label = f"{ratio:,.1f}x {result.fastest_peer}, {result.ours.minimum_us:,.0f} µs"
        parts.append(_text(x(max(ratio, row.target or 0)) + 6, top + 11, label))
    size = f'viewBox="0 0 {WIDTH} {bottom + 30}" font-family="sans-serif" font-size="12" fill="{INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'

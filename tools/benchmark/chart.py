"""Draws ratios as a bar chart that reads on light and dark pages."""

from html import escape

ROW, LABELS, BARS, TOP = 22, 230, 420, 30
TEXT = 'font-family="sans-serif" font-size="13" fill="#768390"'


def draw(ratios: dict[str, float]) -> str:
    unit, height = BARS / max(1.0, *ratios.values()), TOP + ROW * len(ratios) + 8
    width, level = LABELS + BARS + 60, LABELS + unit
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {TEXT}>',
        "<title>How many times better reprise does than llama.cpp</title>",
    ]
    for row, (label, ratio) in enumerate(ratios.items()):
        y, length = TOP + ROW * row, unit * ratio
        lines += [
            f'<text x="{LABELS - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABELS}" y="{y}" width="{length:.1f}" height="{ROW - 5}" fill="#3b82c4"/>',
            f'<text x="{max(LABELS + length, level) + 6:.1f}" y="{y + 13}">{ratio:.2f}x</text>',
        ]
    lines += [
        f'<path d="M{level:.1f} {TOP - 8}V{height}" stroke="#e08a1e" stroke-width="2"/>',
        f'<text x="{level:.1f}" y="{TOP - 14}" text-anchor="middle">llama.cpp</text>',
        "</svg>\n",
    ]
    return "\n".join(lines)

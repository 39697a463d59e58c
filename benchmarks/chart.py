"""Draws each ratio as a bar, against a line at 1."""

from html import escape

from benchmarks.figures import Figure

_LABELS, _UNIT, _ROW, _TOP, _WIDTH = 440, 140, 22, 40, 940
_MAX_RATIO = 2.5  # a longer bar is cut short
_COLOURS = {"higher": "#2a6f97", "lower": "#8a6fb0"}
_INK = "#222"


def draw(figures: list[Figure]) -> str:
    ratios = [figure for figure in figures if figure.better]
    height, line = _TOP + _ROW * len(ratios) + 10, _LABELS + _UNIT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        f'font-family="sans-serif" font-size="12" fill="{_INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{line}" y="22" text-anchor="middle">1: level with the comparison</text>',
    ]
    for row, figure in enumerate(ratios):
        y, length = _TOP + _ROW * row, _UNIT * min(_MAX_RATIO, figure.value)
        parts += [
            f'<text x="{_LABELS - 8}" y="{y + 12}" text-anchor="end">{escape(figure.name)}</text>',
            f'<rect x="{_LABELS}" y="{y}" width="{length:.0f}" height="15" '
            f'fill="{_COLOURS[figure.better]}"/>',
            f'<text x="{_LABELS + _UNIT * _MAX_RATIO + 8:.0f}" y="{y + 12}">{figure.value:.2f} '
            f"({figure.better} is better)</text>",
        ]
    parts.append(f'<path d="M{line} 28V{height - 6}" stroke="{_INK}" stroke-dasharray="4 3"/>')
    return "\n".join([*parts, "</svg>\n"])

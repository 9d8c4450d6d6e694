"""Draw the disk that each cache takes, and the time of its replay, as an SVG."""

ROWS = {
    "plain": "HTTPCACHE",
    "gzip": "HTTPCACHE, gzip",
    "whole": "bcache, whole",
    "thin": "bcache, thin",
}
PANELS = {"kb": ("Disk a page", "kB"), "s": ("Replay", "s")}
LABEL_WIDTH, PANEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 140, 300, 220, 28


def draw(figures: dict) -> str:
    parts = [
        _text(LABEL_WIDTH - 10, _y(row) + 14, label, 'text-anchor="end"') for row, label in enumerate(ROWS.values())
    ]
    for panel, (suffix, (title, unit)) in enumerate(PANELS.items()):
        left = LABEL_WIDTH + panel * PANEL_WIDTH
        values = {name: figures[f"{name}_{suffix}"] for name in ROWS}
        parts.append(_text(left, 22, f"{title} (less is better)", 'font-weight="bold"'))
        for row, (name, value) in enumerate(values.items()):
            width = max(BAR_WIDTH * value / max(values.values()), 1)
            colour = "#1f6fb2" if "bcache" in ROWS[name] else "#a9b1ba"
            parts.append(f'<rect x="{left}" y="{_y(row)}" width="{width:.1f}" height="19" fill="{colour}"/>')
            parts.append(_text(left + width + 6, _y(row) + 14, f"{value:.1f} {unit}"))
    size = f'width="{LABEL_WIDTH + len(PANELS) * PANEL_WIDTH}" height="{_y(len(ROWS)) + 6}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def _y(row: int) -> int:
    return 36 + row * ROW_HEIGHT


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{text}</text>'

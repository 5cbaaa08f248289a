"""Draws each query's times as pairs of bars, in SVG."""

from html import escape
from pathlib import Path

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 920, 300, 50, 50, 30
COLOURS = ["#0b7285", "#adb5bd"]


def draw(path: Path, title: str, series: dict[str, dict[int, float]]) -> None:
    longest = max(time for times in series.values() for time in times.values())
    scale, floor = (HEIGHT - TOP - BOTTOM) / longest, HEIGHT - BOTTOM
    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/><text x="{LEFT}" y="18">{escape(title)}</text>']
    for tick in (longest * quarter / 4 for quarter in range(5)):
        y = floor - tick * scale
        parts.append(f'<path d="M{LEFT} {y:.0f}H{WIDTH}" stroke="#e9ecef"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y + 4:.0f}" text-anchor="end">{tick:.0f}</text>')
    for place, (name, times) in enumerate(series.items()):
        step, colour = (WIDTH - LEFT) / len(times), COLOURS[place]
        parts.append(f'<rect x="{LEFT + 220 * place}" y="27" width="10" height="10" fill="{colour}"/>')
        parts.append(f'<text x="{LEFT + 220 * place + 15}" y="36">{escape(name)}</text>')
        for column, (number, time) in enumerate(times.items()):
            x, height = LEFT + step * (column + 0.1 + 0.4 * place), time * scale
            size = f'width="{0.4 * step:.1f}" height="{height:.1f}"'
            parts.append(f'<rect x="{x:.1f}" y="{floor - height:.1f}" {size} fill="{colour}"/>')
            if place == 1:
                parts.append(f'<text x="{x:.0f}" y="{floor + 16}" text-anchor="middle">{number}</text>')
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12"'
    path.write_text(f"<svg {frame}>\n" + "\n".join(parts) + "\n</svg>\n")

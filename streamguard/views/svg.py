"""The parts that every SVG figure is drawn from."""

from __future__ import annotations

import os
from dataclasses import dataclass
from html import escape
from pathlib import Path

LEFT, WIDTH, LINE = 70, 900, 18


@dataclass(frozen=True, repr=False)
class Picture:
    svg: str

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.svg, encoding="utf-8")


def box(x: float, y: float, width: float, colour: str, height: float = LINE - 4) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'
    )


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y + 11:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def framed(title: str, parts: list[str], bottom: float) -> Picture:
    height = round(bottom + 26)
    return Picture(
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox="0 0 {WIDTH} {height}" '
        f'width="{WIDTH}" style="max-width:100%" font-family="sans-serif" font-size="11" '
        f'fill="#222"><title>{escape(title)}</title>{box(0, 0, WIDTH, "#fff", height)}'
        f'<text x="{LEFT}" y="22" font-size="14" font-weight="bold">{escape(title)}</text>'
        f"{''.join(parts)}</svg>"
    )

"""A pair of axes drawn as inline SVG. All text passes through `Markup.format`, which escapes it."""

from collections.abc import Iterable
from math import ceil, floor, log10

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike, NDArray

Range = tuple[float, float]
Ticks = list[tuple[float, str]]

LEFT, RIGHT, TOP, BOTTOM = 54, 14, 8, 38  # room around the axes for their labels, in pixels


def round_ticks(limits: Range, most: float, min_step: float = 0.0) -> Ticks:
    """Multiples of 1, 2 or 5 times a power of ten, which cut the range into no more than `most` steps."""
    least_step = max((limits[1] - limits[0]) / most, min_step)
    power = 10.0 ** floor(log10(least_step))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= least_step)
    return [(i * step, f"{i * step:g}") for i in range(ceil(limits[0] / step), floor(limits[1] / step) + 1)]


def finite(points: ArrayLike) -> NDArray[np.float64]:
    """The rows of (n, 2) points that can be drawn: a diverged model gives NaN, and must still get its report."""
    rows = np.asarray(points, dtype=np.float64).reshape(-1, 2)
    return rows[np.isfinite(rows).all(axis=1)]


class Plot:
    """Takes data coordinates, with y up. Later marks cover earlier ones; `style` names classes of style.css."""

    def __init__(self, x: Range, y: Range, width: int, height: int) -> None:
        self.x, self.y, self.width, self.height = x, y, width, height
        self._marks: list[Markup] = []
        self.box(x, y, "panel")

    @classmethod
    def to_scale(cls, points: ArrayLike, span: float, size: int, names: str = "xy") -> "Plot":
        """A square of `span` metres centred on the points, so that a metre is as long on both axes."""
        rows = finite(points)
        x, y = (rows.min(axis=0) + rows.max(axis=0)) / 2 if len(rows) else (0.0, 0.0)
        plot = cls((x - span / 2, x + span / 2), (y - span / 2, y + span / 2), size, size)
        plot.axes(round_ticks(plot.x, size / 32), round_ticks(plot.y, size / 32), f"{names[0]} (m)", f"{names[1]} (m)")
        return plot

    def pixels(self, points: ArrayLike) -> list[list[float]]:
        fraction = (finite(points) - (self.x[0], self.y[1])) / (self.x[1] - self.x[0], self.y[0] - self.y[1])
        rounded: list[list[float]] = (fraction * (self.width, self.height)).round(1).tolist()
        return rounded

    def axes(self, x_ticks: Ticks, y_ticks: Ticks, x_name: str, y_name: str) -> None:
        for x, label in x_ticks:
            self.line([(x, self.y[0]), (x, self.y[1])], "grid")
            self.text((x, self.y[0]), label, "middle", dy=15)
        for y, label in y_ticks:
            self.line([(self.x[0], y), (self.x[1], y)], "grid")
            self.text((self.x[0], y), label, "end", dx=-5, dy=4)
        self.text((sum(self.x) / 2, self.y[0]), x_name, "middle", dy=32)
        upright = Markup('<text class="middle" transform="translate({} {}) rotate(-90)">{}</text>')
        self._marks.append(upright.format(12 - LEFT, self.height / 2, y_name))

    def line(self, points: ArrayLike, style: str) -> None:
        self._path((f"{'L' if i else 'M'}{x} {y}" for i, (x, y) in enumerate(self.pixels(points))), style)

    def box(self, x: Range, y: Range, style: str) -> None:
        self.line([(x[0], y[0]), (x[1], y[0]), (x[1], y[1]), (x[0], y[1]), (x[0], y[0])], style)

    def markers(self, points: ArrayLike, style: str, outline: str = "h0") -> None:
        """Repeats a relative SVG path at each point, all in one element so that thousands stay small."""
        self._path((f"M{x} {y}{outline}" for x, y in self.pixels(points)), style)

    def text(self, at: tuple[float, float], words: str, style: str, dx: float = 0, dy: float = 0) -> None:
        for x, y in self.pixels(at):
            self._marks.append(
                Markup('<text class="{}" x="{:g}" y="{:g}">{}</text>').format(style, x + dx, y + dy, words)
            )

    def svg(self, description: str) -> Markup:
        view = f"{-LEFT} {-TOP} {LEFT + self.width + RIGHT} {TOP + self.height + BOTTOM}"
        element = Markup('<svg class="plot" viewBox="{}" role="img" aria-label="{}">{}</svg>')
        return element.format(view, description, Markup().join(self._marks))

    def _path(self, commands: Iterable[str], style: str) -> None:
        if outline := "".join(commands):
            self._marks.append(Markup('<path class="{}" d="{}"/>').format(style, outline))


def span_of(points: ArrayLike) -> float:
    """The side of a square that holds the points with a margin, in metres."""
    rows = finite(points)
    return 1.15 * max(float(np.ptp(rows, axis=0).max()) if len(rows) else 0.0, 0.05)

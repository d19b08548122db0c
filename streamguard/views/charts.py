"""The report's charts, as SVG whose size does not grow with the rows."""

from collections.abc import Sequence
from html import escape
from typing import Any, TypeAlias

import numpy as np

from streamguard.core.arrow import Array
from streamguard.views.svg import Picture, box, framed, text

Findings: TypeAlias = Any  # an evaluation's, which is a layer below this one
BLUE, PALE, ORANGE, RED, GREY = "#0072b2", "#9ecfee", "#e69f00", "#b2381c", "#777777"
_RIGHT, _TOP, _ROW = 870, 58, 26
_MOST_FEATURES, _MOST_DAYS, _LONGEST_NAME = 20, 400, 28


class _Plot:
    """Draws in the units of the data."""

    def __init__(
        self, xs: Sequence[float], ys: Sequence[float], left: int = 70, height: int = 170
    ) -> None:
        self.left, self.bottom, self.parts = left, _TOP + height, list[str]()
        self.x_range, self.y_range = _range(xs), _range(ys)

    def x(self, value: float) -> float:
        return float(np.interp(value, self.x_range, (self.left, _RIGHT)))

    def y(self, value: float) -> float:
        return float(np.interp(value, self.y_range, (self.bottom, _TOP)))

    def line(self, xs: Sequence[float], ys: Sequence[float], colour: str, width: float = 1) -> None:
        points = " ".join(f"{self.x(x):.1f},{self.y(y):.1f}" for x, y in zip(xs, ys, strict=True))
        self.parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>'
        )

    def bar(self, xs: tuple[float, float], ys: tuple[float, float], colour: str) -> None:
        (left, right), (top, bottom) = sorted(map(self.x, xs)), sorted(map(self.y, ys))
        self.parts.append(box(left, top, max(right - left, 0.7), colour, max(bottom - top, 0.7)))

    def dot(self, x: float, y: float, colour: str, radius: float) -> None:
        self.parts.append(
            f'<circle cx="{self.x(x):.1f}" cy="{self.y(y):.1f}" r="{radius}" fill="{colour}"/>'
        )

    def name_row(self, y: float, name: str) -> None:
        short = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
        label = text(self.left - 8, self.y(y) - 7, short, "end")
        self.parts.append(f"<g><title>{escape(name)}</title>{label}</g>")

    def label_x(self, x: float, words: str, anchor: str = "middle") -> None:
        self.parts.append(text(self.x(x), self.bottom + 4, words, anchor))

    def grid_x(self) -> None:
        for x in _ticks(*self.x_range):
            self.line((x, x), self.y_range, "#e4e4e4")
            self.label_x(x, f"{x:,.6g}")

    def grid_y(self) -> None:
        for y in _ticks(*self.y_range):
            self.line(self.x_range, (y, y), GREY if y == 0 else "#e4e4e4")
            self.name_row(y, f"{y:,.8g}")

    def done(self, title: str, legend: dict[str, str]) -> Picture:
        x = 70.0
        for words, colour in legend.items():
            self.parts += [box(x, 33, 12, colour, 12), text(x + 17, 32, words)]
            x += 36 + 6.2 * len(words)
        return framed(title, self.parts, self.bottom)


def _range(values: Sequence[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    margin = (high - low) * 0.03 or 1
    return low - margin, high + margin


def _ticks(low: float, high: float) -> list[float]:
    power = 10.0 ** np.floor(np.log10((high - low) / 7))
    step = next(power * n for n in (1, 2, 5, 10) if (high - low) / (power * n) <= 7.001)
    return [n * step for n in range(int(np.ceil(low / step)), int(np.floor(high / step)) + 1)]


def schemes(found: Findings) -> Picture:
    scores, forward = list(found.schemes.values()), found.schemes["walk_forward"].auc
    ends = [end for end in (forward.low, forward.high) if end is not None]
    aucs = [0.49, 0.51, *ends, *(value for score in scores for value in score.path_auc)]
    plot = _Plot(aucs, (0.5 - len(scores), 0.5), 190, _ROW * len(scores))
    plot.grid_x()
    plot.line((0.5, 0.5), plot.y_range, GREY)
    plot.line(ends, [1 - len(scores)] * len(ends), BLUE, 2.5)
    for row, score in enumerate(scores):
        plot.name_row(-row, score.title)
        for value in score.path_auc:
            plot.dot(value, -row, PALE, 4)
        plot.dot(score.auc.value, -row, BLUE if score.valid else RED, 5)
    legend = {"invalid": RED, "valid, with the 95% interval": BLUE, "one CPCV path": PALE}
    return plot.done("AUC by scheme; 0.5 is a coin", legend)


def paths(found: Findings, curves: dict[str, list[Array]]) -> Picture:
    colours = {
        "cpcv": PALE,
        "bagged_cpcv": "#8fd6bf",
        "adaptive_cpcv": ORANGE,
        "walk_forward": BLUE,
    }
    shown = {name: curves[name][:30] for name in colours if name in curves}
    steps = list(range(len(curves["walk_forward"][0])))
    plot = _Plot(steps, np.concatenate([np.ravel(c) for c in shown.values()]).tolist())
    plot.grid_y()
    for name, lines in shown.items():
        for line in lines:
            plot.line(steps, line.tolist(), colours[name], 2.5 if name == "walk_forward" else 1.3)
    plot.label_x(0, found.sample.start[:16], "start")
    plot.label_x(steps[-1], found.sample.end[:16], "end")
    legend = {found.schemes[name].title: colours[name] for name in shown}
    return plot.done("Net P&L along each path, in bps of one position", legend)


def latency(found: Findings) -> Picture:
    """Latencies are evenly spaced, since they span orders of magnitude."""
    points, colours = found.by_latency, {"standing": BLUE, "next": ORANGE}
    nets = [net for point in points for net in point.net_bps.values()]
    ends = [end for net in nets for end in (net.low, net.value, net.high) if end is not None]
    plot = _Plot((-0.3, len(points) - 0.7), (0, *ends))
    plot.grid_y()
    for shift, (pricing, colour) in zip((-0.02, 0.02), colours.items(), strict=True):
        xs, own = [n + shift for n in range(len(points))], [p.net_bps[pricing] for p in points]
        plot.line(xs, [net.value for net in own], colour, 2)
        for x, net in zip(xs, own, strict=True):
            plot.dot(x, net.value, colour, 4)
            if net.low is not None:
                plot.line((x, x), (net.low, net.high), colour, 1.5)
    for x, point in enumerate(points):
        plot.label_x(x, point.latency + (" (judged)" if point.latency == found.latency else ""))
    legend = {"at the standing prices": BLUE, "at the next updates": ORANGE}
    return plot.done("Net edge against latency, in bps a round trip, with 95% intervals", legend)


def daily(found: Findings) -> Picture:
    days, net = found.daily.days[-_MOST_DAYS:], found.daily.net_bps[-_MOST_DAYS:]
    plot = _Plot((-0.5, len(days) - 0.5), (0, *net))
    plot.grid_y()
    for day, value in enumerate(net):
        plot.bar((day - 0.4, day + 0.4), (0, value), BLUE if value >= 0 else RED)
    for day in range(0, len(days), -(-len(days) // 8)):
        plot.label_x(day, days[day])
    which = f", the last {_MOST_DAYS} days" if len(found.daily.days) > _MOST_DAYS else ""
    title = f"Daily net P&L walking forward, in bps of one position{which}"
    return plot.done(title, {"gain": BLUE, "loss": RED})


def uniqueness(values: Array) -> Picture:
    counts, edges = np.histogram(values, 60, (0, min(1.0, 2 * np.quantile(values, 0.999))))
    shares = (100 * counts / len(values)).tolist()
    plot = _Plot(edges.tolist(), (0, *shares), height=110)
    plot.grid_x()
    plot.grid_y()
    for at in np.flatnonzero(counts):
        plot.bar((edges[at], edges[at + 1]), (0, shares[at]), BLUE)
    return plot.done("Uniqueness of the labels; 1 overlaps no other", {"% of rows": BLUE})


def autocorrelation(found: Findings) -> Picture:
    lags, values = found.sample.lags, found.sample.autocorrelation
    plot = _Plot((0, 1, *lags), (0, *values), height=110)
    plot.grid_x()
    plot.grid_y()
    for lag, value in zip(lags, values, strict=True):
        plot.line((lag, lag), (0, value), BLUE, 5)
    return plot.done("Autocorrelation of the returns", {"by lag, in samples of a symbol": BLUE})


def importance(found: Findings) -> Picture:
    features = found.features[:_MOST_FEATURES]
    values = [v for f in features for v in (f.shuffled_importance, *f.importance_by_fold)]
    plot = _Plot((0, *values), (0.5 - len(features), 0.5), 210, _ROW * len(features))
    plot.grid_x()
    for row, feature in enumerate(features):
        plot.name_row(-row, feature.name)
        plot.bar((0, feature.importance or 0), (0.02 - row, 0.4 - row), PALE)
        plot.bar((0, feature.shuffled_importance), (-0.02 - row, -0.3 - row), RED)
        for value in feature.importance_by_fold:
            plot.dot(value, 0.21 - row, BLUE, 2.2)
    plot.line((0, 0), plot.y_range, GREY)
    which = f", for the first {_MOST_FEATURES}" if len(found.features) > _MOST_FEATURES else ""
    legend = {"purged k-fold": PALE, "one purged fold": BLUE, "shuffled k-fold (invalid)": RED}
    return plot.done(f"Importance: the AUC lost without each feature{which}", legend)

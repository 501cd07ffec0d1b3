"""Geometry for the plots in `charts.jinja`.

Positions are percentages of the plot area, from its top left. A plot then stretches to any width while its text and
strokes keep their size.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xltune.report.reliability import Calibration
from xltune.scoring.cut_offs import Coverage, CutOff
from xltune.scoring.figures import number, percent, whole_percent

_MAX_LINE_POINTS = 200
_MAX_MARKED_POINTS = 30
_COLOURS = ("main", "wrong", "good", "violet", "quiet")


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @classmethod
    def covering(cls, values: np.ndarray, *, min_step: float = 0.0) -> "Axis":
        """An axis with a few round ticks and little room to spare."""
        low, high = float(values.min()), float(values.max())
        span = high - low if not math.isclose(low, high, rel_tol=1e-6) else abs(high) / 10 or 1.0
        power = 10.0 ** math.floor(math.log10(span / 5))
        step = max(next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= span / 5), min_step)
        first, last = math.floor(low / step), math.ceil(high / step)
        if last - first < 4:
            return cls(first * step, max(last, first + 1) * step, step)
        return cls(max(first * step, low - step / 4), min(last * step, high + step / 4), step)

    def place(self, values: np.ndarray) -> np.ndarray:
        return 100 * (np.asarray(values, np.float64) - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        first, last = math.ceil(self.low / self.step - 1e-6), math.floor(self.high / self.step + 1e-6)
        values = np.arange(first, last + 1) * self.step
        return list(zip(self.place(values).round(2).tolist(), map(self._name, values), strict=True))

    def _name(self, value: float) -> str:
        if abs(value) < self.step / 2:
            return "0"
        if not 1e-4 <= self.step < 1e9:
            return f"{value:.3g}"
        for unit, suffix in ((1e6, "M"), (1e3, "k")):
            if self.step >= unit:
                return f"{value / unit:g}{suffix}"
        return f"{value:,.{max(0, -math.floor(math.log10(self.step) + 1e-9))}f}"


class ShareAxis(Axis):
    def _name(self, value: float) -> str:
        return f"{value:.0%}"


class LogAxis(Axis):
    """For values that differ by factors. `low` and `high` are powers of ten."""

    @classmethod
    def around(cls, values: np.ndarray) -> "LogAxis":
        low = math.floor(math.log10(values.min()))
        return cls(low, max(low + 1, math.ceil(math.log10(values.max()))), 1)

    def place(self, values: np.ndarray) -> np.ndarray:
        return super().place(np.log10(values))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = 10.0 ** np.arange(self.low, self.high + 1)
        return [(round(float(self.place(value)), 2), Axis(0, value, value)._name(value)) for value in values]


@dataclass(frozen=True, kw_only=True)
class Series:
    name: str = ""
    colour: str = "main"  # a class of the style sheet
    line: str = ""  # path data
    dots: Sequence[tuple[float, float, float, str]] = ()  # x, y, radius in pixels, tooltip


@dataclass(frozen=True, kw_only=True)
class Chart:
    x: Axis
    y: Axis
    series: Sequence[Series] = ()
    cloud: Sequence[tuple[float, str]] = ()  # opacity, path data
    diagonal: bool = False
    marker: float | None = None  # x of a vertical line


def curves(
    histories: Mapping[str, Sequence[tuple[int, float]]], marked_step: float | None, *, is_share: bool = False
) -> Chart | None:
    """A line by step for each of "Scored rows" and "Training", or None when no history has two finite points."""
    arrays = {name: np.array(history, np.float64).reshape(-1, 2) for name, history in histories.items()}
    finite = {name: points[np.isfinite(points[:, 1])] for name, points in arrays.items()}
    lines = {name: _thinned(points) for name, points in finite.items() if len(points)}
    if all(len(points) < 2 for points in lines.values()):
        return None
    steps, values = np.concatenate(list(lines.values())).T
    x = Axis.covering(np.append(steps, [0, marked_step or 0]), min_step=1)
    y = ShareAxis.covering(values, min_step=0.01) if is_share else Axis.covering(values)
    series = []
    for name, points in lines.items():
        placed = _placed(x, y, *points.T)
        tips = (f"Step {step:,.0f}: {percent(value) if is_share else number(value)}" for step, value in points)
        dots = [(*at, 3.0, tip) for at, tip in zip(placed, tips, strict=True) if len(points) <= _MAX_MARKED_POINTS]
        series.append(
            Series(name=name, colour="main" if name != "Training" else "quiet", line=_line(placed), dots=dots)
        )
    marker = None if marked_step is None else round(float(x.place(np.array(marked_step))), 1)
    return Chart(x=x, y=y, series=series, marker=marker)


def reliability(bins: Calibration) -> Chart:
    axis = ShareAxis(0.0, 1.0, 0.2)
    placed = _placed(axis, axis, bins.stated, bins.observed)
    dots = [
        (*at, round(2.5 + 6.5 * math.sqrt(count / bins.counts.max()), 1), f"{count:,} at {stated:.0%}: {true:.0%} true")
        for at, stated, true, count in zip(placed, bins.stated, bins.observed, bins.counts, strict=True)
    ]
    return Chart(x=axis, y=axis, series=[Series(line=_line(placed), dots=dots)], diagonal=True)


def accuracy_by_coverage(found: Coverage) -> Chart | None:
    """The highest target that each share of the rows supports, so the line reaches no target that is not offered."""
    rising: list[CutOff] = []
    for cut in found.curve:
        rising += [cut] if not rising or cut.assured > rising[-1].assured else []
    if len(rising) < 2:
        return None
    x, y = ShareAxis(0.0, 1.0, 0.2), ShareAxis.covering(np.array([1.0, rising[0].assured]), min_step=0.01)

    def placed(cuts: Sequence[CutOff]) -> list[tuple[float, float]]:
        return _placed(x, y, np.array([cut.coverage for cut in cuts]), np.array([cut.assured for cut in cuts]))

    offered = {cut: target for target, cut in found.advice.items() if cut}
    tips = (f"Target {target:.0%}: {whole_percent(cut.coverage)} of the rows" for cut, target in offered.items())
    dots = [(*at, 4.0, tip) for at, tip in zip(placed([*offered]), tips, strict=True)]
    return Chart(x=x, y=y, series=[Series(line=_line(placed(rising)), dots=dots)])


def trade_off(names: Sequence[str], costs: Sequence[float], scores: Sequence[float], *, is_share: bool) -> Chart:
    """A dot for each model, at its score and its speed or size."""
    x, y = LogAxis.around(np.array(costs)), (ShareAxis if is_share else Axis).covering(np.array(scores), min_step=0.01)
    dots = zip(
        names,
        _placed(x, y, np.array(costs), np.array(scores)),
        map(percent if is_share else number, scores),
        strict=True,
    )
    series = [
        Series(name=name, colour=_COLOURS[place % len(_COLOURS)], dots=[(*at, 6.0, f"{name}: {score}")])
        for place, (name, at, score) in enumerate(dots)
    ]
    return Chart(x=x, y=y, series=series)


def scatter(targets: np.ndarray, predictions: np.ndarray) -> Chart:
    """Points snap to a grid and darken with their number, so that the size of the plot is bounded."""
    axis = Axis.covering(np.concatenate([targets, predictions]))
    x, y = np.rint(axis.place(targets)).astype(int), np.rint(100 - axis.place(predictions)).astype(int)
    cells, counts = np.unique(101 * x + y, return_counts=True)
    opacities = np.round(0.25 + 0.75 * np.sqrt(counts / counts.max()), 1) if len(cells) > 300 else 0 * counts + 0.7
    cloud = [
        (float(opacity), "".join(f"M{cell // 101} {cell % 101}h.01" for cell in cells[opacities == opacity]))
        for opacity in np.unique(opacities)
    ]
    return Chart(x=axis, y=axis, cloud=cloud, diagonal=True)


def _thinned(points: np.ndarray) -> np.ndarray:
    """Means of neighbouring points, which also takes the noise out of a loss recorded at every step."""
    return np.array([part.mean(axis=0) for part in np.array_split(points, min(len(points), _MAX_LINE_POINTS))])


def _placed(x: Axis, y: Axis, xs: np.ndarray, ys: np.ndarray) -> list[tuple[float, float]]:
    return list(zip(x.place(xs).round(1).tolist(), (100 - y.place(ys)).round(1).tolist(), strict=True))


def _line(placed: Sequence[tuple[float, float]]) -> str:
    return "M" + "L".join(f"{x:g} {y:g}" for x, y in placed)

"""The line charts: loss by epoch, and predicted against demonstrated paths."""

from math import ceil, floor

import numpy as np
from markupsafe import Markup

from vital.workflows.report.data import PathPair, Training
from vital.workflows.report.plot import Plot, finite, round_ticks, span_of

MAX_PATH_POINTS = 400  # more than a chart has pixels for


def loss_chart(training: Training) -> Markup | None:
    """Both losses on a log scale, with epochs counted from 1; None when there is no loss to draw."""
    with np.errstate(divide="ignore", invalid="ignore"):
        curves = {
            name: finite(list(enumerate(np.log10(loss), start=1)))
            for name, loss in (("train", training.train_loss), ("validation", training.validation_loss))
        }
    exponents = np.concatenate(list(curves.values()))[:, 1]
    if not len(exponents):
        return None
    low, high = floor(exponents.min()), floor(exponents.max()) + 1
    epochs = max(len(training.train_loss), len(training.validation_loss))
    plot = Plot((0.5, epochs + 0.5), (low, high), 400, 220)
    decades = [(float(power), f"1e{power}") for power in range(low, high + 1, ceil((high - low) / 8))]
    plot.axes(round_ticks(plot.x, 8, min_step=1), decades, "epoch", "loss (log scale)")

    best = training.best_epoch + 1
    plot.line([(best, low), (best, high)], "best")
    anchor, dx = ("end", -6) if best > epochs / 2 else ("start", 6)
    plot.text((best, high), f"best epoch {best}", f"label {anchor}", dx=dx, dy=16)
    for name, curve in curves.items():
        plot.line(curve, f"curve {name}")
        plot.markers(curve[curve[:, 0] == best], f"dot {name}")
    return plot.svg("Training and validation loss by epoch")


def path_views(pair: PathPair) -> dict[str, Markup]:
    """The top and side views at one scale. The side view looks across the axis along which the paths travel most."""
    paths = {"demonstrated": pair.demonstrated, "predicted": pair.predicted}
    both = np.concatenate(list(paths.values()))
    along = max((0, 1), key=lambda axis: span_of(both[:, [axis, axis]]))
    span = max(span_of(both[:, [0, 1]]), span_of(both[:, [along, 2]]))
    views = {}
    for view, axes in (("top", [0, 1]), ("side", [along, 2])):
        plot = Plot.to_scale(both[:, axes], span, 180, "".join("xyz"[axis] for axis in axes))
        if view == "side" and plot.y[0] < 0 < plot.y[1]:
            plot.box(plot.x, (plot.y[0], 0), "table")
        for name, path in paths.items():
            shown = np.linspace(0, len(path) - 1, min(len(path), MAX_PATH_POINTS)).round().astype(int)
            plot.line(path[shown][:, axes], f"curve {name}")
            plot.markers(path[:1, axes], f"dot {name}")
        views[view] = plot.svg(f"{pair.name}, {view} view")
    return views

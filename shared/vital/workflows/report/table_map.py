"""Maps of where the objects started in each trial, marked by how the trial ended."""

from collections import Counter
from dataclasses import dataclass

from markupsafe import Markup

from vital.workflows.report.data import RunReport, Trial
from vital.workflows.report.plot import Plot, span_of

# Causes differ in shape as well as colour, for print and for colour-blind readers. The two counts share no factor,
# so no pair repeats before the 31st cause.
COLORS = 6  # .cause-N in style.css
OUTLINES = (
    "m-3.5 0a3.5 3.5 0 1 1 7 0a3.5 3.5 0 1 1-7 0z",
    "m0-4.5l4.5 8h-9z",
    "m-3.2-3.2h6.4v6.4h-6.4z",
    "m0-4.6l4.6 4.6l-4.6 4.6l-4.6-4.6z",
    "m0 4.5l-4.5-8h9z",
)
BASE_MARGIN = 0.08  # metres kept clear around an arm's base for its marker and name


@dataclass(frozen=True)
class Cause:
    name: str
    count: int
    style: str
    outline: str


def ranked_causes(trials: list[Trial]) -> list[Cause]:
    """The causes of failure, commonest first, each with the marker it has everywhere on the page."""
    counts = Counter(trial.cause for trial in trials if trial.cause is not None)
    return [
        Cause(name, count, f"cause-{rank % COLORS}", OUTLINES[rank % len(OUTLINES)])
        for rank, (name, count) in enumerate(counts.most_common())
    ]


def overview(report: RunReport) -> Markup:
    """The whole table: every object of every trial, the regions and the arms."""
    names = _object_names(report.trials)
    extent = _starts(report.trials, names) + _corners(report, list(report.regions))
    extent += [(x + side, y + side) for x, y in report.arm_bases.values() for side in (-BASE_MARGIN, BASE_MARGIN)]
    plot = Plot.to_scale(extent, span_of(extent), 400)
    _draw(plot, report, names, list(report.regions))
    roles_at: dict[tuple[float, float], list[str]] = {}  # roles that share a region share its label
    for role, (xmin, xmax, _, ymax) in report.regions.items():
        roles_at.setdefault(((xmin + xmax) / 2, ymax), []).append(role)
    for top, roles in roles_at.items():
        plot.text(top, ", ".join(roles), "label middle", dy=-6)
    for arm, base in report.arm_bases.items():
        plot.markers(base, "base")
        plot.text(base, arm, "label start", dx=17, dy=4)
    return plot.svg("Starting positions of all objects on the table")


def close_ups(report: RunReport) -> dict[str, Markup]:
    """One map an object, since regions overlap and are small beside the table."""
    maps = {}
    for name in _object_names(report.trials):
        roles = [name] if name in report.regions else []
        extent = _starts(report.trials, [name]) + _corners(report, roles)
        plot = Plot.to_scale(extent, span_of(extent), 180)
        _draw(plot, report, [name], roles)
        maps[name] = plot.svg(f"Starting positions of {name}")
    return maps


def _draw(plot: Plot, report: RunReport, names: list[str], roles: list[str]) -> None:
    for role in roles:
        xmin, xmax, ymin, ymax = report.regions[role]
        plot.box((xmin, xmax), (ymin, ymax), "region")
    # The rarer an outcome, the later it is drawn, so that the common ones cannot bury it.
    plot.markers(_starts([trial for trial in report.trials if trial.cause is None], names), "success")
    for cause in ranked_causes(report.trials):
        failed = [trial for trial in report.trials if trial.cause == cause.name]
        plot.markers(_starts(failed, names), f"failure {cause.style}", cause.outline)


def _object_names(trials: list[Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials for name in trial.positions))


def _starts(trials: list[Trial], names: list[str]) -> list[tuple[float, float]]:
    return [trial.positions[name] for trial in trials for name in names if name in trial.positions]


def _corners(report: RunReport, roles: list[str]) -> list[tuple[float, float]]:
    regions = (report.regions[role] for role in roles)
    return [corner for xmin, xmax, ymin, ymax in regions for corner in ((xmin, ymin), (xmax, ymax))]

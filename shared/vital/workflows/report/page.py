"""Renders a run as one HTML page that needs no other file and makes no request."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from vital.workflows.report import curves, scene, table_map
from vital.workflows.report.data import RunReport
from vital.workflows.report.interval import wilson_interval


def render(report: RunReport) -> str:
    """The page, to be saved as UTF-8."""
    successes = sum(trial.cause is None for trial in report.trials)
    return _TEMPLATES.get_template("page.html").render(
        report=report,
        successes=successes,
        interval=wilson_interval(successes, len(report.trials)),
        causes=table_map.ranked_causes(report.trials),
        overview=table_map.overview(report),
        close_ups=table_map.close_ups(report),
        loss_chart=curves.loss_chart(report.training) if report.training else None,
        paths=[(pair.name, curves.path_views(pair)) for pair in report.paths],
        scene=scene.pack(report.animation) if report.animation else None,
    )


def _percent(fraction: float) -> str:
    """One decimal, but never rounded to none or to all: one failure in 80,000 is not 100%."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    return f"{fraction:.1%}"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{seconds:.1f} s" if seconds < 120 else f"{minutes} min {rest} s"


_TEMPLATES = Environment(
    loader=PackageLoader("vital.workflows.report", "assets"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    percent=_percent, duration=_duration, number="{:,}".format, words=lambda name: name.replace("_", " ")
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}

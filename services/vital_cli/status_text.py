"""`vital status` in words."""

from typing import Any

_ENDED_JOBS_SHOWN = 3


def describe(status: dict[str, Any]) -> str:
    if not status["connected"]:
        return f"No stack is connected, so commands run locally on {status['workspace']}.\nNext: {status['remedy']}."
    cell, recording = status["cell"], status["recording"]
    sections = {
        "Services": [(name, _service(name, status)) for name in status["services"]],
        "Topics": [(name, _topic(topic)) for name, topic in status["topics"].items()],
        "Cell": (_cell(cell) if cell else []) + ([("recording", _recording(recording))] if recording else []),
        "Jobs": [] if status["jobs"] is None else _jobs(status["jobs"]),
    }
    lines = [f"Stack at {status['host']}:{status['port']} ({status['chosen_by']})"]
    for title, rows in sections.items():
        if rows:
            width = max(len(name) for name, _ in rows)
            lines += ["", title, *(f"  {name:{width}}  {_printable(words)}".rstrip() for name, words in rows)]
    return "\n".join([*lines, *(["", f"Next: {status['remedy']}."] if status["remedy"] else [])])


def _service(name: str, status: dict[str, Any]) -> str:
    workers = [f"{w['address']} with {w['cpus']} CPU" for w in status["workers"] or [] if w["kind"] == name]
    return str(status["services"][name]["state"]) + (f" ×{len(workers)}: {', '.join(workers)}" if workers else "")


def _topic(topic: dict[str, Any]) -> str:
    return f"{topic['rate']:5.1f} Hz of {topic['nominal']:g}" if topic["rate"] else "silent"


def _cell(cell: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        ("scene", f"{cell['task']} on {cell['cell']}"),
        ("arms", "moving" if cell["moving"] else "at rest"),
        ("lease", cell["holder"] or "free"),
        ("stop", f"SET: {cell['stopped']}" if cell["stopped"] else "clear"),
    ]


def _recording(recording: dict[str, Any]) -> str:
    if not recording["episode"]:
        return f"none ({recording['problem']})" if recording["problem"] else "none"
    counts = {key: sum(recording[key].values()) for key in ("messages", "missed")}
    return f"{recording['episode']}: {counts['messages']} messages, {counts['missed']} missed"


def _jobs(jobs: list[dict[str, Any]]) -> list[tuple[str, str]]:
    """Every job that has not ended, and the last few that have."""
    ended = [job for job in jobs if job["state"] not in ("queued", "running")]
    shown = ended[-_ENDED_JOBS_SHOWN:] + [job for job in jobs if job not in ended]
    rows = [(job["id"], f"{job['command']} {job['state']}  {job['error'] or job['progress'] or ''}") for job in shown]
    return rows or [("none", "")]


def _printable(words: str) -> str:
    """A holder's name or a stop's reason is another client's text, and must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in words)

"""Results in words, for when --json is not given."""

import json
import shlex
from typing import Any

import yaml

Result = dict[str, Any]


def describe(command: str, result: Result) -> str:
    if result.keys() == {"job"}:
        return f"Queued {result['job']}. Follow it with `vital jobs watch {result['job']}`."
    if command in ("learn", "eval"):
        return "\n".join([*([_generation(result)] if command == "learn" else []), _evaluation(result)])
    if command == "generate":
        return _generation(result)
    if command == "record":
        return "\n".join([f"Recorded with seed {result['seed']}:", *(f"  {item}" for item in result["episodes"])])
    if command == "correct":
        failed = len(result["failed_episodes"])
        made = f"Corrected {len(result['episodes'])} of {failed} failure{'s' * (failed != 1)}"
        return "\n".join([made + (":" if result["episodes"] else "."), *(f"  {item}" for item in result["episodes"])])
    if command == "finetune":
        return _finetuning(result)
    if command == "train":
        return (
            f"Policy   {result['policy']} ({result['model']}), now promoted\n"
            f"Dataset  {result['dataset']}{_counts(result['split'])}\n"
            f"Error    {result['test_error_mm']:.1f} mm at the event (95th percentile), on the test episodes"
        )
    if command == "list" or result.keys() == {"jobs"}:
        return "\n\n".join(f"{kind}:\n{_table(rows)}" if rows else f"{kind}: none" for kind, rows in result.items())
    if command == "tasks_new":
        path = shlex.quote(result["path"])
        return f"Wrote {path}. Edit it, then run `vital tasks check {path}` and `vital learn {path}`."
    if command == "tasks_check":
        return (
            f"{result['task']} is valid. The scripted operator finds a plan for {result['planned']} of "
            f"{result['scenes']} scenes{_counts(result['refused'])}.\nPicks by arm{_counts(result['picks'])}."
        )
    plain = json.loads(json.dumps(result))
    nested = any(isinstance(value, dict | list) for value in plain.values()) and command != "tasks_list"
    return yaml.safe_dump(
        plain, sort_keys=False, allow_unicode=True, default_flow_style=None if nested else False, width=120
    ).rstrip()


def _generation(result: Result) -> str:
    audit = result["audit"]
    return (
        f"Dataset  {result['dataset']}: {result['accepted']} of {result['attempted']} episodes accepted"
        f"{_counts(result['rejected'], 'rejected: ')}\n"
        f"Audit    {audit['failed']} of {audit['checked']} failed in the full twin{_counts(audit['causes'])}"
    )


def _evaluation(result: Result) -> str:
    low, high = result["interval"]
    return (
        f"Policy   {result['policy']}\n"
        f"Success  {result['successes']} of {result['trials']} in {_setting(result)}, "
        f"95% interval {low:.1%} to {high:.1%}"
        f"{_counts(result['failures'], 'failures: ')}\n"
        f"Report   {result['report']}"
    )


def _setting(result: Result) -> str:
    parts = ["the twin" if result["cell"] == "twin" else result["cell"], *["open loop"] * result["open_loop"]]
    return ", ".join(parts + [f"{result['disturbed']} disturbed"] * bool(result["disturbed"]))


def _finetuning(result: Result) -> str:
    state = "now promoted" if result["promoted"] else "not promoted"
    count = len(result["corrections"])
    lines = [
        f"Policy   {result['policy']}, {state}; {result['parent']} stays available",
        f"Round    {len(result['rounds'])}, from {count} correction{'s' * (count > 1)} in {result['cell']}",
    ]
    for setting, row in result["regression"].items():
        before = "" if row["before"] is None else f"; {row['before']} before"
        lines.append(f"Success  {row['after']} of {row['trials']} in {setting}{before}")
    return "\n".join([*lines, f"Report   {result['report']}"])


def _counts(counts: dict[str, int], label: str = "") -> str:
    return f" ({label}{', '.join(f'{name} {count}' for name, count in counts.items())})" if counts else ""


def _table(rows: list[Result]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key, value in row.items() if value not in (None, {})))
    lines = [columns, *([str(row[key]) if row.get(key) is not None else "-" for key in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

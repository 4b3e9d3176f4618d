"""The process behind `vital up`: it starts services, merges their logs, and restarts those that die.

`python -m vital_cli.keeper SERVICE...` lives until its standard input closes. The kernel closes the pipe however
`vital up` ends, so even after SIGKILL this process is there to stop every service in good order.
"""

import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from structlog.dev import ConsoleRenderer

from vital.processes import adopt_orphans, end_with_parent, kill_descendants
from vital.wire.connected import port_is_taken
from vital.wire.stack import Stack
from vital_cli.launch import Launch, launch_of

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 30.0
_STEADY_S = 30.0  # After running this long, a service starts again from the shortest pause.
_GRACE_S = 8.0
_SLOW_START_S = 60.0
_TICK_S = 0.25
# What moves the arms stops first, and what the others talk through stops last.
_STOP_ORDER = (("runner",), ("robot", "recorder", "trainer", "policy", "augment", "validate"), ("bus", "redis"))


class Log:
    """JSON lines on standard error, or columns if that is a terminal."""

    def __init__(self) -> None:
        self._columns = ConsoleRenderer(timestamp_key="time") if sys.stderr.isatty() else None

    def say(self, event: str, level: str = "info", service: str = "up", **fields: Any) -> None:
        now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        entry = {"service": service, "event": event, "level": level, "time": now, **fields}
        text = json.dumps(entry)
        if self._columns:
            text = self._columns(
                None, level, entry | {"event": f"{service}: {event}", "time": str(entry["time"])[11:19]}
            )
        with suppress(OSError):  # The services must still be stopped when the terminal has gone.
            os.write(sys.stderr.fileno(), f"{text}\n".encode(errors="replace"))

    def relay(self, service: str, line: bytes) -> None:
        try:
            self.say(**json.loads(line) | {"service": service})
        except (ValueError, TypeError):  # from Redis, or from a library
            if text := line.decode(errors="replace").strip():
                self.say(text, service=service)


class Kept:
    """One service, through all its restarts."""

    def __init__(self, service: str, label: str, launch: Launch, folder: Path) -> None:
        self.service, self.label, self._launch = service, label, launch
        self.process: subprocess.Popen[bytes] | None = None
        self.due = self._started = 0.0
        self._pause = _FIRST_PAUSE_S
        self._health_file = folder / label
        self._unfinished = b""
        self.output, self._output_end = os.pipe()

    def start(self) -> int:
        self._health_file.unlink(missing_ok=True)
        self._started = time.monotonic()
        self.process = subprocess.Popen(
            self._launch.command,
            cwd=self._health_file.parent if self.service == "redis" else None,  # It would load a dump.rdb found here.
            stdin=subprocess.PIPE,
            stdout=self._output_end,
            stderr=self._output_end,
            env=os.environ | {"VITAL_HEALTH_FILE": str(self._health_file)},
            start_new_session=True,
            preexec_fn=end_with_parent,  # should the keeper itself be killed
        )
        assert self.process.stdin
        with suppress(BrokenPipeError), self.process.stdin as given:
            given.write(self._launch.given.encode())
        return self.process.pid

    def bury(self) -> float:
        """After its process has ended. Gives the pause before the next start, which doubles while it keeps dying."""
        assert self.process
        with suppress(ProcessLookupError):  # Its children would hold on to its ports.
            os.killpg(self.process.pid, signal.SIGKILL)
        now = time.monotonic()
        pause = _FIRST_PAUSE_S if now - self._started > _STEADY_S else self._pause
        self.process, self.due, self._pause = None, now + pause, min(2 * pause, _LONGEST_PAUSE_S)
        return pause

    def is_ready(self, stack: Stack) -> bool:
        if self.service == "redis":
            return self.process is not None and port_is_taken(stack.bind, stack.port("redis"))
        return self.process is not None and self._health_file.exists()

    def lines(self) -> list[bytes]:
        *lines, self._unfinished = (self._unfinished + os.read(self.output, 2**16)).split(b"\n")
        return lines


class Keeper:
    def __init__(self, stack: Stack, services: list[str], folder: Path) -> None:
        self._stack, self._log, self._stopping = stack, Log(), False
        self._selector = selectors.PollSelector()
        self._kept, seen = [], Counter[str]()
        for service in services:
            seen[service] += 1
            label = f"{service}-{seen[service]}" if services.count(service) > 1 else service
            self._kept.append(kept := Kept(service, label, launch_of(service, stack), folder))
            self._selector.register(kept.output, selectors.EVENT_READ, kept)

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        self._selector.register(sys.stdin, selectors.EVENT_READ)
        waiting, remind_at = self._kept, time.monotonic() + _SLOW_START_S
        try:
            while not self._stopping:
                self._restart()
                self._relay(_TICK_S)
                if waiting and not (waiting := [kept for kept in self._kept if not kept.is_ready(self._stack)]):
                    self._log.say("ready", next=self._hint(), stop="Ctrl-C")
                if waiting and time.monotonic() > remind_at:
                    self._log.say("still waiting", "warning", services=[kept.label for kept in waiting])
                    remind_at += _SLOW_START_S
        finally:
            self._stop()

    def _hint(self) -> str:
        address = self._stack.address("policy")
        if len(self._kept) > 1:
            return "in another terminal: `vital status`, `vital learn stacking`, then `vital run stacking`"
        if self._kept[0].service == "policy":
            return f"ask it at {address}, with the secret that `vital secret` prints"
        return "`vital status` shows it, if its stack is connected"

    def _restart(self) -> None:
        for kept in self._kept:
            if kept.process and (status := kept.process.poll()) is not None:
                self._log.say("died", "error", name=kept.label, status=status, restart_in_s=kept.bury())
            if not kept.process and time.monotonic() >= kept.due:
                self._log.say("started", name=kept.label, pid=kept.start())
        ours = {kept.process.pid for kept in self._kept if kept.process}
        with suppress(ChildProcessError):  # Orphans pass to us, and must be reaped.
            while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid not in ours:
                os.waitpid(ended.si_pid, 0)

    def _relay(self, timeout: float) -> None:
        for key, _ in self._selector.select(timeout):
            if key.data:
                for line in key.data.lines():
                    self._log.relay(key.data.label, line)
            else:
                self._stopping = True
                self._selector.unregister(sys.stdin)

    def _stop(self) -> None:
        self._log.say("stopping")
        for services in _STOP_ORDER:
            running = [kept.process for kept in self._kept if kept.process and kept.service in services]
            for process in running:
                process.terminate()
            deadline = time.monotonic() + _GRACE_S
            while any(process.poll() is None for process in running) and time.monotonic() < deadline:
                self._relay(0.02)
        kill_descendants()
        self._relay(0)
        self._log.say("stopped")


if __name__ == "__main__":
    adopt_orphans()
    with tempfile.TemporaryDirectory(prefix="vital-up-") as health_files:
        Keeper(Stack.from_environment(), sys.argv[1:], Path(health_files)).run()

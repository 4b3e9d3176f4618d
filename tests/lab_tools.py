"""A live cell with every service that it takes as a process, and a user of it."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cell_tools import await_services
from stack_tools import environment, eventually, new_stack, running
from vital.episodes import log
from vital.store.workspace import Workspace
from vital.wire import topics
from vital.wire.bus import Subscriber
from vital.wire.recorder_client import RecorderClient
from vital.wire.robot_client import RobotClient
from vital.wire.runner_client import RunnerClient

VITAL = Path(sys.executable).with_name("vital")


class Lab:
    def __init__(self, home, cleanup):
        self.stack, self.home, self.workspace, self._cleanup = new_stack(), home, Workspace(home), cleanup
        self.processes = {}
        self.start("bus", "robot", "recorder", "policy", "runner")
        self.robot = cleanup.enter_context(RobotClient(self.stack))
        self.recorder = cleanup.enter_context(RecorderClient(self.stack))
        self.runner = cleanup.enter_context(RunnerClient(self.stack))

    def start(self, *names):
        for name in names:
            service = running(self.stack, self.home, name, VITAL_CELL_SPEED=4)
            self.processes[name] = self._cleanup.enter_context(service)
        await_services(self.stack, *set(names) - {"bus"})

    @contextmanager
    def command(self, *words):
        variables = environment(self.stack, self.home / "user", VITAL_HOST=self.stack.host)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([VITAL, *words, "--json"], env=variables, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def vital(self, *words):
        with self.command(*words) as process:
            return result_of(process)

    def await_speed(self, process):
        """Until an arm moves too fast to stop in one tick. Gives the open episode."""
        with Subscriber(self.stack, [topics.COMMAND]) as subscriber:
            joints = []
            while len(joints) < 2 or not 0.012 < np.abs(np.subtract(*joints[-2:])).max() < 0.05:
                assert process.poll() is None, process.stderr.read()
                received = subscriber.receive(60)
                assert received
                joints += [command.joints for _, command in received]
        return self.recorder.status().episode

    def pause_runner(self):
        """Until the arms have come to rest for want of it."""
        self.processes["runner"].send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: not self.robot.status().moving)
        finally:
            self.processes["runner"].send_signal(signal.SIGCONT)

    def stored(self, episode):
        eventually(lambda: not self.recorder.status().episode and not self.robot.status().holder)
        return log.read(self.workspace.path("episodes", episode))


def result_of(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return json.loads(output)


def targets_of(episode):
    return np.concatenate([frame.targets for frame in episode.frames])

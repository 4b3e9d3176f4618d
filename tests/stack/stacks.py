"""A whole stack as a user runs it, on processes or on containers, behind one set of methods."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL

import psutil

from stack_tools import eventually, new_stack
from vital.wire.stack import PORTS, Stack

CHECKOUT = Path(__file__).parents[2]
VITAL = Path(sys.executable).with_name("vital")
KINDS = ("augment", "validate")
PATIENCE_S = 600

# A worker's processes load SciPy with their first task, and not before.
HAS_WORKED = """
import pathlib, psutil, sys
tasks = [p for p in psutil.Process(int(sys.argv[1])).children(recursive=True) if p.name().startswith("ray::")]
print(any("scipy" in pathlib.Path(f"/proc/{p.pid}/maps").read_text() for p in tasks))
"""


class User:
    """Someone at a terminal, with a workspace of their own and none of our VITAL variables."""

    def __init__(self, folder, **variables):
        self.folder, self.home = folder, folder / "home"
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("VITAL_", "COMPOSE_"))}
        self.environment = kept | {"VITAL_HOME": str(self.home)} | variables

    def attempt(self, *command, given="", **variables):
        words, environment = [str(word) for word in command], self.environment | variables
        return subprocess.run(
            words, cwd=self.folder, env=environment, input=given, capture_output=True, text=True, timeout=PATIENCE_S
        )

    def run(self, *command, **options):
        done = self.attempt(*command, **options)
        assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def vital(self, *arguments, **options):
        return json.loads(self.run(VITAL, *arguments, "--json", **options))

    def refusal(self, *arguments, **options):
        done = self.attempt(VITAL, *arguments, **options)
        assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
        return done.stderr


class Background:
    """`vital up` or `vital serve`, with its log in a file."""

    def __init__(self, user, *arguments):
        self._log = user.folder / f"{arguments[0]}-{secrets.token_hex(4)}.log"
        with self._log.open("w") as log:
            command = [VITAL, *map(str, arguments)]
            self.process = subprocess.Popen(command, cwd=user.folder, env=user.environment, stdout=DEVNULL, stderr=log)

    def events(self, event):
        entries = [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]
        return [entry for entry in entries if entry["event"] == event]

    def await_ready(self):
        eventually(lambda: self.process.poll() is not None or self.events("ready"), PATIENCE_S / 2)
        assert self.process.poll() is None, self._log.read_text()
        return self

    def pid_of(self, name):
        return [entry["pid"] for entry in self.events("started") if entry["name"] == name][-1]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE_S)
        sys.stderr.write(self._log.read_text())


class Processes(User):
    def __init__(self, folder, **variables):
        super().__init__(folder, **variables)
        self.port, self.published = new_stack().first_port, list(PORTS)
        self.started = []

    def up(self, *options):
        self.started.append(Background(self, "up", "--port", self.port, *options))
        self.started[0].await_ready()

    def client(self):
        return Stack(self.vital("secret")["secret"], first_port=self.port)

    def workers(self):
        return {kind: self.started[0].pid_of(kind) for kind in KINDS}

    def scale_to_two(self):
        """Gives the new worker of each kind."""
        added = {kind: Background(self, "serve", kind) for kind in KINDS}
        self.started += added.values()
        return {kind: serve.await_ready().pid_of(kind) for kind, serve in added.items()}

    def has_worked(self, worker):
        return self.attempt(sys.executable, "-c", HAS_WORKED, worker).stdout == "True\n"

    def kill(self, worker):
        psutil.Process(worker).kill()

    def down(self):
        while self.started:
            self.started.pop().stop()

    close = down


class Containers(User):
    """A Compose project, an image, volumes and a loopback address that no user's stack has."""

    def __init__(self, folder, **variables):
        self.host = ".".join(["127", *(str(2 + secrets.randbelow(250)) for _ in range(3))])
        ours = {
            "COMPOSE_FILE": str(CHECKOUT / "docker-compose.yml"),
            "COMPOSE_PROJECT_NAME": f"vital-test-{secrets.token_hex(4)}",
            "COMPOSE_DISABLE_ENV_FILE": "1",
            "COMPOSE_PROGRESS": "quiet",
            "VITAL_IMAGE": "vital-robotics-test",
            "VITAL_PUBLISH": self.host,
        }
        super().__init__(folder, **ours, **variables)
        self.published = [name for name in PORTS if name not in ("redis", "ray")]
        self._build = os.environ.get("COMPOSE_UP") or "--build"

    def compose(self, *arguments):
        return self.run("docker", "compose", *arguments)

    def up(self):
        command = ["docker", "compose", "up", "--wait", self._build]
        subprocess.run(command, env=self.environment, stdin=DEVNULL, check=True)  # A build has no limit.
        self._build = "--no-build"
        if not self.vital("status")["connected"]:
            self.vital("connect")

    def client(self):
        return Stack(self.vital("secret")["secret"], self.host)

    def containers(self, *services):
        return self.compose("ps", "--quiet", *services).split()

    def inspect(self, *services):
        return json.loads(self.run("docker", "inspect", *self.containers(*services)))

    def workers(self):
        return {kind: self.containers(kind)[0] for kind in KINDS}

    def scale_to_two(self):
        """Gives the new worker of each kind."""
        before = self.containers()
        # Podman gives a network's name for its id, so that Compose would take every container for out of date.
        self.compose("up", "--detach", "--no-build", "--no-recreate", "--scale", "augment=2", "--scale", "validate=2")
        assert set(before) < set(self.containers()), "scaling replaced a running container"
        return {kind: next(found for found in self.containers(kind) if found not in before) for kind in KINDS}

    def has_worked(self, worker):
        return self.attempt("docker", "exec", worker, "python", "-c", HAS_WORKED, 1).stdout == "True\n"

    def kill(self, worker):
        self.run("docker", "kill", worker)

    def down(self, *options):
        sys.stderr.write(self.attempt("docker", "compose", "logs", "--no-color", "--tail", 100).stdout)
        self.compose("down", *options)

    def close(self):
        self.down("--volumes")

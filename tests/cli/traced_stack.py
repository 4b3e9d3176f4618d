"""For test_stack_network.py: a trainer, two workers and one command, in a network that leads nowhere.

`traced_stack.py loopback|containers ARGS` runs as root of its own user, network and mount namespaces. As containers,
the workers have another network, no workspace and a small /dev/shm, and no service is root or has a user name.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from stack_tools import environment, eventually, running
from vital.wire.stack import Stack
from vital.wire.trainer_client import TrainerClient

TRAINER, WORKERS = "10.99.0.1", "10.99.0.2"
MAIN = "import sys; from vital_cli.main import main; sys.exit(main())"
NOT_ROOT = ("unshare", "--map-user=10001", "--map-group=10001")
HIDE_WORKSPACE = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"')


def shell(script, prefix=()):
    subprocess.run([*prefix, "sh", "-ec", script], check=True)


def second_network(held):
    """A command prefix that enters it."""
    keeper = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    other = held.enter_context(subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    other.stdout.readline()
    enter = ("nsenter", f"--net=/proc/{other.pid}/ns/net")
    Path("hosts").write_text(f"127.0.0.1 localhost\n{TRAINER} trainer {os.uname().nodename}\n")
    shell("mount --bind hosts /etc/hosts; mount -t tmpfs -o size=64m none /dev/shm")
    shell(f"ip link add v0 type veth peer name v1 netns {other.pid}")
    shell(f"ip addr add {TRAINER}/24 dev v0; ip link set v0 up")
    shell(f"ip link set lo up; ip addr add {WORKERS}/24 dev v1; ip link set v1 up", enter)
    return enter


def main(layout, *command):
    home, stack = os.environ["VITAL_HOME"], Stack("a secret")
    with ExitStack() as held:
        here, there, variables = (), (), {}
        if layout == "containers":
            here, there = NOT_ROOT, (*second_network(held), *HIDE_WORKSPACE, home, *NOT_ROOT)
            variables = {"VITAL_BIND": "0.0.0.0", "VITAL_TRAINER_HOST": "trainer"}
        health = {kind: Path(f"{kind}.healthy").absolute() for kind in ("augment", "validate")}
        for kind, path in health.items():
            path.touch()  # as an earlier life would leave it
            own = {"VITAL_WORKERS": 1, "VITAL_HEALTH_FILE": path}
            held.enter_context(running(stack, home, "workers", kind, prefix=there, **own, **variables))
        eventually(lambda: not any(path.exists() for path in health.values()), 120)
        held.enter_context(running(stack, home, "trainer", prefix=here, **variables))
        client = held.enter_context(TrainerClient(stack))
        eventually(lambda: len(client.workers()) == 2, 120)
        user = environment(stack, "client", VITAL_HOST=stack.host)
        output = subprocess.check_output([sys.executable, "-c", MAIN, *command, "--json"], env=user)
        eventually(lambda: all(path.exists() for path in health.values()))
        print(json.dumps({"result": json.loads(output), "workers": client.workers()}))


if __name__ == "__main__":
    main(*sys.argv[1:])

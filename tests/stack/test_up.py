"""`vital up` and `vital serve`: refusals, restarts, and that nothing outlives them."""

import os
import signal
import socket
from contextlib import closing
from itertools import pairwise

import psutil
import pytest

from stack.stacks import VITAL, Background, Processes, User
from stack_tools import eventually, new_stack, running
from system_tools import require


def all_gone(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, processes))


def test_up_takes_the_commands_mends_itself_and_leaves_nothing_after_sigkill(tmp_path):
    require("redis-server")
    with closing(Processes(tmp_path, VITAL_WORKERS="1")) as user:
        user.up("--validate", 0)
        (up,) = user.started
        eventually(lambda: user.vital("status")["remedy"].startswith("not working: validate;"))
        assert "already" in user.attempt(VITAL, "up").stderr
        secrets = [user.client().secret, user.client().key("redis").hex()]
        assert not any(secret in " ".join(process.cmdline()) for process in up.descendants() for secret in secrets)

        user.vital("stop", "--reason", "a test\x1b[2J")
        words = user.run(VITAL, "status")
        assert "SET: a test" in words
        assert "\x1b" not in words
        assert user.vital("status")["topics"]["/robot/state"]["rate"] > 0

        before = {name: up.pid_of(name) for name in ("trainer", "bus", "redis")}
        for pid in before.values():
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: all(up.pid_of(name) != pid for name, pid in before.items()))
        eventually(lambda: user.vital("status")["remedy"].startswith("not working: validate;"), 180)

        everything = up.descendants()
        up.process.kill()
        up.process.wait()
        assert not user.vital("status", VITAL_PORT=str(new_stack().first_port))["connected"]
        eventually(lambda: all_gone(everything))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_serve_runs_the_policy_server_alone_until_it_is_told_to_stop(tmp_path, number):
    user, address = User(tmp_path), new_stack()
    serve = Background(user, "serve", "--port", address.first_port)
    try:
        everything = serve.await_ready().descendants()
        assert user.vital("connect", address.address("policy"), given=user.vital("secret")["secret"])
        serve.process.send_signal(number)
        assert serve.process.wait(60) == 0
        assert all_gone(everything)
        assert [entry["service"] for entry in serve.events("stopped")] == ["policy", "up"]
    finally:
        serve.stop()


def test_a_service_that_keeps_dying_is_started_ever_more_slowly(tmp_path):
    serve = Background(User(tmp_path, VITAL_CELL_SPEED="fast"), "serve", "robot", "--port", new_stack().first_port)
    try:
        eventually(lambda: len(serve.events("died")) >= 3, 180)
    finally:
        serve.stop()
    assert all(after["restart_in_s"] == 2 * before["restart_in_s"] for before, after in pairwise(serve.events("died")))
    assert "VITAL_CELL_SPEED" in serve.events("cannot run")[0]["cause"]
    assert serve.events("ready") == []


def test_what_cannot_start_is_refused_in_one_message(tmp_path):
    require("redis-server")
    user, stack = User(tmp_path), new_stack()
    assert "apt install redis-server" in user.refusal("up", "--port", stack.first_port, PATH=str(tmp_path))
    assert "not a port" in user.refusal("up", "--port", "80")
    assert "--augment" in user.refusal("up", "--augment", "-1")
    assert "needs a stack" in user.refusal("serve", "validate")
    with socket.create_server((stack.host, stack.port("frames_out"))):
        assert f"{stack.address('frames_out')}, which the bus" in user.refusal("up", "--port", stack.first_port)


def test_the_health_file_goes_while_a_service_fails_its_check(tmp_path):
    """The server is sent to look for itself on another loopback address, where a second one comes and goes."""
    stack, health = new_stack(), tmp_path / "healthy"
    health.touch()
    with running(stack, tmp_path / "one", "policy", VITAL_HEALTH_FILE=health, VITAL_POLICY_HOST="127.0.0.2"):
        eventually(lambda: not health.exists())
        with running(stack, tmp_path / "two", "policy", VITAL_BIND="127.0.0.2"):
            eventually(health.exists)
        eventually(lambda: not health.exists())

"""Where commands go, and what `connect`, `disconnect`, `secret` and `status` say."""

import json
import socket
import stat
from dataclasses import replace

import pytest

from stack.stacks import VITAL, User
from stack_tools import eventually, new_stack, running
from vital.wire.health import require_healthy


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A policy server alone, with a workspace of its own."""
    stack = new_stack()
    with running(stack, tmp_path_factory.mktemp("server"), "policy"):
        eventually(lambda: not require_healthy(stack, "policy"))
        yield stack


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


def store(user, stack, **changes):
    user.home.mkdir(exist_ok=True)
    fields = {"version": 1, "host": stack.host, "port": stack.first_port, "secret": stack.secret}
    (user.home / "connection.json").write_text(json.dumps(fields | changes))


def test_a_connection_is_checked_kept_private_and_forgotten(user, server):
    user.vital("connect", server.address("policy"), given=f"{server.secret}\n")
    (stored,) = user.home.iterdir()
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600
    assert user.run(VITAL, "secret") == f"{server.secret}\n"

    status = user.vital("status")
    assert (status["chosen_by"], status["healthy"]) == ("vital connect", False)
    assert [name for name, service in status["services"].items() if service["healthy"]] == ["policy"]
    assert "not working: trainer, robot, runner, recorder, bus;" in status["remedy"]
    assert server.secret not in json.dumps(status)

    assert user.vital("disconnect")["disconnected"]
    assert not user.vital("disconnect")["disconnected"]
    assert list(user.home.iterdir()) == []


def test_a_bad_connection_is_not_stored(user, server):
    address = server.address("policy")
    assert "refused the secret" in user.refusal("connect", address, given="wrong")
    assert "no secret was given" in user.refusal("connect", address)
    assert "no secret was given" in user.refusal("connect", address, given="clé")
    assert "no stack answers" in user.refusal("connect", new_stack().address("policy"), given="any")
    assert "not HOST or HOST:PORT" in user.refusal("connect", "two words")
    assert "not a port" in user.refusal("connect", "127.0.0.1:80")
    assert "docker is not installed" in user.refusal("connect", PATH=str(user.folder))
    assert not user.home.exists()


def test_a_connected_stack_that_is_down_is_an_error_and_not_a_local_run(user):
    store(user, new_stack())
    for command in (["list"], ["record", "stacking", "--operator", "scripted"], ["learn", "stacking"]):
        assert "cannot reach" in user.attempt(VITAL, *command).stderr
    assert [path.name for path in user.home.iterdir()] == ["connection.json"]
    assert "`vital disconnect`" in user.run(VITAL, "status")


def test_the_environment_overrides_a_connection(user, server):
    store(user, replace(new_stack(), secret="stale"))
    port = str(server.first_port)
    assert user.vital("status", VITAL_PORT=port)["services"]["policy"]["state"] == "refuses the secret"
    status = user.vital("status", VITAL_HOST=server.host, VITAL_PORT=port, VITAL_SECRET=server.secret)
    assert (status["chosen_by"], status["services"]["policy"]["state"]) == ("VITAL_HOST", "up")
    # The stored secret is for the stored host alone.
    assert "holds no secret" in user.refusal("status", VITAL_HOST=server.host, VITAL_PORT=port)


@pytest.mark.parametrize(("changes", "cause"), [({"version": 2}, "version 2"), ({"secret": None}, "cannot read")])
def test_a_damaged_connection_is_named_and_can_be_forgotten(user, changes, cause):
    store(user, new_stack(), **changes)
    assert cause in user.refusal("list")
    assert user.vital("disconnect")["disconnected"]


def test_a_local_command_says_so_when_a_stack_is_running(user):
    stack = new_stack()
    port = str(stack.first_port)
    assert user.attempt(VITAL, "list", VITAL_PORT=port).stderr == ""
    with socket.create_server((stack.host, stack.port("trainer"))):
        done = user.attempt(VITAL, "list", VITAL_PORT=port)
        assert done.returncode == 0
        assert str(user.home) in done.stderr
        assert "`vital connect`" in done.stderr
        assert "seems to be running" in user.vital("status", VITAL_PORT=port)["remedy"]

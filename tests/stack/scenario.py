"""The whole loop on a whole stack. `test_scenario.py` runs it on processes, and `make test-stack` on containers."""

import json
from contextlib import closing

import numpy as np

from stack.stacks import KINDS, VITAL, Containers, Processes
from stack.stranger import require_closed
from stack_tools import eventually
from vital.wire.policy_client import PolicyClient

# With one process a worker, the job outlasts the scaling on a machine of any size.
SETTINGS = {"VITAL_WORKERS": "1", "VITAL_CELL_SPEED": "4"}
EPISODES = 3000


def test_on_processes(tmp_path):
    with closing(Processes(tmp_path, **SETTINGS)) as stack:
        stack.up()
        go_round_the_loop(stack)


def test_on_containers(tmp_path):
    with closing(Containers(tmp_path, **SETTINGS)) as stack:
        stack.up()
        require_confined(stack)
        go_round_the_loop(stack)
        assert not list(stack.home.rglob("*.mcap")), "the data belong in the volume"
        inside = json.loads(stack.compose("exec", "-T", "trainer", "vital", "list", "--json"))
        assert inside == stack.vital("list")
        hang_and_crash(stack, "runner")


def go_round_the_loop(stack):
    eventually(lambda: stack.vital("status")["healthy"])
    require_closed(stack.client(), stack.published)

    demonstrations = stack.vital("record", "stacking", "--operator", "scripted", "--count", 5, "--seed", 0)["episodes"]
    assert len(set(demonstrations)) == 5
    dataset = generate_while_workers_come_and_go(stack)
    assert dataset["accepted"] == EPISODES
    assert dataset["audit"]["failed"] == 0
    policy = stack.vital("train", "stacking")["policy"]
    path = query(stack, policy)
    (run,) = run_to_success(stack, policy)
    assert ids(stack, "--origin", "scripted", "--outcome", "success") == set(demonstrations)

    stored, jobs, secret = stack.vital("list"), stack.vital("jobs"), stack.vital("secret")
    stack.down()
    assert not stack.vital("status")["healthy"]
    stack.up()  # Redis saves nothing, so it comes back empty.

    eventually(lambda: stack.vital("status")["healthy"])
    assert (stack.vital("list"), stack.vital("jobs"), stack.vital("secret")) == (stored, jobs, secret)
    assert ids(stack, "--origin", "scripted", "--outcome", "success") == set(demonstrations)
    assert ids(stack, "--origin", "policy") == {run}
    assert np.array_equal(query(stack, policy), path)


def generate_while_workers_come_and_go(stack):
    old = stack.workers()
    assert not any(map(stack.has_worked, old.values()))
    job = stack.vital("generate", "stacking", "--episodes", EPISODES, "--audit", 3, "--detach")["job"]
    eventually(lambda: all(map(stack.has_worked, old.values())), 300)

    new = stack.scale_to_two()
    eventually(lambda: sorted(worker["kind"] for worker in stack.vital("status")["workers"]) == sorted(KINDS * 2), 300)
    for worker in old.values():
        stack.kill(worker)
    (row,) = stack.vital("jobs")["jobs"]
    assert row["state"] == "running"
    assert row["progress"].startswith("generate"), "the job was nearly over before a worker was killed"

    eventually(lambda: all(map(stack.has_worked, new.values())), 300)
    return stack.vital("jobs", "watch", job)


def query(stack, policy):
    start, anchor = [0.1, 0.3, 0.45, 1, 0, 0, 0], [0.05, 0.1, 0.18, 0, 0, 0, 1]
    with PolicyClient(stack.client()) as client:
        path = client.plan("stacking", client.describe("stacking").subtasks[0].name, start, anchor)
    assert path.policy == policy
    assert np.allclose(path.poses[0, :3], start[:3], atol=1e-4)
    assert np.linalg.norm(path.poses[path.event, :3] - anchor[:3]) < 0.02
    return path.poses


def run_to_success(stack, policy):
    result = stack.vital("run", "stacking")
    assert (result["policy"], result["successes"]) == (policy, 1)
    return result["episodes"]


def ids(stack, *filters):
    return {row["id"] for row in stack.vital("list", "episodes", "--task", "stacking", *filters)["episodes"]}


def require_confined(stack):
    containers = {found["Config"]["Labels"]["com.docker.compose.service"]: found for found in stack.inspect()}
    assert containers.keys() == {"redis", "bus", "robot", "runner", "recorder", "trainer", "policy", *KINDS}
    client, published = stack.client(), set()
    for service, container in containers.items():
        assert container["State"]["Health"]["Status"] == "healthy"
        assert stack.run("docker", "exec", container["Id"], "stat", "-c", "%u", "/proc/1") == "10001\n"
        assert not any(text in json.dumps(container) for text in (client.secret, client.key("redis").hex()))
        volumes = {mount["Destination"]: mount["RW"] for mount in container["Mounts"] if mount["Type"] != "tmpfs"}
        workspace = {"/data": True} if service in ("recorder", "trainer", "policy") else {}
        assert volumes == {"/redis" if service == "redis" else "/secret": False} | workspace
        for bindings in container["NetworkSettings"]["Ports"].values():
            published |= {f"{binding['HostIp']}:{binding['HostPort']}" for binding in bindings or []}
    assert published == {client.address(name) for name in stack.published}


def hang_and_crash(stack, service):
    """The health check can fail, and a service that dies comes back by itself."""

    def signal(method):
        code = f"import psutil; psutil.Process(1).children()[0].{method}()"
        stack.attempt("docker", "compose", "exec", "-T", service, "python", "-c", code)

    def health():
        return stack.containers(service) and stack.inspect(service)[0]["State"]["Health"]["Status"]

    signal("suspend")
    eventually(lambda: health() == "unhealthy", 120)
    assert f"not working: {service}" in stack.run(VITAL, "status")
    signal("kill")
    eventually(lambda: health() == "healthy" and stack.vital("status")["healthy"], 120)

"""Ray as the product starts it. Every start happens in a child process with a network of its own."""

import ipaddress
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from system_tools import private_network, require
from vital.errors import VitalError
from vital.generate.cluster import cluster

DRIVERS = Path(__file__).with_name("cluster_drivers.py")
PATIENCE_S = 60


class Driver:
    """One program of cluster_drivers.py, with its own home, temporary folder and process group."""

    def __init__(self, name, folder, temp, prefix, variables):
        self.folder, self.temp, self.home = folder, temp, folder / "home"
        self.home.mkdir()
        self.process = subprocess.Popen(
            [*private_network(), *prefix, sys.executable, DRIVERS, name],
            cwd=folder,
            env=os.environ | {"HOME": str(self.home), "TMPDIR": str(temp)} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def result(self):
        output, errors = self.process.communicate(timeout=PATIENCE_S)
        assert errors == ""
        return json.loads(output) if output else None

    def processes(self):
        """All that it started, even if orphaned or renamed: they inherit its folder."""
        return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(self.folder)]

    def wait_until_working(self):
        wait_for(lambda: (self.folder / "working").exists())
        assert list(self.temp.iterdir())

    def assert_nothing_left(self):
        wait_for(lambda: not self.processes())
        assert list(self.temp.iterdir()) == []
        assert list(self.home.iterdir()) == []


@contextmanager
def started(name, folder, prefix=(), temp=None, **variables):
    with tempfile.TemporaryDirectory(dir="/tmp") as short_temp:
        driver = Driver(name, folder.resolve(), temp or Path(short_temp), prefix, variables)
        try:
            yield driver
        finally:
            for process in driver.processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            driver.process.communicate()


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def everyday(tmp_path_factory):
    """One run in awkward surroundings, whose output must be its own JSON and nothing else."""
    folder = tmp_path_factory.mktemp("everyday")
    long_temp = folder / ("long" * 30)
    long_temp.mkdir()
    (folder / "pybullet.py").write_text("raise ImportError('a file in the current folder shadowed a module')")
    elsewhere = {"RAY_ADDRESS": "127.0.0.1:1", "RAY_USE_TLS": "1", "OPENBLAS_NUM_THREADS": "2"}
    with started("everyday_use", folder, temp=long_temp, **elsewhere) as driver:
        seen = driver.result()
        driver.assert_nothing_left()
    return seen


def test_both_kinds_share_the_same_workers(everyday):
    spans = everyday["spans"]
    assert everyday["workers"] == 2
    assert len({pid for pid, _, _ in spans}) <= 2
    assert max(sum(start <= moment < end for _, start, end in spans) for _, moment, _ in spans) <= 2


def test_a_task_takes_one_cpu_one_thread_and_its_kind(everyday):
    assert everyday["surroundings"] == [
        {"threads": ["1", "1", "1"], "resources": {"CPU": 1, "augment": 1}},
        {"threads": ["1", "1", "1"], "resources": {"CPU": 1, "validate": 1}},
    ]


def test_references_arrive_as_values(everyday):
    assert everyday["chained"] == 5_000_000


@pytest.mark.parametrize("case", ["refusal", "upstream_refusal"])
def test_a_refusal_in_a_task_keeps_its_own_words(everyday, case):
    assert everyday[case] == {"plain": True, "message": "scene 3 has no can"}


def test_a_bug_in_a_task_is_not_passed_off_as_a_refusal(everyday):
    assert not everyday["bug"]["plain"]
    assert "ZeroDivisionError" in everyday["bug"]["message"]


def test_a_killed_worker_is_retried_but_not_for_ever(everyday):
    assert everyday["retried"] == "survived"
    assert everyday["hopeless"]["plain"]
    assert "a worker died" in everyday["hopeless"]["message"]


def test_leaving_restores_the_process_for_another_cluster(everyday):
    assert everyday["second"] == [1, 3]
    assert everyday["restored"]
    assert everyday["children"] == 0


def test_starting_ray_touches_only_loopback(tmp_path):
    trace = tmp_path / "trace"
    strace = [require("strace"), "-f", "--seccomp-bpf", "-qq", "-o", trace]
    with started("one_task", tmp_path, [*strace, "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg"]) as driver:
        assert driver.result() == {}
        driver.assert_nothing_left()

    calls = [line for line in trace.read_text().splitlines() if "sa_family=AF_INET" in line]
    assert any(" bind(" in call for call in calls)
    assert any(" connect(" in call for call in calls)
    for call in calls:
        address = ipaddress.ip_address(re.search(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', call)[1])
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, call
        assert "htons(53)" not in call, "a name was looked up"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("moment", ["starting", "working"])
def test_ctrl_c_stops_everything_before_it_returns(tmp_path, send, moment):
    with started("endless_job", tmp_path) as driver:
        if moment == "starting":
            wait_for(lambda: list(driver.temp.glob("vital-ray-*")))
        else:
            driver.wait_until_working()
        send(driver.process.pid, signal.SIGINT)
        assert driver.result() == {"interrupted": True, "children": 0}
        assert driver.processes() == []
        driver.assert_nothing_left()


@pytest.mark.parametrize(
    ("number", "moment"), [(signal.SIGTERM, "working"), (signal.SIGKILL, "working"), (signal.SIGKILL, "starting")]
)
def test_a_killed_driver_leaves_nothing(tmp_path, number, moment):
    with started("endless_job", tmp_path) as driver:
        if moment == "starting":
            wait_for(lambda: list(driver.temp.glob("vital-ray-*")))
        else:
            driver.wait_until_working()
        driver.process.send_signal(number)
        assert driver.result() is None
        assert driver.process.returncode == -number
        driver.assert_nothing_left()


@pytest.mark.parametrize("server", ["raylet", "gcs_server"])
def test_the_death_of_ray_itself_is_put_in_words(tmp_path, server):
    with started("endless_job", tmp_path) as driver:
        driver.wait_until_working()
        next(process for process in driver.processes() if process.name() == server).kill()
        assert driver.result()["plain"]
        driver.assert_nothing_left()


def test_joining_asks_only_for_declared_kinds_and_leaves_the_cluster_running(tmp_path):
    with started("join", tmp_path, RAY_AUTH_TOKEN="shared", OPENBLAS_NUM_THREADS="2") as driver:
        seen = driver.result()
    assert seen["workers"] == 2
    assert seen["augment"] == {"threads": ["1", "1", "1"], "resources": {"CPU": 1, "augment": 1}}
    assert seen["validate"]["resources"] == {"CPU": 1}
    assert seen["still_running"]
    for case in ("wrong_token", "not_ray"):
        assert seen[case]["plain"]
        assert "cannot join Ray at 127.0.0.1" in seen[case]["message"]
    assert "token" in seen["wrong_token"]["message"]


def test_an_unreachable_address_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(VitalError, match=f"cannot reach Ray at {address}"), cluster(address=address):
            pass


@pytest.mark.parametrize("address", ["", "head", "head:ray", "head:99999", "ray://head:10001"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(VitalError, match="is not HOST:PORT"), cluster(address=address):
        pass


def test_no_workers_is_refused():
    with pytest.raises(VitalError, match="at least 1"), cluster(0):
        pass


def test_importing_the_module_does_not_import_ray():
    check = "import sys, vital.generate.cluster; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0

"""The trainer and its workers, laid out as `vital up` and as containers do it, with every connection traced."""

import ipaddress
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from system_tools import private_network, require

HERE = Path(__file__).parent
BRIDGE = ipaddress.ip_network("10.99.0.0/24")


@pytest.mark.parametrize("layout", ["loopback", "containers"])
def test_a_job_runs_and_nothing_reaches_outside(user, made, tmp_path, layout):
    user.json("remove", made.generate["dataset"])
    trace = tmp_path / "trace"
    strace = [require("strace"), "-f", "--seccomp-bpf", "-qq", "-o", trace]
    strace += ["-e", "trace=connect,bind,sendto,sendmsg,sendmmsg"]
    command = [*private_network(), "unshare", "--mount", *strace, sys.executable, HERE / "traced_stack.py", layout]
    with tempfile.TemporaryDirectory(dir="/tmp") as temp:
        variables = {"TMPDIR": temp, "PYTHONPATH": str(HERE.parent), "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        output = subprocess.check_output([*command, *map(str, made.command)], env=os.environ | variables, timeout=300)
        assert not list(Path(temp).iterdir())
    seen = json.loads(output)
    assert seen["result"] == made.generate
    address = "127.0.0.1" if layout == "loopback" else "10.99.0.2"
    assert sorted((worker["kind"], worker["cpus"], worker["address"]) for worker in seen["workers"]) == [
        ("augment", 1, address),
        ("validate", 1, address),
    ]

    calls = [line for line in trace.read_text().splitlines() if "sa_family=AF_INET" in line]
    assert any(" bind(" in call and "htons(7460)" in call for call in calls)
    assert any(" connect(" in call and "htons(7460)" in call for call in calls)
    for call in calls:
        found = ipaddress.ip_address(re.search(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', call)[1])
        found = getattr(found, "ipv4_mapped", None) or found
        assert found.is_loopback or (layout == "containers" and (found in BRIDGE or found.is_unspecified)), call
        assert "htons(53)" not in call, "a name was looked up"

"""Programs that some tests need: a reason to skip on a laptop, a failure in CI, which installs them."""

import os
import shutil
import subprocess
from functools import cache

import pytest


def require(program):
    """The path of a program."""
    return shutil.which(program) or _unavailable(f"{program} is not installed")


@cache
def private_network():
    """A command prefix that runs the rest, under the same process id, with loopback as its only network."""
    prefix = [require("unshare"), "--map-root-user", "--net", "sh", "-c", '"$0" link set lo up && exec "$@"']
    prefix.append(shutil.which("ip", path="/usr/sbin:/sbin") or require("ip"))
    trial = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if trial.returncode:
        _unavailable(f"cannot make a network namespace: {trial.stderr.strip()}")
    return tuple(prefix)


@cache
def private_mounts():
    """A command prefix that runs the rest, under the same process id, where it may mount what nobody else sees."""
    prefix = (require("unshare"), "--map-root-user", "--mount")
    trial = subprocess.run([*prefix, "mount", "-t", "tmpfs", "tmpfs", "/tmp"], capture_output=True, text=True)
    if trial.returncode:
        _unavailable(f"cannot mount in a namespace: {trial.stderr.strip()}")
    return prefix


def _unavailable(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)

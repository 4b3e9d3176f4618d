import subprocess
import sys
from pathlib import Path

from system_tools import private_network, require


def test_the_whole_loop_runs_on_processes_with_no_network(tmp_path):
    require("redis-server")
    scenario = f"{Path(__file__).with_name('scenario.py')}::test_on_processes"
    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--basetemp", tmp_path / "inner", scenario]
    assert subprocess.call([*private_network(), *pytest]) == 0

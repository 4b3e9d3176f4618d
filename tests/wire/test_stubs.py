import subprocess
import sys
from pathlib import Path

from system_tools import require

ROOT = Path(__file__).parents[2]


def stubs(root):
    return {path.name: path.read_text() for path in (root / "shared/vital/wire/v1").glob("*_pb2*")}


def test_the_committed_stubs_are_what_make_proto_gives(tmp_path):
    (tmp_path / "proto").symlink_to(ROOT / "proto")
    (tmp_path / "shared").mkdir()
    make = [require("make"), "-f", ROOT / "Makefile", "--assume-old=install", f"BIN={Path(sys.executable).parent}"]
    subprocess.run([*make, "proto"], cwd=tmp_path, check=True)
    fresh, committed = stubs(tmp_path), stubs(ROOT)
    assert "policy_pb2.py" in fresh
    assert [name for name in fresh | committed if fresh.get(name) != committed.get(name)] == [], "run `make proto`"

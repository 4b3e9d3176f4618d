import psutil
import pytest

from vital.generate.cores import usable_cores


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "1600000 100000"}, 8),
        ({"cpu.max": "50000 100000"}, 1),
        ({"user/job/cpu.max": "600000 100000", "user/cpu.max": "250000 100000"}, 3),
        ({"other/cpu.max": "100000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_tightest_of_affinity_and_quotas_decides(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(8), raising=False)
    for name, text in (files | {"membership": "0::/user/job\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path, tmp_path / "membership") == expected

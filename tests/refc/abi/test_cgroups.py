import pytest

from refc.abi.cgroups import cpu_quotas

VERSION_1 = {"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/", {"cpu.max": "50000 100000\n"}, [1]),
        ("0::/a/b:c", {"a/b:c/cpu.max": "800 100\n", "a/cpu.max": "400 100\n"}, [8, 4]),
        ("3:cpuset:/x\n2:cpu,cpuacct:/docker/1f", VERSION_1, [2]),
        ("2:cpu:/", VERSION_1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_quotas_of_a_group_and_those_above_it(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups + "\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cpu_quotas(tmp_path)) == expected


def test_a_system_without_groups_has_no_quota(tmp_path):
    assert not list(cpu_quotas(tmp_path))

"""Reads the limits that Linux's control groups put on a process, as a container's `--cpus` does.

A process under a quota sees every core of the host. If it spins on all of them, it spends its quota
early in each period, and is then stopped for the rest.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# These files hold a quota and its period, for each controller. Version 2 has no controller's name.
_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    """Yields the whole cores, at least one, that this process's group and those above it allow."""
    for controller, group in _groups(root):
        mount = root / "sys/fs/cgroup" / controller
        # A container sees its own group at the top, so the folders below that may not exist.
        for folder in (group, *group.parents):
            with suppress(OSError):
                words = " ".join((mount / folder / x).read_text() for x in _FILES[controller])
                quota, period = words.split()
                if quota.isdecimal():  # No limit is spelled `max` or `-1`.
                    yield max(int(quota) // int(period), 1)


def _groups(root: Path) -> Iterator[tuple[str, PurePosixPath]]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in _FILES.keys() & controllers.split(","):
                yield controller, PurePosixPath(path.lstrip("/"))

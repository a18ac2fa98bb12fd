"""How much memory this process may still take, under the limits of its machine, container, batch job and shell."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""By controller, for versions 2 and 1: the limit, the usage, and the prefix of the statistics that include children."""


def check_memory(needed: float, what: str, cure: str) -> None:
    """Refuse work that would need more than the free memory."""
    machine = (psutil.virtual_memory().available, "on this machine")
    free, where = min([machine, *_under_cgroups(), *_under_slurm(), *_under_rlimits()])
    if needed > free:
        raise MemoryError(f"{what} would take about {_size(needed)}, and {_size(max(free, 0))} is free {where}. {cure}")


def _size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def _under_cgroups() -> Iterator[tuple[int, str]]:
    """The limit of any group above this process holds too. A container sees its own group as the root."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for controller in CGROUP_FILES.keys() & controllers.split(","):
            for level in (group, *group.parents):
                # A level without a limit lacks the files, or says "max".
                with suppress(OSError, ValueError):
                    room = _cgroup_room(CGROUP_ROOT / controller / level, *CGROUP_FILES[controller])
                    yield room, "under the limit of this container or job"


def _cgroup_room(folder: Path, limit: str, usage: str, prefix: str) -> int:
    room = int((folder / limit).read_text()) - int((folder / usage).read_text())
    with suppress(OSError):
        statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        # Cached files count as used, but give way.
        room += sum(int(statistics.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    return room


def _under_slurm() -> Iterator[tuple[int, str]]:
    """Slurm may watch a job's memory itself, without a control group."""

    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    if mebibytes := number("MEM_PER_NODE") or number("MEM_PER_CPU") * (number("CPUS_ON_NODE") or 1):
        yield mebibytes * 2**20 - psutil.Process().memory_info().rss, "under the limit of this Slurm job"


def _under_rlimits() -> Iterator[tuple[int, str]]:
    if not hasattr(psutil, "RLIMIT_AS"):
        return
    process = psutil.Process()
    used = process.memory_info()
    for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_RSS, used.rss)):
        limit = process.rlimit(kind)[0]
        if limit != psutil.RLIM_INFINITY:
            yield limit - taken, "under the limit of this process (ulimit)"

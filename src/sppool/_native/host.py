"""What Linux knows about this process, and OpenMP does not ask."""

import functools
import os
import re
import sys

NO_QUOTA = 1 << 16
FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC


def _read(path: str) -> str:
    """Other systems have none of these files."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def affinity() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set()


def openmp_stack_bytes() -> int:
    """The largest stack that any runtime is told to give its threads, or 0."""
    sizes = [0]
    for runtime in "OMP", "GOMP", "KMP":
        text = os.environ.get(f"{runtime}_STACKSIZE")
        if text and (match := re.match(r"\s*\+?(\d+)\s*([BKMG]?)", text.upper())):
            sizes.append(int(match[1]) << 10 * "BKMG".index(match[2] or "K"))
    return min(max(sizes), sys.maxsize)


def openmp_threads() -> int:
    """What OMP_NUM_THREADS and OMP_THREAD_LIMIT allow, for a build that has no runtime to ask."""
    words = [os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT")]
    counts = [word.partition(",")[0].strip() for word in words]
    return min([NO_QUOTA, *[int(count) or NO_QUOTA for count in counts if count.isdecimal()]])


def forked_without_exec() -> bool:
    fields = _read("/proc/self/stat").rpartition(")")[2].split()  # the name may hold spaces
    return bool(fields and int(fields[6]) & FORKED_WITHOUT_EXEC)


@functools.cache
def cpu_quota(root: str = "") -> int:
    """The whole CPUs that this process's cgroup, and every one above it, allows."""
    cpus = NO_QUOTA
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        names = group.split("/")
        for depth in range(1, len(names) + 1):
            folder = f"{root}/sys/fs/cgroup{mount}" + "/".join(names[:depth])
            words = " ".join(_read(f"{folder}/{name}") for name in files).split()
            if words and words[0].isdigit():
                cpus = min(cpus, max(1, int(words[0]) // int(words[1])))
    return cpus

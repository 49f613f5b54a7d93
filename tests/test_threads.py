import concurrent.futures
import textwrap

import awkward
import numpy as np
import pytest
from processes import linux_only, run

import sppool
from sppool._host import NO_QUOTA, cpu_quota

needs_a_team = pytest.mark.skipif(sppool.info()["threads"] < 2, reason="needs OpenMP and two CPUs")


def every_call(x, threads):
    results = []
    boxes = awkward.random_boxes(np.random.default_rng(0), 100, x.shape)
    for reduce in "max", "mean":
        options = {"reduce": reduce, "threads": threads}
        y = sppool.spp(x, **options)
        results += [y, sppool.spp([x, x[..., 1:]], **options), sppool.spp_backward(x, y, **options)]
        results.append(sppool.spp_regions(x, boxes, **options))
    return [result.tobytes() for result in results]


@pytest.mark.parametrize("disguise", ["clean", "channels last"])
@pytest.mark.parametrize("shape", [(1, 3, 600, 700), (1, 500, 38, 50), (40, 67, 13, 13)])
def test_threads_never_change_a_bit(shape, disguise):
    x = awkward.DISGUISES[disguise](np.random.default_rng(0).standard_normal(shape))
    assert every_call(x, None) == every_call(x, 1) == every_call(x, 10**30)


def test_many_python_threads_at_once():
    rng = np.random.default_rng(0)
    maps = [rng.standard_normal((2, 40, 10 + index, 50 - index)) for index in range(24)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(every_call, maps, [None] * 24)) == [every_call(x, 1) for x in maps]


SETUP = """
import os, sys
import numpy as np
x = np.ones((1, 3, 4000, 4000), np.float32)

def pool(**options):
    import sppool
    assert sppool.spp(x, **options).all()

def started_by(call):
    before = len(os.listdir("/proc/self/task"))
    call()
    return len(os.listdir("/proc/self/task")) - before

def use_torch():
    import torch
    torch.set_num_threads(2)
    assert torch.ones(1 << 22).exp().all()

def in_child(*calls):
    if not (child := os.fork()):
        for call in calls:
            call()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def script(body, **environment):
    return run("-c", SETUP + textwrap.dedent(body), **environment).stdout.strip()


@linux_only
@needs_a_team
@pytest.mark.parametrize(
    ("body", "environment"),
    [
        ("x = x[..., :9, :9]", {}),
        ("", {"OMP_NUM_THREADS": "1"}),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}),
        ("import threadpoolctl; threadpoolctl.threadpool_limits(1)", {}),
        ("sppool._core.cpu_quota = lambda: 1", {}),
        ("import functools; pool = functools.partial(pool, threads=1)", {}),
    ],
    ids=["small input", "OMP_NUM_THREADS", "affinity", "threadpoolctl", "quota", "threads"],
)
def test_what_keeps_a_call_on_one_thread(body, environment):
    assert script(f"import sppool\n{body}\nprint(started_by(pool))", **environment) == "0"


@linux_only
@needs_a_team
def test_three_huge_planes_get_a_team_even_after_a_fork():
    assert (
        script(
            "report = lambda: print(started_by(pool) > 0, flush=True); report(); in_child(report)"
        )
        == "True\nTrue"
    )


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "max 100000"}, NO_QUOTA),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "800000 100000"}, 1),
        ("1:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, NO_QUOTA),
    ],
)
def test_cgroup_quotas(tmp_path, groups, files, cpus):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(str(tmp_path)) == cpus


FORKS = {
    "parent pooled": "pool(); in_child(pool); pool()",
    "grandchild": "pool(); in_child(pool, lambda: in_child(pool), pool)",
    "another thread pooled": """
        import threading
        thread = threading.Thread(target=pool); thread.start(); thread.join()
        in_child(pool)""",
    "multiprocessing": """
        import multiprocessing
        def work(_): pool()
        pool()
        with multiprocessing.get_context("fork").Pool(2) as workers:
            workers.map(work, range(4))""",
    "only torch ran": "use_torch(); in_child(pool, lambda: in_child(pool))",
    "torch ran, we were idle": "import sppool; use_torch(); in_child(pool)",
    "child uses torch": "import torch; pool(); in_child(use_torch, pool)",
    "child imports torch": "pool(); in_child(use_torch, pool)",
    "torch DataLoader": """
        import torch
        use_torch(); pool()
        def collate(batch): return pool(threads=2) or len(batch)
        loader = torch.utils.data.DataLoader(
            range(4), num_workers=2, collate_fn=collate, multiprocessing_context="fork")
        assert sum(loader) == 4""",
}


@linux_only
@pytest.mark.parametrize("name", FORKS)
def test_no_forked_child_hangs(name):
    if "torch" in name:
        pytest.importorskip("torch")
    assert script(textwrap.dedent(FORKS[name]) + "\nprint('done')") == "done"


@linux_only
@pytest.mark.parametrize("threads", [1, None])
@pytest.mark.parametrize(
    "call",
    [
        "spp(endless((1, 1, 1 << 32, 4096)), threads=threads)",
        "spp(endless((1, 1, 1 << 32, 4096)), 64, threads=threads)",
        "spp(endless((1 << 12, 64, 1 << 14, 4096)), threads=threads)",
        "spp_regions(endless((1, 64, 1 << 24, 4096)), [[0, 0, 4e3, 1e7]] * 99, threads=threads)",
    ],
)
def test_ctrl_c_stops_a_call_of_many_minutes(call, threads):
    body = f"""
        import signal, threading
        from sppool import spp, spp_regions
        threads, endless = {threads}, lambda shape: np.broadcast_to(np.ones(4096, "f4"), shape)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            {call}
        except KeyboardInterrupt:
            pool()
            print("stopped")
    """
    assert script(body) == "stopped"

import concurrent.futures
import http.client
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import awkward
import numpy as np
import pytest
from processes import ENVIRONMENT, linux_only, run

import sppool
from sppool._native import hook
from sppool._native.host import NO_QUOTA, cpu_quota

needs_a_team = pytest.mark.skipif(sppool.info()["threads"] < 2, reason="needs two CPUs")
needs_openmp = pytest.mark.skipif(not sppool.info()["openmp"], reason="needs OpenMP")
LAST_CPU = max(os.sched_getaffinity(0)) if sys.platform == "linux" else 0


def every_call(x, threads):
    results = []
    boxes = awkward.random_boxes(np.random.default_rng(0), 100, x.shape)
    for reduce in "max", "mean":
        options = {"reduce": reduce, "threads": threads}
        y = sppool.spp(x, **options)
        results += [y, sppool.spp([x, x[..., 1:]], **options), sppool.spp_backward(x, y, **options)]
        results.append(sppool.spp_regions(x, boxes, scale=1, **options))
    return [result.tobytes() for result in results]


@pytest.mark.parametrize("disguise", ["clean", "channels last"])
@pytest.mark.parametrize("shape", [(1, 3, 600, 700), (1, 500, 38, 50), (40, 67, 13, 13)])
def test_threads_never_change_a_bit(shape, disguise):
    x = awkward.DISGUISES[disguise](np.random.default_rng(0).standard_normal(shape))
    assert every_call(x, None) == every_call(x, 1) == every_call(x, 10**30)


@needs_a_team
def test_an_explicit_thread_count_gets_its_team():
    x = np.ones((8, 3, 1000, 1000), np.float32)
    with hook.forced() as report:
        for _ in range(20):
            sppool.spp(x, threads=2)
    assert sum(run.team == 2 for run in report.runs) >= 20


@needs_a_team
def test_flipped_frames_keep_a_team_busy():
    """Were a round to begin just one task, a single member would do all the work."""
    frames = np.broadcast_to(np.ones((1080, 1920, 3), np.uint8), (40, 1080, 1920, 3))[:, :, ::-1]
    with hook.forced() as report:
        sppool.spp(frames, layout="NHWC", threads=2)
    assert report.runs[0].team == 2
    assert report.runs[0].largest_task <= report.runs[0].work / 8


@linux_only
def test_info_obeys_the_limit_on_threads():
    assert "threads: 1\n" in run("-m", "sppool", "info", OMP_THREAD_LIMIT="1").stdout


@linux_only
@pytest.mark.capped
@pytest.mark.parametrize(
    ("megabytes", "environment"),
    [
        *[(megabytes, {}) for megabytes in (2, 4, 9, 10, 12, 20)],
        (200, {"OMP_STACKSIZE": "512M"}),
        (200, {"OMP_STACKSIZE": " 1 g "}),
        (200, {"GOMP_STACKSIZE": "524288"}),
    ],
)
def test_a_team_that_cannot_start_does_not_end_the_process(megabytes, environment):
    body = f"""
        import resource, sppool
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + ({megabytes} << 20), -1))
        pool(threads=2)
        print("done")
    """
    assert script(body, **environment) == "done"


def test_flushed_denormals_do_not_depend_on_the_team():
    torch = pytest.importorskip("torch")
    x = np.full((64, 16, 50, 50), 1e-40, np.float32)
    with hook.forced(team_size=7):
        assert sppool.spp(x, reduce="mean").all()  # the members start before the change
        torch.set_flush_denormal(True)
        try:
            flushed = sppool.spp(x, reduce="mean")
        finally:
            torch.set_flush_denormal(False)
        assert not flushed.any()
        assert sppool.spp(x, reduce="mean").all()


def test_python_threads_need_no_gil():
    script = "import sys, sppool; print(sys._is_gil_enabled())"
    assert run("-c", script).stdout.strip() == str(not sysconfig.get_config_var("Py_GIL_DISABLED"))


def test_many_python_threads_at_once():
    rng = np.random.default_rng(0)
    maps = [rng.standard_normal((2, 40, 10 + index, 50 - index)) for index in range(24)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(every_call, maps, [None] * 24)) == [every_call(x, 1) for x in maps]


def test_the_cache_may_be_cleared_under_other_threads():
    """Without the GIL, a borrowed reference to an entry crashes here."""
    body = """
        import concurrent.futures, sppool
        from sppool._native import calls
        def work(seed):
            for call in range(5000):
                assert sppool.spp(x[..., : 4 + call % 3, :9]).all()
                if call % 8 == seed:
                    calls.forget()
        with concurrent.futures.ThreadPoolExecutor(8) as threads:
            print(len(list(threads.map(work, range(8)))))
    """
    assert script(body) == "8"


SETUP = """
import os, sys
import numpy as np
x = np.ones((1, 3, 4000, 4000), np.float32)

def pool(**options):
    import sppool
    assert sppool.spp(x, **options).all()

def team_of(call):
    from sppool._native import hook
    with hook.forced(resting=False) as report:
        call()
    return max(run.team for run in report.runs)

def use_torch():
    import torch
    torch.set_num_threads(2)
    assert torch.ones(1 << 22).exp().all()

def in_child(*calls, fork=None):
    if not (child := (fork or os.fork)()):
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
        ("", {"OMP_THREAD_LIMIT": "1"}),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}),
        (f"os.sched_setaffinity(0, [{LAST_CPU}])", {"OMP_PROC_BIND": "true"}),
        pytest.param(
            "import threadpoolctl; threadpoolctl.threadpool_limits(1)", {}, marks=needs_openmp
        ),
        ("sppool._native.threads.cpu_quota = lambda: 1", {}),
        ("import functools; pool = functools.partial(pool, threads=1)", {}),
    ],
)
def test_what_keeps_a_call_on_one_thread(body, environment):
    assert script(f"import sppool\n{body}\nprint(team_of(pool))", **environment) == "1"


@linux_only
@needs_a_team
def test_three_huge_planes_get_a_team_even_after_a_fork():
    assert (
        script("report = lambda: print(team_of(pool) > 1, flush=True); report(); in_child(report)")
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
    "fork from C": "import ctypes; pool(); in_child(pool, fork=ctypes.PyDLL(None).fork); pool()",
    "fork from C, child uses torch": """
        import ctypes, torch
        pool(); in_child(use_torch, pool, fork=ctypes.PyDLL(None).fork)""",
    "another thread is pooling": """
        import threading
        from sppool._native import hook
        x, going = x[..., :600, :600], True
        def work():
            while going: pool()
        with hook.forced(team_size=16):
            thread = threading.Thread(target=work); thread.start()
            for _ in range(300): in_child(pool)
            going = False; thread.join()""",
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
@needs_a_team
def test_a_worker_that_imports_after_the_fork_gets_a_team():
    assert script("in_child(lambda: print(team_of(lambda: pool(threads=2)), flush=True))") == "2"


def find_program(name):
    path = shutil.which(name, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if not path and not os.environ.get("SPPOOL_NO_SKIPS"):
        pytest.skip(f"needs {name}")
    return path


@linux_only
@needs_a_team
@needs_openmp
@pytest.mark.slow
def test_a_runtime_too_old_to_dismiss_its_team(tmp_path):
    """A copy of libgomp under another name, and without the call, stands in for an old one."""
    runtime = run("-c", "import sppool; print(open('/proc/self/maps').read())").stdout.split()
    old = Path(next(word for word in runtime if "libgomp" in word)).read_bytes()
    old = old.replace(b"libgomp.so", b"libgold.so").replace(b"omp_pause_", b"omp_sleep_")
    (tmp_path / "libgold.so").write_bytes(old)
    body = f"""
        import ctypes
        ctypes.CDLL({str(tmp_path / "libgold.so")!r}, ctypes.RTLD_GLOBAL)
        pool(); in_child(pool); pool()
        print("done")
    """
    assert script(body) == "done"


@linux_only
@pytest.mark.slow
def test_a_preforking_uwsgi(tmp_path):
    application = """
        pool()
        def application(environment, respond):
            pool()
            respond("200 OK", [])
            return [b"pooled"]
    """
    (tmp_path / "app.py").write_text(SETUP + textwrap.dedent(application))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--master", "--processes", "2", "--die-on-term", "--worker-reload-mercy", "1"]
        options += ["--http-socket", f"fd://{listener.fileno()}", "--virtualenv", sys.prefix]
        command = [find_program("uwsgi"), *options, "--wsgi-file", tmp_path / "app.py"]
        with subprocess.Popen(command, env=ENVIRONMENT, pass_fds=[listener.fileno()]) as server:
            try:
                for _ in range(6):
                    connection = http.client.HTTPConnection(*listener.getsockname(), timeout=30)
                    connection.request("GET", "/")
                    assert connection.getresponse().read() == b"pooled"
            finally:
                server.terminate()


@linux_only
@pytest.mark.parametrize("threads", [1, None])
@pytest.mark.parametrize(
    "call",
    [
        "spp(endless((1, 1, 1 << 30, 4096)), threads=threads)",
        "spp(endless((1, 1, 1 << 30, 4096)), [(512, 8)], threads=threads)",
        "spp(endless((1, 1, 1 << 30, 4096)), [(50_000, 100)], threads=threads)",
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


@linux_only
def test_ctrl_c_is_seen_between_small_samples():
    body = """
        import signal, threading, time, sppool
        count = 2_000_000
        x, out = np.broadcast_to(np.ones(8, "f4"), (count, 1, 8, 8)), np.zeros((count, 1), "f4")
        def interrupt_once_begun():
            while not out[0]: time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt_once_begun).start()
        try:
            sppool.spp(x, 1, sizes=np.full((count, 2), 7), out=out)
        except KeyboardInterrupt:
            print(out[-1])
    """
    assert script(body) == "[0.]"

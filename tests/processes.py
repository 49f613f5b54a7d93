"""For tests that need a process of their own."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

ENVIRONMENT = dict(os.environ)  # before a Dask cluster sets OMP_NUM_THREADS in it

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process controls")


def run(*words, check=True, timeout=60, python=sys.executable, **environment):
    """Run Python. At the time-out, kill it and all that it forked."""
    with subprocess.Popen(
        [python, *(textwrap.dedent(str(word)) for word in words)],
        env=ENVIRONMENT | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert not check or process.returncode == 0, stdout + stderr
    return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

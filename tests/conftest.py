import importlib
import os

import pytest
from hypothesis import HealthCheck, settings

import sppool
from sppool._native import hook

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("SPPOOL_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

os.environ["SCIPY_ARRAY_API"] = "1"  # or scikit-learn skips one of its checks

if os.environ.get("SPPOOL_NO_SKIPS"):
    # A missing optional package must fail here, not skip.
    pytest.importorskip = importlib.import_module

BEST_ISA = sppool.info()["isa"]


@pytest.fixture(params=hook.ISAS[: hook.ISAS.index(BEST_ISA) + 1])
def isa(request):
    """Runs the test on every instruction set that this CPU has."""
    hook.cap_isa(request.param)
    yield request.param
    hook.cap_isa(BEST_ISA)


@pytest.fixture
def jit_trace(monkeypatch):
    """`torch.jit.trace`, which users of older PyTorch have. In 2.16 it is private."""
    jit = pytest.importorskip("torch.jit")
    monkeypatch.setattr(jit, "trace", jit._trace.trace, raising=False)
    return jit.trace

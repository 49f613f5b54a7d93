import importlib
import os

import pytest
from hypothesis import HealthCheck, settings

from sppool import _core

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("SPPOOL_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

if os.environ.get("CI"):
    # A missing optional package must fail here, not skip.
    pytest.importorskip = importlib.import_module

BEST_ISA = _core.isa_name()


@pytest.fixture(params=_core.ISAS[: _core.ISAS.index(BEST_ISA) + 1])
def isa(request):
    """Runs the test on every instruction set that this CPU has."""
    _core.cap_isa(request.param)
    yield request.param
    _core.cap_isa(BEST_ISA)

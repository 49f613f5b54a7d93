"""The code in the manual and in docstrings runs."""

import doctest
import importlib
import re
from pathlib import Path

import pytest
from processes import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    f"{page.name}-{number}": block
    for page in PAGES
    for number, block in enumerate(
        re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)
    )
}


@pytest.mark.parametrize("name", BLOCKS)
def test_manual(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    for package in re.findall(r"\b(torch|dask|sklearn|matplotlib)\b", BLOCKS[name]):
        pytest.importorskip(package)
    assert "assert " in BLOCKS[name]
    exec(BLOCKS[name], {})


@pytest.mark.parametrize(
    "name", ["_spp", "_regions", "_backward", "_pyramid", "_geometry", "_feasibility", "torch"]
)
def test_docstrings(name):
    if name == "torch":
        pytest.importorskip(name)
    results = doctest.testmod(importlib.import_module(f"sppool.{name}"))
    assert results.attempted
    assert not results.failed


def test_importing_loads_only_numpy_and_the_standard_library():
    script = """
        import sys, numpy
        before = set(sys.modules)
        import sppool
        loaded = {name.split(".")[0] for name in set(sys.modules) - before}
        print(*(name for name in loaded - sys.stdlib_module_names if "cython" not in name))
    """
    assert run("-c", script).stdout.split() == ["sppool"]

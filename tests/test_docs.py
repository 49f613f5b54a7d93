"""The code in the manual and in docstrings runs."""

import doctest
import graphlib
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


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * ("from_pretrained" in block))
        for name, block in BLOCKS.items()
    ],
)
def test_manual(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    for package in re.findall(
        r"\b(torch|dask|sklearn|matplotlib|skimage|onnxruntime|transformers|zarr)\b", BLOCKS[name]
    ):
        pytest.importorskip(package)
    assert "assert " in BLOCKS[name]
    exec(BLOCKS[name], {})


@pytest.mark.parametrize(
    "name",
    [
        "_calls.spp",
        "_calls.regions",
        "_calls.backward",
        "_calls.vectors",
        "_geometry",
        "_feasibility",
        "torch",
        "sklearn",
    ],
)
def test_docstrings(name):
    if not name.startswith("_"):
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


def test_no_module_imports_itself_by_way_of_others():
    package = ROOT / "src/sppool"
    files = {}
    for path in [*package.rglob("*.py"), *package.rglob("*.pyx"), *package.rglob("*.px[di]")]:
        module = path.parent if path.suffix == ".pxi" else path.with_suffix("")
        parts = module.relative_to(package.parent).parts
        files.setdefault(".".join(parts).removesuffix(".__init__"), []).append(path)
    uses = {module: set() for module in files}
    for module, paths in files.items():
        text = "".join(path.read_text("utf-8") for path in paths)
        uses[module] |= {"sppool"} if re.search(r"^import sppool$", text, re.M) else set()
        for source, names in re.findall(r"^ *from (sppool\S*) c?import (.*)", text, re.M):
            for name in re.findall(r"\w+", names) or [""]:
                uses[module].add(f"{source}.{name}" if f"{source}.{name}" in files else source)
    assert len(list(graphlib.TopologicalSorter(uses).static_order())) == len(files)

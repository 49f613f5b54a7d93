import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import linux_only, run

import sppool
from sppool._cli import main

X = np.random.default_rng(0).random((2, 3, 9, 8), np.float32)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["sppool", *words])
        main()
        return capsys.readouterr().out

    return call


def test_the_built_in_sample(cli):
    lines = run("-m", "sppool", "pool").stdout.splitlines()
    assert lines[:2] == [
        "sample 1: float32 (1, 8, 13, 13)",
        "  4x4 bins: kernel 4x4, stride 4x4, padding 2x2",
    ]
    assert lines[-1] == "output: float32 (3, 168)"
    assert cli("pool", "--layout", "HWC", "--scheme", "adaptive").endswith("(3, 168)\n")


def test_files_of_different_sizes_become_one_array(cli):
    other = np.asfortranarray(X[0, :, :5], ">f4")
    np.save("other.npy", other)
    assert cli("pool", "x.npy", "-o", "y.npy", "other.npy").endswith("y.npy: float32 (3, 63)\n")
    assert np.array_equal(np.load("y.npy"), sppool.spp([X, other]))


def test_every_option(cli):
    options = {"reduce": "mean", "scheme": "adaptive", "layout": "NHWC", "order": "bin"}
    np.save("sizes.npy", sizes := [(3, 9), (2, 4), (1, 1), (3, 3)])
    flags = [f"--{name}={value}" for name, value in options.items()]
    cli("pool", "x.npy", "x.npy", "-o", "y.npy", "--sizes", "sizes.npy", "--threads", "1", *flags)
    assert np.array_equal(np.load("y.npy"), sppool.spp([X, X], sizes=sizes, **options))


@pytest.mark.parametrize(
    ("words", "levels"),
    [
        *[([text], (4, 2, 1)) for text in ("4,2,1", "4, 2, 1", "4 2 1", "(4, 2, 1)", "[4,2,1,]")],
        (["4,", "2,", "1"], (4, 2, 1)),
        (["4", "2", "1"], (4, 2, 1)),
        *[([text], [(2, 3), 1]) for text in ("2x3,1", "2 × 3, 1", "2X3,1x1")],
    ],
)
def test_levels_as_people_type_them(cli, words, levels):
    cli("pool", "x.npy", "--levels", *words, "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), sppool.spp(X, levels))


def test_a_nested_level_is_not_taken_for_two(cli, capsys):
    with pytest.raises(SystemExit):
        cli("pool", "--levels", "[(2, 3)]")
    assert "2x3" in capsys.readouterr().err


DAMAGE = {
    "missing": lambda path: None,
    "empty": lambda path: path.touch(),
    "folder": lambda path: path.mkdir(),
    "truncated": lambda path: path.write_bytes(Path("x.npy").read_bytes()[:-4]),
    "header": lambda path: path.write_bytes(Path("x.npy").read_bytes().replace(b"}", b"(", 1)),
    "pickle": lambda path: path.write_bytes(pickle.dumps(X)),
    "objects": lambda path: np.save(path, X.astype(object)),
    "complex": lambda path: np.save(path, X.astype(complex)),
    "channels": lambda path: np.save(path, X[:, :2]),
    "dtype": lambda path: np.save(path, X.astype(float)),
    "rank": lambda path: np.save(path, X[0, 0]),
    "small": lambda path: np.save(path, X[..., :2]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_is_named_and_the_old_output_stays(cli, damage):
    DAMAGE[damage](Path("bad.npy"))
    Path("y.npy").write_text("old")
    with pytest.raises(SystemExit, match=r"^sppool: bad\.npy: [^\n]+$"):
        cli("pool", "x.npy", "bad.npy", "-o", "y.npy")
    assert Path("y.npy").read_text() == "old"


@linux_only
def test_a_full_disk_leaves_the_old_output(cli):
    Path("y.npy").write_text("old")
    script = """
        import resource, runpy
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
        runpy.run_module("sppool")
    """
    result = run("-c", script, "pool", "x.npy", "-o", "y.npy", check=False)
    assert (result.returncode, result.stderr) == (1, "sppool: y.npy: File too large\n")
    assert Path("y.npy").read_text() == "old"
    assert sorted(os.listdir()) == ["x.npy", "y.npy"]


@linux_only
def test_the_output_keeps_its_link_and_mode(cli):
    Path("real.npy").touch(0o600)
    Path("y.npy").symlink_to("real.npy")
    cli("pool", "x.npy", "-o", "y.npy")
    assert np.load("real.npy").shape == (2, 63)
    assert Path("real.npy").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "words",
    [
        "",
        "pool --levels 0",
        "pool --levels a",
        "pool --layout X",
        "solve 0 4",
        "pool -o new/",
        "pool x.npy -o x.npy",
    ],
)
def test_a_mistake_is_one_line(cli, words):
    result = run("-m", "sppool", *words.split(), check=False)
    assert result.returncode != 0
    assert result.stderr.startswith("sppool: ")
    assert result.stderr.count("\n") == 1


def test_solve_makes_the_solver_s_case(cli):
    def rows(*words):
        return {line.split()[0]: line for line in cli("solve", *words).splitlines()}

    assert " ".join(rows("5", "4")["solver"].split()) == "solver 2 1 0 0:2 1:3 2:4 3:5 ok"
    assert "padding 2 is more than half of kernel 2" in rows("5", "4")["caffe"]
    assert "6 bins, not 4" in rows("7", "4")["paper"]
    assert "fewer cells" in rows("3", "4")["solver"]


def test_info_and_the_cap_on_the_instruction_set():
    assert "isa: baseline\n" in run("-m", "sppool", "info", SPPOOL_ISA="baseline").stdout
    assert run("-m", "sppool", "info", SPPOOL_ISA="sse", check=False).stderr.startswith(
        "sppool: SPPOOL_ISA"
    )

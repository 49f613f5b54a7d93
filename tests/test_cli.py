import io
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from processes import ENVIRONMENT, linux_only, run

import sppool
from sppool._cli import main

X = np.random.default_rng(0).random((2, 3, 9, 8), np.float32)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "getsignal", lambda number: signal.SIG_IGN)  # pytest keeps its own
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
        *[([text], [(2, 3), 1]) for text in ("2x3,1", "2 × 3, 1", "2X3,1x1")],
    ],
)
def test_levels_as_people_type_them(cli, words, levels):
    cli("pool", "x.npy", "--levels", *words, "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), sppool.spp(X, levels))


@pytest.mark.parametrize("words", ["--levels 4, 2, 1", "--levels 4 2 1", "--levels=4 ,2"])
def test_levels_that_the_shell_has_split(cli, words):
    with pytest.raises(SystemExit, match=r"2.?: No such file"):
        cli("pool", "x.npy", *words.split())


def test_a_nested_level_is_not_taken_for_two(cli, capsys):
    with pytest.raises(SystemExit):
        cli("pool", "--levels", "[(2, 3)]")
    assert "2x3" in capsys.readouterr().err


DAMAGE = {
    "missing": lambda path: None,
    "empty": lambda path: path.touch(),
    "folder": lambda path: path.mkdir(),
    "truncated": lambda path: path.write_bytes(Path("x.npy").read_bytes()[:-4]),
    "two arrays": lambda path: path.write_bytes(Path("x.npy").read_bytes() * 2),
    "header": lambda path: path.write_bytes(Path("x.npy").read_bytes().replace(b"}", b"(", 1)),
    "pickle": lambda path: path.write_bytes(pickle.dumps(X)),
    "objects": lambda path: np.save(path, X.astype(object)),
    "complex": lambda path: np.save(path, X.astype(complex)),
    "channels": lambda path: np.save(path, X[:, :2]),
    "dtype": lambda path: np.save(path, X.astype(float)),
    "rank": lambda path: np.save(path, X[0, 0]),
    "no cells": lambda path: np.save(path, X[..., :0]),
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
        "pool . -o x.npy",
        "pool x.npy --names x.npy",
        "pool x.npy -o y.npy --names y.npy",
        "pool @missing.txt",
        "pool @x.npy",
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
    assert "fewer cells" in rows("3", "4")["paper"]
    assert rows("3", "4")["solver"].endswith("0:1 0:2 1:3 2:3  ok: cells repeat")


def test_info_and_the_cap_on_the_instruction_set():
    assert "isa: baseline\n" in run("-m", "sppool", "info", SPPOOL_ISA="baseline").stdout
    assert run("-m", "sppool", "info", SPPOOL_ISA="sse", check=False).stderr.startswith(
        "sppool: SPPOOL_ISA"
    )


@pytest.mark.parametrize("inputs", [[], ["empty"], ["@empty.txt"]])
def test_no_input_leaves_the_old_output(cli, inputs):
    Path("empty").mkdir(), Path("empty.txt").write_text("\n"), Path("y.npy").write_text("old")
    with pytest.raises(SystemExit, match=r"no input|no \.npy|lists nothing"):
        cli("pool", *inputs, "-o", "y.npy")
    assert Path("y.npy").read_text() == "old"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_folders_archives_and_names(cli, save):
    Path("maps").mkdir()
    for name, x in {"b.npy": X[0, :, :2], "a.npy": X[1], "._a.npy": X.astype(str)}.items():
        np.save(Path("maps", name), x)
    Path("maps", "notes.txt").touch()
    save("more.npz", z=X, y=np.asfortranarray(X[0]))
    lines = cli("pool", "maps", "more.npz", "-o", "y.npy", "--names", "names.txt").splitlines()
    assert lines == ["4 inputs: 3 channels of float32, from 2x8 to 9x8", "y.npy: float32 (5, 63)"]
    assert np.array_equal(np.load("y.npy"), sppool.spp([X[1], X[0, :, :2], X, X[0]]))
    names = [str(Path("maps", name)) for name in ("a.npy", "b.npy")] + ["more.npz:z"] * 2
    assert Path("names.txt").read_text().splitlines() == [*names, "more.npz:y"]


@pytest.mark.parametrize("ending", ["\n", "\r\n", " \r\n\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_list_as_editors_save_it(cli, encoding, ending):
    np.save("thé one.npy", X[0])
    lines = ["thé one.npy", "--levels", "2, 1", "x.npy", ""]
    Path("list.txt").write_bytes(ending.join(lines).encode(encoding))
    cli("pool", "@list.txt", "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), sppool.spp([X[0], X], (2, 1)))


@pytest.mark.parametrize("words", [["@list.txt"], ["x.npy", "-old.npy"]])
def test_a_name_that_looks_like_an_option(cli, words):
    Path("list.txt").write_text("x.npy\n-old.npy"), Path("ld.npy").write_text("kept")
    with pytest.raises(SystemExit, match=r"-old\.npy: No such file"):
        cli("pool", *words)
    np.save("-old.npy", X)
    assert cli("pool", *words).endswith("(4, 63)\n")
    assert Path("ld.npy").read_text() == "kept"


def test_quoted_paths_patterns_and_folders_of_archives(cli):
    Path("my maps").mkdir()
    np.save("my maps/a.npy", X), np.savez("my maps/b.npz", X[0])
    Path("list.txt").write_text('"my maps/a.npy"\n"my maps/b.npz"')
    for word in "@list.txt", "my maps", "my maps/*.np?":
        cli("pool", word, "-o", "y.npy")
        assert np.array_equal(np.load("y.npy"), sppool.spp([X, X[0]]))


@linux_only
def test_a_name_with_a_line_break_is_not_listed(cli):
    np.save("a\nb.npy", X)
    with pytest.raises(SystemExit, match="line break"):
        cli("pool", "a\nb.npy", "--names", "names.txt")
    assert not Path("names.txt").exists()


@pytest.mark.skipif(sys.platform != "linux" or os.getuid() != 0, reason="needs root")
def test_the_output_keeps_its_owner(cli):
    Path("y.npy").touch(), os.chown("y.npy", 12, 34)
    cli("pool", "x.npy", "-o", "y.npy")
    assert (os.stat("y.npy").st_uid, os.stat("y.npy").st_gid) == (12, 34)


def piped(*words, **environment):
    command = [sys.executable, "-m", "sppool", "pool", *words]
    return subprocess.check_output(command, env=ENVIRONMENT | environment)


def test_standard_output_and_the_null_device(cli):
    assert np.array_equal(np.load(io.BytesIO(piped("x.npy", "-o", "-"))), sppool.spp(X))
    assert os.listdir() == ["x.npy"]
    assert b"NUMPY" not in piped("x.npy", "-o", "NUL" if os.name == "nt" else os.devnull)


def test_a_name_outside_the_encoding_of_a_pipe(cli):
    assert b"\\u732b.npy: float32" in piped("x.npy", "-o", "猫.npy", PYTHONIOENCODING="cp1252")


def test_advice_names_options_as_they_are_typed(cli):
    np.save("pictures.npy", np.ones((2, 30, 30, 3)))
    with pytest.raises(SystemExit, match="pass --layout NHWC if"):
        cli("pool", "pictures.npy")
    assert cli("pool", "pictures.npy", "--layout", "NHWC").endswith("(2, 63)\n")


def test_a_list_is_never_overwritten(cli):
    Path("list.txt").write_text("x.npy")
    with pytest.raises(SystemExit, match="also an input"):
        cli("pool", "@list.txt", "--names", "list.txt")


@linux_only
def test_standard_output_is_appended_to_and_gets_no_summary(cli):
    Path("log").write_text("earlier\n")
    words = [sys.executable, "-m", "sppool", "pool", "x.npy", "--names", "/dev/stdout"]
    with open("log", "a") as log:
        subprocess.run(words, env=ENVIRONMENT, stdout=log, check=True)
    assert Path("log").read_text() == "earlier\nx.npy\nx.npy\n"


def test_every_bad_file_is_named_before_any_is_pooled(cli, monkeypatch):
    for damage in "channels", "truncated":
        DAMAGE[damage](Path(f"{damage}.npy"))
    Path("broken.npz").write_text("PK")
    monkeypatch.delattr(sppool, "spp")
    with pytest.raises(SystemExit) as stopped:
        cli("pool", "x.npy", "channels.npy", "truncated.npy", "x.npy", "broken.npz")
    named = {line.split(": ")[1] for line in str(stopped.value).splitlines()}
    assert named == {"channels.npy", "truncated.npy", "broken.npz"}


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_batch_larger_than_one_piece(cli, order):
    x = np.random.default_rng(0).random((50, 3, 200, 200), np.float32)
    np.save("large.npy", np.asarray(x, order=order))
    np.save("sizes.npy", sizes := np.arange(100, 200).reshape(50, 2))
    cli("pool", "large.npy", "--sizes", "sizes.npy", "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), sppool.spp(x, sizes=sizes))
    np.savez("large.npz", np.asarray(x, order=order))
    cli("pool", "large.npz", "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), sppool.spp(x))


@linux_only
@pytest.mark.capped
def test_memory_does_not_grow_with_the_output(cli):
    np.save("many.npy", np.ones((400, 1, 4, 4), np.float32))
    script = """
        import resource, runpy, sppool._cli
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (48 << 20), -1))
        runpy.run_module("sppool")
    """
    run("-c", script, "pool", "many.npy", "--levels", "500", "--threads", "1", "-o", "y.npy")
    assert np.load("y.npy", "r")[-1].sum() == 250_000


@linux_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_terminated_run_leaves_no_file(cli, name):
    np.save("many.npy", np.ones((5000, 1, 4, 4), np.float32))
    words = ["-m", "sppool", "pool", "many.npy", "--levels", "500", "-o", "y.npy", "--names", "n"]
    number = getattr(signal, name)
    with subprocess.Popen(
        [sys.executable, *words],
        env=ENVIRONMENT,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while len(os.listdir()) < 4 and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(number)
    assert process.returncode == 128 + number
    assert sorted(os.listdir()) == ["many.npy", "x.npy"]


def test_progress_shows_only_on_a_terminal(cli, monkeypatch):
    for is_terminal in False, True:
        monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
        screen.isatty = lambda answer=is_terminal: answer
        cli("pool", "x.npy", "x.npy")
        assert ("pooling: 0 of 2" in screen.getvalue()) == is_terminal


@pytest.mark.slow
def test_a_hundred_thousand_files(cli):
    Path("maps").mkdir()
    np.save("one.npy", np.zeros((1, 3, 3), np.int32))
    start = Path("one.npy").read_bytes()[:-4]
    for number in range(100_000):
        Path("maps", f"{number:06}.npy").write_bytes(start + np.int32(number).tobytes())
    assert len(cli("pool", "maps", "--levels", "1", "-o", "y.npy").splitlines()) == 3
    assert np.array_equal(np.load("y.npy")[:, 0], np.arange(100_000))


def test_advice_on_a_layout_is_typed_as_here(cli):
    np.save("grey.npy", np.ones((9, 8)))
    with pytest.raises(SystemExit, match=r"try --layout HW or CL or NL$"):
        cli("pool", "grey.npy")

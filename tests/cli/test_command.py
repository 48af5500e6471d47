"""Behavior shared by all subcommands: messages, path validation, start-up and limits."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from lowrank_sdp.cli import main
from lowrank_sdp.cli.command import SUBCOMMANDS

SINGLE_FILE_SUBCOMMANDS = [name for name in SUBCOMMANDS if name != "query"]


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_help_contains_example(capsys, name):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"    lowrank-sdp {name} " in capsys.readouterr().out


@pytest.mark.parametrize(
    "command", ["", "cut x", "--json", "maxcut", "maxcut x --tol low", "mvu x -z"]
)
def test_invalid_argument_gives_one_line_error(refusal, command):
    assert "--help" in refusal(command)


@pytest.mark.parametrize("name", SINGLE_FILE_SUBCOMMANDS)
def test_invalid_file_gives_one_line_error(refusal, rng, name):
    Path("empty.csv").touch()
    Path("noise.npy").write_bytes(noise := rng.bytes(500))
    Path("noise.csv").write_bytes(noise)
    Path("words.csv").write_text("nothing\n")
    np.save("text.npy", [["a"], ["b"]])
    np.save("nan.npy", np.full((6, 6, 6), np.nan))
    np.save("none.npy", np.zeros((0, 3)))
    for file in ["missing", ".", *os.listdir()]:
        refusal(f"{name} {file}")


def test_output_path_is_validated_before_reading(refusal):
    for name in ("in.csv", "anchors.csv", "start.npz"):
        Path(name).write_text("unreadable")
    os.symlink("in.csv", "soft.csv")
    os.link("anchors.csv", "hard.csv")
    os.symlink("new.csv", "dangling.csv")
    os.mkdir("folder.csv")
    localize = "localize in.csv --anchors anchors.csv"
    for command, cause in [
        (f"{localize} -o ./in.csv", "an input"),
        (f"{localize} -o missing/../in.csv", "an input"),
        (f"{localize} -o soft.csv", "an input"),
        (f"{localize} --edges hard.csv", "an input"),
        ("solve in.csv --warm-start start.npz -o start.npz", "an input"),
        (f"{localize} -o new.csv --edges dangling.csv", "two outputs"),
        (f"{localize} -o missing/out.csv", "folder does not exist"),
        (f"{localize} -o folder.csv", "not a regular file"),
        (f"{localize} -o out.xlsx", "ends in .csv"),
        (f"{localize} --figure map.doc", ".png"),
    ]:
        assert cause in refusal(command)
    assert Path("in.csv").read_text() == Path("anchors.csv").read_text() == "unreadable"


@pytest.mark.parametrize("extension", [".mat", ".json", ".h5", ".npz.gz", ".png"])
@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_mismatched_output_extension_is_rejected_before_reading(refusal, name, extension):
    Path("in.csv").write_bytes(bytes(10))
    inputs = "in.csv in.csv" if name == "query" else "in.csv"
    assert f"Cannot write out{extension}" in refusal(f"{name} {inputs} -o out{extension}")


def test_warning_does_not_corrupt_json_output(run):
    Path("in.csv").write_text("from,to,weight\na,b,1\nb,c,2\nTotal,,3\n")
    assert run("maxcut in.csv", warning="warning: in.csv, line 4 ('Total')")["cut"] == 3


def run_python(code, *arguments, **settings):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=120, **settings)


def test_help_and_solve_import_no_unneeded_library():
    Path("in.dat-s").write_text("1\n1\n1\n1\n0 1 1 1 1\n1 1 1 1 1\n")
    code = """if True:
        import contextlib, sys
        from lowrank_sdp.cli import main
        with contextlib.suppress(SystemExit):
            main(["--help"])
        assert "numpy" not in sys.modules
        assert main(["solve", "in.dat-s"]) == 0
        heavy = {"pandas", "sklearn", "matplotlib", "cvxpy", "pyarrow", "lowrank_sdp.apps"}
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
    """
    assert run_python(code).stderr == ""


def test_closed_pipe_is_silent_and_output_is_saved():
    Path("in.dat-s").write_text("1\n1\n1\n1\n0 1 1 1 1\n1 1 1 1 1\n")
    read_end, write_end = os.pipe()
    os.close(read_end)
    code = "from lowrank_sdp.cli import console; console()"
    process = run_python(code, "solve", "in.dat-s", "-o", "out.npz", stdout=write_end)
    os.close(write_end)
    assert (process.returncode, process.stderr, Path("out.npz").exists()) == (141, "", True)


def write_npy_header(path, shape):
    """Write a .npy header without data."""
    with open(path, "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)


@pytest.mark.skipif(sys.platform != "linux", reason="the resource limits require Linux")
def test_oversized_input_is_rejected_within_resource_limits(rng):
    Path("bomb.gz").write_bytes(gzip.compress(b"1,2\n" * 2**22) * 1000)
    Path("wide.csv").write_text(("1," * 100_001 + "1\n") * 2)
    Path("nodes.txt").write_text(f"{10**12} 1\n1 {10**12} 1\n")
    with open("huge.csv", "wb") as file:
        file.truncate(2**40)
    write_npy_header("claims.npy", (10**6, 10**6))
    write_npy_header("huge.npy", (10**6, 10**5))
    os.truncate("huge.npy", 2**40)
    write_npy_header("overflows.npy", (10**12, 10**12))
    np.save("groups.npy", np.c_[np.arange(1001), rng.random((1001, 3))])
    np.save("points.npy", rng.random((3001, 3)))
    np.save("rows.npy", rng.random((5001, 8)))
    cases = {
        "mvu bomb.gz": "200 times",
        "solve bomb.gz": "200 times",
        "mvu wide.csv": "100,000 columns",
        "maxcut nodes.txt": "GB of memory",
        "complete huge.csv": "GB of memory",
        "align huge.npy": "GB of memory",
        "sketch claims.npy": "truncated",
        "microscopy overflows.npy": "truncated",
        "fair-pca groups.npy --group 1": "groups",
        "mvu points.npy --method exact": "at most 3",
        "align rows.npy --method synchronization": "too many",
    }
    code = """if True:
        import resource, sys, time
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
        from lowrank_sdp.cli import main
        for command in sys.argv[1:]:
            used = round(time.process_time())
            resource.setrlimit(resource.RLIMIT_CPU, (used + 20, resource.RLIM_INFINITY))
            assert main(command.split()) == 2
    """
    threads = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    lines = run_python(code, *cases, env=os.environ | threads).stderr.splitlines()
    os.remove("huge.csv")
    os.remove("huge.npy")
    for cause, line in zip(cases.values(), lines, strict=True):
        assert cause in line


def test_keep_empty_rows_option_preserves_row_indices(run):
    Path("in.csv").write_text("a,b\n1.5,2.5\n,\n3.5,1.5\n0.5,7.5\n")
    assert run("sketch in.csv", warning="line 3 as empty")["rows"] == 3
    assert run("sketch in.csv --no-keep-empty-rows")["rows"] == 3
    assert main(["complete", "in.csv", "--keep-empty-rows", "-o", "out.npy"]) == 0
    assert np.load("out.npy")[[0, 2]].tolist() == [[1.5, 2.5], [3.5, 1.5]]

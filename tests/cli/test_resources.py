"""Streams as outputs, signals, and a machine that runs out of something."""

import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest

import rerm
from rerm import Ball, InputError, LinearModel
from rerm.errors import ResourceError
from rerm.runtime.parallel import in_processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc and signals")

CERTIFY = "certify model.json data.csv --radius 0.1 --p 2"
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(rerm.__file__).parents[1])}


def python(code):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], env=ENVIRONMENT, text=True, **pipes)


def test_rows_on_standard_output_are_added_to_a_log(shell):
    shell.run(f"{CERTIFY} --rows rows.csv")
    shell.write("log.txt", "earlier\n")
    with open("log.txt", "ab") as log:
        command = [sys.executable, "-m", "rerm", *CERTIFY.split(), "--rows", "/dev/stdout"]
        done = subprocess.run(command, stdout=log, stderr=subprocess.PIPE, env=ENVIRONMENT)
    assert (done.returncode, b"clean accuracy" in done.stderr) == (0, True)
    assert Path("log.txt").read_bytes() == b"earlier\n" + Path("rows.csv").read_bytes()


def test_a_full_standard_output_is_not_a_failed_check(shell):
    with open("/dev/full", "wb") as full:
        command = [sys.executable, "-m", "rerm", *CERTIFY.split()]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=ENVIRONMENT)
    assert done.returncode == 2
    assert done.stderr.endswith(b"cannot write the result: No space left on device.\n")


@pytest.mark.parametrize("mode", ["ab", "wb"])
@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd", "link"])
def test_saving_to_a_descriptor_keeps_what_is_written_before_and_after(shell, folder, mode):
    Path("link").symlink_to("/dev/fd")
    with open("log.txt", mode, buffering=0) as log:
        log.write(b"before")
        rerm.load_model("model.json").save(f"{folder}/{log.fileno()}")
        log.write(b"after")
    assert Path("log.txt").read_bytes() == b"before" + Path("model.json").read_bytes() + b"after"


def test_a_descriptor_that_is_not_ours_to_write_is_refused(shell):
    shell.write("kept.txt", "kept")
    with open("kept.txt") as kept:
        assert "cannot be written" in shell.error(f"{CERTIFY} --rows /dev/fd/{kept.fileno()}")
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=kept) as other:  # noqa: SIM117
            with pytest.raises(InputError, match="another process"):
                LinearModel([1.0]).save(f"/proc/{other.pid}/fd/1")
    assert Path("kept.txt").read_text() == "kept"


def test_sigterm_leaves_no_worker_and_no_draft(shell):
    before = set(Path().iterdir())
    code = """if True:
        import time
        from rerm.runtime.files import atomic_write
        from rerm.runtime.parallel import in_processes
        with in_processes(time.sleep, [0, 600], 3) as results, atomic_write("out"):
            print(next(results), flush=True)
            next(results)
    """
    with python(code) as parent:
        parent.stdout.readline()
        workers, drafts = psutil.Process(parent.pid).children(), set(Path().iterdir()) - before
        parent.terminate()
        try:
            parent.communicate(timeout=120)  # the pipes close once every worker has gone
        except subprocess.TimeoutExpired:
            for worker in workers:
                worker.kill()
            raise
    assert (len(workers) >= 3, len(drafts), parent.returncode) == (True, 1, -signal.SIGTERM)
    assert set(Path().iterdir()) == before


def test_a_killed_worker_is_named_as_the_cause():
    with (
        pytest.raises(ResourceError, match=r"worker process ended.*SIGKILL"),
        in_processes(signal.raise_signal, [signal.SIGKILL] * 2, 2) as results,
    ):
        list(results)


def test_a_full_temporary_folder_is_named_as_the_cause():
    code = """if True:
        import resource
        from rerm.errors import RermError
        from rerm.runtime.spool import Spool
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**24 + 4096,) * 2)
        spool = Spool()
        try:
            for size in [2**24] + [1000] * 9:
                spool.keep(bytes(size))
        except RermError as error:
            print(error)
    """
    output, errors = python(code).communicate()
    assert ("set TMPDIR" in output, errors) == (True, "")


def test_running_out_of_memory_in_an_archive_is_not_damage(shell, monkeypatch):
    np.savez("data.npz", X=[[0.5, 1.5]], y=["ok"])
    monkeypatch.setattr(np.lib.format, "read_array", lambda *_, **__: np.empty(2**58))
    error = shell.error("certify model.json data.npz --radius 0.1 --p 2")
    assert error.startswith("Error: out of memory. Unable to allocate")


@pytest.mark.parametrize(
    ("line", "name", "shape", "message"),
    [
        ("certify model.json {} --radius 1 --p 2", "X", (2**21, 2), "shape (2097152,)"),
        ("certify model.json {} --radius 1 --p 2", "X", (4, 2**20), "the model has 2"),
        ("claims model.json data.csv {} --radius 1 --p 2", "adversarial", (2**21, 2), "(4, 2)"),
        ("verify {}", "X", (2**21, 2), "has shape"),
        ("verify {}", "0/steps", (2**21, 2), "has shape"),
    ],
)
def test_shapes_are_compared_before_an_archive_is_unpacked(shell, line, name, shape, message):
    X, y = np.arange(8).reshape(4, 2) / 3, ["ok"] * 4
    rerm.certify_model(rerm.load_model("model.json"), X, y, Ball(1, 2)).save("proof.npz")
    with np.load("proof.npz") as proof:
        arrays = dict(proof) if "verify" in line else {"X": X, "y": y}
    np.savez_compressed("large.npz", **{**arrays, name: np.zeros(shape)})
    shell.error(line.format("large.npz"))  # so that imports are not measured
    tracemalloc.start()
    error = shell.error(line.format("large.npz"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert message in error
    assert peak < 2**23  # the array takes 2**25 bytes


def test_training_names_the_index_or_the_label_that_is_too_large(shell):
    shell.write("wide.svm", "0 1:1\n1 2:1 33554432:1\n1 2:3\n")
    error = shell.error("train wide.svm --radius 0.1 --p 2 -o out.json")
    assert "line 2: its last index makes a model of 33,554,432 features" in error
    shell.write("many.csv", "a,y\n" + "".join(f"{j / 7},{j % 1000}\n" for j in range(3000)))
    error = shell.error("train many.csv --label y --radius 0.1 --p 2 -o out.json")
    assert "1,000 different labels, and the limit is 500" in error

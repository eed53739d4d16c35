"""`rerm certify --report`, whose commands are run as a shell would read them."""

import hashlib
import os
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import rerm
from tests.report_page import Page

JOB = "certify model.json data.csv --label status --ignore id"


def run_as_typed(shell, command, code=0):
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"])
    program, *words = os.fsdecode(printed).split("\0")[:-1]
    assert program == "rerm"
    return shell.json(shlex.join(words), code)


def test_the_page_names_the_saved_file_and_its_commands_check_everything(shell):
    threat = "--radius 0.2 --p inf --scale a=2 --bounds -inf 5 --frozen b --moving-classes ok"
    result = shell.json(
        f"{JOB} {threat} --header --skip-lines 0 -o 'my proof.npz' --report out.html"
    )
    assert result["report_file"] == "out.html"
    page = Page("out.html")
    assert page.misses("flipped")[0][::2] == ("line 5", ["“a”: 0 → -0.4"])
    bare, full = page.commands()
    assert bare == "rerm verify 'my proof.npz'"
    assert run_as_typed(shell, bare)["valid"]
    assert run_as_typed(shell, full)["compared"] == ["model", "data", "threat"]
    digest = hashlib.sha256(Path("my proof.npz").read_bytes()).hexdigest()
    assert page.table("digests")["proof, “my proof.npz”"] == {"SHA-256": digest}

    shell.write("data.csv", Path("data.csv").read_text().replace("0.25", "0.26"))
    assert not run_as_typed(shell, full, 1)["valid"]


def test_with_no_saved_file_the_commands_make_one_and_overwrite_nothing(shell):
    shell.write("proof.npz", "precious")
    shell.write("t.py", "import rerm\nthreat = rerm.SupportSet(lambda c, x: x - 0.1 * c / abs(c))")
    shell.run(f"{JOB} --threat t.py --no-tight --no-progress --report out.html")
    page = Page("out.html")
    assert "lambda c, x: x - 0.1 * c / abs(c)" in page.text("threat")
    again, bare, full = (run_as_typed(shell, command) for command in page.commands())
    assert again["robust_accuracy"] == bare["robust_accuracy"] == full["robust_accuracy"] == 0.75
    assert Path("proof.npz").read_text() == "precious"


@pytest.mark.parametrize("name", ["-<b>$(false) 'x'", "a\n\u202e'7\udc80"])
def test_odd_file_names_stay_text_and_still_work(shell, name):
    shutil.copy("data.csv", f"{name}.csv")
    data, proof = shlex.quote(f"{name}.csv"), shlex.quote(f"{name}.npz")
    flags = f"--label status --ignore id --radius 0 -o {proof} --report out.html"
    shell.run(f"certify {flags} -- model.json {data}")
    page = Page("out.html")
    assert page.html.replace("\n", "").isprintable()
    assert all(run_as_typed(shell, command)["valid"] for command in page.commands())


def test_a_bad_path_is_refused_and_a_failed_gate_still_has_its_report(shell):
    assert "would overwrite an input" in shell.error(f"{JOB} --radius 0 --report data.csv")
    assert "cannot be written" in shell.error(f"{JOB} --radius 0 --report no/out.html")
    shell.run(f"{JOB} --radius 0 --min-robust-accuracy 1 --report out.html", 1)
    assert "3 of 4 rows" in Page("out.html").text("summary")


def test_it_says_so_if_the_saved_file_proves_less(shell, monkeypatch):
    def save_less(found, path, **_):
        save(replace(found, robust=found.robust & [False, True, True, True]), path)

    save = rerm.Certificate.save
    monkeypatch.setattr(rerm.Certificate, "save", save_less)
    shell.run(f"{JOB} --radius 0 -o proof.npz --report out.html")
    assert "no checkable proof for 1 row that this page" in Page("out.html").text("recheck")

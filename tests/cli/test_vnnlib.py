from pathlib import Path

import pytest

from tests.vnnlib import asserted, box, declared, save_network

SAT = "sat\n((X_0 1.0)\n (X_1 -0.5)\n (Y_0 5.0))\n"


@pytest.fixture(autouse=True)
def files(shell):
    save_network("net.onnx", [[3, -4]])
    for name, level in (("sat", 4), ("unsat", 6), ("tie", 5)):
        conditions = asserted(*box((0, 1), (-0.5, 0)), f"(> Y_0 {level})")
        shell.write(f"{name}.vnnlib", declared(2, 1) + conditions)


def test_the_result_is_printed_and_saved_in_vnn_comps_format(shell):
    assert shell.run("vnnlib net.onnx sat.vnnlib -o out.txt").stdout == SAT
    assert Path("out.txt").read_text() == SAT
    assert shell.run("vnnlib net.onnx unsat.vnnlib").stdout == "unsat\n"
    assert shell.run("vnnlib net.onnx sat.vnnlib --time-limit 0").stdout == "timeout\n"
    tie = shell.run("vnnlib net.onnx tie.vnnlib")
    assert tie.stdout == "unknown\n"
    assert "rounding error" in tie.stderr


def test_json_and_exit_codes(shell):
    found = shell.json("vnnlib net.onnx sat.vnnlib --require-unsat", 1)
    assert (found["status"], found["counterexample"], found["outputs"]) == ("sat", [1, -0.5], [5])
    assert not shell.json("vnnlib net.onnx tie.vnnlib --require-unsat", 1)["passed"]
    assert shell.json("vnnlib model.json sat.vnnlib --require-unsat")["status"] == "unsat"


def test_bad_input(shell):
    assert "would overwrite an input" in shell.error("vnnlib net.onnx sat.vnnlib -o sat.vnnlib")
    assert "Cannot read none.vnnlib" in shell.error("vnnlib net.onnx none.vnnlib")
    assert "Cannot load sat.vnnlib" in shell.error("vnnlib sat.vnnlib net.onnx")
    assert "Cannot read data.csv" in shell.error("vnnlib net.onnx data.csv")
    assert "--time-limit" in shell.error("vnnlib net.onnx sat.vnnlib --time-limit -1")

"""NPZ files of images and one-hot labels."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from tests.images import FIRST, LABELS, LAST, ONE_HOT, worst_margins, write_graph

THREAT = "--radius 0.02 --p inf"


def test_images_in_the_other_layout_are_certified_and_their_attacks_confirmed(shell):
    model = rerm.load_model(write_graph("model.onnx"))
    np.savez("last.npz", X=LAST, y=ONE_HOT)
    attacked = worst_margins(np.full(60, 0.02)) <= 0
    report = shell.json(f"certify model.onnx last.npz {THREAT} --rows rows.csv --output proof.npz")
    assert report["attacked"] == attacked.sum() > 0
    shell.run(f"verify proof.npz --model model.onnx --data last.npz {THREAT}")
    shell.run("radius model.onnx last.npz --p 2 --rows radii.csv")
    points = rerm.certify_model(model, LAST, LABELS, rerm.Ball(0.02, np.inf)).adversarial
    np.savez("claims.npz", adversarial=np.where(attacked[:, None, None, None], points, np.nan))
    assert shell.json(f"claims model.onnx last.npz claims.npz {THREAT}")["confirmed"] == sum(
        attacked
    )
    assert shell.json(f"claims model.onnx last.npz rows.csv {THREAT}")["confirmed"] == 12


def test_a_trained_model_knows_its_layout(shell):
    np.savez("last.npz", X=LAST, y=ONE_HOT)
    shell.run("train last.npz --radius 0.001 --p inf --output model.json")
    assert_array_equal(rerm.load_model("model.json").predict(FIRST), LABELS)


def test_faults_name_the_file(shell):
    write_graph("model.onnx")
    np.savez("turned.npz", X=FIRST.swapaxes(2, 3), y=LABELS)
    np.savez("soft.npz", X=FIRST, y=ONE_HOT / 2)
    assert "turned.npz: 'X' holds images" in shell.error(f"certify model.onnx turned.npz {THREAT}")
    assert "soft.npz: y has 3 columns" in shell.error(f"certify model.onnx soft.npz {THREAT}")


def test_a_threats_values_broadcast_to_the_files_own_layout(shell):
    write_graph("model.onnx")
    np.savez("last.npz", X=LAST, y=LABELS)
    shell.write("threat.py", "import rerm\nthreat = rerm.Ball(0.01, 'inf', scale=[[[1, 2, 4]]])\n")
    shell.run("certify model.onnx last.npz --threat threat.py --rows rows.csv")
    expected = worst_margins(np.repeat([0.01, 0.02, 0.04], 20))
    assert_allclose([*map(float, shell.columns("rows.csv")["lower"])], expected, atol=1e-4)


def test_flat_attacks_on_transposed_images_are_refused(shell):
    write_graph("model.onnx")
    np.savez("last.npz", X=LAST, y=LABELS)
    np.savetxt("flat.csv", LAST.reshape(12, -1), delimiter=",")
    assert "could be in X's order" in shell.error(f"claims model.onnx last.npz flat.csv {THREAT}")

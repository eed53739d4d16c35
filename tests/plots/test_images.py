"""Pictures of attacks on stacks of images."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rerm
from rerm import plots
from tests.images import FIRST, FLAT, FLAT_MODEL, LABELS, LAST, ONE_HOT, write_graph


def test_an_image_is_drawn_with_its_channels_last(tmp_path):
    network, threat = rerm.load_model(write_graph(tmp_path / "m.onnx")), rerm.Ball(0, np.inf)
    expected = (LAST[1] - LAST[1].min()) / np.ptp(LAST[1])
    for model, X in [(FLAT_MODEL, FIRST), (network, LAST), (network, FLAT)]:
        axes = plots.plot_attack(model, X, ONE_HOT, threat, row=1, shape=(4, 5, 3))
        assert_allclose(axes[0].images[0].get_array(), expected)
        assert axes[0].get_title() == f"Row 1, class {LABELS[1]}\npredicted {LABELS[1]}"
    with pytest.raises(rerm.InputError, match="not plain which axis"):
        plots.plot_attack(FLAT_MODEL, FIRST, LABELS, threat, row=1, shape=(5, 4, 3))

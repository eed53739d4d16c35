import pytest

from rerm import verify_property
from tests.vnnlib import asserted, declared, save_network


@pytest.fixture
def verify(tmp_path):
    """Verify some conditions on the ONNX network Y = W X + b, which is left as network.onnx."""

    def verify(W, *conditions, b=None, kind="float32", **options):
        (path := tmp_path / "p.vnnlib").write_text(
            declared(len(W[0]), len(W)) + asserted(*conditions)
        )
        network = save_network(tmp_path / "network.onnx", W, b, kind)
        return verify_property(network, path, **options)

    return verify

"""Write the graphs in this folder with PyTorch (2.13 did), and what PyTorch itself computes."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

FOLDER = Path(__file__).parent


class Prepared(nn.Module):
    """A linear layer after a function of the image."""

    def __init__(self, prepare):
        super().__init__()
        self.prepare, self.linear = prepare, nn.Linear(12, 3)
        self.register_buffer("mean", torch.tensor([0.4, 0.5]).view(2, 1, 1))

    def forward(self, x):
        return self.linear(self.prepare(x, self.mean))


def batch_norm(kind, channels):
    layer = kind(channels)
    for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        nn.init.uniform_(values, 0.5, 2)
    return layer


def networks():
    """Yield each name, network and number of rows, where None is any number."""
    flat, chain = nn.Flatten(), nn.Sequential
    yield "flatten", chain(flat, nn.Linear(12, 30), nn.Linear(30, 3)), 4
    yield "view", Prepared(lambda x, _: x.view(x.size(0), -1)), None
    yield "reshape", Prepared(lambda x, _: x.reshape(x.shape[0], 2 * x.shape[2] * x.shape[3])), None
    yield "expand", Prepared(lambda x, mean: ((x - mean.expand_as(x)) / 0.3).flatten(1)), 4
    yield "permute", Prepared(lambda x, mean: (x - mean).permute(0, 2, 3, 1).flatten(1)), None
    yield "squeeze", Prepared(lambda x, _: x.flatten(2).flatten(1).unsqueeze(1).squeeze(1)), None
    yield "vector", Prepared(lambda x, _: x.flatten()), 1
    yield "channels", chain(nn.Flatten(2), nn.Linear(6, 2), flat, nn.Linear(4, 3)), None
    yield "sigmoid", chain(flat, nn.Linear(12, 1), nn.Flatten(0), nn.Sigmoid()), 4
    layers = batch_norm(nn.BatchNorm2d, 2), flat, nn.Linear(12, 5, bias=False), nn.Dropout()
    last = batch_norm(nn.BatchNorm1d, 5), nn.Linear(5, 3), nn.Softmax(1)
    yield "softmax", chain(*layers, *last), None
    yield "relu", chain(flat, nn.Linear(12, 3), nn.ReLU(), nn.Linear(3, 3)), 1


def export(network, x, path, is_dynamic, dynamo):
    axes = {"dynamic_shapes": ({0: "n"},)} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    options = axes if is_dynamic else {}
    torch.onnx.export(network, (x,), path, input_names=["x"], dynamo=dynamo, **options)
    file = onnx.load(path, load_external_data=False)
    for node in file.graph.node:  # these notes hold the paths of the machine that exported it
        del node.metadata_props[:]
    path.write_bytes(file.SerializeToString())
    if (data := path.with_suffix(".onnx.data")).exists() and not data.stat().st_size:
        data.unlink()


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(4, 2, 2, 3)
    expected = {"x": x.numpy()}
    for name, network, rows in networks():
        expected[name] = network.eval()(x[:rows]).detach().numpy()
        for exporter in ("torchscript", "dynamo"):
            path = FOLDER / f"{name}-{exporter}.onnx"
            export(network, x[:rows], path, rows is None, exporter == "dynamo")
    np.savez(FOLDER / "expected.npz", **expected)

"""Running an ONNX graph in ONNX Runtime on a few rows, to check what was read from it."""

import math
from functools import cached_property
from typing import Any, TypeAlias, final

import numpy as np
import onnx
import onnxruntime

from rerm.models.additive import AdditiveForm
from rerm.models.agreement import require_same_labels, require_same_scores, trial_rows
from rerm.models.linear import LinearModel
from rerm.models.tracing.trial_rows import on_basis, trial_blocks
from rerm.numerics.arrays import Floats

Inputs: TypeAlias = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]  # the shape of a row, and type

# The oldest and newest versions that ONNX Runtime 1.19 runs. It lags behind the onnx package, and
# the operators that are read here mean the same in the versions beyond these.
_OPSETS = {"": (7, 21), "ai.onnx.ml": (1, 4)}
_IR_VERSION = 9
_IN_FLOAT32 = ("LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor", "Scaler")
_MOST_COPIED = 2**24  # cells, in repeating one row for a graph that takes a fixed number


def rows_taken(graph: Any) -> int | None:
    """Return the number of rows that a graph takes at once, or None if it is not fixed."""
    shapes = [entry.type.tensor_type.shape.dim for entry in _fed(graph)]
    counts = {shape[0].dim_value if len(shape) > 1 else 1 for shape in shapes}
    return int(max(counts)) if len(counts) == 1 and max(counts) > 0 else None


def _fed(graph: Any) -> list[Any]:
    constants = {tensor.name for tensor in graph.initializer}
    return [entry for entry in graph.input if entry.name not in constants]


@final
class Session:
    """A graph in ONNX Runtime, for the tensors named `scores` and `labels` where it has them."""

    def __init__(self, file: Any, inputs: Inputs, scores: str | None, labels: str | None) -> None:
        self._file, self._inputs, self._scores, self._labels = file, inputs, scores, labels
        self._wanted = [name for name in (scores, labels) if name is not None]
        rows = rows_taken(file.graph) or 1
        self._rows = rows if rows * len(self.kinds) <= _MOST_COPIED else 1
        self._ranks = {e.name: len(e.type.tensor_type.shape.dim) for e in _fed(file.graph)}

    @cached_property
    def kinds(self) -> list[np.dtype[Any]]:
        """The type of each column."""
        return [kind for shape, kind in self._inputs.values() for _ in range(math.prod(shape))]

    def use_file_as_it_is(self) -> bool:
        """Run the file itself from now on, if ONNX Runtime can, and say whether it can.

        Even to fix the number of rows changes which nodes it fuses, and so the last digits.
        """
        try:
            self._runtime = _loaded(self._file)
            self._run(np.zeros(len(self.kinds)))
        except Exception:  # its errors share no other base class
            vars(self).pop("_runtime", None)
            return False
        return True

    def scores_at(self, row: Floats) -> Floats:
        return np.asarray(self._run(row)[0], dtype=float)

    def require_same_on_trial_rows(self, model: LinearModel) -> None:
        parts = self._split(trial_rows(model))
        for part, (_, kind) in zip(parts, self._inputs.values(), strict=True):
            most = 100 if kind.itemsize < 4 else 2**30 if kind.kind == "i" else np.inf
            part[:] = np.clip(part, -most, most).astype(kind)
        self._compare(model, np.hstack(parts), np.hstack(parts))

    def require_same_at_breaks(self, model: AdditiveForm, cells: list[Any]) -> None:
        """Compare at every break and every state. `cells` has one for each state."""
        # Wider floats are rounded on their way in, which the model's breaks allow for.
        kinds = {j: k for j, k in enumerate(self.kinds) if k.kind == "i" or k == np.float16}
        for trials in trial_blocks(model, with_special=True, kinds=kinds):
            linear, basis = on_basis(model, trials, [], np.float64)
            self._compare(linear, basis, np.column_stack(trials.columns(cells)))

    def _split(self, rows: Any) -> list[Any]:
        widths = [math.prod(shape) for shape, _ in self._inputs.values()]
        return list(np.hsplit(rows, np.cumsum(widths)[:-1]))

    def _compare(self, model: LinearModel, basis: Floats, rows: Any) -> None:
        if not self._wanted:
            return
        results = [self._run(row) for row in rows]
        if self._scores is not None:
            theirs = np.array([result[0] for result in results], dtype=float)
            require_same_scores(model, basis, theirs[:, -len(model.coef) :], "The graph")
        if self._labels is not None:
            predicted = np.concatenate([result[-1] for result in results])
            require_same_labels(model, basis, predicted, "The graph")

    def _run(self, row: Any) -> list[Any]:
        """Return the tensors for one row, which is repeated if the graph must be given several."""
        feed = {}
        for part, (name, (shape, kind)) in zip(self._split(row), self._inputs.items(), strict=True):
            cells = (part.astype(str) if kind.kind == "O" else part).astype(kind)
            copies = np.tile(cells, self._rows).reshape(self._rows, *shape)
            feed[name] = copies if self._ranks[name] > 1 else cells
        return [np.reshape(t, (self._rows, -1))[0] for t in self._runtime.run(self._wanted, feed)]

    @cached_property
    def _runtime(self) -> Any:
        part = _subgraph_for(self._file, self._wanted)
        return _loaded(_runnable(part, self._wanted, self._rows))


def _loaded(file: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4  # no threads or printing
    return onnxruntime.InferenceSession(file.SerializeToString(), options, ["CPUExecutionProvider"])


def _subgraph_for(file: Any, wanted: list[str]) -> Any:
    """Return a copy with only the nodes that these tensors depend on, which were all understood."""
    part = onnx.ModelProto()
    part.CopyFrom(file)
    needed, consumed = set(wanted), set[str]()
    for position in reversed(range(len(part.graph.node))):
        node = part.graph.node[position]
        if needed.isdisjoint(node.output):
            del part.graph.node[position]
            continue
        if node.op_type.endswith("Classifier") and node.output[1] not in consumed:
            # Nothing uses its probabilities, so it may show its raw scores in their place.
            for attribute in node.attribute:
                if attribute.name == "post_transform":
                    attribute.s = b"NONE"
        needed.update(node.input)
        consumed.update(node.input)
    return part


def _runnable(part: Any, wanted: list[str], rows: int) -> Any:
    """Make these tensors the outputs, and restate in ONNX Runtime's terms what it would refuse."""
    graph, nodes = part.graph, []
    for node in graph.node:
        if node.op_type in _IN_FLOAT32:  # each gives float32, but not all of them take float64
            narrow = f"{node.output[0]} (its input as float32)"
            nodes.append(
                onnx.helper.make_node("Cast", node.input, [narrow], to=onnx.TensorProto.FLOAT)
            )
            node.input[0] = narrow
        nodes.append(node)
    inputs = _fed(graph)
    for entry in inputs:
        if len(axes := entry.type.tensor_type.shape.dim) > 1:
            axes[0].dim_value = rows
    outputs = [onnx.ValueInfoProto(name=name) for name in wanted]
    versions = {used.domain: used.version for used in part.opset_import}
    opsets = [
        onnx.helper.make_opsetid(domain, min(max(versions.get(domain, newest), oldest), newest))
        for domain, (oldest, newest) in _OPSETS.items()
    ]
    whole = onnx.helper.make_graph(nodes, "trial", inputs, outputs, graph.initializer)
    return onnx.helper.make_model(whole, opset_imports=opsets, ir_version=_IR_VERSION)

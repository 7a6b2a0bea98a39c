"""Writes tests/data/onnx: tiny models, what ONNX Runtime makes of them, and files that must be refused.

`models.txt` there has the handwritten models, in ONNX's text syntax. skl2onnx needs scikit-learn 1.7.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import safetensors.numpy
import skl2onnx
import torch
from numpy.typing import NDArray
from sklearn import ensemble, impute, linear_model, neural_network, pipeline, preprocessing, tree

FOLDER = Path(__file__).resolve().parents[1] / "data/onnx"
HEADER = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3, "own": 1]>\n'
# The extents of the named axes.
EXTENTS = {"batch": 2, "length": 5, "rows": 7, "boxes": 12}
RANDOM = np.random.default_rng(0)

Arrays = dict[str, NDArray[Any]]


def handwritten() -> Iterator[tuple[str, onnx.ModelProto]]:
    """Each model starts with a line such as `## name`."""
    _, *parts = re.split(r"(?m)^## (\w+)\n", (FOLDER / "models.txt").read_text())
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        yield name, onnx.parser.parse_model(text if text.startswith("<") else HEADER + text)


def fitted() -> Iterator[tuple[str, onnx.ModelProto]]:
    x = RANDOM.normal(size=(60, 3)).astype(np.float32)
    target = x @ [1.0, -2.0, 0.5] + np.abs(x[:, 0])
    two, three = (np.digitize(target, edges) * 10 for edges in ([0.5], [-0.5, 1.5]))
    small = {"n_estimators": 3, "max_depth": 3, "random_state": 0}
    prepared = [impute.SimpleImputer(), preprocessing.StandardScaler(), preprocessing.Normalizer()]
    estimators = {
        "logistic": (pipeline.make_pipeline(*prepared, linear_model.LogisticRegression()), three),
        "ridge": (linear_model.Ridge(), target),
        "perceptron": (neural_network.MLPClassifier(4, solver="lbfgs", random_state=0), three),
        "tree": (tree.DecisionTreeRegressor(max_depth=4, random_state=0), target),
        "forest": (ensemble.RandomForestClassifier(**small), three),
        "binary_forest": (ensemble.RandomForestClassifier(**small), two),
        "boosted": (ensemble.GradientBoostingClassifier(**small), two),
    }
    for name, (estimator, y) in estimators.items():
        declared = [("x", skl2onnx.common.data_types.FloatTensorType([None, 3]))]
        yield name, skl2onnx.convert_sklearn(estimator.fit(x, y), name, declared, target_opset=18)


def random_inputs(model: onnx.ModelProto) -> Arrays:
    """Integers are from 0 to 2."""
    inputs = {}
    for info in model.graph.input:
        declared = info.type.tensor_type
        shape = [dim.dim_value or EXTENTS[dim.dim_param or "rows"] for dim in declared.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        values = RANDOM.normal(size=shape) if dtype.kind == "f" else RANDOM.integers(3, size=shape)
        inputs[info.name] = np.asarray(values, dtype)
    return inputs


def expected_outputs(path: Path, inputs: Arrays) -> Arrays:
    """ZipMap's rows become a matrix."""
    session = onnxruntime.InferenceSession(path)
    outputs = {}
    for info, value in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        is_zipped = isinstance(value, list)
        outputs[info.name] = np.float32([list(row.values()) for row in value]) if is_zipped else value
    return outputs


def recurrence_gradients(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    """PyTorch's gradients of the sum of the output `last` of the model `recurrence`."""
    weight = torch.tensor(onnx.numpy_helper.to_array(model.graph.initializer[0]), requires_grad=True)
    x = torch.tensor(inputs["x"], requires_grad=True)
    state = torch.zeros(2)
    for row in x:
        state = torch.tanh((state * weight).flip(0) + row)
    state.sum().backward()
    return {"gradients/w": np.asarray(weight.grad), "gradients/x": np.asarray(x.grad)}


def nested(depth: int) -> onnx.ModelProto:
    branch = "g () => (float y) { y = Identity(x) }"
    model = onnx.parser.parse_model(
        HEADER + f"m (float x, bool c) => (float y) {{ y = If<then_branch = {branch}>(c) }}"
    )
    node = onnx.NodeProto()
    node.CopyFrom(model.graph.node[0])
    inner = model.graph.node[0]
    for _ in range(depth):
        inner = inner.attribute[0].g.node[0]
        inner.CopyFrom(node)
    return model


def doubling(depth: int) -> onnx.ModelProto:
    """Each function calls the one before it twice."""
    bodies = ["y = Neg(x)"] + [f"t = own.F{level}(x) y = own.F{level}(t)" for level in range(depth)]
    start = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    functions = "\n".join(f"{start} F{level} (x) => (y) {{ {body} }}" for level, body in enumerate(bodies))
    return onnx.parser.parse_model(HEADER + f"m (float x) => (float y) {{ y = own.F{depth}(x) }}" + functions)


def main() -> None:
    onnxruntime.set_default_logger_severity(3)
    (FOLDER / "refused").mkdir(exist_ok=True)
    values: Arrays = {}
    for name, model in [
        *handwritten(),
        *fitted(),
        ("bad_nesting", nested(40)),
        ("bad_doubling", doubling(40)),
    ]:
        if name.startswith("bad_"):
            (FOLDER / f"refused/{name.removeprefix('bad_')}.onnx").write_bytes(model.SerializeToString())
            continue
        path = FOLDER / f"{name}.onnx"
        onnx.save(model, path)
        inputs = random_inputs(model)
        if name in ("logistic", "tree"):
            inputs["x"][1, 1] = np.nan
        if name == "recurrence":
            values |= recurrence_gradients(model, inputs)
        values |= {f"{name}/{key}": x for key, x in (inputs | expected_outputs(path, inputs)).items()}
    safetensors.numpy.save_file(values, FOLDER / "values.safetensors")


if __name__ == "__main__":
    main()

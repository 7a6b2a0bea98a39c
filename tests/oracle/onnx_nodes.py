"""Runs the `onnx` package's node tests through tensorsh, and counts the outcomes by operator.

    python tests/oracle/onnx_nodes.py target/release/tensorsh [--only REGEX] [-- --device /ts:opencl]

It takes the tests whose inputs and outputs are all numeric tensors, and exits with 1 if an answer is wrong.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors
import safetensors.numpy
from numpy.typing import NDArray
from onnx.backend.test.case.node import collect_testcases

DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
OUTCOMES = ["pass", "refused", "random", "wrong"]
# They expect the draws of NumPy's generator, so only their shapes and dtypes are compared.
RANDOM = re.compile(r"test_bernoulli|test_training_dropout(?!_zero_ratio)")

SCRIPT = """
for job in load("jobs.json") {
    print(`start ${job.name}`);
    try {
        let given = load(`${job.name}.in.safetensors`);
        let feed = [];
        for name in job.fed {
            let stand_in = placeholder(given[name].dtype, given[name].shape.map(|extent| ()));
            feed.push([stand_in, given[name]]);
            given[name] = stand_in;
        }
        let outputs = load_onnx(`${job.name}.onnx`).apply(given);
        if feed.len() > 0 {
            for name in outputs.keys() {
                outputs[name] = constant(run(outputs[name], feed), outputs[name].dtype);
            }
        }
        save(`${job.name}.out.safetensors`, outputs);
    } catch (error) {
        write_text(`${job.name}.error`, `${error}`);
    }
}
"""

Arrays = dict[str, NDArray[Any]]


@dataclass
class Case:
    name: str
    operator: str
    model: onnx.ModelProto
    inputs: Arrays
    outputs: Arrays
    rtol: float
    atol: float


def numeric(infos: Any, values: Any) -> Arrays | None:
    """The values by name, if all are tensors of dtypes that NumPy or PyTorch computes with."""
    arrays = {}
    for info, value in zip(infos, values, strict=True):
        if isinstance(value, onnx.TensorProto):
            value = onnx.numpy_helper.to_array(value)
        is_tensor = info.type.HasField("tensor_type") and isinstance(value, np.ndarray | np.generic)
        if not is_tensor or value.dtype.name not in DTYPES.values():
            return None
        arrays[info.name] = np.array(value, order="C")
    return arrays


def numeric_cases() -> list[Case]:
    with warnings.catch_warnings(action="ignore"):
        tests = {test.name: test for test in collect_testcases()}
    cases = []
    for name, test in tests.items():
        given, expected = test.data_sets[0]
        inputs = numeric(test.model.graph.input, given)
        outputs = numeric(test.model.graph.output, expected)
        # A function's expansion counts toward that function.
        nodes = tests.get(name.split("_expanded")[0], test).model.graph.node
        operator = nodes[-1].op_type + (" (expanded)" if "_expanded" in name else "")
        if inputs is not None and outputs is not None:
            cases.append(Case(name, operator, test.model, inputs, outputs, test.rtol, test.atol))
    return cases


def write(case: Case, folder: Path, form: str) -> dict[str, Any]:
    """Writes a case's files, and gives its job for the script."""
    graph = case.model.graph
    fed = []
    if form == "weights":
        graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in case.inputs.items())
    if form == "placeholders":
        for info in graph.input:
            if case.inputs[info.name].dtype.kind == "f" and case.inputs[info.name].ndim > 1:
                info.type.tensor_type.ClearField("shape")
                fed.append(info.name)
    onnx.save(case.model, folder / f"{case.name}.onnx")
    given = {} if form == "weights" else case.inputs
    safetensors.numpy.save_file(given, folder / f"{case.name}.in.safetensors")
    return {"name": case.name, "fed": fed}


def run(command: list[str], jobs: list[dict[str, Any]], folder: Path) -> None:
    """Runs the jobs in one process, and after a crash goes on with another."""
    (folder / "run.rhai").write_text(SCRIPT)
    while jobs:
        (folder / "jobs.json").write_text(json.dumps(jobs))
        done = subprocess.run([*command, "run.rhai"], cwd=folder, capture_output=True, text=True)
        started = done.stdout.count("start test_")
        if started == 0:
            sys.exit(done.stderr)
        if done.returncode != 0:
            print(f"crash in {jobs[started - 1]['name']}: {done.stderr[-600:]}")
        jobs = jobs[started:]


def difference(case: Case, actual: NDArray[Any], expected: NDArray[Any]) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype} {actual.shape} in place of {expected.dtype} {expected.shape}"
    if RANDOM.match(case.name):
        return None
    if expected.dtype.kind in "biu":
        is_close = actual == expected
    else:
        # As in the package's own runner, bfloat16 may be off by two units in the last place.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        is_close = np.isclose(actual.astype(float), expected.astype(float), rtol, case.atol, equal_nan=True)
    if is_close.all():
        return None
    return f"{actual[~is_close][:4]} in place of {expected[~is_close][:4]} ({(~is_close).sum()} differ)"


def judge(case: Case, folder: Path) -> tuple[str, str]:
    """The outcome, and its cause."""
    error = folder / f"{case.name}.error"
    result = folder / f"{case.name}.out.safetensors"
    if error.exists():
        return "refused", error.read_text().splitlines()[0]
    if not result.exists():
        return "wrong", "it crashed"
    for name, stored in safetensors.deserialize(result.read_bytes()):  # type: ignore[no-untyped-call]
        actual: NDArray[Any] = np.frombuffer(stored["data"], DTYPES[stored["dtype"]]).reshape(stored["shape"])
        if cause := difference(case, actual, case.outputs[name]):
            return "wrong", f"{name}: {cause}"
    return ("random" if RANDOM.match(case.name) else "pass"), ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("options", nargs="*", help="for tensorsh, after --")
    parser.add_argument("--only", default="", help="a regular expression for tests' or operators' names")
    parser.add_argument("--every", type=int, default=1, help="takes only each nth test")
    parser.add_argument("--causes", action="store_true", help="also prints why tests were refused")
    parser.add_argument(
        "--form",
        choices=["inputs", "weights", "placeholders"],
        default="inputs",
        help="gives the data as inputs, stores it in the model, or feeds it with its extents unknown",
    )
    args = parser.parse_intermixed_args()
    is_wanted = re.compile(args.only).search
    cases = [case for case in numeric_cases() if is_wanted(case.name) or is_wanted(case.operator)]
    cases = cases[:: args.every]

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        jobs = [write(case, folder, args.form) for case in cases]
        run([str(args.binary.resolve()), *(args.options or ["--device", "/ts:native"])], jobs, folder)
        for case in cases:
            outcome, cause = judge(case, folder)
            counts[case.operator][outcome] += 1
            if outcome == "wrong" or (outcome == "refused" and args.causes):
                print(f"{outcome} {case.name}: {cause}")

    total = sum(counts.values(), Counter[str]())
    print(f"{'':40}" + "".join(f"{outcome:>8}" for outcome in OUTCOMES))
    for operator, count in [*sorted(counts.items()), ("all", total)]:
        print(f"{operator:40}" + "".join(f"{count[outcome] or '.':>8}" for outcome in OUTCOMES))
    share = total["pass"] / len(cases)
    print(f"{total['pass']} of {len(cases)} pass ({share:.1%}), with onnx {onnx.__version__}")
    sys.exit(total["wrong"] > 0)


if __name__ == "__main__":
    main()

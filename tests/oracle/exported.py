"""Exports every function and its gradient, and compares ONNX Runtime's values with tensorsh's own.

The cases are those of `cases/`, of `--check-device` and of the test of `vmap`, with placeholders as inputs:
once with known extents, and once with unknown ones. Each model must also pass `onnx.checker`, and load back.

Usage: python tests/oracle/exported.py TENSORSH [NAME...]    It needs numpy, onnx and onnxruntime.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TOLERANCES = {"bfloat16": 2e-2, "float16": 8e-3, "float32": 2e-4, "float64": 1e-9}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}
REFUSAL = re.compile(r"ONNX (has no|needs the rank|Runtime has|cannot)|an ONNX model has no state")

LOAD_BACK = """
for path in ARGS {
    try {
        let model = load_onnx(path + ".onnx");
        let inputs = #{};
        for name in model.inputs { inputs[name] = load(name + ".npy"); }
        save(path + ".back.npz", model.apply(inputs));
    } catch (error) {
        write_text(path + ".txt", `${error}`);
    }
}
"""


def scripts() -> Iterator[tuple[str, str]]:
    """Each source of cases, rewritten to end in a call of `save_cases`."""
    for path in sorted((HERE / "cases").glob("*.rhai")):
        if path.stem in ("optimizers", "host_steps"):  # They only update variables.
            continue
        text = path.read_text().replace('"../compare"', json.dumps(str(HERE / "compare")))
        text = re.sub(r"^(let \w+ = )(constant\(.*\));$", r"\1input(\2);", text, flags=re.MULTILINE)
        yield path.stem, text.replace("oracle::check(", "save_cases(")

    text = (ROOT / "src/shell/device_check.rhai").read_text().replace("variable(", "input(")
    text = re.sub(r"(assign\w*)\(data\(", r"\1(variable(randn(", text)
    text = re.sub(r"(variable\(randn\(\[.*?\]\))", r"\1)", text)
    ending = 'save_cases("", cases.map(|t| [t.name, || t]), []);'
    yield "device_check", text.removesuffix("cases\n") + ending

    text = (ROOT / "tests/scripts/batching.rhai").read_text().split("const WAYS")[0]
    ending = """
    let all = [];
    for (entry, number) in cases() {
        let [a, b, f] = [input(randn(entry[0])), input(randn(entry[1])), entry[2]];
        let with_gradients = |a, b| {
            let ys = listed(f.call(a, b));
            ys + gradients(loss(ys) + sum(a) * sum(b), [a, b])
        };
        let examples = [input(randn([2] + entry[0])), input(randn([2] + entry[1]))];
        all.push([`function ${number}`, || with_gradients.call(a, b)]);
        all.push([`vmap of function ${number}`, || vmap(with_gradients, examples)]);
    }
    save_cases("", all, []);"""
    yield "batching", text + ending


def as_real(array: np.ndarray) -> np.ndarray:
    return np.stack([array.real, array.imag], -1) if np.iscomplexobj(array) else array


def difference(got: np.ndarray, want: np.ndarray, dtype: str) -> str | None:
    if got.shape != want.shape:
        return f"shape {got.shape}, want {want.shape}"
    if want.dtype.kind != "U" and got.dtype != want.dtype:
        return f"dtype {got.dtype}, want {want.dtype}"
    tolerance = TOLERANCES.get(dtype)
    is_close = np.isclose(got, want, tolerance, tolerance, equal_nan=True) if tolerance else got == want
    if np.all(is_close):
        return None
    first = np.flatnonzero(~is_close)[0]
    return f"element {first} is {got.flat[first]}, want {want.flat[first]}"


def first_difference(got: dict[str, np.ndarray], model: Path) -> str | None:
    is_random = b"RandomUniform" in model.read_bytes()
    for name, want in np.load(model.with_suffix(".npz")).items():
        values, want = np.asarray(got[name]), as_real(want)
        if is_random:
            values, want = np.zeros_like(values), np.zeros_like(want)
        if problem := difference(values, want, name.split("_")[1]):
            return f"{name}: {problem}"
    return None


def in_onnx_runtime(model: Path) -> dict[str, np.ndarray]:
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options)
    feed = {port.name: np.load(model.with_name(f"{port.name}.npy")) for port in session.get_inputs()}
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, feed), strict=True))


def check(tensorsh: str, title: str, script: str, mode: str, folder: Path) -> Iterator[str]:
    """Gives each case's outcome, and prints the faults."""

    def run(*args: str) -> subprocess.CompletedProcess[str]:
        command = [tensorsh, "--device", "ts:native:cpu", *args]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

    (folder / "cases.rhai").write_text((HERE / "exported.rhai").read_text() + script)
    output = run("cases.rhai", mode)
    # Some scripts cannot even start on unknown extents.
    if output.returncode and (mode == "known" or output.stdout):
        print(f"{title}, {mode}: {output.stderr[-900:]}")
        yield "FAILED to run"
    for path in folder.glob("*.npy"):
        np.save(path, as_real(np.load(path)))
    cases = [json.loads(line) for line in output.stdout.splitlines() if line.startswith("{")]
    run("-e", LOAD_BACK, *(str(case["number"]) for case in cases if case["stage"] == "done"))
    for case in cases:
        outcome, problem = judge(case, folder / f"{case['number']}.onnx")
        if problem:
            print(f"{title} {case['number']}, {mode}: {case['label'][:90]}: {outcome}: {problem[:300]}")
        yield outcome


def judge(case: dict[str, Any], model: Path) -> tuple[str, str | None]:
    if case["stage"] == "building":
        return "needs values or known extents", None
    if case["stage"] == "saving":
        return ("refused", None) if REFUSAL.search(case["error"]) else ("FAILED to save", case["error"])
    try:
        problem = first_difference(in_onnx_runtime(model), model)
    except Exception as error:  # noqa: BLE001 (ONNX Runtime's errors have no common base)
        problem = str(error)
    if problem:
        return "FAILED in ONNX Runtime", problem
    if model.with_suffix(".back.npz").exists():
        problem = first_difference(dict(np.load(model.with_suffix(".back.npz"))), model)
    else:
        problem = (
            model.with_suffix(".txt").read_text() if model.with_suffix(".txt").exists() else "it crashed"
        )
    return "FAILED to load back" if problem else "agrees", problem


def main() -> None:
    tensorsh = str(Path(sys.argv[1]).resolve())
    outcomes: Counter[str] = Counter()
    for (title, script), mode in itertools.product(scripts(), ["known", "unknown"]):
        if title in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as folder:
                outcomes.update(check(tensorsh, title, script, mode, Path(folder)))
    print(dict(outcomes))
    sys.exit(any(outcome.startswith("FAILED") for outcome in outcomes))


if __name__ == "__main__":
    main()

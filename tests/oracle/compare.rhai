// Checks the generated cases. The comparison is plain Rhai, so that it does not lean on the code under test.

// Irregular weights, so that a gradient in the wrong place shows. `weights` in writer.py gives the same.
fn weights(shape, dtype, seed) {
    let count = shape.reduce(|product, extent| product * extent, 1);
    let values = [];
    for i in 0..count {
        seed = (seed * 75 + 74) % 65537;
        values.push((seed % 32 - 15.5) / 8.0);
    }
    constant(values, #{shape: shape, dtype: dtype})
}

// `y`, then the gradients of its weighted sum. Shapes are passed in, as `y`'s may be unknown until it runs.
fn first_order(y, shape, xs) {
    [y] + gradients(y * weights(shape, y.dtype, 1), xs)
}

// As `first_order`, then the gradients of the weighted sum of those gradients.
fn second_order(y, shape, xs, shapes) {
    let results = first_order(y, shape, xs);
    let terms = [];
    for (x, i) in xs {
        terms.push(sum(results[i + 1] * weights(shapes[i], x.dtype, i + 2)));
    }
    results + gradients(add_n(terms), xs)
}

// `first_order` for a function of `degree` 0 or 1, with the `sizes` that `x` was scaled by taken out again.
fn unscaled(y, x, sizes, degree) {
    let results = first_order(y, y.shape, [x]);
    if degree == 1 { [y / sizes, results[1]] } else { [y, results[1] * sizes] }
}

fn flat(value) {
    if type_of(value) != "array" { return [value]; }
    let items = [];
    for item in value { items += flat(item); }
    items
}

// Relative above 1 and absolute below. The 16-bit floats get one unit in the last place.
fn tolerance(dtype) {
    switch dtype { "float64" => 1e-11, "float32" => 1e-5, "float16" => 1e-3, "bfloat16" => 8e-3, _ => () }
}

fn near(got, want, tolerance) {
    if tolerance == () { return type_of(got) == type_of(want) && got == want; }
    if type_of(got) != "f64" { return false; }
    let want = want.to_float();
    if want.is_nan() { return got.is_nan(); }
    if want.is_infinite() { return got == want; }
    (got - want).abs() <= tolerance * (1.0 + want.abs())
}

// Whether the shape known before the run allows the true one.
fn allows(known, shape) {
    if known == () { return true; }
    known.len() == shape.len() && known.all(|extent, i| extent == () || extent == shape[i])
}

// What is wrong with one result, or `()`. `expected` is `[dtype, shape, flat values]`.
fn fault(node, result, expected) {
    let dtype = expected[0];
    let shape = expected[1];
    let want = expected[2];
    if node.dtype != dtype { return `dtype ${node.dtype}, want ${dtype}`; }
    if !allows(node.shape, shape) { return `static shape ${node.shape}, want ${shape}`; }

    let scalar = type_of(result) != "Tensor";
    let got_shape = if scalar { [] } else { result.shape };
    if got_shape != shape { return `shape ${got_shape}, want ${shape}`; }
    if !scalar && result.dtype != dtype { return `run-time dtype ${result.dtype}, want ${dtype}`; }

    let got = if scalar { [result] } else { flat(result.to_a()) };
    if got.len() != want.len() { return `${got.len()} values, want ${want.len()}`; }
    let tolerance = tolerance(dtype);
    for (value, i) in want {
        if !near(got[i], value, tolerance) { return `element ${i} is ${got[i]}, want ${value}`; }
    }
}

// A case is `[expression, closure that builds its tensors, what is expected of each…]`.
fn check(title, cases, feed) {
    let failures = [];
    let built = [];
    let fetches = [];
    for entry in cases {
        try {
            let nodes = flat(entry[1].call());
            if nodes.len() != entry.len() - 2 { throw `${nodes.len()} results, want ${entry.len() - 2}`; }
            built.push(#{label: entry[0], nodes: nodes, expected: entry.extract(2), start: fetches.len()});
            fetches += nodes;
        } catch (error) {
            failures.push(`${entry[0]}: ${error}`);
        }
    }

    // One run, as each costs a program build on OpenCL. If it fails, running the cases apart names the culprit.
    let together = ();
    try {
        let results = run(fetches, feed);
        synchronize();
        together = results;
    } catch (error) {
        failures.push(`all cases in one run: ${error}`);
    }

    for entry in built {
        try {
            let count = entry.nodes.len();
            let results = if together == () { run(entry.nodes, feed) } else { together.extract(entry.start, count) };
            for i in 0..count {
                let problem = fault(entry.nodes[i], results[i], entry.expected[i]);
                if problem != () { failures.push(`${entry.label}: result ${i}: ${problem}`); }
            }
        } catch (error) {
            failures.push(`${entry.label}: ${error}`);
        }
    }

    if !failures.is_empty() {
        throw failures.reduce(|text, line| text + "\n  " + line, `${title}: ${failures.len()} failures`);
    }
    print(`${title}: ${cases.len()} cases`);
}

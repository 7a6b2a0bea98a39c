// What exported.py puts before each script of cases. Its inputs become placeholders, whose extents are "known" or
// "unknown", as the argument says. Each case is saved as a model, and beside it its results.

const MODE = ARGS[0];
let fed = [];
const FEED = |pairs| { fed += pairs; fed };
set_random_seed(0);

// NumPy has no bfloat16.
fn storable(t) { if t.dtype == "bfloat16" { cast(t, "float32") } else { t } }

fn input(value, dtype) { input(cast(value, dtype)) }
fn input(value) {
    let value = variable(value);
    let shape = if global::MODE == "known" { value.shape } else { value.shape.map(|extent| -1) };
    let fed = placeholder(storable(value).dtype, shape);
    global::FEED.call([[fed, storable(value)]]);
    cast(fed, value.dtype)
}

fn leaves(value) {
    if type_of(value) != "array" { return [value]; }
    let items = [];
    for item in value { items += leaves(item); }
    items
}

// Each name ends in the dtype that the result was computed in.
fn named(results, originals) {
    let map = #{};
    for (result, position) in results { map[`y${position}_${originals[position].dtype}`] = result; }
    map
}

// Prints a line of JSON for each case, which is `[label, closure that builds its tensors, …]`.
fn save_cases(title, cases, feed) {
    let feed = global::FEED.call(feed);
    for pair in feed { save(`${pair[0].name}.npy`, cast(pair[1], pair[0].dtype)); }
    for (entry, number) in cases {
        let report = #{number: number, label: entry[0], stage: "building"};
        try {
            let originals = leaves(entry[1].call()).map(|t| identity(t));
            let results = originals.map(|t| storable(t));
            // With an axis more, so that scalars stay tensors.
            save(`${number}.npz`, named(run(results.map(|t| t[None]), feed).map(|t| t[0]), originals));
            report.stage = "saving";
            save_onnx(`${number}.onnx`, named(results, originals));
            report.stage = "done";
        } catch (error) {
            report.error = if type_of(error) == "map" { error.message } else { error };
        }
        print(report.to_json());
    }
}

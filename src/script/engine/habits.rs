//! Recognises habits from Python and NumPy in code that has failed. Each function takes a piece of that code,
//! and gives a hint for the error report on how to write it here.

use super::rewrite::small_forms::ends_with_divisor;
use super::rewrite::subscripts::ends_in_subscript;
use super::syntax::{first_word, is_in_word, last_word};
use crate::array::DType;
use crate::error::near_name;

/// For a syntax error at a byte offset in a line.
pub fn syntax_hint(line: &str, offset: usize) -> Option<String> {
    let spellings =
        [('#', "a comment starts with //"), ('\'', "a string takes double quotes"), ('~', "not is `!`")];
    if let Some((_, hint)) = spellings.iter().find(|(first, _)| line[offset..].starts_with(*first)) {
        return Some(hint.to_string());
    }
    if first_word(&line[offset..]) == "var" && !line[offset..].starts_with("var ") {
        return Some("the function is `variance`".into());
    }
    if line[offset..].starts_with(':') && line[..offset].trim().is_empty() {
        return Some(
            "a `:` command works at the prompt, in a notebook and in piped input, but not in a file".into(),
        );
    }
    if line.trim_start().starts_with("def ") {
        return Some("a function is written fn name(a, b) { … }".into());
    }
    if let Some(hint) = word_hint(last_word(&line[..offset]), &line[offset..]) {
        return Some(hint.into());
    }
    let bracket = Bracket::around(line, offset);
    let is_tuple = match line[offset..].chars().next() {
        Some('(') => last_word(line[..offset].trim_end()) == "let",
        Some(',') => {
            bracket.as_ref().is_none_or(|bracket| bracket.kind == '{' && !bracket.before.ends_with('#'))
        }
        _ => false,
    };
    if is_tuple {
        return Some("there are no tuples; write an array, as in `let [a, b] = [b, a]`".into());
    }
    let bracket = bracket?;
    match (bracket.kind, line[offset..].chars().next()) {
        ('(', Some('=')) => keyword_argument_hint(&line[..offset], &line[offset + 1..bracket.end]),
        ('(', Some(',')) if !bracket.before.ends_with(is_in_word) => {
            let items = bracket.inside.trim_end_matches(',');
            Some(format!("there are no tuples; a shape is an array: [{items}]"))
        }
        ('{', Some(':')) if !bracket.before.ends_with('#') => {
            Some(format!("a map starts with #: #{{{}}}", bracket.inside))
        }
        _ => None,
    }
}

/// Takes the word that touches a syntax error from the left, and the text from the error on.
fn word_hint(before: &str, rest: &str) -> Option<&'static str> {
    Some(match first_word(rest) {
        "" if before == "f" && rest.starts_with('"') => {
            "an f-string is written in backticks: `x is ${x:.2f}`"
        }
        "j" if before.starts_with(|c: char| c.is_ascii_digit()) => "an imaginary number is `complex(0, 1)`",
        "and" | "or" => "write `&&` and `||` for plain booleans, or `&` and `|` for tensors",
        _ => return None,
    })
}

/// A pair of brackets within a line.
struct Bracket<'a> {
    /// The opening one.
    kind: char,
    before: &'a str,
    inside: &'a str,
    /// The offset of the closing one.
    end: usize,
}

impl Bracket<'_> {
    /// The innermost pair that is open at the offset.
    fn around(line: &str, offset: usize) -> Option<Bracket<'_>> {
        let (open, kind) = first_unmatched(line[..offset].char_indices().rev(), "([{", ")]}")?;
        let (len, _) = first_unmatched(line[open + 1..].char_indices(), ")]}", "([{")?;
        let end = open + 1 + len;
        Some(Bracket { kind, before: &line[..open], inside: &line[open + 1..end], end })
    }
}

/// The first of the `wanted` brackets that does not pair with one of the `partners` before it.
fn first_unmatched(
    chars: impl Iterator<Item = (usize, char)>,
    wanted: &str,
    partners: &str,
) -> Option<(usize, char)> {
    let mut depth = 0;
    for (at, c) in chars {
        if partners.contains(c) {
            depth += 1;
        } else if wanted.contains(c) {
            if depth == 0 {
                return Some((at, c));
            }
            depth -= 1;
        }
    }
    None
}

/// Takes the text on each side of the `=` in a call such as `sum(t, axis=0)`.
fn keyword_argument_hint(before: &str, after: &str) -> Option<String> {
    let name = last_word(before.trim_end());
    let rest = after.replace('=', ": ").replace("True", "true").replace("False", "false");
    (!name.is_empty()).then(|| format!("options go last, in a map: #{{{name}: {}}}", rest.trim()))
}

/// For a syntax error at the end of this code, which a comment that was meant as a division may have caused.
pub fn comment_hint(code: &str) -> Option<String> {
    ends_with_divisor(code)
        .then(|| "`//` starts a comment; to divide and round down, write floor_div(a, b)".into())
}

/// For an unknown module at the end of this code.
pub fn module_hint(code: &str) -> Option<String> {
    ends_in_subscript(code)
        .then(|| "between two names, `::` is a module's path; for a slice, write `a: :b`".into())
}

/// For an unknown variable at the start of this text.
pub fn assignment_hint(rest: &str) -> Option<String> {
    let after = rest.trim_start_matches(is_in_word).trim_start();
    (after.starts_with('=') && !after.starts_with("==")).then(|| "a new variable starts with `let`".into())
}

/// For a function, property or operator that does not exist, or not for its arguments.
pub fn call_hint(name: &str) -> Option<&'static str> {
    Some(match name {
        "to" | "long" => "write `t.cast(\"int32\")` for a dtype, or `t.to_device(\"/gpu:0\")`",
        "float" | "int" => "write `to_f(x)` or `to_i(x)` for a plain number, or `t.cast(\"float32\")`",
        "str" => "write `to_string(x)` or `format(x, \".3f\")`",
        "unsqueeze" => "write `t.expand_dims(axis)`",
        "permute" => "write `t.transpose(axes)`",
        "numpy" => "write `t.to_a()`",
        "view" => "write `t.reshape(rows, columns)`, or `bitcast(t, dtype)`",
        "tensor" => "write `constant(value)`",
        "cat" => "write `concat(list, axis)`",
        "vdot" | "inner" => "write `vecdot(a, b)`",
        "percentile" => "write `quantile(t, percent / 100)`",
        "flipud" | "fliplr" => "write `t[::-1]` or `t[:, ::-1]`",
        "uniform" | "normal" | "random" | "default_rng" => "scale what `rand(shape)` or `randn(shape)` gives",
        "seed" | "manual_seed" => "write `set_random_seed(seed)`",
        "enumerate" => "write `for (item, i) in items`",
        "detach" => "write `stop_gradient(t)`",
        "backward" | "grad" => "write `gradients(loss, [w])`, or run `adam(0.01).minimize(loss)`",
        "step" | "zero_grad" => "build `optimizer.minimize(loss)` once, and `run` it for each step",
        "parameters" | "state_dict" => "write `trainable_variables()`, or `model.weights` for an ONNX model",
        "cross_entropy" => "write `mean(sparse_softmax_cross_entropy(logits, classes))`",
        "binary_cross_entropy_with_logits" => "write `mean(sigmoid_cross_entropy(logits, labels))`",
        "linear" => "write `x @ weight.T + bias`",
        "clamp" => "write `clip(t, min, max)`",
        "masked_fill" => "write `where(mask, value, t)`",
        "numel" => "write `t.size`",
        "clone" => "write `t.copy()`",
        "chunk" | "array_split" => "write `for i in range(0, t.len(), size)`, and take `t[i:i + size]`",
        "pad_sequence" => "pad each plain array with `row.pad(length, value)`, and pass them to `array`",
        "map" => "it takes a plain array, such as `t.tolist()`, and a closure; `vmap` maps a tensor's rows",
        "strip" => "`text.trim()` changes the string in place",
        "lines" | "splitlines" | "readlines" => "write `text.split(\"\\n\")`",
        "range" => "a loop takes `0..n`, and `arange(n)` is a tensor",
        "print" => "it takes one value, such as the string `a is ${a}`",
        "contains" => "for a tensor, write `any(t == value).item()`",
        "where" => "`nonzero(mask)` gives the positions where a mask is true",
        "append" | "push" => "to lengthen a vector, write `t = hstack([t, value])`",
        "loadtxt" | "genfromtxt" | "read_csv" => {
            "write `load(path)`, or `load_table(path)` for named columns"
        }
        "savetxt" | "savez" | "to_csv" => "write `save(path, value)`, which goes by the file's extension",
        "nanstd" | "nanvar" | "nanmedian" | "nanquantile" | "nanpercentile" | "dropna" => {
            "leave the NaNs out first, as in `median(t[!isnan(t)])`"
        }
        "average" => "write `mean(t)`, or `sum(t * weights) / sum(weights)`",
        "digitize" => "write `searchsorted(edges, t, #{side: \"right\"})`",
        "correlate" => "for real vectors, write `convolve(a, v[::-1], mode)`",
        "gradient" => {
            "`diff(y) / diff(x)` has the slopes between samples, and `gradients` differentiates a formula"
        }
        "trapz" => "write `trapezoid(y, x)`",
        "hanning" => "write `hann_window(n, #{periodic: false})`",
        "deg2rad" | "radians" => "write `t * pi / 180`",
        "rad2deg" | "degrees" => "write `t * 180 / pi`",
        "gamma" | "factorial" => "`exp(lgamma(n + 1))` is the factorial of n",
        "curve_fit" | "least_squares" => "the example decay_fit.rhai fits a model, with standard errors",
        "solve_ivp" | "odeint" => "the example pendulum_fit.rhai integrates an equation with `scan`",
        "time" | "perf_counter" => "write `let start = timestamp();`, and later `start.elapsed`",
        "type" => "write `type_of(x)`, or `t.dtype`",
        "errorbar" => "write `plot(x, y, #{yerr: errors})`",
        "scatter" => "write `plot(x, y, #{points: true})`, or `scatter_add` to add at indices",
        "figure" | "show" | "savefig" | "title" | "xlabel" | "ylabel" | "legend" => {
            "one call draws a whole picture, as in `plot(x, y, #{xlabel: \"time\", file: \"a.png\"})`"
        }
        _ if is_missing_from_numpy(name) => "this function of NumPy's is not in tensorsh yet",
        _ => return None,
    })
}

/// A function that NumPy's users may look for. Its name is no misspelling, however near it is to one of ours.
fn is_missing_from_numpy(name: &str) -> bool {
    const NAMES: &str = "mode exp2 cbrt fmod fmax fmin";
    NAMES.split(' ').any(|missing| missing == name)
}

/// For an operator that does not take these types.
pub fn operand_hint(symbol: &str, types: &str) -> &'static str {
    if symbol.starts_with("..") && !types.contains("()") {
        "; a range takes plain integers, which `to_i(x)` gives"
    } else if symbol == "%" && types.starts_with("string") {
        "; to format a value, write `x is ${x:.2f}`, in backticks"
    } else if types.contains("()") {
        "; `()` may be a missing key of a map, or an unknown extent, which `shape_of(t)` gives at run time"
    } else if types.contains("array") {
        "; for maths on an array, write `constant([…])`"
    } else {
        ""
    }
}

/// What to add to the message about an unknown name: the right spelling of a habit, or else a near name.
pub fn hint_or<'a>(habit: Option<&str>, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    habit.map_or_else(|| near_name(name, known), |hint| format!("; {hint}"))
}

/// For a name that is no variable.
pub fn name_hint(name: &str) -> Option<&'static str> {
    Some(match name {
        "True" | "False" => "booleans are `true` and `false`",
        "None" => "nothing is `()`, and a new axis is `t[:, None]`",
        "e" => "Euler's number is `exp(1)`",
        _ if name.parse::<DType>().is_ok() => "a dtype is a string, such as \"float64\"",
        "newaxis" => "a new axis is `t[:, None]`",
        "linalg" | "np" | "numpy" | "plt" | "scipy" | "math" | "torch" | "tf" | "jnp" => {
            "functions need no prefix: write `zeros(2, 3)`"
        }
        _ => return None,
    })
}

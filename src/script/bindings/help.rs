//! The text of `help(…)` and `:help`: a function's entry, a topic, or the functions that a word leads to.

use rhai::Dynamic;

use super::LIBRARY;
use crate::error::{Result, bail};
use crate::script::engine::call::Call;
use crate::script::engine::declaration::Function;
use crate::script::engine::habits::{call_hint, hint_or};

/// The words that lead to each part of the language that is no function, and its text.
const TOPICS: [(&[&str], &str); 5] = [
    (
        &["indexing", "index", "slicing", "slices", "subscripts"],
        "t[1:-1, j]  t[:, ::2]  t[..., None]    NumPy's slices, with any expression in them\n\
         t[rows, cols]  t[:, picks]  t[mask]    arrays or tensors of indices, and masks\n\
         t[i + 1:, k] = v  t[mask, 0] += 1      assignment, which rebinds `t` and changes no other name\n\
         t[a: :b]                               a step after a name, since `a::b` is a module's path",
    ),
    (
        &["operators", "arithmetic"],
        "+ - * / % **  @                        as in NumPy; `//` starts a comment, so write floor_div(a, b)\n\
         == != < <= > >=  & | ^ !  << >>        `!` is NumPy's `~` on booleans\n\
         t.T  t.mT  pi  inf  nan",
    ),
    (
        &["unpacking", "unpack", "tuples"],
        "let [values, _] = top_k(t, 3);         names the items of an array, or the rows of a tensor\n\
         [a, b] = [b, a];                       assigns to variables that exist\n\
         for [x, y] in points { … }",
    ),
    (
        &["dtypes", "types"],
        "float16 bfloat16 float32 float64  int8 int16 int32 int64  uint8 uint16 uint32 uint64\n\
         complex64 complex128  boolean string\n\
         Floats are float32 and integers int32, unless `set_default_dtype` or `dtype` says otherwise.\n\
         `cast` converts values, and `bitcast` keeps their bits.",
    ),
    (
        &["numpy"],
        "Functions need no `np.`, a new variable needs `let`, and keyword arguments go last in a map:\n\
         let m = mean(arange(6.0).reshape(2, 3)[:, 1:], #{axis: 0, keepdims: true});\n\
         A condition needs a plain value: if norm(m).eval() < 1e-6 { … }",
    ),
];

pub fn functions_named(name: &str) -> impl Iterator<Item = &'static Function> {
    LIBRARY.functions().filter(move |function| function.names().contains(&name))
}

pub fn topics() -> impl Iterator<Item = &'static str> {
    TOPICS.iter().map(|(words, _)| words[0])
}

/// The help for a function or a topic, or a list of the functions whose group or help mentions the word.
pub fn help_on(word: &str) -> Result<String> {
    let entry = |function: &Function| {
        format!("{}\n  {}\n  {}", function.usage(), function.description(), function.shown_example())
    };
    let named: Vec<String> = functions_named(word).map(entry).collect();
    if !named.is_empty() {
        return Ok(named.join("\n\n"));
    }
    let lower = word.to_lowercase();
    if let Some((_, text)) = TOPICS.iter().find(|(words, _)| words.contains(&lower.as_str())) {
        return Ok(text.to_string());
    }
    let mut found = Vec::new();
    for (title, functions) in LIBRARY.0 {
        let mentions = |function: &&Function| {
            [title, function.signature, function.help].iter().any(|text| starts_a_word(&lower, text))
        };
        found.extend(
            functions.iter().filter(mentions).map(|found| format!("{}\n  {}", found.usage(), found.help)),
        );
    }
    if found.is_empty() {
        let hint =
            hint_or(call_hint(word), word, LIBRARY.functions().flat_map(Function::names).chain(topics()));
        bail!("no function is called `{word}`, and no help mentions it{hint}");
    }
    Ok(found.join("\n"))
}

/// So that `eig` is not found in `weight`.
fn starts_a_word(start: &str, text: &str) -> bool {
    let text = text.to_lowercase();
    text.match_indices(start).any(|(at, _)| !text[..at].ends_with(char::is_alphanumeric))
}

pub fn print_help(c: &Call) -> Result<Dynamic> {
    let text = match c.optional::<String>("word")? {
        Some(word) => help_on(&word)?,
        None => {
            let group = |(title, functions): &(&str, &[Function])| {
                let names: Vec<&str> = functions.iter().map(|function| function.names()[0]).collect();
                format!("{title}: {}\n", names.join(" "))
            };
            format!(
                "{}Topics: {}",
                String::from_iter(LIBRARY.0.iter().map(group)),
                Vec::from_iter(topics()).join(" ")
            )
        }
    };
    c.runtime().console.print(text);
    Ok(Dynamic::UNIT)
}

//! Reads the functions' declarations, and gives the overview of `:help`, the reference page, and the names that
//! the shell completes.

use super::bindings::LIBRARY;
use super::bindings::help::functions_named;
use super::engine::declaration::Function;
use crate::io::onnx::operator_families;

/// Each group, with its functions' names.
pub fn overview() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    let main_name = |function: &Function| function.names()[0];
    LIBRARY.0.iter().map(move |(title, functions)| (*title, functions.iter().map(main_name).collect()))
}

/// The names that can be completed.
pub struct Vocabulary {
    pub functions: Vec<&'static str>,
    /// What may follow a dot: any function, method or property.
    pub methods: Vec<&'static str>,
}

pub fn vocabulary() -> Vocabulary {
    let free_functions = LIBRARY.functions().filter(|function| function.parse().receiver.is_none());
    Vocabulary {
        functions: free_functions.flat_map(Function::names).collect(),
        methods: LIBRARY.functions().flat_map(Function::names).collect(),
    }
}

impl Vocabulary {
    pub fn options_of(name: &str) -> Vec<&'static str> {
        functions_named(name).flat_map(|function| function.parse().options).collect()
    }

    /// What follows the opening bracket in a function's signature.
    pub fn parameters_of(name: &str, follows_dot: bool) -> Option<&'static str> {
        let is_method = |function: &Function| function.parse().receiver.is_some();
        // A method is preferred after a dot, and a free function elsewhere.
        let function = functions_named(name).min_by_key(|function| is_method(function) != follows_dot)?;
        let (_, list) = function.signature.split_once('(')?;
        if follows_dot && !is_method(function) {
            // The first argument stands before the dot.
            return Some(list.split_once(", ").map_or(")", |(_, rest)| rest));
        }
        Some(list)
    }
}

pub fn reference_page() -> String {
    let mut page = String::from(
        "# Function reference\n\n\
         <!-- Generated from src/script/bindings/ by `tensorsh --reference > docs/reference.md`. -->\n\n\
         `f(t, …)` can also be written `t.f(…)`. A parameter marked `?` may be left out, or given by name \
         in the map of\n\
         options that comes last. A `shape`, `perm` or `reps` may be written bare, as in `zeros(2, 3)`.\n\
         Every function that builds a node takes the option `name`. \
         The tests run each example.\n",
    );
    for (title, functions) in LIBRARY.0 {
        page += &format!("\n## {title}\n");
        for function in *functions {
            page += &format!(
                "\n### `{}`\n\n{}\n\n```rhai\n{}\n```\n",
                function.usage(),
                function.description(),
                function.shown_example()
            );
        }
    }
    page += "\n## ONNX operators\n\n`load_onnx` reads these.\n\n| Family | Operators |\n|---|---|\n";
    for (title, names) in operator_families() {
        page += &format!("| {title} | {} |\n", names.join(", "));
    }
    page
}

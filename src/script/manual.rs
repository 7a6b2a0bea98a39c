//! Help text and the reference page, from the functions' declarations.

use super::bindings::LIBRARY;
use super::engine::declaration::Function;
use super::engine::signature::Signature;
use crate::error::{Result, bail, near_name};

fn description(function: &Function) -> String {
    match &function.names()[1..] {
        [] => function.help.into(),
        aliases => format!("{} Also called `{}`.", function.help, aliases.join("`, `")),
    }
}

fn example(function: &Function) -> String {
    function
        .example
        .rsplit_once(" => ")
        .map_or(function.example.into(), |(code, value)| format!("{code} // => {value}"))
}

/// Each group, with its functions' names.
pub fn overview() -> Vec<(&'static str, String)> {
    let listed = |functions: &[Function]| {
        functions.iter().map(|function| function.names()[0]).collect::<Vec<_>>().join(" ")
    };
    LIBRARY.0.iter().map(|(title, functions)| (*title, listed(functions))).collect()
}

/// The names that can be completed.
pub struct Vocabulary {
    pub functions: Vec<&'static str>,
    /// What may follow a dot: any function, method or property.
    pub methods: Vec<&'static str>,
}

pub fn vocabulary() -> Vocabulary {
    let listed = |fits: fn(&Signature) -> bool| {
        LIBRARY.functions().filter(|function| fits(&function.parse())).flat_map(Function::names).collect()
    };
    Vocabulary { functions: listed(|signature| signature.receiver.is_none()), methods: listed(|_| true) }
}

impl Vocabulary {
    pub fn options_of(name: &str) -> Vec<&'static str> {
        LIBRARY
            .functions()
            .filter(|function| function.names().contains(&name))
            .flat_map(|function| function.parse().options)
            .collect()
    }

    /// What follows the opening bracket in a function's signature.
    pub fn parameters_of(name: &str, follows_dot: bool) -> Option<&'static str> {
        let named = LIBRARY.functions().filter(|function| function.names().contains(&name));
        let function = named.min_by_key(|function| function.parse().receiver.is_some() != follows_dot)?;
        let list = function.signature.split_once('(')?.1;
        let has_first_already = follows_dot && function.parse().receiver.is_none();
        Some(if has_first_already { list.split_once(", ").map_or(")", |(_, rest)| rest) } else { list })
    }
}

/// The help for a function, or a list of those whose help mentions the word.
pub fn function_help(word: &str) -> Result<String> {
    let entry = |function: &Function| {
        format!("{}\n  {}\n  {}", function.usage(), description(function), example(function))
    };
    let named: Vec<String> =
        LIBRARY.functions().filter(|function| function.names().contains(&word)).map(entry).collect();
    if !named.is_empty() {
        return Ok(named.join("\n\n"));
    }
    let lower = word.to_lowercase();
    let mentions = |function: &&Function| {
        function.signature.contains(&lower) || function.help.to_lowercase().contains(&lower)
    };
    let found: Vec<String> = LIBRARY
        .functions()
        .filter(mentions)
        .map(|function| format!("{}\n  {}", function.usage(), function.help))
        .collect();
    if found.is_empty() {
        bail!(
            "no function is called `{word}`, and no help mentions it{}",
            near_name(word, LIBRARY.functions().flat_map(Function::names))
        );
    }
    Ok(found.join("\n"))
}

pub fn reference_page() -> String {
    let mut page = String::from(
        "# Function reference\n\n\
         <!-- Generated from src/script/bindings/ by `tensorsh --reference > docs/reference.md`. -->\n\n\
         `f(t, …)` can also be written `t.f(…)`. A parameter marked `?` may be left out, or given by name in the map of\n\
         options that comes last. Every function that builds a node takes the option `name`. The tests run each example.\n",
    );
    for (title, functions) in LIBRARY.0 {
        page += &format!("\n## {title}\n");
        for function in *functions {
            page += &format!(
                "\n### `{}`\n\n{}\n\n```rhai\n{}\n```\n",
                function.usage(),
                description(function),
                example(function)
            );
        }
    }
    page
}

//! Help text and the reference page, from the functions' declarations.

use super::declaration::{Function, Signature};
use super::functions::{self, GROUPS};
use super::syntax::EVAL_METHOD;
use crate::error::{Result, bail, near_name};

/// The names that users type.
fn names(function: &Function) -> Vec<&'static str> {
    function.parse().names.into_iter().filter(|name| *name != EVAL_METHOD).collect()
}

/// The signature as users write the call.
pub fn usage(function: &Function) -> String {
    let receiver = function.parse().receiver.map_or(String::new(), |receiver| match receiver {
        "Tensor" => "t.".into(),
        other => format!("{}.", other.to_lowercase()),
    });
    format!(
        "{receiver}{}{}",
        names(function)[0],
        function.signature.find('(').map_or("", |open| &function.signature[open..])
    )
}

fn description(function: &Function) -> String {
    match &names(function)[1..] {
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
        functions.iter().map(|function| names(function)[0]).collect::<Vec<_>>().join(" ")
    };
    GROUPS.iter().map(|(title, functions)| (*title, listed(functions))).collect()
}

/// The names that can be completed.
pub struct Vocabulary {
    pub functions: Vec<&'static str>,
    /// What may follow a dot: any function, method or property.
    pub methods: Vec<&'static str>,
}

pub fn vocabulary() -> Vocabulary {
    let listed = |fits: fn(&Signature) -> bool| {
        functions::all().filter(|function| fits(&function.parse())).flat_map(names).collect()
    };
    Vocabulary { functions: listed(|signature| signature.receiver.is_none()), methods: listed(|_| true) }
}

impl Vocabulary {
    pub fn options_of(name: &str) -> Vec<&'static str> {
        functions::all()
            .filter(|function| names(function).contains(&name))
            .flat_map(|function| function.parse().options)
            .collect()
    }

    /// What follows the opening bracket in a function's signature.
    pub fn parameters_of(name: &str, follows_dot: bool) -> Option<&'static str> {
        let named = functions::all().filter(|function| names(function).contains(&name));
        let function = named.min_by_key(|function| function.parse().receiver.is_some() != follows_dot)?;
        let list = function.signature.split_once('(')?.1;
        let has_first_already = follows_dot && function.parse().receiver.is_none();
        Some(if has_first_already { list.split_once(", ").map_or(")", |(_, rest)| rest) } else { list })
    }
}

/// The help for a function, or a list of those whose help mentions the word.
pub fn function_help(word: &str) -> Result<String> {
    let entry = |function: &Function| {
        format!("{}\n  {}\n  {}", usage(function), description(function), example(function))
    };
    let named: Vec<String> =
        functions::all().filter(|function| names(function).contains(&word)).map(entry).collect();
    if !named.is_empty() {
        return Ok(named.join("\n\n"));
    }
    let lower = word.to_lowercase();
    let mentions = |function: &&Function| {
        function.signature.contains(&lower) || function.help.to_lowercase().contains(&lower)
    };
    let found: Vec<String> = functions::all()
        .filter(mentions)
        .map(|function| format!("{}\n  {}", usage(function), function.help))
        .collect();
    if found.is_empty() {
        bail!(
            "no function is called `{word}`, and no help mentions it{}",
            near_name(word, functions::all().flat_map(names))
        );
    }
    Ok(found.join("\n"))
}

pub fn reference_page() -> String {
    let mut page = String::from(
        "# Function reference\n\n\
         <!-- Generated from src/script/functions/ by `tensorsh --reference > docs/reference.md`. -->\n\n\
         `f(t, …)` can also be written `t.f(…)`. A parameter marked `?` may be left out, or given by name in the map of\n\
         options that comes last. Every function that builds a node takes the option `name`. The tests run each example.\n",
    );
    for (title, functions) in GROUPS {
        page += &format!("\n## {title}\n");
        for function in functions {
            page += &format!(
                "\n### `{}`\n\n{}\n\n```rhai\n{}\n```\n",
                usage(function),
                description(function),
                example(function)
            );
        }
    }
    page
}

//! Reads and writes text files, formats values, prints without Rhai's `print`, and tells what Rhai's strings cannot.

use std::env::VarError;

use rhai::Dynamic;
use unicode_general_category::get_general_category;

use super::{files, help};
use crate::array::{DType, FormatSpec, PrintOptions, Scalar};
use crate::error::{Result, bail, invalid};
use crate::graph::Tensor;
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, plain};
use crate::script::engine::exit::exit;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("read_text(path)",
        "The text of a UTF-8 file, or of standard input for the path \"-\".",
        r#"write_text("t.txt", "hi"); read_text("t.txt") => "hi""#,
        |c| files::input(c)?.read_text().map(Dynamic::from)),
    plain("write_text(path, text)",
        "Replaces a file with some text, or writes it to standard output for the path \"-\".",
        r#"write_text("t.txt", "hi") => ()"#,
        |c| files::output(c)?.write_text(&c.get::<String>("text")?).map(Dynamic::from)),
    plain("write(text)", "Prints with no newline.", r#"write("") => ()"#, write),
    plain("eprint(text)",
        "Prints a line to stderr, apart from the results.",
        r#"if false { eprint("slow"); } => ()"#,
        eprint),
    plain("read_line(prompt?)",
        "The next line of standard input without its ending, or `()` at the end of the input. The prompt stays \
         apart from the results.",
        r#"if false { let name = read_line("name: "); } => ()"#,
        read_line),
    plain("env(name)",
        "The text of an environment variable, or `()` if it is not set.",
        r#"env("NO_SUCH_VARIABLE") ?? "unset" => "unset""#,
        environment_variable),
    plain("exit(status?)",
        "Ends the process with a status from 0 to 255, by default 0, once the queued work is done.",
        "if false { exit(1); } => ()",
        |c| Err(exit(c.env, c.raw("status").unwrap_or(&Dynamic::ZERO)))),
    plain("format(value, spec?)",
        "A number, a string or a tensor of one element as text, by one of Python's format specs. In a string \
         in backticks, `${value:.3f}` does the same.",
        r#"format(1234.5678, ">10,.2f") => "  1,234.57""#,
        format),
    plain("set_print_options|set_printoptions(#{precision, threshold, edgeitems, linewidth, suppress})",
        "Sets how tensors are printed, as in NumPy: digits after the point (8), the size past which the middle \
         is left out (1000), the elements that stay at each end (3), the line's width (75), and whether small \
         numbers do without an exponent.",
        "set_print_options(#{precision: 2}); let text = `${constant([pi])}`; \
         set_print_options(#{precision: 8}); text => \"[3.14]\"",
        set_print_options),
    plain("help(word?)",
        "Prints the help on a function, a group of them or a topic, as `:help` does. The quotes may be left out.",
        "if false { help(sum); } => ()",
        help::print_help),
    plain("char_category(character)",
        "A character's general category in Unicode, such as \"Lu\" for a capital letter or \"Nd\" for a \
         digit.",
        r#"char_category('é') => "Ll""#,
        char_category),
];

fn write(c: &Call) -> Result<Dynamic> {
    c.runtime().console.write(&stringify(c, "text")?);
    Ok(Dynamic::UNIT)
}

fn eprint(c: &Call) -> Result<Dynamic> {
    c.runtime().console.note(stringify(c, "text")?);
    Ok(Dynamic::UNIT)
}

fn read_line(c: &Call) -> Result<Dynamic> {
    let line = c.runtime().console.read_line(&c.get_or("prompt", String::new())?)?;
    Ok(line.map_or(Dynamic::UNIT, Dynamic::from))
}

fn environment_variable(c: &Call) -> Result<Dynamic> {
    let name: String = c.get("name")?;
    match std::env::var(&name) {
        Ok(text) => Ok(text.into()),
        Err(VarError::NotPresent) => Ok(Dynamic::UNIT),
        Err(VarError::NotUnicode(_)) => bail!("the value of {name} is not UTF-8 text"),
    }
}

fn format(c: &Call) -> Result<Dynamic> {
    let value: Dynamic = c.get("value")?;
    let Ok(spec) = c.get_or("spec", String::new()) else {
        bail!(
            "it takes the value and then a spec, as in format(x, \".3f\"); a template is `x is ${{x:.3f}}`"
        );
    };
    let Some(tensor) = c.read::<Tensor>(&value).ok().flatten().filter(|_| !value.is_array()) else {
        let text = Scalar::Text(stringify(c, "value")?.into());
        return Ok(spec.parse::<FormatSpec>()?.apply(&text, DType::Text)?.into());
    };
    let array = c.runtime().evaluate(&tensor)?;
    match array.len() {
        _ if spec.is_empty() && !array.dims().is_empty() => stringify(c, "value").map(Dynamic::from),
        1 => Ok(spec.parse::<FormatSpec>()?.apply(&array.get(0), array.dtype())?.into()),
        _ => bail!("it takes one value, not a tensor of shape {:?}; see `set_print_options`", array.dims()),
    }
}

fn set_print_options(c: &Call) -> Result<Dynamic> {
    let old = c.runtime().print_options.get();
    // NumPy's users write `inf` for no limit.
    let limit = |name, old| match c.optional::<f64>(name)? {
        None => Ok(old),
        Some(limit @ 0.0..) => Ok(limit as usize),
        Some(limit) => Err(invalid!("`{name}` must be 0 or more, not {limit}")),
    };
    let options = PrintOptions {
        precision: c.get_or("precision", old.precision)?,
        threshold: limit("threshold", old.threshold)?,
        edge_items: c.get_or("edgeitems", old.edge_items)?,
        line_width: limit("linewidth", old.line_width)?,
        suppress: c.get_or("suppress", old.suppress)?,
    };
    if options.edge_items == 0 {
        bail!("`edgeitems` must be 1 or more");
    }
    c.runtime().print_options.set(options);
    Ok(Dynamic::UNIT)
}

fn char_category(c: &Call) -> Result<Dynamic> {
    let text = stringify(c, "character")?;
    let Ok(character) = text.parse::<char>() else { bail!("it takes one character, not {text:?}") };
    Ok(get_general_category(character).abbreviation().into())
}

/// An argument of any type, as the script's own `to_string` gives it.
fn stringify(c: &Call, name: &str) -> Result<String> {
    c.context().call_fn("to_string", (c.get::<Dynamic>(name)?,)).map_err(|error| c.env.errors.wrap(error))
}

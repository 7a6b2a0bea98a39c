//! Reads and writes text files, prints without Rhai's `print`, and tells what Rhai's strings cannot.

use std::path::PathBuf;

use rhai::Dynamic;
use unicode_general_category::get_general_category;

use crate::error::{Result, bail};
use crate::files;
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("read_text(path)",
        "The text of a UTF-8 file.",
        r#"write_text("t.txt", "hi"); read_text("t.txt") => "hi""#,
        |c| files::read_text(&c.get::<PathBuf>("path")?).map(Dynamic::from)),
    plain("write_text(path, text)",
        "Replaces a file with some text.",
        r#"write_text("t.txt", "hi") => ()"#,
        write_text),
    plain("write(text)", "Prints with no newline.", r#"write("") => ()"#, write),
    plain("eprint(text)",
        "Prints a line to stderr, apart from the results.",
        r#"if false { eprint("slow"); } => ()"#,
        eprint),
    plain("char_category(character)",
        "A character's general category in Unicode, such as \"Lu\" for a capital letter or \"Nd\" for a \
         digit.",
        r#"char_category('é') => "Ll""#,
        char_category),
];

fn write_text(c: &Call) -> Result<Dynamic> {
    let text: String = c.get("text")?;
    let path: PathBuf = c.get("path")?;
    files::write_atomically(&path, |file| file.write_all(text.as_bytes())).map(Dynamic::from)
}

fn write(c: &Call) -> Result<Dynamic> {
    c.runtime().console.write(&stringify(c, "text")?);
    Ok(Dynamic::UNIT)
}

fn eprint(c: &Call) -> Result<Dynamic> {
    c.runtime().console.note(stringify(c, "text")?);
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

//! Text: its files, its output, and what Rhai's strings cannot tell.

use std::path::PathBuf;

use rhai::Dynamic;
use unicode_general_category::get_general_category;

use crate::error::{Result, bail};
use crate::files;
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("read_text(path)", "The text of a UTF-8 file.", r#"write_text("t.txt", "hi"); read_text("t.txt") => "hi""#,
        |c| files::read_text(&c.get::<PathBuf>("path")?).map(Dynamic::from)),
    plain("write_text(path, text)", "Replaces a file with some text.", r#"write_text("t.txt", "hi") => ()"#, |c| {
        let text: String = c.get("text")?;
        files::write_atomically(&c.get::<PathBuf>("path")?, |file| file.write_all(text.as_bytes())).map(Dynamic::from)
    }),
    plain("write(text)", "Prints with no newline.", r#"write("") => ()"#, |c| shown(c).map(|text| c.runtime().console.write(&text)).map(Dynamic::from)),
    plain("eprint(text)", "Prints a line to stderr, apart from the results.", r#"if false { eprint("slow"); } => ()"#, |c| shown(c).map(|text| c.runtime().console.note(text)).map(Dynamic::from)),
    plain("char_category(character)", "A character's general category in Unicode, such as \"Lu\" for a capital letter or \"Nd\" for a digit.",
        r#"char_category('é') => "Ll""#, |c| {
        let text = shown_as(c, "character")?;
        let [character] = text.chars().collect::<Vec<_>>()[..] else { bail!("it takes one character, not {text:?}") };
        Ok(get_general_category(character).abbreviation().into())
    }),
];

fn shown(c: &Call) -> Result<String> {
    shown_as(c, "text")
}

fn shown_as(c: &Call, name: &str) -> Result<String> {
    c.context().call_fn("to_string", (c.get::<Dynamic>(name)?,)).map_err(|error| c.env.errors.wrap(error))
}

//! Lists the built-in examples, finds one by its name, and copies them all out for the user to edit.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result, invalid, near_name};
use crate::examples::{FILES, contents, path_of};
use crate::files;

/// The name and the text of each script that is not a module of another.
fn scripts() -> impl Iterator<Item = (&'static str, &'static str)> {
    let at_top = FILES.iter().filter(|(name, _)| !name.contains('/'));
    at_top.filter_map(|(name, text)| Some((name.strip_suffix(".rhai")?, *text)))
}

/// The first sentence of the comment that a script opens with.
fn summary(text: &str) -> String {
    let comment: Vec<&str> = text.lines().map_while(|line| line.strip_prefix("// ")).collect();
    let comment = comment.join(" ") + " ";
    comment.split(". ").next().unwrap_or_default().into()
}

pub fn listing() -> String {
    let width = scripts().map(|(name, _)| name.len()).max().unwrap_or(0);
    let lines: String = scripts().map(|(name, text)| format!("{name:width$}  {}\n", summary(text))).collect();
    lines
        + "\nRun one with `tensorsh --example NAME [ARG]...`. `tensorsh --copy-examples FOLDER` gives their sources.\n"
}

/// The name of a built-in file, which may have been typed as it is in a checkout.
fn within_folder(typed: &str) -> &str {
    typed.strip_prefix("scripts/").unwrap_or(typed)
}

pub fn find(typed: &str) -> Result<PathBuf> {
    let name = within_folder(typed).trim_end_matches(".rhai");
    let names = || scripts().map(|(name, _)| name);
    if names().any(|known| known == name) {
        return Ok(path_of(&format!("{name}.rhai")));
    }
    let hint = match names().find(|known| known.contains(name)) {
        Some(longer) => format!("; did you mean `{longer}`?"),
        None => near_name(name, names()),
    };
    Err(invalid!("no example is called `{typed}` (`tensorsh --example` lists them){hint}"))
}

/// An example's argument. One such as `data/island.txt` leads to the built-in file, unless the user has their own.
pub fn argument(typed: &str) -> String {
    let name = within_folder(typed);
    let path = path_of(name);
    let is_built_in = name.starts_with("data/") && contents(&path).is_some() && !Path::new(typed).exists();
    if is_built_in { path.display().to_string() } else { typed.into() }
}

/// It writes nothing if that would replace a file that the user may have edited.
pub fn copy_to(folder: &Path) -> Result<()> {
    let mut missing = Vec::new();
    for (name, text) in FILES {
        let path = folder.join(name);
        if !path.exists() {
            missing.push((path, text));
        } else if files::read(&path)? != text.as_bytes() {
            return Err(Error::file(
                &path,
                "it differs from the example, so nothing was copied; name a new folder",
            ));
        }
    }
    for (path, text) in missing {
        files::create_parent(&path)?;
        files::write_atomically(&path, |file| file.write_all(text.as_bytes()))?;
    }
    Ok(())
}

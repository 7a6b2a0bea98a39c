//! Finds the paths that match a pattern, as a shell does.

use std::path::{Path, is_separator};

use glob::Pattern;

use crate::console::Console;
use crate::error::{Error, Result, invalid};
use crate::files::expand_home;

/// They are sorted. A folder that cannot be read is left out, with a warning.
pub fn matching_paths(typed: &str, console: &Console) -> Result<Vec<String>> {
    let mut pattern = match typed.strip_prefix("~/") {
        Some(rest) => Path::new(&Pattern::escape(&expand_home("~").to_string_lossy())).join(rest),
        None => typed.into(),
    };
    // The crate would give only the folders.
    if typed.ends_with("**") {
        pattern.push("*");
    }
    let pattern = pattern.to_string_lossy();
    let found = glob::glob(&pattern).map_err(|error| invalid!("{typed:?} is no pattern: {}", error.msg))?;
    let mut paths = Vec::new();
    for path in found {
        console.interrupt.check()?;
        match path.map(|path| path.into_os_string().into_string()) {
            Ok(Ok(path)) => paths.push(path),
            Ok(Err(path)) => console.warn(Error::file(Path::new(&path), "the name is not UTF-8 text")),
            Err(error) => console.warn(Error::file(error.path(), error.error())),
        }
    }
    paths.retain(|path| path.split(is_separator).all(|name| is_asked_for(name, &pattern)));
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// A hidden name needs a dot in the pattern. The crate's own option for that hides it from `.*` too, and panics at
/// a name that is not UTF-8.
fn is_asked_for(name: &str, pattern: &str) -> bool {
    let matches = |part: &str| match name {
        "." | ".." => part == name,
        _ => part.starts_with('.') && Pattern::new(part).is_ok_and(|part| part.matches(name)),
    };
    !name.starts_with('.') || pattern.split(is_separator).any(matches)
}

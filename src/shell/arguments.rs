//! Reads the paths in the text that follows a `:` command.

use std::path::PathBuf;

use crate::files;

/// A path that may stand in quotes and start with `~`.
pub fn parse_path(text: &str) -> PathBuf {
    files::expand_home(text.trim_matches('"'))
}

/// Splits off a last word with this extension.
pub fn split_file<'a>(argument: &'a str, extension: &str) -> (&'a str, Option<PathBuf>) {
    let last = match argument.strip_suffix('"') {
        Some(quoted) => quoted.rsplit_once(" \""),
        None => argument.rsplit_once(' '),
    };
    match last.filter(|(_, file)| file.ends_with(extension)) {
        Some((expression, file)) => (expression, Some(files::expand_home(file))),
        None => (argument, None),
    }
}

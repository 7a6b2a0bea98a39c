//! The options that a user's kernel is built with. They go to the driver as they were typed, and are read here only
//! for the macros and folders that they name.

use crate::error::{Result, bail};

pub struct BuildOptions {
    /// On one line.
    pub text: String,
    /// Without their quotes.
    words: Vec<String>,
}

impl BuildOptions {
    pub fn new(parts: &[String]) -> Result<BuildOptions> {
        let text = parts.join(" ").replace(['\n', '\r', '\t'], " ").trim().to_owned();
        if let Some(control) = text.chars().find(|c| c.is_control()) {
            bail!("`options` cannot hold the character {control:?}");
        }
        let mut is_quoted = false;
        let is_separator = |c: char| {
            is_quoted ^= c == '"';
            c == ' ' && !is_quoted
        };
        let words = text.split(is_separator).filter(|word| !word.is_empty());
        let words: Vec<String> = words.map(|word| word.replace('"', "")).collect();
        if is_quoted {
            bail!("`options` has a quote that is not closed: {text}");
        }
        if let Some(flag) = words.last().filter(|last| ["-D", "-I"].contains(&last.as_str())) {
            bail!("`options` ends in {flag}, which needs a value");
        }
        Ok(BuildOptions { text, words })
    }

    /// A value may follow its flag with or without a space.
    fn values_of(&self, flag: &'static str) -> impl Iterator<Item = &str> {
        self.words.iter().enumerate().filter_map(move |(position, word)| match word.strip_prefix(flag)? {
            "" => self.words.get(position + 1).map(String::as_str),
            value => Some(value),
        })
    }

    pub fn include_folders(&self) -> impl Iterator<Item = &str> {
        self.values_of("-I")
    }

    /// The directives that its `-D`s amount to.
    pub fn definitions(&self) -> String {
        self.values_of("-D")
            .map(|definition| format!("#define {}\n", definition.replacen('=', " ", 1)))
            .collect()
    }
}

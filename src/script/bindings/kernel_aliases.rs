//! Takes the tokens that come before a user's kernel, and resolves the `typedef`s and simple `#define`s among
//! them, so that its parameters can be read in OpenCL's own words.
//!
//! It evaluates no `#if`. A name that has several meanings under those is left as it is.

use std::collections::BTreeMap;

use super::kernel_signature::{END_OF_DIRECTIVE, is_identifier, scalar_type};

/// It ends the expansion of macros that name each other.
const MAX_EXPANSIONS: usize = 256;

#[derive(PartialEq)]
enum Alias<'a> {
    /// Its words are expanded where it is used.
    Macro(Vec<&'a str>),
    /// Its words were expanded where it was declared.
    Type(Vec<&'a str>),
    Unresolved,
}

#[derive(Default)]
pub struct Aliases<'a> {
    by_name: BTreeMap<&'a str, Alias<'a>>,
    /// How many `#if`s are open.
    conditions: usize,
}

/// Whether these could be the qualifiers, the type and the stars of a declaration.
fn is_simple(words: &[&str]) -> bool {
    words.iter().all(|word| is_identifier(word) || *word == "*")
}

impl<'a> Aliases<'a> {
    pub fn of(mut tokens: &[&'a str]) -> Aliases<'a> {
        let mut aliases = Aliases::default();
        let mut braces = 0;
        while let [first, rest @ ..] = tokens {
            let until = |end: &str| rest.split(|token| *token == end).next().unwrap_or(rest);
            tokens = rest;
            match *first {
                "#" => {
                    let directive = until(END_OF_DIRECTIVE);
                    aliases.read_directive(directive);
                    tokens = &rest[directive.len()..];
                }
                "typedef" if braces == 0 => aliases.read_typedef(until(";")),
                "{" => braces += 1,
                "}" => braces -= 1,
                _ => {}
            }
        }
        aliases
    }

    fn read_directive(&mut self, directive: &[&'a str]) {
        match *directive {
            ["if" | "ifdef" | "ifndef", ..] => self.conditions += 1,
            ["endif", ..] => self.conditions = self.conditions.saturating_sub(1),
            ["define", name, ref body @ ..] if is_simple(body) => {
                self.define(name, Alias::Macro(body.into()))
            }
            ["define", name, ..] => self.define(name, Alias::Unresolved),
            ["undef", name] if self.conditions == 0 => drop(self.by_name.remove(name)),
            _ => {}
        }
    }

    /// Takes the words of `float real, *pointer`.
    fn read_typedef(&mut self, words: &[&'a str]) {
        let mut declarators = words.split(|word| *word == ",");
        let first = declarators.next().unwrap_or(words);
        let star = first.iter().position(|word| *word == "*");
        let (specifiers, first) = first.split_at(star.unwrap_or(first.len().saturating_sub(1)));
        if !is_simple(specifiers) || specifiers.iter().any(|word| ["struct", "union", "enum"].contains(word))
        {
            return;
        }
        for declarator in std::iter::once(first).chain(declarators) {
            if let [stars @ .., name] = declarator
                && is_simple(declarator)
            {
                self.define(name, Alias::Type(self.expand(&[specifiers, stars].concat())));
            }
        }
    }

    fn define(&mut self, name: &'a str, alias: Alias<'a>) {
        let has_other_meaning =
            scalar_type(name).is_some() || self.by_name.get(name).is_some_and(|known| *known != alias);
        let is_ambiguous = self.conditions > 0 && has_other_meaning;
        self.by_name.insert(name, if is_ambiguous { Alias::Unresolved } else { alias });
    }

    /// The words of a type, with each alias replaced by what it stands for.
    pub fn expand(&self, words: &[&'a str]) -> Vec<&'a str> {
        let mut expanded = Vec::new();
        let mut pending: Vec<&str> = words.iter().rev().copied().collect();
        let mut expansions = 0;
        while let Some(word) = pending.pop() {
            match self.by_name.get(word) {
                Some(Alias::Macro(_)) if expansions == MAX_EXPANSIONS => return words.into(),
                Some(Alias::Macro(body)) => {
                    pending.extend(body.iter().rev());
                    expansions += 1;
                }
                // It goes first, since a `const` before a pointer's typedef qualifies the pointer.
                Some(Alias::Type(body)) => drop(expanded.splice(..0, body.iter().copied())),
                _ => expanded.push(word),
            }
        }
        expanded
    }
}

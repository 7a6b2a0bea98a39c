//! Cuts code that parses into its outermost statements, so that they can be put into another script.

use std::ops::Range;
use std::path::Path;

use super::edits::Edits;
use super::quoted;
use super::tokens::{Kind, Token, same_level, scan};

/// The starts of statements that end with a block, and need no `;`.
const BLOCK_STARTS: [&str; 9] = ["{", "fn", "private", "if", "for", "while", "loop", "switch", "try"];

pub struct Statement {
    /// Its bytes in the code, without the `;`.
    pub span: Range<usize>,
    /// Past the `;`, if it has one.
    pub end: usize,
    /// The name and the number of parameters, if it defines a function.
    pub function: Option<(String, usize)>,
    pub reads_answer: bool,
}

pub fn split(code: &str) -> Vec<Statement> {
    let tokens = scan(code);
    let mut statements = Vec::new();
    let mut first = 0;
    for at in same_level(&tokens, 0) {
        let last = tokens[at].partner.unwrap_or(at);
        let next = tokens.get(last + 1).map(|token| token.text);
        let ends_with_block = tokens[at].text == "{"
            && BLOCK_STARTS.contains(&tokens[first].text)
            && !matches!(next, Some("else" | "catch" | ";" | "{"));
        if tokens[at].text == ";" || ends_with_block || next.is_none() {
            statements.extend(statement(&tokens[first..=last]));
            first = last + 1;
        }
    }
    statements
}

/// `None` for a lone `;`.
fn statement(tokens: &[Token]) -> Option<Statement> {
    let last = tokens.iter().rfind(|token| token.text != ";")?;
    let function = match &tokens[usize::from(tokens[0].text == "private")..] {
        [keyword, name, rest @ ..] if keyword.text == "fn" => {
            let head = rest.iter().take_while(|token| token.text != "{");
            Some((name.text.into(), head.filter(|token| token.kind == Kind::Name).count()))
        }
        _ => None,
    };
    Some(Statement {
        span: tokens[0].start..last.end(),
        end: tokens.last()?.end(),
        function,
        reads_answer: tokens.iter().any(|token| token.text == "ans"),
    })
}

/// Makes the imports and the `script_dir()` of code that ran in `folder` mean the same anywhere.
pub fn anchored(code: &str, folder: &Path) -> String {
    let tokens = scan(code);
    let mut edits = Edits::default();
    for (at, token) in tokens.iter().enumerate() {
        match &tokens[at + 1..] {
            [name, ..] if token.text == "import" && name.text.starts_with('"') => {
                let path = folder.join(name.text.trim_matches('"'));
                edits.replace(name, quoted(&path.to_string_lossy()));
            }
            [open, close, ..] if [token.text, open.text, close.text] == ["script_dir", "(", ")"] => {
                edits.replace(token, quoted(&folder.to_string_lossy()));
                edits.replace(open, "");
                edits.replace(close, "");
            }
            _ => {}
        }
    }
    edits.apply(code).0
}

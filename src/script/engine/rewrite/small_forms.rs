//! The rewrites that take a token or two: numbers, format specs, `eval`, `help`, and the marks on `//` and `<<`
//! that let a run tell when a tensor meets them.

use super::edits::Edits;
use super::quoted;
use super::tokens::{Kind, Token, level_starts, same_level, scan};

/// Rewrites the string that `eval` is about to run.
pub const REWRITE: &str = "__rewrite";
/// The operator in `${value:.3f}`.
pub const FORMAT: &str = "__format";
/// An operator that gives its left operand, and warns if that is a tensor and the right one is true.
pub const COMMENTED: &str = "__commented";
/// `<<` and `>>` beside arithmetic, where Rhai and NumPy disagree on which goes first.
pub const BARE_SHIFTS: [(&str, &str); 2] = [("<<", "__shift_left"), (">>", "__shift_right")];

pub const ARITHMETIC: [&str; 7] = ["+", "-", "*", "/", "%", "**", "@"];

pub fn rewrite(tokens: &[Token], edits: &mut Edits) {
    let defines_help = tokens.windows(2).any(|pair| [pair[0].text, pair[1].text] == ["fn", "help"]);
    for (at, token) in tokens.iter().enumerate() {
        match token.kind {
            Kind::Name if token.text == "help" && defines_help => {}
            Kind::Number => complete_number(token, edits),
            Kind::FormatSpec => edits.replace(token, format!(" {FORMAT} {}", quoted(&token.text[1..]))),
            Kind::Name if at == 0 || !matches!(tokens[at - 1].text, "." | "?." | "::" | "fn") => {
                rewrite_call(tokens, at, edits);
            }
            _ => {}
        }
        mark_floor_division(tokens, at, edits);
    }
    level_starts(tokens).for_each(|first| mark_shifts(tokens, first, edits));
}

/// Rhai wants a digit on each side of the point.
fn complete_number(number: &Token, edits: &mut Edits) {
    match number.text.split_once('.') {
        Some(("", fraction)) => edits.replace(number, format!("0.{fraction}")),
        Some((whole, rest)) if !rest.starts_with(|c: char| c.is_ascii_digit()) => {
            edits.replace(number, format!("{whole}.0{rest}"));
        }
        _ => {}
    }
}

fn rewrite_call(tokens: &[Token], name: usize, edits: &mut Edits) {
    let Some(open) = tokens.get(name + 1).filter(|open| open.text == "(") else { return };
    let Some(close) = open.partner else { return };
    let has_comma = || same_level(tokens, name + 2).any(|at| tokens[at].text == "," && at + 1 != close);
    match (tokens[name].text, &tokens[name + 2..close]) {
        ("eval", [_, ..]) if !has_comma() => {
            edits.replace_blaming(open, format!("({REWRITE}("), &tokens[name + 2]);
            edits.replace(&tokens[close], "))");
        }
        ("help", [word @ Token { kind: Kind::Name, text, .. }])
            if !matches!(*text, "this" | "true" | "false") =>
        {
            let is_reserved = matches!(*text, "print" | "eval" | "var");
            let variable = if is_reserved { "()" } else { text };
            edits.replace(word, format!("if is_def_var(\"{text}\") {{ {variable} }} else {{ \"{text}\" }}"));
        }
        _ => {}
    }
}

/// If a comment reads as a divisor and the rest of a statement, the condition on which it may be meant so.
fn divisor_condition(comment: &str) -> Option<String> {
    let tokens = scan(comment);
    let code = &tokens[..tokens.iter().position(|token| token.text == ";").unwrap_or(tokens.len())];
    let is_word = |token: &Token| matches!(token.kind, Kind::Name | Kind::Number | Kind::Keyword);
    let is_prose = code.windows(2).any(|pair| pair[0].ends_operand() && is_word(&pair[1]));
    let first = code.iter().find(|token| !matches!(token.text, "(" | "-"))?;
    if is_prose || !code.last()?.ends_operand() {
        return None;
    }
    let is_call = code.windows(2).any(|pair| pair[0].start == first.start && pair[1].text == "(");
    match first.kind {
        Kind::Number => Some("true".into()),
        Kind::Name if is_call => Some("true".into()),
        Kind::Name => Some(format!("is_def_var({})", quoted(first.text))),
        _ => None,
    }
}

/// Whether the last thing in some code is a comment that reads as a divisor.
pub fn ends_with_divisor(code: &str) -> bool {
    let tokens = scan(code);
    let comment = tokens.last().filter(|last| last.ends_operand()).and_then(|last| last.comment);
    comment.and_then(divisor_condition).is_some()
}

fn mark_floor_division(tokens: &[Token], at: usize, edits: &mut Edits) {
    let token = &tokens[at];
    let Some(comment) = token.comment.filter(|_| token.ends_operand()) else { return };
    let ends_statement = tokens.get(at + 1).is_none_or(|next| matches!(next.text, ";" | "}"));
    let is_declared = at > 0 && matches!(tokens[at - 1].text, "let" | "const" | "as" | "export");
    if let Some(condition) = divisor_condition(comment).filter(|_| ends_statement && !is_declared) {
        edits.insert_after(token, format!(" {COMMENTED} {condition}"), token.end());
    }
}

/// Looks at one level of brackets, from its `first` token on.
fn mark_shifts(tokens: &[Token], first: usize, edits: &mut Edits) {
    // Of the operands and tight operators since the last loose one.
    let mut shifts = Vec::new();
    let mut has_arithmetic = false;
    for at in same_level(tokens, first).chain([tokens.len()]) {
        let token = tokens.get(at);
        let text = token.map_or(";", |token| token.text);
        if let Some((_, marked)) = BARE_SHIFTS.iter().find(|(symbol, _)| *symbol == text) {
            shifts.push((&tokens[at], marked));
        } else if ARITHMETIC.contains(&text) {
            has_arithmetic |= at > 0 && tokens[at - 1].ends_operand();
        } else if token.is_none_or(|token| matches!(token.kind, Kind::Symbol | Kind::Keyword))
            && !matches!(text, "." | "?." | "::" | "!")
        {
            for (shift, marked) in shifts.drain(..).filter(|_| has_arithmetic) {
                edits.replace(shift, format!(" {marked} "));
            }
            has_arithmetic = false;
        }
    }
}

//! Marks code that runs, but does not mean what it would in Python or on paper, so that it warns when it is run.

use super::edits::Edits;
use super::quoted;
use super::small_forms::ARITHMETIC;
use super::tokens::{Kind, Token, level_starts, same_level};

/// An operator that gives its left operand, and warns with the text on its right. It binds as `<` does, so it
/// regroups nothing in front of an operator that binds no tighter.
pub const WARN: &str = "__warn";

const CHAINED: &str =
    "comparisons do not chain, so the second one compares booleans; write (a < b) & (b < c)";
const CARET: &str = "`^` is exclusive or, and a power is `**`; write bitwise_xor(a, b) if that is meant";

pub fn rewrite(tokens: &[Token], edits: &mut Edits) {
    level_starts(tokens).for_each(|first| mark_chains(tokens, first, edits));
    for (at, token) in tokens.iter().enumerate() {
        if token.text == "^" && reads_as_power(tokens, at) {
            warn_before(token, CARET, edits);
        }
    }
    // NumPy has these change their argument.
    for function in ["sort", "shuffle"] {
        if !tokens.windows(2).any(|pair| [pair[0].text, pair[1].text] == ["fn", function]) {
            (0..tokens.len()).for_each(|at| mark_dropped_result(tokens, at, function, edits));
        }
    }
}

fn warn_before(operator: &Token, message: &str, edits: &mut Edits) {
    edits.replace(operator, format!(" {WARN} {} {}", quoted(message), operator.text));
}

/// Looks at one level of brackets, from its `first` token on.
fn mark_chains(tokens: &[Token], first: usize, edits: &mut Edits) {
    // Whether the comparison before this operand is `==`. A mix, as in `a < b == c < d`, is no chain.
    let mut was_equality = None;
    for token in same_level(tokens, first).map(|at| &tokens[at]) {
        let continues_operand = match token.kind {
            Kind::Symbol => ARITHMETIC.contains(&token.text) || token.is_dot() || token.text == "::",
            Kind::Keyword => false,
            _ => token.text != "{",
        };
        if matches!(token.text, "<" | "<=" | ">" | ">=" | "==") {
            let is_equality = token.text == "==";
            if was_equality.replace(is_equality) == Some(is_equality) {
                warn_before(token, CHAINED, edits);
            }
        } else if !continues_operand {
            was_equality = None;
        }
    }
}

/// As in `x ^ 2`, `x ^ 0.5` or `10 ^ n`. Masks are mostly 1, large, or written in hexadecimal.
fn reads_as_power(tokens: &[Token], caret: usize) -> bool {
    let is_base = |token: &Token| matches!(token.text, "2" | "10");
    let is_exponent = |token: &Token| {
        token.kind == Kind::Number && (token.text.contains('.') || matches!(token.text.parse(), Ok(2..=9u8)))
    };
    tokens[..caret].last().is_some_and(is_base) || tokens.get(caret + 1).is_some_and(is_exponent)
}

/// Looks for the statement `t.function(…);` or `function(t…);`.
fn mark_dropped_result(tokens: &[Token], start: usize, function: &str, edits: &mut Edits) {
    if !tokens[..start].last().is_none_or(|before| matches!(before.text, ";" | "{" | "}")) {
        return;
    }
    let (variable, open) = match &tokens[start..] {
        [variable, dot, name, open, ..] if dot.is_dot() && name.text == function => (variable, open),
        [name, open, variable, after, ..] if name.text == function && matches!(after.text, "," | ")") => {
            (variable, open)
        }
        _ => return,
    };
    let Some(close) = open.partner.filter(|_| variable.kind == Kind::Name && open.text == "(") else {
        return;
    };
    let after = |steps: usize| tokens.get(close + steps).map(|token| token.text);
    // The last statement of a block is its value, even with a `;`.
    if after(1) == Some(";") && after(2) != Some("}") {
        let name = variable.text;
        let message = format!("`{function}` leaves `{name}` as it is; write {name} = {function}({name})");
        // Rhai does sort a plain array in place.
        let condition =
            if function == "sort" { format!("type_of({name}) == \"Tensor\"") } else { "true".into() };
        let first = &tokens[start];
        edits.replace(first, format!("if {condition} {{ 0 {WARN} {} }} {}", quoted(&message), first.text));
    }
}

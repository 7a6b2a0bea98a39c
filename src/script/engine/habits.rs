//! The right spelling of habits from Python and NumPy.

use super::syntax::is_in_word;
use crate::error::near_name;

/// For a syntax error at a byte offset in a line.
pub fn syntax_hint(line: &str, offset: usize) -> Option<String> {
    let spellings =
        [('#', "a comment starts with //"), ('\'', "a string takes double quotes"), ('~', "not is `!`")];
    if let Some((_, hint)) = spellings.iter().find(|(first, _)| line[offset..].starts_with(*first)) {
        return Some(hint.to_string());
    }
    if line.trim_start().starts_with("def ") {
        return Some("a function is written fn name(a, b) { … }".into());
    }
    keyword_argument(line, offset)
        .or_else(|| slice(line, offset))
        .or_else(|| tuple(line, offset))
        .or_else(|| dictionary(line, offset))
}

/// The innermost bracket that is open at the offset, and the text from it to its partner.
fn enclosing(line: &str, offset: usize) -> Option<(usize, &str)> {
    let depth_change = |c: char| i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
    let reaches = |goal: i32| {
        let mut depth = 0;
        move |&(_, c): &(usize, char)| {
            depth += depth_change(c);
            depth == goal
        }
    };
    let (open, _) = line[..offset].char_indices().rev().find(reaches(1))?;
    let (len, _) = line[open + 1..].char_indices().find(reaches(-1))?;
    Some((open, &line[open + 1..open + 1 + len]))
}

fn keyword_argument(line: &str, offset: usize) -> Option<String> {
    let (open, inside) = enclosing(line, offset).filter(|_| line[offset..].starts_with('='))?;
    let name = line[..offset].trim_end().rsplit(|c| !is_in_word(c)).next().filter(|name| !name.is_empty())?;
    let rest = inside[offset - open..].replace('=', ": ").replace("True", "true").replace("False", "false");
    line[open..].starts_with('(').then(|| format!("options go last, in a map: #{{{name}: {}}}", rest.trim()))
}

fn slice(line: &str, offset: usize) -> Option<String> {
    let (open, inside) = enclosing(line, offset).filter(|(open, _)| line[*open..].starts_with('['))?;
    let target = line[..open].rsplit(|c: char| !is_in_word(c) && !".)]".contains(c)).next()?;
    if !target.is_empty() && inside.contains('[') {
        return Some("index one axis at a time, or see `gather` and `take_along_axis`".into());
    }
    let is_slice = !target.is_empty()
        && !inside.contains('"')
        && (inside.contains([':', ',']) || inside.contains("..."));
    is_slice.then(|| format!("a NumPy slice goes in a string: {target}[\"{inside}\"]"))
}

fn tuple(line: &str, offset: usize) -> Option<String> {
    let (open, inside) = enclosing(line, offset).filter(|_| line[offset..].starts_with(','))?;
    (line[open..].starts_with('(') && !line[..open].ends_with(is_in_word))
        .then(|| format!("there are no tuples; a shape is an array: [{}]", inside.trim_end_matches(',')))
}

fn dictionary(line: &str, offset: usize) -> Option<String> {
    let (open, inside) = enclosing(line, offset).filter(|_| line[offset..].starts_with(':'))?;
    (line[open..].starts_with('{') && !line[..open].ends_with('#'))
        .then(|| format!("a map starts with #: #{{{inside}}}"))
}

/// For an unknown variable at the start of this text.
pub fn assignment_hint(rest: &str) -> Option<String> {
    let after = rest.trim_start_matches(is_in_word).trim_start();
    (after.starts_with('=') && !after.starts_with("==")).then(|| "a new variable starts with `let`".into())
}

/// For a function, property or operator that does not exist, or not for its arguments.
pub fn call_hint(name: &str) -> Option<&'static str> {
    Some(match name {
        "astype" | "to" | "float" | "long" => {
            "write `t.cast(\"int32\")` for a dtype, or `t.to_device(\"/gpu:0\")`"
        }
        "unsqueeze" => "write `t.expand_dims(axis)`",
        "T" | "permute" | "swapaxes" => "write `t.transpose()`, or with an array of axes",
        "item" => "write `t.eval()`",
        "tolist" | "numpy" => "write `t.to_a()`",
        "view" => "write `t.reshape([rows, columns])`",
        "ndim" => "write `t.rank`",
        "array" | "tensor" | "asarray" => "write `constant(value)`",
        "cat" | "concatenate" => "write `concat(list, axis)`",
        "dot" => "write `a @ b`",
        "detach" => "write `stop_gradient(t)`",
        "backward" | "grad" => "write `gradients(loss, [w])`, or run `adam(0.01).minimize(loss)`",
        "range" => "a loop takes `0..n`, and `arange(n)` is a tensor",
        "print" => "it takes one value, such as the string `a is ${a}`",
        "contains" => "for a tensor, write `any(t == value).eval()`",
        _ => return None,
    })
}

/// For an operator that does not take these types.
pub fn operand_hint(types: &str) -> &'static str {
    match types {
        _ if types.contains("()") => "; `()` may be an unknown extent, which `shape_of(t)` gives at run time",
        _ if types.contains("array") => "; for maths on an array, write `constant([…])`",
        _ => "",
    }
}

/// What to add to the message about an unknown name: the right spelling of a habit, or else a near name.
pub fn hint_or<'a>(habit: Option<&str>, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    habit.map_or_else(|| near_name(name, known), |hint| format!("; {hint}"))
}

/// For a name that is no variable.
pub fn name_hint(name: &str) -> Option<&'static str> {
    Some(match name {
        "True" | "False" => "booleans are `true` and `false`",
        "None" => "nothing is `()`, and a new axis is `t[\":, None\"]`",
        "np" | "numpy" | "torch" | "tf" | "jnp" => "functions need no prefix: write `zeros([2, 3])`",
        _ => return None,
    })
}

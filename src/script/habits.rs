//! The right spelling of habits from Python and NumPy.

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// For a syntax error at a byte offset in a line.
pub fn syntax_hint(line: &str, offset: usize) -> Option<String> {
    if line[offset..].starts_with('#') {
        return Some("a comment starts with //".into());
    }
    if line.trim_start().starts_with("def ") {
        return Some("a function is written fn name(a, b) { … }".into());
    }
    keyword_argument(line, offset).or_else(|| slice(line, offset)).or_else(|| tuple(line, offset))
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

/// For a name that is no variable.
pub fn name_hint(name: &str) -> Option<&'static str> {
    Some(match name {
        "True" | "False" => "booleans are `true` and `false`",
        "None" => "nothing is `()`, and a new axis is `t[\":, None\"]`",
        "np" | "numpy" | "torch" | "tf" | "jnp" => "functions need no prefix: write `zeros([2, 3])`",
        _ => return None,
    })
}

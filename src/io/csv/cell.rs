//! What the text of one cell means.

const MISSING: [&str; 9] = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "NaN"];

/// Spreadsheets take a cell that starts with this for text.
pub const TEXT_MARK: char = '\'';

#[derive(Clone, Copy)]
pub enum Number {
    Int(i128),
    Float(f64),
}

/// How a number was spelt, as far as the rest of the file must agree.
#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    None,
    Point,
    Comma,
}

/// A missing value is NaN.
#[inline(always)]
pub fn number(cell: &str, decimal: Option<u8>) -> Option<(Number, Mark)> {
    match short_number(cell.as_bytes()) {
        Some((number, Mark::None)) => Some((number, Mark::None)),
        Some(marked) if decimal.is_none() => Some(marked),
        _ => any_number(cell, decimal),
    }
}

/// A short number with either decimal mark. Up to 15 digits and their power of ten are exact in a float64, so the
/// quotient is correctly rounded.
#[inline(always)]
fn short_number(cell: &[u8]) -> Option<(Number, Mark)> {
    const POWERS: [f64; 15] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let (is_negative, digits) = match cell {
        [b'-', rest @ ..] => (true, rest),
        _ => (false, cell),
    };
    if digits.is_empty() || digits.len() > POWERS.len() {
        return None;
    }
    let (mut value, mut mark, mut places) = (0i64, Mark::None, 0);
    for (at, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => value = value * 10 + i64::from(byte - b'0'),
            b'.' | b',' if mark == Mark::None && digits.len() > 1 => {
                mark = if byte == b'.' { Mark::Point } else { Mark::Comma };
                places = digits.len() - at - 1;
            }
            _ => return None,
        }
    }
    if mark == Mark::None {
        return Some((Number::Int(if is_negative { -value } else { value }.into()), mark));
    }
    let size = value as f64 / POWERS[places];
    Some((Number::Float(if is_negative { -size } else { size }), mark))
}

fn any_number(cell: &str, decimal: Option<u8>) -> Option<(Number, Mark)> {
    let has_point = cell.bytes().any(|byte| byte == b'.');
    if (!has_point || decimal != Some(b','))
        && let Some(number) = plain_number(cell, has_point)
    {
        return Some((number, if has_point && decimal.is_none() { Mark::Point } else { Mark::None }));
    }
    if cell.trim().len() < cell.len() {
        return any_number(cell.trim(), decimal);
    }
    if let Some(size) = cell.strip_prefix('\u{2212}') {
        return any_number(&format!("-{size}"), decimal);
    }
    if MISSING.contains(&cell) {
        return Some((Number::Float(f64::NAN), Mark::None));
    }
    if !cell.starts_with(|c: char| c.is_ascii_digit() || "+-.,".contains(c)) {
        return None;
    }
    let (respelt, mark) = match decimal {
        Some(decimal) => (ungrouped(cell, decimal.into())?, Mark::None),
        None => (cell.replacen(',', ".", 1), Mark::Comma),
    };
    plain_number(&respelt, respelt.contains('.')).map(|number| (number, mark))
}

fn plain_number(cell: &str, has_point: bool) -> Option<Number> {
    if !has_point && let Ok(integer) = cell.parse() {
        return Some(Number::Int(integer));
    }
    cell.parse().ok().map(Number::Float)
}

/// The number with a decimal point and no thousands separators, if those stand where they should.
fn ungrouped(cell: &str, decimal: char) -> Option<String> {
    let separators = [if decimal == '.' { ',' } else { '.' }, ' ', '\u{a0}', '\u{202f}'];
    let whole = cell.split(decimal).next()?;
    let mut groups = whole.trim_start_matches(['-', '+']).split(separators);
    let first = groups.next()?;
    let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
    let fraction = cell[whole.len()..].replacen(decimal, ".", 1);
    groups.all(|group| leads && group.len() == 3).then(|| whole.replace(separators, "") + fraction.as_str())
}

pub fn boolean(cell: &str) -> Option<bool> {
    match cell {
        "true" | "True" | "TRUE" => Some(true),
        "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// Whether it is a number in any spelling. A missing value is neither this nor text.
pub fn is_number(cell: &str) -> bool {
    !MISSING.contains(&cell.trim()) && !is_text(cell)
}

pub fn is_text(cell: &str) -> bool {
    [None, Some(b'.'), Some(b',')].into_iter().all(|decimal| number(cell, decimal).is_none())
}

/// Whether a spreadsheet, or we, would take this text for a formula or a value. Text that is such but for
/// marks of its own counts too, so that [`unmarked`] can undo exactly one.
pub fn needs_text_mark(text: &str) -> bool {
    let bare = text.trim_start_matches(TEXT_MARK);
    bare.trim_start().starts_with(['=', '+', '-', '@']) || !is_text(bare) || boolean(bare).is_some()
}

pub fn unmarked(cell: &str) -> &str {
    cell.strip_prefix(TEXT_MARK).filter(|text| needs_text_mark(text)).unwrap_or(cell)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_numbers_are_rounded_as_the_standard_library_rounds_them() {
        for seed in 0..20_000u64 {
            let mut cell =
                (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) % 10u64.pow(1 + seed as u32 % 14)).to_string();
            cell.insert(seed as usize / 14 % (cell.len() + 1), '.');
            let Some((Number::Float(value), _)) = short_number(cell.as_bytes()) else { panic!("{cell}") };
            assert_eq!(Ok(value), cell.parse());
        }
    }
}

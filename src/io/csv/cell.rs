//! Tells what the text of one cell means: a number, a boolean, a missing value or text.

use crate::array::Scalar;

const MISSING: [&str; 9] = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "NaN"];

/// Spreadsheets take a cell that starts with this for text.
pub const TEXT_PREFIX: char = '\'';

/// Integers beyond this may have been rounded on their way through a float64.
pub const MAX_SAFE_INTEGER: f64 = ((1u64 << 53) - 1) as f64;

#[derive(Clone, Copy)]
pub struct Number {
    pub value: f64,
    /// The exact value, if it is written as an integer.
    pub integer: Option<i128>,
}

/// The decimal mark of a number, if the rest of the file must agree with it.
#[derive(Clone, Copy)]
pub enum Mark {
    None,
    Point,
    Comma,
}

/// The number that `text` starts with, and its length. Only a point is taken for a decimal mark.
#[inline(always)]
pub fn leading_number(text: &[u8]) -> Option<(Number, usize)> {
    if text.starts_with(b"--") || text.starts_with(b"-+") {
        return None;
    }
    // The parser would branch on the sign, which is often random, so the sign bit is set here.
    let sign_len = usize::from(text.first() == Some(&b'-'));
    let unsigned = &text[sign_len..];
    let (magnitude, unsigned_len) = fast_float2::parse_partial::<f64, _>(unsigned).ok()?;
    let value = f64::from_bits(magnitude.to_bits() ^ (sign_len as u64) << 63);
    let len = sign_len + unsigned_len;
    let is_integer = unsigned[..unsigned_len].iter().all(|&byte| byte.is_ascii_digit() || byte == b'+');
    let number = if !is_integer {
        Number { value, integer: None }
    } else if magnitude <= MAX_SAFE_INTEGER {
        // Adding zero turns -0.0 into 0.0.
        Number { value: value + 0.0, integer: Some((value as i64).into()) }
    } else {
        Number { value, integer: str::from_utf8(&text[..len]).ok()?.parse().ok() }
    };
    Some((number, len))
}

fn plain_number(cell: &str) -> Option<Number> {
    let (number, len) = leading_number(cell.as_bytes())?;
    (len == cell.len()).then_some(number)
}

/// A missing value is NaN. `decimal` is the decimal mark, if the caller has named one.
pub fn number(cell: &str, decimal: Option<u8>) -> Option<(Number, Mark)> {
    let cell = cell.trim();
    if let Some(magnitude) = cell.strip_prefix('\u{2212}') {
        return number(&format!("-{magnitude}"), decimal);
    }
    if let Some(number) = plain_number(cell) {
        match (cell.contains('.'), decimal) {
            (true, None) => return Some((number, Mark::Point)),
            (true, Some(b',')) => {}
            _ => return Some((number, Mark::None)),
        }
    }
    if MISSING.contains(&cell) {
        return Some((Number { value: f64::NAN, integer: None }, Mark::None));
    }
    if !cell.starts_with(|c: char| c.is_ascii_digit() || "+-.,".contains(c)) {
        return None;
    }
    match decimal {
        Some(decimal) => Some((plain_number(&without_grouping(cell, decimal.into())?)?, Mark::None)),
        None => Some((plain_number(&cell.replace(',', "."))?, Mark::Comma)),
    }
}

/// A cell outside its table, where nothing tells what a comma would mean.
pub fn parse_number(cell: &str) -> Option<Scalar> {
    let (number, _) = number(cell, None).filter(|(_, mark)| !matches!(mark, Mark::Comma))?;
    Some(number.integer.map_or(Scalar::Float(number.value), Scalar::Int))
}

/// The number with a decimal point and no thousands separators, if those stand where they should.
fn without_grouping(cell: &str, decimal: char) -> Option<String> {
    let separators = [if decimal == '.' { ',' } else { '.' }, ' ', '\u{a0}', '\u{202f}'];
    let whole = cell.split(decimal).next()?;
    let mut groups = whole.trim_start_matches(['-', '+']).split(separators);
    let first = groups.next()?;
    let first_is_group = (1..=3).contains(&first.len()) && !first.starts_with('0');
    if !groups.all(|group| first_is_group && group.len() == 3) {
        return None;
    }
    let mut plain = String::with_capacity(cell.len());
    plain.extend(whole.split(separators));
    if let Some(fraction) = cell[whole.len()..].strip_prefix(decimal) {
        plain.extend([".", fraction]);
    }
    Some(plain)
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

/// Whether a spreadsheet, or we, would take this text for a formula or a value. Prefixes that the text
/// already has are looked past, so that [`without_text_prefix`] can take off exactly one.
pub fn needs_text_prefix(text: &str) -> bool {
    let bare = text.trim_start_matches(TEXT_PREFIX);
    bare.trim_start().starts_with(['=', '+', '-', '@']) || !is_text(bare) || boolean(bare).is_some()
}

pub fn without_text_prefix(cell: &str) -> &str {
    cell.strip_prefix(TEXT_PREFIX).filter(|text| needs_text_prefix(text)).unwrap_or(cell)
}

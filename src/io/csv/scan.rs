//! Reads a plain number where it stands in the text.

use super::cell::Number;

/// They fit an `i64`.
const MOST_DIGITS: usize = 18;
const ONES: u64 = u64::MAX / 255;
const POWERS: [i64; MOST_DIGITS + 1] = {
    let (mut powers, mut at) = ([1; MOST_DIGITS + 1], 1);
    while at < powers.len() {
        powers[at] = 10 * powers[at - 1];
        at += 1;
    }
    powers
};

/// The integer, or the number with a decimal point, that the bytes start with, and its length. With `is_single`,
/// a float need only be right once it is rounded to float32.
#[inline(always)]
pub fn leading_number(bytes: &[u8], is_single: bool) -> Option<(Number, usize)> {
    // Signs are often random, so nothing branches on one.
    let minus = usize::from(bytes.first() == Some(&b'-'));
    let unsigned = &bytes[minus..];
    let (whole, len) = match unsigned {
        [digit @ b'0'..=b'9', b'.', ..] => (i64::from(digit - b'0'), 1),
        _ => append_digits(0, unsigned).filter(|(_, len)| (1..=MOST_DIGITS).contains(len))?,
    };
    if unsigned.get(len) != Some(&b'.') {
        return Some((Number::Int((whole * (1 - 2 * minus as i64)).into()), minus + len));
    }
    let (size, len) = match quotient(whole, len, unsigned, is_single) {
        Some(found) => found,
        None => fast_float2::parse_partial(unsigned).ok()?,
    };
    Some((Number::Float(f64::from_bits(size.to_bits() | (minus as u64) << 63)), minus + len))
}

/// The number as its digits over a power of ten, if that division rounds it correctly.
#[inline(always)]
fn quotient(whole: i64, point: usize, text: &[u8], is_single: bool) -> Option<(f64, usize)> {
    /// The bits that float32 drops, and their value halfway between two of its numbers.
    const DROPPED: u64 = (1 << 29) - 1;
    const HALFWAY: u64 = 1 << 28;
    let (digits, places) = append_digits(whole, &text[point + 1..])?;
    let len = point + 1 + places;
    if point + places > MOST_DIGITS || matches!(text[len], b'e' | b'E') {
        return None;
    }
    let value = digits as f64 / POWERS[places] as f64;
    let rounds_right = is_single && (value.to_bits() & DROPPED).abs_diff(HALFWAY) > 4;
    (rounds_right || digits < 1 << 53).then_some((value, len))
}

/// `value` with the leading digits written after it, and their count. Eight are read at a time, so it gives up
/// just before the text's end.
#[inline(always)]
fn append_digits(mut value: i64, bytes: &[u8]) -> Option<(i64, usize)> {
    let mut len = 0;
    loop {
        let word = u64::from_le_bytes(*bytes[len..].first_chunk()?) ^ (ONES * u64::from(b'0'));
        let above_nine = (word.wrapping_add(ONES * (128 - 10)) | word) & (ONES << 7);
        let count = above_nine.trailing_zeros() as usize / 8;
        // Neighbours are joined into two digits, then four, then eight.
        let ones = word.unbounded_shl(64 - 8 * count as u32);
        let twos = (ones.wrapping_mul(1 + (10 << 8)) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (twos.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_ffff_0000_ffff;
        let eight = fours.wrapping_mul(1 + (10_000 << 32)) >> 32;
        (value, len) = (value.wrapping_mul(POWERS[count]).wrapping_add(eight as i64), len + count);
        if count < 8 {
            return Some((value, len));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(cell: &str) {
        let exact: f64 = cell.parse().unwrap();
        let read = |is_single| match leading_number(format!("{cell},é345678").as_bytes(), is_single) {
            Some((Number::Float(value), len)) if len == cell.len() => value,
            Some((Number::Int(value), len)) if len == cell.len() && Ok(value) == cell.parse() => exact,
            _ => panic!("{cell}"),
        };
        assert_eq!((read(false), read(true) as f32), (exact, exact as f32), "{cell}");
    }

    #[test]
    fn numbers_are_rounded_as_the_standard_library_rounds_them() {
        for seed in 0..50_000u64 {
            let random = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) as i64;
            let digits = (random % 10i64.pow(1 + seed as u32 % 18)).to_string();
            let (whole, fraction) = digits.split_at(digits.len().min(2 + seed as usize / 18 % 18));
            let single = (random as f64 / 1e18) as f32;
            let halfway = f64::from(single).midpoint(single.next_up().into());
            for cell in
                [format!("{whole}.{fraction}"), format!("{halfway:.17}"), format!("{halfway:.18e}"), digits]
            {
                check(&cell);
            }
        }
    }
}

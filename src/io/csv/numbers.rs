//! Collects numbers in a dtype, refusing those that it would spoil, and watches their decimal marks.

use half::{bf16, f16};

use super::Options;
use super::cell::{Mark, Number};
use super::rows::Rows;
use crate::array::{Array, DType};
use crate::error::Result;
use crate::threads::Threads;

/// Integers beyond this may have been rounded on their way through a float64.
const LARGEST_SAFE_INTEGER: f64 = ((1u64 << 53) - 1) as f64;

pub struct Numbers {
    pub dtype: DType,
    bytes: Vec<u8>,
}

impl Numbers {
    pub fn new(dtype: DType) -> Numbers {
        Numbers { dtype, bytes: Vec::new() }
    }

    /// False, and nothing is added, if that would change an integer, drop a fraction or overflow.
    #[inline(always)]
    pub fn push(&mut self, number: Number, cell: &str) -> bool {
        macro_rules! float {
            ($narrow:expr) => {{
                let narrow = $narrow(as_float(number));
                is_kept(number, narrow.into()) && self.append(narrow.to_ne_bytes())
            }};
        }
        macro_rules! integer {
            ($type:ty) => {
                match as_integer(number, cell).map(<$type>::try_from) {
                    Some(Ok(narrow)) => self.append(narrow.to_ne_bytes()),
                    _ => false,
                }
            };
        }
        match self.dtype {
            DType::F32 => float!(|wide| wide as f32),
            DType::F64 => float!(|wide: f64| wide),
            DType::F16 => float!(f16::from_f64),
            DType::BF16 => float!(bf16::from_f64),
            DType::I8 => integer!(i8),
            DType::I16 => integer!(i16),
            DType::I32 => integer!(i32),
            DType::I64 => integer!(i64),
            DType::U8 => integer!(u8),
            DType::U16 => integer!(u16),
            DType::U32 => integer!(u32),
            DType::U64 => integer!(u64),
            DType::Bool => matches!(as_integer(number, cell), Some(0 | 1)) && integer!(u8),
            DType::Text => false,
        }
    }

    /// As `push`, for a number whose text need not be seen.
    #[inline(always)]
    pub fn push_plain(&mut self, number: Number, marks: &Marks, options: &Options) -> bool {
        let is_plain = match number {
            Number::Int(_) => self.dtype != DType::Bool,
            Number::Float(_) => {
                self.dtype.is_float() && (marks.point.is_some() || options.decimal == Some(b'.'))
            }
        };
        is_plain && self.push(number, "")
    }

    /// Adds an element that is in the dtype's storage form.
    #[inline(always)]
    pub fn append<const WIDTH: usize>(&mut self, element: [u8; WIDTH]) -> bool {
        self.bytes.extend_from_slice(&element);
        true
    }

    /// Why [`Numbers::push`] refused a number.
    pub fn refusal(&self, number: Number, cell: &str) -> String {
        let holds = |dtype: &DType| Numbers::new(*dtype).push(number, cell);
        let cure = match [DType::F64, DType::I64, DType::U64].into_iter().find(holds) {
            Some(dtype) => format!("pass a wider dtype, such as #{{dtype: \"{dtype}\"}}"),
            None => "`load_table` keeps it as text".into(),
        };
        format!("{} cannot hold {}; {cure}", self.dtype, if cell.is_empty() { "an empty cell" } else { cell })
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.width()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The numbers of all the parts, one after another, as a vector. `write` is given a part's place and its memory.
    pub fn join(
        threads: &Threads,
        dtype: DType,
        parts: &[&Numbers],
        write: impl Fn(usize, &mut [u8]) + Sync,
    ) -> Result<Array> {
        Array::filled_by(dtype, &[parts.iter().map(|part| part.len()).sum()], |mut rest| {
            let work = rest.len();
            let places = parts.iter().filter_map(|part| rest.split_off_mut(..part.bytes.len()));
            threads.share_items(places.enumerate().collect(), work, |(at, place)| write(at, place));
            Ok(())
        })
    }
}

// Conversions between floats and 128 bits are library calls, so these go by way of 64 bits where they can.

#[inline(always)]
fn as_float(number: Number) -> f64 {
    #[cold]
    #[inline(never)]
    fn huge(integer: i128) -> f64 {
        integer as f64
    }
    match number {
        Number::Float(value) => value,
        Number::Int(integer) if integer as i64 as i128 == integer => integer as i64 as f64,
        Number::Int(integer) => huge(integer),
    }
}

#[inline(always)]
fn is_kept(number: Number, stored: f64) -> bool {
    match number {
        Number::Float(value) => stored.is_finite() || !value.is_finite(),
        Number::Int(integer) if stored.abs() <= LARGEST_SAFE_INTEGER => i128::from(stored as i64) == integer,
        Number::Int(integer) => stored as i128 == integer,
    }
}

#[inline(always)]
fn as_integer(number: Number, cell: &str) -> Option<i128> {
    match number {
        Number::Int(integer) => Some(integer),
        Number::Float(value) if value.fract() != 0.0 => None,
        Number::Float(value) if value.abs() <= LARGEST_SAFE_INTEGER => Some(value as i128),
        Number::Float(value) => large_integer(value, cell),
    }
}

/// The digits of `9007199254740993.0` are exact, though the float that they make is not.
fn large_integer(value: f64, cell: &str) -> Option<i128> {
    if cell.contains(['e', 'E']) {
        return value.to_string().parse().ok();
    }
    cell.trim_end_matches('0').strip_suffix(['.', ','])?.parse().ok()
}

/// A cell, with its row's offset and its column.
type Example = (usize, usize, String);

/// The first cell with each decimal mark.
#[derive(Default)]
pub struct Marks {
    point: Option<Example>,
    comma: Option<Example>,
    /// Some comma cannot be a thousands separator.
    comma_is_decimal: bool,
}

impl Marks {
    #[inline(always)]
    pub fn note(&mut self, mark: Mark, cell: &str, offset: usize, column: usize) {
        match mark {
            Mark::Point if self.point.is_none() => self.point = Some((offset, column, cell.into())),
            Mark::Comma if !self.comma_is_decimal => {
                self.comma.get_or_insert_with(|| (offset, column, cell.into()));
                let (whole, fraction) = cell.trim().split_once(',').unwrap_or_default();
                let whole = whole.trim_start_matches(['-', '+', '\u{2212}']);
                self.comma_is_decimal = fraction.len() != 3 || whole.len() > 3 || whole.starts_with('0');
            }
            _ => {}
        }
    }

    pub fn merge(&mut self, other: &Marks) {
        self.point = self.point.take().or_else(|| other.point.clone());
        self.comma = self.comma.take().or_else(|| other.comma.clone());
        self.comma_is_decimal |= other.comma_is_decimal;
    }

    pub fn check(&self, rows: &Rows) -> Result<()> {
        let Some((offset, column, comma)) = &self.comma else { return Ok(()) };
        let doubt = match &self.point {
            Some((at, _, point)) => format!(
                "\"{comma}\" has a comma, but \"{point}\" on line {} has a point",
                rows.line_number(*at)
            ),
            None if self.comma_is_decimal => return Ok(()),
            None => format!("the comma in \"{comma}\" may mark decimals or thousands"),
        };
        let cure = "name the decimal mark with #{decimal: \",\"} or #{decimal: \".\"}";
        Err(rows.error(*offset, *column, format!("{doubt}; {cure}")))
    }
}

//! The numbers of a kernel that follow from shapes: extents, strides, offsets, and facts about them.
//!
//! A specialised kernel has them as constants. A general kernel reads them from its last argument, the struct
//! `extents`, and so serves many shapes. Generators ask [`Extents`] for each number, and print what they get.

use std::fmt;
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::c;
use super::template::{Code, Value};
use crate::array::{ComputeType, Scalar};

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Form {
    Specialised,
    General,
}

/// An integer in a kernel's text.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Extent {
    Constant(isize),
    Passed(Field),
}

/// A condition in a kernel's text.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Flag {
    Never,
    Always,
    Passed(Field),
}

/// A field of the struct. Its name is for readers, and its number tells it from others of that name.
#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Field {
    name: &'static str,
    number: u16,
}

#[derive(Clone, Copy, Hash)]
enum FieldType {
    Int,
    Long,
    /// Three fields: the divisor, and the multiplier and shift that divide by it.
    Divisor,
    /// The extents of a bundle's member, whose device function has this number.
    Member(usize),
}

/// The struct's alignment, which suits any field.
const ALIGNMENT: usize = 8;

/// Collects the fields of one kernel's struct, with their values for one step.
pub struct Extents {
    pub form: Form,
    /// Whether positions take 64 bits, and so most fields.
    pub is_wide: bool,
    fields: Vec<(Field, FieldType)>,
    bytes: Vec<u8>,
    divisors: SmallVec<[(Field, usize); 8]>,
}

impl Extents {
    pub fn new(form: Form, is_wide: bool) -> Extents {
        let capacity = if form == Form::General { 32 } else { 0 };
        let (fields, bytes) = (Vec::with_capacity(capacity), Vec::with_capacity(8 * capacity));
        Extents { form, is_wide, fields, bytes, divisors: SmallVec::new() }
    }

    pub fn is_general(&self) -> bool {
        self.form == Form::General
    }

    pub fn count(&mut self, name: &'static str, value: usize) -> Extent {
        self.integer(name, value as isize, self.is_wide)
    }

    pub fn distance(&mut self, name: &'static str, value: isize) -> Extent {
        self.integer(name, value, self.is_wide)
    }

    /// A `long` if `is_wide`, and else an `int` that holds the value's low bits.
    pub fn integer(&mut self, name: &'static str, value: isize, is_wide: bool) -> Extent {
        if !self.is_general() {
            return Extent::Constant(value);
        }
        Extent::Passed(self.bits(name, value as u64, is_wide))
    }

    /// The same, in a general kernel only.
    pub fn bits(&mut self, name: &'static str, bits: u64, is_wide: bool) -> Field {
        self.push_value(bits, is_wide);
        self.push_field(name, if is_wide { FieldType::Long } else { FieldType::Int })
    }

    /// The C expression of a float that follows from extents.
    pub fn float(&mut self, name: &'static str, compute_type: ComputeType, value: f64) -> String {
        if !self.is_general() {
            return c::float_literal(compute_type, value);
        }
        let field =
            self.bits(name, Scalar::Float(value).bits(compute_type), compute_type == ComputeType::F64);
        c::from_bits(compute_type, &field.to_string())
    }

    pub fn flag(&mut self, name: &'static str, holds: bool) -> Flag {
        match self.integer(name, holds.into(), false) {
            Extent::Passed(field) => Flag::Passed(field),
            Extent::Constant(_) => holds.into(),
        }
    }

    /// Whether the kernel may count on a fact about its shape. A general kernel does without.
    pub fn knows(&self, fact: bool) -> bool {
        fact && !self.is_general()
    }

    /// A count that the macros [`Extents::division`] can also divide by. Equal ones of one name share a field,
    /// so that the compiler divides once.
    pub fn divisor(&mut self, name: &'static str, value: usize) -> Extent {
        if !self.is_general() {
            return Extent::Constant(value as isize);
        }
        let is_same = |(field, own): &&(Field, usize)| *own == value && field.name == name;
        if let Some(&(field, _)) = self.divisors.iter().find(is_same) {
            return Extent::Passed(field);
        }
        let (multiplier, shift) = reciprocal(value as u64, if self.is_wide { 64 } else { 32 });
        for part in [value as u64, multiplier, shift.into()] {
            self.push_value(part, self.is_wide);
        }
        let field = self.push_field(name, FieldType::Divisor);
        self.divisors.push((field, value));
        Extent::Passed(field)
    }

    /// The prelude's macros for a position's quotient and remainder by a divisor.
    pub fn division(&self) -> [&'static str; 2] {
        match (self.form, self.is_wide) {
            (Form::Specialised, _) => ["DIV", "MOD"],
            (Form::General, false) => ["DIV32", "MOD32"],
            (Form::General, true) => ["DIV64", "MOD64"],
        }
    }

    /// Takes in the struct of a bundle's member.
    pub fn member(&mut self, function_number: usize, member: &Extents) -> Field {
        self.align(ALIGNMENT);
        self.bytes.extend(&member.bytes);
        self.align(ALIGNMENT);
        self.push_field("member", FieldType::Member(function_number))
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len().next_multiple_of(ALIGNMENT)
    }

    /// The struct's value.
    pub fn into_bytes(mut self) -> Vec<u8> {
        self.align(ALIGNMENT);
        self.bytes
    }

    /// The struct's type, `${kernel}_Extents`.
    pub fn declaration(&self) -> Code {
        let mut code = Code::default();
        code.push_str(&format!("typedef struct __attribute__((aligned({ALIGNMENT}))) {{\n"));
        let signed = if self.is_wide { "long" } else { "int" };
        for &(Field { name, number }, field_type) in &self.fields {
            let name = format!("{name}_{number}");
            code.push_str("    ");
            let declaration = match field_type {
                FieldType::Int => format!("int {name};\n"),
                FieldType::Long => format!("long {name};\n"),
                FieldType::Divisor => {
                    format!("{signed} {name}; u{signed} {name}_multiplier, {name}_shift;\n")
                }
                FieldType::Member(function) => {
                    code.push_name();
                    format!("_{function}_Extents {name};\n")
                }
            };
            code.push_str(&declaration);
        }
        code.push_str("} ");
        code.push_name();
        code.push_str("_Extents;\n");
        code
    }

    fn push_field(&mut self, name: &'static str, field_type: FieldType) -> Field {
        let field = Field { name, number: self.fields.len() as u16 };
        self.fields.push((field, field_type));
        field
    }

    fn push_value(&mut self, value: u64, is_wide: bool) {
        if is_wide {
            self.align(size_of::<u64>());
            self.bytes.extend(value.to_ne_bytes());
        } else {
            self.bytes.extend((value as u32).to_ne_bytes());
        }
    }

    fn align(&mut self, alignment: usize) {
        self.bytes.resize(self.bytes.len().next_multiple_of(alignment), 0);
    }
}

/// Of the struct's type alone.
impl Hash for Extents {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.form, self.is_wide, &self.fields).hash(state);
    }
}

/// The multiplier and the shift with which `(mul_hi(n, multiplier) + n) >> shift` is `n / divisor`, for any
/// `n` below `2^(bits - 1)` (Granlund and Montgomery, 1994).
fn reciprocal(divisor: u64, bits: u32) -> (u64, u32) {
    let shift = divisor.next_power_of_two().ilog2();
    let excess = u128::from((1 << shift) - divisor);
    (((excess << bits) / u128::from(divisor)) as u64 + 1, shift)
}

impl From<bool> for Flag {
    fn from(holds: bool) -> Flag {
        if holds { Flag::Always } else { Flag::Never }
    }
}

impl From<usize> for Extent {
    fn from(count: usize) -> Extent {
        Extent::Constant(count as isize)
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "extents.{}_{}", self.name, self.number)
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Extent::Constant(value) => value.fmt(f),
            Extent::Passed(field) => field.fmt(f),
        }
    }
}

impl Value for Extent {
    fn write_to(&self, code: &mut Code, _: &str) {
        code.push_str(&self.to_string());
    }
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Flag::Passed(field) => field.fmt(f),
            constant => (*constant == Flag::Always).fmt(f),
        }
    }
}

impl Value for Flag {
    fn write_to(&self, code: &mut Code, _: &str) {
        code.push_str(&self.to_string());
    }
}

#[cfg(test)]
mod tests {
    use super::reciprocal;

    #[test]
    fn a_reciprocal_divides_exactly() {
        for bits in [32, 64] {
            let largest = (1u128 << (bits - 1)) - 1;
            let near_powers =
                (2..bits - 1).flat_map(|power| [-1, 0, 1].map(|by| ((1i128 << power) + by) as u128));
            for divisor in (1..700).chain(near_powers).chain([largest]) {
                let (multiplier, shift) = reciprocal(divisor as u64, bits);
                assert!(u128::from(multiplier) >> bits == 0);
                let last_multiple = largest / divisor * divisor;
                for n in [0, 1, divisor - 1, divisor, last_multiple - 1, last_multiple, largest] {
                    let quotient = (((n * u128::from(multiplier)) >> bits) + n) >> shift;
                    assert_eq!(quotient, n / divisor, "{n} / {divisor} in {bits} bits");
                }
            }
        }
    }
}

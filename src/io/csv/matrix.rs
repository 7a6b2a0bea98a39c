//! Reads a table of numbers as one matrix.

use super::Options;
use super::cell::{self, Number};
use super::layout::Layout;
use super::numbers::{Marks, Numbers};
use super::parts::read_in_parts;
use super::rows::{Row, Rows};
use super::sweep::{Sink, sweep};
use crate::array::{Array, DType};
use crate::error::{Result, bail};

pub fn read(layout: &Layout, options: &Options) -> Result<Array> {
    let dtype = options.dtype.unwrap_or(DType::F32);
    if dtype == DType::Text {
        bail!("a CSV file loads as numbers, not as strings; `load_table` reads columns of text");
    }
    let parts = read_in_parts(layout, |rows| {
        let mut part = Part { layout, options, numbers: Numbers::new(dtype), marks: Marks::default() };
        sweep(layout, rows, usize::MAX, &mut part).map(|()| part)
    })?;
    let mut marks = Marks::default();
    parts.iter().for_each(|part| marks.merge(&part.marks));
    marks.check(&layout.body)?;
    let numbers: Vec<_> = parts.iter().map(|part| &part.numbers).collect();
    let flat = Numbers::join(layout.threads, dtype, &numbers, |at, place| {
        place.copy_from_slice(numbers[at].bytes())
    })?;
    flat.reshape(&[flat.len() / layout.width, layout.width])
}

struct Part<'a> {
    layout: &'a Layout<'a>,
    options: &'a Options,
    numbers: Numbers,
    marks: Marks,
}

impl Sink for Part<'_> {
    fn dtype(&self, _: usize) -> DType {
        self.numbers.dtype
    }

    #[inline(always)]
    fn take_number(&mut self, _: usize, number: Number) -> bool {
        self.numbers.push_plain(number, &self.marks, self.options)
    }

    fn take_text(&mut self, column: usize, text: &str, offset: usize) -> Result<()> {
        let Part { layout, options, numbers, marks } = self;
        let Some((number, mark)) = cell::number(text, options.decimal) else {
            let row = Rows { at: offset, ..layout.body }.preview().next().unwrap_or_default();
            let problem = not_a_number(text, layout, &row, numbers.len() < layout.width);
            return Err(layout.body.error(offset, column, problem));
        };
        if !numbers.push(number, text) {
            return Err(layout.body.error(offset, column, numbers.refusal(number, text)));
        }
        marks.note(mark, text, offset, column);
        Ok(())
    }
}

fn not_a_number(text: &str, layout: &Layout, row: &Row, is_first_row: bool) -> String {
    let fits = |decimal: &u8| cell::number(text, Some(*decimal)).is_some();
    let cure = match [b'.', b','].into_iter().find(fits).map(char::from) {
        Some(decimal) => format!("if it is one, pass #{{decimal: \"{decimal}\"}}"),
        None if is_first_row && layout.has_header && !row.cells.iter().any(|text| cell::is_number(text)) => {
            layout.skip_hint(row) + "; `load_table` reads columns of text"
        }
        None => "`load_table` reads columns of text".into(),
    };
    format!("\"{text:.60}\" is not a number; {cure}")
}

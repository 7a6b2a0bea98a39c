//! Reads a table of numbers as one matrix.

use super::layout::Layout;
use super::numbers::{Marks, Numbers};
use super::parts::read_in_parts;
use super::rows::{Row, Rows};
use super::{Options, cell};
use crate::array::{Array, DType};
use crate::error::{Result, bail};

pub fn read(layout: &Layout, options: &Options) -> Result<Array> {
    let dtype = options.dtype.unwrap_or(DType::F32);
    if dtype == DType::Text {
        bail!("a CSV file loads as numbers, not as strings; `load_table` reads columns of text");
    }
    let parts = read_in_parts(layout, |rows| read_part(layout, rows, dtype, options))?;
    let mut marks = Marks::default();
    parts.iter().for_each(|(_, part)| marks.merge(part));
    marks.check(&layout.body)?;
    let flat = Numbers::join(dtype, &parts.iter().map(|(numbers, _)| numbers).collect::<Vec<_>>())?;
    flat.reshape(&[flat.len() / layout.width, layout.width])
}

fn read_part<'a>(
    layout: &Layout<'a>,
    rows: Rows<'a>,
    dtype: DType,
    options: &Options,
) -> Result<(Numbers, Marks)> {
    let (mut numbers, mut marks) = (Numbers::new(dtype), Marks::default());
    layout.each_row(rows, usize::MAX, |row| {
        if row.is_comment {
            return Ok(());
        }
        for (column, text) in row.cells.iter().enumerate() {
            let Some((number, mark)) = cell::number(text, options.decimal) else {
                let problem = not_a_number(text, layout, row, numbers.len() < layout.width);
                return Err(layout.body.error(row.offset, column, problem));
            };
            if !numbers.push(number, text) {
                return Err(layout.body.error(row.offset, column, numbers.refusal(number, text)));
            }
            marks.note(mark, text, row.offset, column);
        }
        Ok(())
    })?;
    Ok((numbers, marks))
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

//! Reads a table column by column, each in the first dtype that holds all its cells.

use rustc_hash::FxHashMap;

use super::Options;
use super::cell::{self, Number};
use super::layout::Layout;
use super::numbers::{Marks, Numbers};
use super::parts::read_in_parts;
use super::rows::{Row, Rows};
use super::sweep::{Sink, sweep};
use crate::array::{Array, DType, Kind, Scalar};
use crate::error::Result;
use crate::threads::Threads;

const DTYPES: [DType; 7] =
    [DType::Bool, DType::I32, DType::I64, DType::U64, DType::F32, DType::F64, DType::Text];

/// A trial on this many rows settles most dtypes, so that the whole file is usually read once.
const TRIAL_ROWS: usize = 1000;

/// One column of a run of rows.
struct Column {
    values: Numbers,
    /// Each distinct text, and the number that stands for it in `values`. Only the main thread can intern.
    texts: FxHashMap<Box<str>, u32>,
    marks: Marks,
    /// The dtype changed on the way, so the rows above must be read again.
    is_stale: bool,
    /// The first number that a named dtype refused, with its row's offset. Text further down excuses it.
    refusal: Option<(usize, String)>,
}

impl Column {
    fn new(dtype: DType) -> Column {
        Column {
            values: Numbers::new(dtype),
            texts: FxHashMap::default(),
            marks: Marks::default(),
            is_stale: false,
            refusal: None,
        }
    }

    #[inline(always)]
    fn add(&mut self, text: &str, offset: usize, index: usize, options: &Options) {
        while !self.accepts(text, offset, index, options) {
            let mut wider = DTYPES.into_iter().skip_while(|dtype| *dtype != self.values.dtype).skip(1);
            let next = wider.next().filter(|_| options.dtype.is_none()).unwrap_or(DType::Text);
            *self = Column { is_stale: true, ..Column::new(next) };
        }
    }

    #[inline(always)]
    fn accepts(&mut self, text: &str, offset: usize, index: usize, options: &Options) -> bool {
        let (dtype, is_named) = (self.values.dtype, options.dtype.is_some());
        if dtype == DType::Text {
            let number = self.texts.get(text).copied().unwrap_or_else(|| {
                let next = self.texts.len() as u32;
                self.texts.insert(text.into(), next);
                next
            });
            return self.values.append(number.to_ne_bytes());
        }
        if (is_named || dtype == DType::Bool)
            && let Some(truth) = cell::boolean(text)
        {
            return self.values.push(Number::Int(truth.into()), text);
        }
        let Some((number, mark)) = cell::number(text, options.decimal) else { return false };
        let kind = if matches!(number, Number::Int(_)) { Kind::Int } else { Kind::Float };
        if !is_named && kind > dtype.kind() {
            return false;
        }
        self.marks.note(mark, text, offset, index);
        if self.values.push(number, text) {
            return true;
        }
        if is_named && self.refusal.is_none() {
            self.refusal = Some((offset, self.values.refusal(number, text)));
        }
        is_named
    }

    /// What each number in `values` is in a tensor of strings.
    fn text_handles(&self) -> Vec<u32> {
        let mut handles = vec![0; self.texts.len()];
        for (text, number) in &self.texts {
            handles[*number as usize] = Scalar::Text(cell::unmarked(text).into()).as_int() as u32;
        }
        handles
    }
}

/// Some columns of a run of rows.
struct Part<'a> {
    layout: &'a Layout<'a>,
    options: &'a Options,
    columns: Vec<Option<Column>>,
    /// The offset of the first comment that would also do as a row.
    doubtful_comment: Option<usize>,
}

impl Sink for Part<'_> {
    fn dtype(&self, index: usize) -> DType {
        self.columns[index].as_ref().map_or(DType::F32, |column| column.values.dtype)
    }

    #[inline(always)]
    fn take_number(&mut self, index: usize, number: Number) -> bool {
        let Some(column) = &mut self.columns[index] else { return true };
        column.values.push_plain(number, &column.marks, self.options)
    }

    fn take_text(&mut self, index: usize, text: &str, offset: usize) -> Result<()> {
        if let Some(column) = &mut self.columns[index] {
            column.add(text, offset, index, self.options);
        }
        Ok(())
    }

    fn see_comment(&mut self, row: &Row) {
        if self.options.comments.is_none() && self.doubtful_comment.is_none() && fits_table(row, self.layout)
        {
            self.doubtful_comment = Some(row.offset);
        }
    }
}

pub fn read(layout: &Layout, options: &Options) -> Result<Vec<(String, Array)>> {
    let is_empty = layout.body.preview().next().is_none();
    let narrowest = options.dtype.unwrap_or(if is_empty { DType::F32 } else { DTYPES[0] });
    let mut pending: Vec<(usize, DType)> = (0..layout.width).map(|index| (index, narrowest)).collect();
    let trial = read_part(layout, layout.body, TRIAL_ROWS, &pending, options)?;
    pending = trial.columns.iter().flatten().map(|column| column.values.dtype).enumerate().collect();

    let (mut arrays, mut marks, mut doubtful_comment) = (Vec::new(), Marks::default(), None);
    while !pending.is_empty() {
        let parts = read_in_parts(layout, |rows| read_part(layout, rows, usize::MAX, &pending, options))?;
        doubtful_comment = parts.iter().find_map(|part| part.doubtful_comment);
        for (index, dtype) in std::mem::take(&mut pending) {
            let pieces: Vec<&Column> = parts.iter().flat_map(|part| &part.columns[index]).collect();
            let outgrown_to =
                |wider: &DType| pieces.iter().any(|piece| piece.is_stale && piece.values.dtype == *wider);
            if let Some(wider) = DTYPES.into_iter().rfind(outgrown_to) {
                pending.push((index, wider));
            } else if let Some((offset, problem)) = pieces.iter().find_map(|piece| piece.refusal.as_ref()) {
                return Err(layout.body.error(*offset, index, problem));
            } else {
                pieces.iter().for_each(|piece| marks.merge(&piece.marks));
                arrays.push((index, join(layout.threads, dtype, &pieces)?));
            }
        }
    }
    arrays.sort_by_key(|(index, _)| *index);
    if let Some(offset) = doubtful_comment.filter(|_| is_empty || arrays[0].1.dtype() == DType::Text) {
        let problem = "this line may be a comment or a row; pass #{comments: true} or #{comments: false}";
        return Err(layout.body.error(offset, 0, problem));
    }
    marks.check(&layout.body)?;
    Ok(layout.names().into_iter().zip(arrays.into_iter().map(|(_, array)| array)).collect())
}

/// Reads up to `most` rows of the `wanted` columns, each given by its index and the dtype to try first.
fn read_part<'a>(
    layout: &'a Layout,
    rows: Rows,
    most: usize,
    wanted: &[(usize, DType)],
    options: &'a Options,
) -> Result<Part<'a>> {
    let mut columns: Vec<_> = (0..layout.width).map(|_| None).collect();
    wanted.iter().for_each(|&(index, dtype)| columns[index] = Some(Column::new(dtype)));
    let mut part = Part { layout, options, columns, doubtful_comment: None };
    sweep(layout, rows, most, &mut part).map(|()| part)
}

fn join(threads: &Threads, dtype: DType, pieces: &[&Column]) -> Result<Array> {
    let values: Vec<_> = pieces.iter().map(|piece| &piece.values).collect();
    let handles: Vec<_> = pieces.iter().map(|piece| piece.text_handles()).collect();
    Numbers::join(threads, dtype, &values, |at, place| {
        place.copy_from_slice(values[at].bytes());
        if dtype == DType::Text {
            for slot in place.as_chunks_mut().0 {
                *slot = handles[at][u32::from_ne_bytes(*slot) as usize].to_ne_bytes();
            }
        }
    })
}

/// Whether a comment would also do as a row, as `#ff0000,red` would.
fn fits_table(comment: &Row, layout: &Layout) -> bool {
    let as_row = Rows { at: comment.offset, has_comments: false, ..layout.body }.preview().next();
    as_row.is_some_and(|row| {
        row.cells.len() == layout.width || row.ends_with_delimiter && row.cells.len() == layout.width + 1
    })
}

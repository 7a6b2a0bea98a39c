//! Tells whether a table's first row names the columns, by comparing it with the rows below.

use rustc_hash::FxHashSet;

use super::cell::{self, is_number, is_text};
use super::rows::Row;

pub enum Verdict {
    Header,
    Data,
    /// The rules settle it, but the row also has the look of the other kind.
    LikelyHeader,
    LikelyData,
    /// The cell in this column makes it neither.
    Unclear(usize),
}

/// What one column holds below the first row. Missing values count as nothing.
#[derive(Default)]
struct Census {
    integers: usize,
    fractions: usize,
    texts: usize,
    /// The numbers that lie in the range of years.
    years: usize,
}

impl Census {
    fn of(rows: &[Row], column: usize) -> Census {
        let mut census = Census::default();
        for cell in rows.iter().filter_map(|row| row.cells.get(column)) {
            let value = cell::number(cell, None).map(|(number, _)| number.value);
            census.years += usize::from(value.is_some_and(|value| is_year(value as i128)));
            if integer(cell).is_some() {
                census.integers += 1;
            } else if is_text(cell) {
                census.texts += 1;
            } else if is_number(cell) {
                census.fractions += 1;
            }
        }
        census
    }

    fn numbers(&self) -> usize {
        self.integers + self.fractions
    }
}

fn integer(cell: &str) -> Option<i128> {
    cell::number(cell, None)?.0.integer
}

fn is_year(number: i128) -> bool {
    (1800..=2200).contains(&number)
}

/// Whether the cells are `0`, `1` and so on, as pandas labels rows and columns.
fn counts_from_zero<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    cells.enumerate().all(|(count, cell)| cell == count.to_string())
}

/// How well the numbers in a row would do as the names of columns.
#[derive(Clone, Copy, PartialEq)]
enum Labels {
    Years,
    /// `0`, `1` and so on.
    Positions,
    /// Two or more integers that all differ.
    Integers,
    None,
}

impl Labels {
    fn of(row: &Row) -> Labels {
        let numbers = || row.cells.iter().map(|cell| &**cell).filter(|cell| is_number(cell));
        let mut integers = FxHashSet::default();
        if !numbers().all(|cell| integer(cell).is_some_and(|integer| integers.insert(integer))) {
            return Labels::None;
        }
        match integers.len() {
            _ if integers.iter().copied().all(is_year) => Labels::Years,
            1 => Labels::None,
            _ if counts_from_zero(numbers()) => Labels::Positions,
            _ => Labels::Integers,
        }
    }
}

/// `below` gives a sample of the rows below. Most tables need one at most.
pub fn judge<'a>(first: &Row, below: impl Iterator<Item = Row<'a>>) -> Verdict {
    let has_text = first.has_text();
    if !first.has_number() {
        return if has_text { Verdict::Header } else { Verdict::Data };
    }
    let mut below = below.peekable();
    let labels = Labels::of(first);
    let is_plain =
        !has_text && !first.cells[0].is_empty() && !matches!(labels, Labels::Years | Labels::Positions);
    if is_plain && !below.peek().is_some_and(Row::has_text) {
        return Verdict::Data;
    }
    let below: Vec<Row> = below.collect();
    let top = Top::new(first, labels, &below);
    if top.is_from_pandas(&below) {
        Verdict::Header
    } else if has_text && below.is_empty() && labels != Labels::None {
        Verdict::LikelyData
    } else if has_text {
        top.judge_mixed()
    } else {
        top.judge_numbers()
    }
}

/// A first row that has numbers, beside what its columns hold.
struct Top<'a> {
    row: &'a Row<'a>,
    labels: Labels,
    /// The columns in which it has text, and those in which it has a number.
    texts: Vec<(usize, Census)>,
    numbers: Vec<(usize, Census)>,
}

impl<'a> Top<'a> {
    fn new(row: &'a Row, labels: Labels, below: &[Row]) -> Top<'a> {
        let columns_with = |test: fn(&str) -> bool| {
            let columns = (0..row.cells.len()).filter(|&column| test(&row.cells[column]));
            columns.map(|column| (column, Census::of(below, column))).collect()
        };
        Top { row, labels, texts: columns_with(is_text), numbers: columns_with(is_number) }
    }

    /// pandas leaves the index unnamed, and numbers the rows and columns that have no labels.
    fn is_from_pandas(&self, below: &[Row]) -> bool {
        let names = &self.row.cells[1..self.row.cells.len() - usize::from(self.row.ends_with_delimiter)];
        if !self.row.cells[0].is_empty() || names.len() != self.numbers.len() {
            return false;
        }
        let index = || below.iter().map(|row| &*row.cells[0]);
        let has_index = below.is_empty() || index().any(|cell| !cell.is_empty());
        let has_default_index = below.len() > 1 && counts_from_zero(index());
        let has_default_names = counts_from_zero(names.iter().map(|name| &**name));
        has_index && (has_default_names || has_default_index || self.has_years_over_others())
    }

    /// Numbers alone are data, unless they cannot be.
    fn judge_numbers(&self) -> Verdict {
        let are_usual_names =
            matches!(self.labels, Labels::Years | Labels::Positions) && self.numbers.len() > 1;
        let is_unlike_columns = self.has_years_over_others() || self.is_all_over_fractions();
        match self.number_over_text() {
            Some(_) if are_usual_names => Verdict::Header,
            Some(_) => Verdict::LikelyData,
            None if are_usual_names && is_unlike_columns => Verdict::LikelyData,
            None => Verdict::Data,
        }
    }

    fn judge_mixed(&self) -> Verdict {
        if self.texts.iter().any(|(_, below)| below.texts == 0 && below.numbers() > 0) {
            // It may also be a row of data with a slip in it.
            return if self.labels == Labels::None { Verdict::LikelyHeader } else { Verdict::Header };
        }
        let has_fractions = self.numbers.iter().any(|(_, below)| below.fractions > 0);
        if has_fractions && self.has_years_over_others() {
            return Verdict::Header;
        }
        if self.labels != Labels::None && self.numbers.len() > 1 && self.is_all_over_fractions() {
            return if self.labels == Labels::Integers {
                Verdict::Unclear(self.numbers[0].0)
            } else {
                Verdict::Header
            };
        }
        let text_over_slip = self.texts.iter().find(|(_, below)| below.texts == 1 && below.numbers() > 1);
        match text_over_slip.map(|(column, _)| *column).or(self.number_over_text()) {
            Some(column) => Verdict::Unclear(column),
            None if self.has_years_over_others() => Verdict::LikelyData,
            None if self.labels == Labels::Positions && self.numbers.len() > 2 => Verdict::LikelyData,
            None => Verdict::Data,
        }
    }

    fn has_years_over_others(&self) -> bool {
        self.labels == Labels::Years
            && self.numbers.iter().any(|(_, below)| below.numbers() > below.years * 2)
    }

    fn is_all_over_fractions(&self) -> bool {
        self.numbers.iter().all(|(_, below)| below.integers == 0 && below.fractions > 0)
    }

    fn number_over_text(&self) -> Option<usize> {
        self.numbers
            .iter()
            .find(|(_, below)| below.texts > 0 && below.numbers() == 0)
            .map(|(column, _)| *column)
    }
}

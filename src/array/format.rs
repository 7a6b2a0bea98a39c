//! Arrays as text, laid out and elided as NumPy's `print` does.

use std::fmt;

use super::scalar::shortest;
use super::{Array, Scalar};

const ELIDE_ABOVE: usize = 1000;
const EDGE_ITEMS: usize = 3;
const LINE_WIDTH: usize = 75;
const MOST_DECIMALS: usize = 8;

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(self.len()))
    }
}

impl Array {
    /// Elided as an array of `whole_len` elements would be, of which this may hold only the ends.
    pub fn to_text(&self, whole_len: usize) -> String {
        if self.dims.is_empty() {
            return match self.get(0) {
                Scalar::Text(text) => text.to_string(),
                scalar => scalar.show(self.dtype),
            };
        }
        if self.len() == 0 {
            return "[]".into();
        }
        let axes: Vec<_> = self.dims.iter().map(|&extent| shown(extent, whole_len > ELIDE_ABOVE)).collect();
        let mut positions = vec![0];
        for (axis, extent) in axes.iter().zip(&self.dims) {
            positions =
                positions.iter().flat_map(|at| axis.iter().flatten().map(move |i| at * extent + i)).collect();
        }
        let scalars: Vec<_> = positions.into_iter().map(|position| self.get(position)).collect();
        let mut text = String::new();
        lay_out(&axes, 0, &mut self.cells(&scalars).into_iter(), &mut text);
        text
    }

    /// One line: nested lists, with the middle left out past `most` elements along an axis.
    pub fn to_inline(&self, most: usize) -> String {
        self.inline_from(&self.dims, 0, most)
    }

    fn inline_from(&self, dims: &[usize], at: usize, most: usize) -> String {
        let Some((&extent, rest)) = dims.split_first() else { return self.get(at).show(self.dtype) };
        let item =
            |i: Option<usize>| i.map_or("...".into(), |i| self.inline_from(rest, at * extent + i, most));
        let items: Vec<_> = shown(extent, extent > most).into_iter().map(item).collect();
        format!("[{}]", items.join(", "))
    }

    fn cells(&self, scalars: &[Scalar]) -> Vec<String> {
        let cells: Vec<String> = match scalars[0] {
            Scalar::Text(_) => return scalars.iter().map(Scalar::to_string).collect(),
            Scalar::Float(_) => float_cells(
                &scalars.iter().map(|scalar| shortest(scalar.as_f64(), self.dtype)).collect::<Vec<_>>(),
            ),
            _ => scalars.iter().map(Scalar::to_string).collect(),
        };
        let width = cells.iter().map(String::len).max().unwrap_or(0);
        cells.iter().map(|cell| format!("{cell:>width$}")).collect()
    }
}

/// The positions shown along an axis; `None` stands for those left out.
fn shown(extent: usize, elide: bool) -> Vec<Option<usize>> {
    if elide && extent > 2 * EDGE_ITEMS {
        (0..EDGE_ITEMS).map(Some).chain([None]).chain((extent - EDGE_ITEMS..extent).map(Some)).collect()
    } else {
        (0..extent).map(Some).collect()
    }
}

/// Floats with their points aligned, all positional or all scientific.
fn float_cells(values: &[f64]) -> Vec<String> {
    let sizes = || values.iter().filter(|value| value.is_finite() && **value != 0.0).map(|value| value.abs());
    let (least, most) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
    let scientific = most >= 1e8 || least < 1e-4 || most / least > 1e3;
    let split = |value: f64| {
        let text =
            if scientific { format!("{value:.MOST_DECIMALS$e}") } else { format!("{value:.MOST_DECIMALS$}") };
        let (number, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        let (whole, fraction) = number.split_once('.')?;
        Some((whole.to_owned(), fraction.trim_end_matches('0').to_owned(), exponent.parse::<i32>().ok()?))
    };
    let parts: Vec<_> = values.iter().map(|&value| split(value)).collect();
    let decimals = parts.iter().flatten().map(|(_, fraction, _)| fraction.len()).max().unwrap_or(0);
    let cell = |(part, &value): (&Option<(String, String, i32)>, &f64)| match part {
        None => Scalar::Float(value).to_string(),
        Some((whole, fraction, exponent)) if scientific => {
            format!("{whole}.{fraction:0<decimals$}e{exponent:+03}")
        }
        Some((whole, fraction, _)) => format!("{whole}.{fraction:<decimals$}"),
    };
    parts.iter().zip(values).map(cell).collect()
}

fn lay_out(
    axes: &[Vec<Option<usize>>],
    depth: usize,
    cells: &mut impl Iterator<Item = String>,
    out: &mut String,
) {
    let indent = " ".repeat(depth + 1);
    let axes_within = axes.len() - depth - 1;
    out.push('[');
    for (count, position) in axes[depth].iter().enumerate() {
        if axes_within > 0 {
            if count > 0 {
                out.extend(["\n".repeat(axes_within), indent.clone()]);
            }
            match position {
                Some(_) => lay_out(axes, depth + 1, cells, out),
                None => out.push_str("..."),
            }
            continue;
        }
        let cell = position.and_then(|_| cells.next()).unwrap_or_else(|| "...".into());
        let column = out.len() - out.rfind('\n').map_or(0, |newline| newline + 1);
        if count > 0 && column + 1 + cell.len() + axes.len() > LINE_WIDTH {
            out.truncate(out.trim_end().len());
            out.extend(["\n", &indent]);
        } else if count > 0 {
            out.push(' ');
        }
        out.push_str(&cell);
    }
    out.push(']');
}

#[cfg(test)]
mod tests {
    use crate::array::{Array, DType};

    fn floats(dims: &[usize], values: &[f32]) -> String {
        Array::from_slice(DType::F32, dims, values).unwrap().to_string()
    }

    /// Each expected text is what NumPy prints.
    #[test]
    fn prints_as_numpy_does() {
        assert_eq!(floats(&[2, 2], &[1.0, 2.5, -3.0, 40.0]), "[[ 1.   2.5]\n [-3.  40. ]]");
        assert_eq!(floats(&[3], &[0.1, f32::NAN, f32::NEG_INFINITY]), "[ 0.1  nan -inf]");
        assert_eq!(floats(&[2], &[1e-5, 1.5]), "[1.0e-05 1.5e+00]");
        assert_eq!(floats(&[2, 1, 1], &[1.0, 2.0]), "[[[1.]]\n\n [[2.]]]");
        let counted: Vec<i32> = (0..2000).collect();
        let long = Array::from_slice(DType::I32, &[2000], &counted).unwrap();
        assert_eq!(long.to_string(), "[   0    1    2 ... 1997 1998 1999]");
        let wrapped = Array::from_slice(DType::I32, &[26], &counted[..26]).unwrap().to_string();
        assert!(wrapped.ends_with("21 22 23\n 24 25]"), "{wrapped}");
    }
}

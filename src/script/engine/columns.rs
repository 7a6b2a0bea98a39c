//! Turns a map of equally long columns, such as `load_table` gives, into a table for a notebook.

use rhai::{Dynamic, Map};

use super::convert::FromScript;
use super::display::can_be_shown;
use crate::array::{Array, Scalar};
use crate::console::Table;
use crate::error::Result;
use crate::graph::Tensor;
use crate::runtime::Runtime;

/// Of a longer table only the ends are shown.
const MAX_ROWS: usize = 60;
const EDGE_ROWS: usize = 5;
/// A map with more entries is no table that anyone would read.
const MAX_COLUMNS: usize = 1000;

/// `None` unless the value is a map of vectors of one length. The first column numbers the rows.
pub fn tabulate(runtime: &Runtime, value: &Dynamic) -> Result<Option<Table>> {
    let Some(map) = value.read_lock::<Map>().filter(|map| (1..=MAX_COLUMNS).contains(&map.len())) else {
        return Ok(None);
    };
    let vector = |value: &Dynamic| {
        let tensor = Tensor::from_script(&value.flatten_clone(), runtime).ok()??;
        (tensor.shape.rank() == Some(1) && can_be_shown(&tensor)).then_some(tensor)
    };
    let Some(vectors) = map.values().map(vector).collect::<Option<Vec<_>>>() else { return Ok(None) };
    if vectors.iter().any(|vector| vector.shape != vectors[0].shape) {
        return Ok(None);
    }
    let columns = runtime.evaluate_all(&vectors)?;
    // An extent may depend on values, as after a mask.
    let len = columns[0].len();
    if columns.iter().any(|column| column.len() != len) {
        return Ok(None);
    }

    let header: Vec<String> =
        [""].into_iter().chain(map.keys().map(|key| key.as_str())).map(String::from).collect();
    let row = |index: usize| -> Vec<String> {
        [index.to_string()].into_iter().chain(columns.iter().map(|column| cell(column, index))).collect()
    };
    let rows = if len <= MAX_ROWS {
        (0..len).map(row).collect()
    } else {
        let gap = vec!["...".into(); header.len()];
        (0..EDGE_ROWS).map(row).chain([gap]).chain((len - EDGE_ROWS..len).map(row)).collect()
    };
    Ok(Some(Table { header, rows }))
}

fn cell(column: &Array, index: usize) -> String {
    match column.get(index) {
        Scalar::Text(text) => text.to_string(),
        scalar => scalar.show(column.dtype()),
    }
}

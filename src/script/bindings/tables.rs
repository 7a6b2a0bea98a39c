//! The files that are text: `load` and `save` for CSV, TSV and JSON, and tables as maps of named columns. The
//! options are read here, and the parsing is in `io`.

use std::cell::RefCell;
use std::cmp::Ordering;

use encoding_rs::Encoding;
use rhai::{Dynamic, Map};

use super::creation::labelled_constant;
use super::files;
use super::json::{Use, array_from_json, from_json, to_json};
use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail, invalid, near_name};
use crate::graph::Tensor;
use crate::io::{DataFile, csv, encoding_named, json};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{describe, map_of, scalar_to_dynamic};
use crate::script::engine::declaration::{Function, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("load_table(path, #{dtype, header, delimiter, decimal, skip, comments, encoding})",
        "Reads a CSV or TSV file as a map of named columns, which may hold text. `dtype` is for the other \
         columns; \"string\" keeps them all as text.",
        r#"write_text("t.csv", "name,age\nAda,36\n"); load_table("t.csv").name => ["Ada"]"#,
        load_table),
    plain("table_columns(path, #{dtype, header, delimiter, decimal, skip, comments, encoding})",
        "The names that `load_table` gives a file's columns, in the file's order, which a map does not keep.",
        r#"write_text("t.csv", "name,age\nAda,36\n"); table_columns("t.csv") => ["name", "age"]"#,
        table_columns),
    plain("classes(labels, names?)",
        "Turns labels into class numbers. Gives a map of `numbers`, an int32 tensor, and the array of \
         `names` that they index: by default the distinct labels, sorted.",
        r#"classes(["dog", "cat", "dog"]).numbers => [1, 0, 1]"#,
        classes),
];

/// The options of `load` that only tables take.
pub const LOAD_OPTIONS: &[&str] = &["header", "delimiter", "decimal", "skip"];
/// The same for `save`.
pub const SAVE_OPTIONS: &[&str] = &["columns"];

/// For files of other kinds, so that an option is never ignored.
pub fn refuse_options(c: &Call, names: &[&str]) -> Result<()> {
    match names.iter().find(|name| c.raw(name).is_some_and(|value| !value.is_unit())) {
        Some(name) => bail!("the option `{name}` is only for .csv, .tsv, .txt and .dat files"),
        None => Ok(()),
    }
}

pub fn load(c: &Call, file: &DataFile) -> Result<Dynamic> {
    let array = if file.is_json() {
        refuse_options(c, LOAD_OPTIONS)?;
        let Some(dtype) = c.optional("dtype")? else {
            return Ok(from_json(json::read(file, encoding(c)?)?, &Dynamic::UNIT));
        };
        array_from_json(json::read(file, encoding(c)?)?, dtype).map_err(|error| file.error(error))?
    } else {
        csv::read_matrix(file, &csv_options(c, None)?, c.runtime())?
    };
    labelled_constant(c, array)
}

pub fn save(c: &Call, file: &DataFile) -> Result<()> {
    if file.is_json() {
        refuse_options(c, SAVE_OPTIONS)?;
        return json::write(file, &to_json(c.runtime(), &c.get("value")?, Use::File)?);
    }
    let names: Option<Vec<String>> = c.optional("columns")?;
    let Some(table) = c.read::<Map>(&c.get("value")?)? else {
        return csv::write_matrix(file, &c.evaluate("value")?, names.as_deref());
    };
    let keys = || table.keys().map(|key| key.as_str());
    let names = names.unwrap_or_else(|| keys().map(String::from).collect());
    let column = |name: &String| {
        let Some(value) = table.get(name.as_str()) else {
            bail!("the map has no column `{name}`{}", near_name(name, keys()))
        };
        let tensor = c.read::<Tensor>(value).map_err(|error| invalid!("the column `{name}`: {error}"))?;
        tensor.ok_or_else(|| {
            invalid!("the column `{name}` must be a tensor or an array, not {}", describe(value))
        })
    };
    let columns = names.iter().map(column).collect::<Result<Vec<_>>>()?;
    csv::write_columns(file, &names, &c.runtime().evaluate_all(&columns)?)
}

fn csv_options(c: &Call, comments: Option<bool>) -> Result<csv::Options> {
    let delimiter = match c.optional::<String>("delimiter")?.as_deref().map(str::as_bytes) {
        None => None,
        Some(&[byte]) if !b"\"\r\n".contains(&byte) => Some(byte),
        Some(_) => bail!("`delimiter` must be one character of ASCII, and not a quote or a line break"),
    };
    let decimal = match c.optional::<String>("decimal")?.as_deref().map(str::as_bytes) {
        None => None,
        Some(&[mark @ (b'.' | b',')]) => Some(mark),
        Some(_) => bail!("`decimal` must be \".\" or \",\""),
    };
    Ok(csv::Options {
        dtype: c.optional("dtype")?,
        defaults: c.graph().defaults.get(),
        header: c.optional("header")?,
        delimiter,
        decimal,
        skip: c.optional("skip")?,
        comments,
        encoding: encoding(c)?,
    })
}

fn encoding(c: &Call) -> Result<Option<&'static Encoding>> {
    c.optional::<String>("encoding")?.as_deref().map(encoding_named).transpose()
}

/// Tables come under many extensions, such as .data and .log, so only a known mistake is refused.
fn table_file(c: &Call) -> Result<DataFile> {
    let file = files::input(c)?;
    if file.is_json() || matches!(file.text_format().as_str(), "npy" | "npz" | "safetensors") {
        return Err(file.error("this is not a CSV or TSV file; `load` reads it"));
    }
    Ok(file)
}

/// Standard input can be read only once, so `load_table` and `table_columns` each leave what the other needs.
#[derive(Default)]
struct PipedTable {
    names: RefCell<Option<Vec<String>>>,
    text: RefCell<Option<DataFile>>,
}

fn load_table(c: &Call) -> Result<Dynamic> {
    let file = table_file(c)?;
    let options = csv_options(c, c.optional("comments")?)?;
    let piped = c.env.state::<PipedTable>();
    let text = if file.is_stream() { piped.text.take() } else { None };
    let columns = csv::read_columns(text.as_ref().unwrap_or(&file), &options, c.runtime())?;
    if file.is_stream() {
        piped.names.replace(Some(columns.iter().map(|column| column.name.clone()).collect()));
    }
    let mut table = Map::new();
    for csv::TableColumn { name, values, odd_cell } in columns {
        let remark = odd_cell.map(|cell| {
            format!("{}: {cell} is not a number, so the column `{name}` holds strings", file.path.display())
        });
        table.insert(name.into(), Dynamic::from(c.label(c.graph().remarked_constant(values, remark))?));
    }
    Ok(table.into())
}

fn table_columns(c: &Call) -> Result<Dynamic> {
    let file = table_file(c)?;
    let options = csv_options(c, c.optional("comments")?)?;
    if !file.is_stream() {
        return Ok(csv::read_names(&file, &options, c.runtime())?.into());
    }
    let piped = c.env.state::<PipedTable>();
    if let Some(names) = piped.names.borrow().clone() {
        return Ok(names.into());
    }
    let text = piped.text.take().map_or_else(|| file.in_memory(), Ok)?;
    piped.text.replace(Some(text.clone()));
    Ok(csv::read_names(&text, &options, c.runtime())?.into())
}

fn label_order(a: &Scalar, b: &Scalar) -> Ordering {
    match (a, b) {
        (Scalar::Text(a), Scalar::Text(b)) => a.cmp(b),
        // Adding zero turns -0.0 into 0.0.
        (Scalar::Float(a), Scalar::Float(b)) => (a + 0.0).total_cmp(&(b + 0.0)),
        _ => a.as_int().cmp(&b.as_int()),
    }
}

fn classes(c: &Call) -> Result<Dynamic> {
    let labels = c.evaluate("labels")?;
    let is_nan = |label| matches!(label, Scalar::Float(value) if value.is_nan());
    if let Some(at) = labels.scalars().position(is_nan) {
        bail!("label {at} is NaN, which belongs to no class");
    }
    let names: Vec<Scalar> = match c.optional::<Tensor>("names")? {
        Some(names) => c.runtime().evaluate(&names)?.convert(labels.dtype())?.scalars().collect(),
        None => {
            let mut names: Vec<Scalar> = labels.scalars().collect();
            names.sort_unstable_by(label_order);
            names.dedup();
            names
        }
    };
    let numbers = class_numbers(&labels, &names)?;
    let numbers = labelled_constant(c, Array::from_slice(DType::I32, labels.dims(), &numbers)?)?;
    let names = names.into_iter().map(scalar_to_dynamic).collect::<Result<_>>()?;
    Ok(map_of([("numbers", numbers), ("names", names)]).into())
}

/// The position of each label among the names.
fn class_numbers(labels: &Array, names: &[Scalar]) -> Result<Vec<i32>> {
    let mut sorted: Vec<(&Scalar, i32)> = names.iter().zip(0..).collect();
    sorted.sort_by(|a, b| label_order(a.0, b.0));
    if let Some(pair) = sorted.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        bail!("`names` holds {} twice", pair[0].0);
    }
    let number = |label: Scalar| match sorted.binary_search_by(|(name, _)| label_order(name, &label)) {
        Ok(at) => Ok(sorted[at].1),
        Err(_) => Err(invalid!("the label {label} is not among the `names`")),
    };
    labels.scalars().map(number).collect()
}

//! Evaluates tensors and draws them, on the console or to a file. The drawing itself is in `pictures`. The
//! table also declares `progress`, which has a module of its own.

use std::path::PathBuf;

use rhai::Dynamic;

use super::progress::progress;
use crate::error::{Result, bail, invalid};
use crate::graph::Tensor;
use crate::pictures::{Content, Figure, Histogram, Image, Label, Plot, PlotOptions};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{OneOrMore, describe};
use crate::script::engine::declaration::{Function, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("plot(x, y?, #{legend, points, classes, title, xlabel, ylabel, file})",
        "Draws `y` against `x`, or one argument against 0, 1, 2 and so on, in the terminal or to a .png or \
         .svg `file`. An array of vectors, or a matrix's columns, are several series, which `legend` names. \
         `points: true` draws no lines, and `classes` colours each point by its class.",
        r#"plot([[3, 2, 1], [4, 3, 3]], #{legend: ["train", "test"], file: "loss.svg"}) => ()"#,
        plot),
    plain("hist(t, #{bins, title, xlabel, ylabel, file})",
        "Draws a histogram of all of a tensor's values, in the terminal or to a .png or .svg `file`.",
        r#"hist(randn([1000]), #{bins: 20, file: "normal.svg"}) => ()"#,
        hist),
    plain("imshow(t, #{title, xlabel, ylabel, file})",
        "Draws a matrix with a colour scale, or an image of height, width and 1, 3 or 4 channels, in the \
         terminal or to a .png or .svg `file`. An image's floats run from 0 to 1, and its integers to 255.",
        r#"imshow(eye(4), #{file: "eye.png"}) => ()"#,
        imshow),
    plain("progress(items, value?)",
        "Shows a loop's count, rate and time left, if stderr is a terminal. `items` is a range, an array or \
         a tensor. The closure `value` gives something to show beside them, or a map of such, and is called \
         only now and then.",
        "let total = 0; for i in progress(0..4, || #{total: total}) { total += i; } total => 6",
        progress),
];

fn plot(c: &Call) -> Result<Dynamic> {
    let first = series(c, &c.get("x")?)?;
    let (x, y) = match c.optional::<Dynamic>("y")? {
        Some(y) => (first, series(c, &y)?),
        None => (Vec::new(), first),
    };
    let classes = c.optional::<Tensor>("classes")?;
    let mut values = c.runtime().evaluate_all(&[&x, &y, classes.as_slice()].concat())?;
    let classes = if classes.is_some() { values.pop() } else { None };
    let (x, y) = values.split_at(x.len());
    let is_points = c.get_or("points", classes.is_some())?;
    let legend = c.optional::<OneOrMore<String>>("legend")?.map(|names| names.0);
    let plot = Plot::new(x, y, PlotOptions { legend, classes, is_points }, &c.runtime().console)?;
    draw(c, Content::Plot(plot))
}

fn hist(c: &Call) -> Result<Dynamic> {
    let histogram = Histogram::new(&c.evaluate("t")?, c.optional("bins")?, &c.runtime().console)?;
    draw(c, Content::Histogram(histogram))
}

fn imshow(c: &Call) -> Result<Dynamic> {
    let image = Image::new(&c.evaluate("t")?, &c.runtime().console)?;
    draw(c, Content::Image(image))
}

/// The items of an array of vectors are read one by one, since their lengths may differ.
fn series(c: &Call, value: &Dynamic) -> Result<Vec<Tensor>> {
    let tensor = |value: &Dynamic| {
        c.read::<Tensor>(value)?
            .ok_or_else(|| invalid!("it draws tensors or arrays of numbers, not {}", describe(value)))
    };
    let is_series = |item: &Dynamic| {
        item.is_array() || item.read_lock::<Tensor>().is_some_and(|tensor| tensor.shape.rank() != Some(0))
    };
    match value.read_lock::<rhai::Array>() {
        Some(items) if items.iter().any(is_series) => {
            if let Some(other) = items.iter().find(|item| !is_series(item)) {
                bail!("an array of series must hold only vectors, not {}", describe(other));
            }
            items.iter().map(tensor).collect()
        }
        _ => Ok(vec![tensor(value)?]),
    }
}

fn draw(c: &Call, content: Content) -> Result<Dynamic> {
    let label = |name| c.get_or(name, String::new()).map(|text| Label::new(&text));
    let figure =
        Figure { title: label("title")?, x_label: label("xlabel")?, y_label: label("ylabel")?, content };
    let console = &c.runtime().console;
    match c.optional::<PathBuf>("file")? {
        Some(path) => figure.save(&path, &console.interrupt)?,
        None => console.draw(&figure)?,
    }
    Ok(Dynamic::UNIT)
}

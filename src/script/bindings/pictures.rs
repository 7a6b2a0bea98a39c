//! Evaluates tensors and draws them, on the console or to a file. The drawing itself is in `pictures`. The
//! table also declares `progress`, which has a module of its own.

use std::cell::RefCell;
use std::path::PathBuf;

use rhai::Dynamic;

use super::progress::progress;
use crate::array::Kind;
use crate::error::{Result, bail, invalid};
use crate::graph::Tensor;
use crate::pictures::{
    AxisOptions, Content, Figure, Histogram, Image, ImageOptions, Label, Panel, Plot, PlotOptions,
};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{OneOrMore, describe, to_dynamic};
use crate::script::engine::declaration::{Function, plain};

const MAX_GRID_SIDE: usize = 16;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("plot(x, y?, #{legend, points, yerr, classes, logx, logy, xlim, ylim, title, xlabel, ylabel, file})",
        "Draws `y` against `x`, or one argument against 0, 1, 2 and so on, in the terminal or to a .png or \
         .svg `file`. An array of vectors, or a matrix's columns, are several series, which `legend` names. \
         `points: true` draws no lines, or an array says that for each series. `yerr` gives the first series \
         error bars, and `classes` colours each point by its class. `logx` and `logy` make an axis \
         logarithmic. `xlim` and `ylim` are `[start, end]`, where `()` leaves an end to the data.",
        r#"plot([[3, 2, 1], [4, 3, 3]], #{legend: ["train", "test"], file: "loss.svg"}) => ()"#,
        plot),
    plain("hist(t, #{bins, logy, title, xlabel, ylabel, file})",
        "Draws a histogram of all of a tensor's values, in the terminal or to a .png or .svg `file`.",
        r#"hist(randn([1000]), #{bins: 20, file: "normal.svg"}) => ()"#,
        hist),
    plain("imshow(t, #{cmap, vmin, vmax, extent, origin, aspect, title, xlabel, ylabel, file})",
        "Draws a matrix with a colour scale, or an image of height, width and 1, 3 or 4 channels, in the \
         terminal or to a .png or .svg `file`. An image's floats run from 0 to 1, and its integers to 255. \
         As in matplotlib, `cmap` names a matrix's colours, which run from `vmin` to `vmax`; `extent` is \
         `[left, right, bottom, top]`; `origin: \"lower\"` puts row 0 below; and `aspect: \"auto\"` fills the frame.",
        r#"imshow(eye(4), #{file: "eye.png"}) => ()"#,
        imshow),
    plain("subplots(rows, columns, body, #{title, file})",
        "Draws one figure of several panels. Each `plot`, `hist` or `imshow` that the closure `body` calls takes \
         the next place in the grid, row by row.",
        r#"subplots(1, 2, || { plot([3, 1, 2]); imshow(eye(3)); }, #{file: "both.png"}) => ()"#,
        subplots),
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
    let y_errors = c.optional::<Tensor>("yerr")?;
    let mut values = c.runtime().evaluate_all(&[&x, &y, classes.as_slice(), y_errors.as_slice()].concat())?;
    let y_errors = y_errors.and_then(|_| values.pop());
    let classes = classes.and_then(|_| values.pop());
    let (x, y) = values.split_at(x.len());
    let is_points = c.optional::<OneOrMore<bool>>("points")?.map(|flags| flags.0);
    let legend = c.optional::<OneOrMore<String>>("legend")?.map(|names| names.0);
    let axes = [axis_options(c, "logx", "xlim")?, axis_options(c, "logy", "ylim")?];
    let plot =
        Plot::new(x, y, PlotOptions { legend, classes, is_points, y_errors, axes }, &c.runtime().console)?;
    draw(c, Content::Plot(plot))
}

fn hist(c: &Call) -> Result<Dynamic> {
    let y_axis = AxisOptions::new("", c.get_or("logy", false)?, [None; 2])?;
    let histogram = Histogram::new(&c.evaluate("t")?, c.optional("bins")?, y_axis, &c.runtime().console)?;
    draw(c, Content::Histogram(histogram))
}

fn imshow(c: &Call) -> Result<Dynamic> {
    let extent = match numbers::<4>(c, "extent", "[left, right, bottom, top]")? {
        [None, None, None, None] => None,
        [Some(left), Some(right), Some(bottom), Some(top)] => Some([left, right, bottom, top]),
        _ => bail!("`extent` needs all four of its numbers"),
    };
    let options = ImageOptions {
        colour_map: c.optional::<String>("cmap")?.map(|name| name.parse()).transpose()?,
        limits: [number(c, "vmin", c.raw("vmin"))?, number(c, "vmax", c.raw("vmax"))?],
        extent,
        has_first_row_below: is_second(c, "origin", ["upper", "lower"])?,
        is_stretched: is_second(c, "aspect", ["equal", "auto"])?,
    };
    let image = Image::new(&c.evaluate("t")?, options, &c.runtime().console)?;
    draw(c, Content::Image(image))
}

/// Which of its two words an option is. The first is the default.
fn is_second(c: &Call, name: &str, [first, second]: [&str; 2]) -> Result<bool> {
    match c.optional::<String>(name)? {
        Some(word) if word != first && word != second => {
            bail!("`{name}` is {first:?} or {second:?}, not {word:?}")
        }
        word => Ok(word.as_deref() == Some(second)),
    }
}

fn axis_options(c: &Call, log: &str, limits: &str) -> Result<AxisOptions> {
    AxisOptions::new(&format!("`{limits}`"), c.get_or(log, false)?, numbers(c, limits, "[start, end]")?)
}

/// A plain number or a tensor of one element, such as `max(t)`. `None` for `()`.
fn number(c: &Call, name: &str, value: Option<&Dynamic>) -> Result<Option<f64>> {
    let Some(value) = value.filter(|value| !value.is_unit()) else { return Ok(None) };
    if let Some(number) = c.read::<f64>(value)? {
        return Ok(Some(number));
    }
    match c.read::<Tensor>(value)?.map(|tensor| c.runtime().evaluate(&tensor)).transpose()? {
        Some(array) if array.len() == 1 && array.dtype().kind() <= Kind::Float => {
            Ok(Some(array.get(0).as_f64()))
        }
        _ => bail!("`{name}` needs a number here, not {}", describe(value)),
    }
}

/// An option that is an array of such numbers, or a vector.
fn numbers<const N: usize>(c: &Call, name: &str, form: &str) -> Result<[Option<f64>; N]> {
    let Some(given) = c.optional::<Dynamic>(name)? else { return Ok([None; N]) };
    let items = if given.is::<Tensor>() { to_dynamic(&c.evaluate(name)?)? } else { given.clone() };
    let items = items.into_array().unwrap_or_default();
    let numbers: Vec<_> = items.iter().map(|item| number(c, name, Some(item))).collect::<Result<_>>()?;
    numbers.try_into().map_err(|_| invalid!("`{name}` must be {form}, not {}", describe(&given)))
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

/// The panels so far and the grid's number of places, while the closure of `subplots` runs.
#[derive(Default)]
struct OpenGrid(RefCell<Option<(Vec<Panel>, usize)>>);

fn subplots(c: &Call) -> Result<Dynamic> {
    let rows: usize = c.get("rows")?;
    let columns: usize = c.get("columns")?;
    if ![rows, columns].iter().all(|side| (1..=MAX_GRID_SIDE).contains(side)) {
        bail!("a grid has 1 to {MAX_GRID_SIDE} rows and columns, not {rows} and {columns}");
    }
    let title = label(c, "title")?;
    let grid = c.env.state::<OpenGrid>();
    if grid.0.borrow().is_some() {
        bail!("one grid cannot be drawn inside another");
    }
    grid.0.replace(Some((Vec::new(), rows * columns)));
    let result = c.invoke("body", ());
    let (panels, _) = grid.0.take().unwrap_or_default();
    let _ = result?;
    if panels.is_empty() {
        bail!("the closure drew nothing; it should call `plot`, `hist` or `imshow` for each panel");
    }
    show(c, &Figure { title, rows, columns, panels })
}

fn label(c: &Call, name: &str) -> Result<Label> {
    Ok(Label::new(&c.get_or(name, String::new())?))
}

fn draw(c: &Call, content: Content) -> Result<Dynamic> {
    let panel = Panel {
        title: label(c, "title")?,
        x_label: label(c, "xlabel")?,
        y_label: label(c, "ylabel")?,
        content,
    };
    let grid = c.env.state::<OpenGrid>();
    let mut open = grid.0.borrow_mut();
    let Some((panels, places)) = open.as_mut() else { return show(c, &panel.alone()) };
    if c.optional::<PathBuf>("file")?.is_some() {
        bail!("a panel has no `file` of its own; give that to `subplots`");
    }
    if panels.len() == *places {
        bail!("the grid of `subplots` is full, since it has room for only {places}");
    }
    panels.push(panel);
    Ok(Dynamic::UNIT)
}

fn show(c: &Call, figure: &Figure) -> Result<Dynamic> {
    let console = &c.runtime().console;
    match c.optional::<PathBuf>("file")? {
        Some(path) => figure.save(&path, &console.interrupt)?,
        None => console.draw(figure)?,
    }
    Ok(Dynamic::UNIT)
}

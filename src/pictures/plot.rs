//! A line or scatter plot takes arrays, and sorts them into series of points. For a surface of a given size
//! it gives the lines and dots to draw, downsampled to what that surface can show.

use rustc_hash::FxHashSet;

use super::{Axis, AxisOptions, Label, colours, finite_range, numbers, warn_of_non_finite};
use crate::array::{Array, Scalar};
use crate::console::Console;
use crate::error::{Result, bail};

const MAX_SERIES: usize = 1000;
/// In lengths of the frame. Points beyond are brought in to here, so that their differences stay finite.
const FAR: f64 = 1e300;

pub type Point = [f64; 2];

pub struct Plot {
    pub(super) series: Vec<Series>,
    pub(super) axes: [Axis; 2],
}

pub struct Series {
    pub name: Label,
    points: Vec<Point>,
    pub(super) is_points: bool,
    error_bars: Vec<[Point; 2]>,
}

pub struct PlotOptions {
    pub legend: Option<Vec<String>>,
    pub classes: Option<Array>,
    /// One for all series, or one for each.
    pub is_points: Option<Vec<bool>>,
    /// Of the first series: one for all its points, or one for each.
    pub y_errors: Option<Array>,
    pub axes: [AxisOptions; 2],
}

/// What a series puts on a surface, in its pixels from the top left.
#[derive(Default)]
pub struct Marks {
    pub lines: Vec<Vec<Point>>,
    pub dots: Vec<Point>,
}

impl Series {
    fn new(name: Label, points: Vec<Point>) -> Series {
        Series { name, points, is_points: false, error_bars: Vec::new() }
    }
}

impl Plot {
    /// Each array is a series, or a matrix with one in each column. If `x` is empty, points count from 0.
    pub fn new(x: &[Array], y: &[Array], options: PlotOptions, console: &Console) -> Result<Plot> {
        let mut lists = pair(columns(x)?, columns(y)?)?;
        let total = lists.iter().flatten().count();
        let mut non_finite = 0;
        let mut non_positive = 0;
        for point in lists.iter_mut().flatten() {
            if !is_finite(point) {
                non_finite += 1;
            } else if !(0..2).all(|axis| options.axes[axis].can_show(point[axis])) {
                non_positive += 1;
                *point = [f64::NAN; 2];
            }
        }
        let bars = match (&options.y_errors, lists.first()) {
            (Some(_), _) if options.classes.is_some() => bail!("`yerr` cannot be combined with `classes`"),
            (Some(errors), Some(first)) => error_bars(first, errors)?,
            _ => Vec::new(),
        };
        let axes = [0, 1].map(|axis| {
            let points =
                || lists.iter().flatten().chain(bars.iter().flatten()).filter(|point| is_finite(point));
            let values = || points().map(|point| point[axis]).filter(|&at| options.axes[axis].can_show(at));
            let range = finite_range(values());
            let is_integer = range.is_some() && values().all(|value| value.fract() == 0.0);
            Axis::scaled(range, options.axes[axis]).integer(is_integer).padded().limited(options.axes[axis])
        });
        let mut series = match &options.classes {
            Some(classes) => by_class(&lists, classes, options.legend)?,
            None => named(lists, options.legend)?,
        };
        let count = series.len();
        for (index, one) in series.iter_mut().enumerate() {
            one.is_points = match options.is_points.as_deref() {
                None => options.classes.is_some() || index == 0 && options.y_errors.is_some(),
                Some(&[all]) => all,
                Some(each) if each.len() == count => each[index],
                Some(each) => bail!("`points` has {} values for {count} series", each.len()),
            };
        }
        if let Some(first) = series.first_mut() {
            // On a log axis, a bar that reaches 0 runs off the frame.
            let shown = |[x, y]: Point| [x, if options.axes[1].can_show(y) { y } else { f64::MIN_POSITIVE }];
            first.error_bars = bars.into_iter().map(|bar| bar.map(shown)).collect();
        }
        warn_of_non_finite(console, non_finite, total);
        if non_positive > 0 {
            console.warn(format_args!(
                "a log axis has no place for 0 or less: {non_positive} of {total} points are not drawn"
            ));
        }
        Ok(Plot { series, axes })
    }

    pub(super) fn marks(&self, series: &Series, [width, height]: [f64; 2]) -> Marks {
        let [x_axis, y_axis] = self.axes;
        let fractions =
            |&[x, y]: &Point| [x_axis.fraction(x), y_axis.fraction(y)].map(|at| at.clamp(-FAR, FAR));
        let place = |[across, up]: Point| [across * width, (1.0 - up) * height];
        let mut marks = Marks::default();
        let mut dotted_pixels = FxHashSet::default();
        for run in series.points.split(|point| !is_finite(point)) {
            let points = run.iter().map(fractions);
            if series.is_points || run.len() == 1 {
                let is_first_in_pixel = |dot: &Point| dotted_pixels.insert(dot.map(|at| at as u32));
                marks.dots.extend(points.filter(is_in_frame).map(place).filter(is_first_in_pixel));
            } else {
                for line in visible_parts(&points.collect::<Vec<_>>()) {
                    marks.lines.push(downsample(&line.into_iter().map(place).collect::<Vec<_>>()));
                }
            }
        }
        let bars = series.error_bars.iter().filter_map(|bar| clip(bar.each_ref().map(fractions)));
        marks.lines.extend(bars.map(|bar| bar.map(place).to_vec()));
        marks
    }
}

/// The lower and upper end of each bar that can be drawn.
fn error_bars(points: &[Point], errors: &Array) -> Result<Vec<[Point; 2]>> {
    if errors.dims().len() > 1 || errors.len() != 1 && errors.len() != points.len() {
        bail!("`yerr` must be a number or a vector of {}, not of shape {:?}", points.len(), errors.dims());
    }
    let errors = numbers(errors)?;
    if let Some(negative) = errors.iter().find(|error| **error < 0.0) {
        bail!("`yerr` must not be negative, as {negative} is");
    }
    let bars =
        points.iter().zip(errors.iter().cycle()).map(|(&[x, y], error)| [[x, y - error], [x, y + error]]);
    Ok(bars.filter(|bar| bar.iter().all(is_finite)).collect())
}

fn is_in_frame(fractions: &Point) -> bool {
    fractions.iter().all(|at| (0.0..=1.0).contains(at))
}

/// The pieces of a line that lie within the unit square.
fn visible_parts(line: &[Point]) -> Vec<Vec<Point>> {
    let mut parts: Vec<Vec<Point>> = Vec::new();
    for pair in line.windows(2) {
        let Some([start, end]) = clip([pair[0], pair[1]]) else { continue };
        match parts.last_mut() {
            Some(part) if part.last() == Some(&start) => part.push(end),
            _ => parts.push(vec![start, end]),
        }
    }
    parts
}

/// Moves each end of a segment along it, until it lies within the unit square. `None` if no part does.
fn clip(mut ends: [Point; 2]) -> Option<[Point; 2]> {
    for (axis, other_axis) in [(0, 1), (1, 0)] {
        if ends.iter().all(|end| end[axis] < 0.0) || ends.iter().all(|end| end[axis] > 1.0) {
            return None;
        }
        for (moved, fixed) in [(0, 1), (1, 0)] {
            let outer = ends[moved];
            let inner = ends[fixed];
            let edge = outer[axis].clamp(0.0, 1.0);
            if edge != outer[axis] {
                let along = (edge - inner[axis]) / (outer[axis] - inner[axis]);
                ends[moved][axis] = edge;
                ends[moved][other_axis] = inner[other_axis] + along * (outer[other_axis] - inner[other_axis]);
            }
        }
    }
    Some(ends)
}

fn is_finite([x, y]: &Point) -> bool {
    x.is_finite() && y.is_finite()
}

/// M4 downsampling: of the points in a column of pixels, the first, the last and the two extremes draw the
/// same line as all.
fn downsample(line: &[Point]) -> Vec<Point> {
    let mut kept = Vec::new();
    for column in line.chunk_by(|a, b| a[0] as u32 == b[0] as u32) {
        let by_height = |a: &usize, b: &usize| column[*a][1].total_cmp(&column[*b][1]);
        let extremes = [(0..column.len()).min_by(by_height), (0..column.len()).max_by(by_height)];
        let mut chosen: Vec<usize> = extremes.into_iter().flatten().chain([0, column.len() - 1]).collect();
        chosen.sort_unstable();
        chosen.dedup();
        kept.extend(chosen.into_iter().map(|at| column[at]));
    }
    kept
}

fn columns(arrays: &[Array]) -> Result<Vec<Vec<f64>>> {
    let mut columns = Vec::new();
    for array in arrays {
        let values = numbers(array)?;
        match *array.dims() {
            [] | [_] | [1, _] => columns.push(values),
            [_, count] => {
                for column in 0..count.min(MAX_SERIES + 1) {
                    columns.push(values[column..].iter().step_by(count).copied().collect());
                }
            }
            _ => bail!("it draws vectors, or the columns of a matrix, and not the shape {:?}", array.dims()),
        }
        if columns.len() > MAX_SERIES {
            bail!(
                "it draws {MAX_SERIES} series at most; each column of a matrix, or item of an array, is one"
            );
        }
    }
    Ok(columns)
}

fn pair(xs: Vec<Vec<f64>>, ys: Vec<Vec<f64>>) -> Result<Vec<Vec<Point>>> {
    if xs.is_empty() {
        let counted = |y: Vec<f64>| y.into_iter().enumerate().map(|(at, y)| [at as f64, y]).collect();
        return Ok(ys.into_iter().map(counted).collect());
    }
    if xs.len() != 1 && xs.len() != ys.len() {
        bail!("x has {} series and y has {}; give one x for all, or one for each", xs.len(), ys.len());
    }
    let zipped = |(x, y): (&Vec<f64>, Vec<f64>)| {
        if x.len() != y.len() {
            bail!("x has {} values and y has {}", x.len(), y.len());
        }
        Ok(x.iter().zip(y).map(|(&x, y)| [x, y]).collect())
    };
    xs.iter().cycle().zip(ys).map(zipped).collect()
}

fn named(lists: Vec<Vec<Point>>, legend: Option<Vec<String>>) -> Result<Vec<Series>> {
    let names = legend.unwrap_or_else(|| vec![String::new(); lists.len()]);
    if names.len() != lists.len() {
        bail!("`legend` has {} names for {} series", names.len(), lists.len());
    }
    let series = |(points, name): (_, String)| Series::new(Label::new(&name), points);
    Ok(lists.into_iter().zip(names).map(series).collect())
}

fn by_class(lists: &[Vec<Point>], classes: &Array, legend: Option<Vec<String>>) -> Result<Vec<Series>> {
    let [points] = lists else { bail!("`classes` colours one series, and there are {}", lists.len()) };
    if classes.len() != points.len() {
        bail!("`classes` has {} values for {} points", classes.len(), points.len());
    }
    let mut groups: Vec<(Scalar, Vec<Point>)> = Vec::new();
    for (class, &point) in classes.scalars().zip(points) {
        if class.as_f64().fract() != 0.0 {
            bail!("`classes` must be whole numbers or strings, not {}", class.show(classes.dtype()));
        }
        match groups.iter().position(|(known, _)| *known == class) {
            Some(at) => groups[at].1.push(point),
            None if groups.len() < colours::PALETTE_LEN => groups.push((class, vec![point])),
            None => bail!("there are colours for {} classes at most", colours::PALETTE_LEN),
        }
    }
    groups.sort_by_key(|(class, _)| match class {
        Scalar::Text(text) => (0, Some(text.clone())),
        number => (number.as_int(), None),
    });
    let series = |(class, points)| Ok(Series::new(class_name(&class, legend.as_deref())?, points));
    groups.into_iter().map(series).collect()
}

fn class_name(class: &Scalar, legend: Option<&[String]>) -> Result<Label> {
    Ok(match (class, legend) {
        (Scalar::Text(text), None) => Label::new(text),
        (Scalar::Text(_), Some(_)) => bail!("`classes` that are strings name themselves; leave out `legend`"),
        (Scalar::Float(_), None) => Label::new(&class.as_int().to_string()),
        (_, None) => Label::new(&class.to_string()),
        (_, Some(names)) => match usize::try_from(class.as_int()).ok().and_then(|at| names.get(at)) {
            Some(name) => Label::new(name),
            None => bail!("`legend` has no name for class {}; its first is for class 0", class.as_int()),
        },
    })
}

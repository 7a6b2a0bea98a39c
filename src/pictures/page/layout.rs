//! Takes a panel, and gives its shapes: the frame, the ticks, the labels, the legend and the data,
//! each in its place. Lengths are in SVG's pixels, from the top left.

use super::{Anchor, DENSITY, Shape, Text, font};
use crate::pictures::axis::{Axis, Tick};
use crate::pictures::colours::{self, BLACK, LIGHT_GREY, Rgb};
use crate::pictures::image::Raster;
use crate::pictures::plot::Point;
use crate::pictures::{Content, Histogram, Image, Label, Panel, Plot, elide};

pub const FRAME: [usize; 2] = [640, 400];
pub const MARGIN: f64 = 16.0;
const TICK: f64 = 5.0;
const PAGE_TITLE_SIZE: f64 = 20.0;
const TITLE_SIZE: f64 = 17.0;
const LABEL_SIZE: f64 = 14.0;
const SMALL_SIZE: f64 = 12.0;
/// From the middle of a line of small text down to its baseline.
const BASELINE: f64 = 0.36 * SMALL_SIZE;
const LEGEND_ROW: f64 = 20.0;
const MAX_NAME_WIDTH: f64 = 220.0;
const LINE_WIDTH: f64 = 1.6;
/// The room for the title or an axis's label, and for the numbers below the frame.
const LABEL_ROW: f64 = 26.0;
const TICK_ROW: f64 = 22.0;
/// With more than this, dots are drawn smaller.
const MAX_LARGE_DOTS: usize = 2000;

/// A panel's shapes, with the top left corner of its frame at the origin.
#[derive(Default)]
pub struct Layout {
    pub shapes: Vec<Shape>,
    /// How far they reach to the left of that corner and above it.
    pub before: [f64; 2],
    /// How far to the right and below.
    pub after: [f64; 2],
    /// The frame's.
    size: [f64; 2],
}

/// The title of a whole page, which it may widen, and the room that it takes.
pub fn of_title(Label(title): &Label, page_width: f64) -> (Vec<Shape>, [f64; 2]) {
    if title.is_empty() {
        return (Vec::new(), [0.0; 2]);
    }
    let room = font::width(title, PAGE_TITLE_SIZE).min(FRAME[0] as f64).max(page_width - 2.0 * MARGIN).ceil();
    let mut layout = Layout::default();
    layout.label(title, [MARGIN + room / 2.0, MARGIN + PAGE_TITLE_SIZE], PAGE_TITLE_SIZE, room, false);
    (layout.shapes, [room + 2.0 * MARGIN, PAGE_TITLE_SIZE + MARGIN])
}

/// `frame` is the room for the data, of which an image may take only a part.
pub fn of_panel(panel: &Panel, frame: [usize; 2]) -> Layout {
    let size = match &panel.content {
        Content::Image(image) => {
            let pixels = image.size_within(frame.map(|side| side * DENSITY));
            pixels.map(|side| side.div_ceil(DENSITY))
        }
        _ => frame,
    };
    let [width, height] = size.map(|side| side as f64);
    let [x_axis, y_axis] = panel.axes();
    let x_ticks = x_axis.ticks_that_fit(10, width, |text| font::width(text, SMALL_SIZE) + MARGIN);
    let y_ticks = vertical_ticks(y_axis, height);

    let Panel { title: Label(title), x_label: Label(x_label), y_label: Label(y_label), .. } = panel;
    let room_for = |text: &str| if text.is_empty() { 0.0 } else { LABEL_ROW };
    // Text is centred on the frame, and may be longer than the side of a small one.
    let [max_width, max_height] = FRAME.map(|side| side as f64);
    let text_width = font::width(title, TITLE_SIZE).max(font::width(x_label, LABEL_SIZE)).min(max_width);
    let text_height = font::width(y_label, LABEL_SIZE).min(max_height);
    let x_overhang = ((text_width - width) / 2.0).max(widest(&x_ticks) / 2.0);
    let y_overhang = (text_height - height).max(0.0) / 2.0;
    let y_axis_width = room_for(y_label) + widest(&y_ticks) + 2.0 * TICK;
    let mut layout = Layout { size: [width, height], ..Layout::default() };

    let key_width = match &panel.content {
        Content::Plot(plot) => {
            layout.grid(&x_ticks, &y_ticks);
            layout.plot(plot);
            layout.legend(panel.legend(), plot)
        }
        Content::Histogram(histogram) => {
            layout.grid(&[], &y_ticks);
            layout.bars(histogram, y_axis);
            0.0
        }
        Content::Image(image) => {
            let resized = image.raster.resized(size.map(|side| side * DENSITY));
            layout.shapes.push(Shape::Image { corner: [0.0; 2], image: image.coloured(resized) });
            image.scale.map_or(0.0, |(scale, _)| layout.colour_bar(image, scale))
        }
    };
    layout.frame(&x_ticks, &y_ticks);
    layout.label(title, [width / 2.0, -12.0], TITLE_SIZE, max_width, false);
    layout.label(x_label, [width / 2.0, height + 2.0 * TICK_ROW], LABEL_SIZE, max_width, false);
    layout.label(y_label, [LABEL_SIZE - y_axis_width, height / 2.0], LABEL_SIZE, max_height, true);
    layout.before = [y_axis_width.max(x_overhang), room_for(title).max(y_overhang)];
    layout.after =
        [width + key_width.max(x_overhang), height + (TICK_ROW + room_for(x_label)).max(y_overhang)];
    layout
}

fn vertical_ticks(axis: Axis, height: f64) -> Vec<Tick> {
    axis.ticks_that_fit(8, height, |_| 1.5 * SMALL_SIZE)
}

fn widest(ticks: &[Tick]) -> f64 {
    ticks.iter().map(|tick| font::width(&tick.text, SMALL_SIZE)).fold(0.0, f64::max)
}

impl Layout {
    /// The point at these fractions of the frame, from its bottom left.
    fn at(&self, across: f64, up: f64) -> Point {
        [across * self.size[0], (1.0 - up) * self.size[1]]
    }

    fn rule(&mut self, points: impl Into<Vec<Point>>, colour: Rgb) {
        self.shapes.push(Shape::Line { points: points.into(), colour, width: 1.0 });
    }

    fn small_text(&mut self, text: &str, [x, middle]: Point, anchor: Anchor) {
        let at = [x, middle + BASELINE];
        let text = Text { text: text.into(), at, anchor, size: SMALL_SIZE, is_rotated: false };
        self.shapes.push(Shape::Text(text));
    }

    /// The title or an axis's label, cut to fit `room`.
    fn label(&mut self, text: &str, at: Point, size: f64, room: f64, is_rotated: bool) {
        let text = elide(text, |text| font::width(text, size) <= room);
        if !text.is_empty() {
            self.shapes.push(Shape::Text(Text { text, at, anchor: Anchor::Middle, size, is_rotated }));
        }
    }

    fn grid(&mut self, x_ticks: &[Tick], y_ticks: &[Tick]) {
        for tick in x_ticks {
            self.rule([self.at(tick.fraction, 0.0), self.at(tick.fraction, 1.0)], LIGHT_GREY);
        }
        for tick in y_ticks {
            self.rule([self.at(0.0, tick.fraction), self.at(1.0, tick.fraction)], LIGHT_GREY);
        }
    }

    fn frame(&mut self, x_ticks: &[Tick], y_ticks: &[Tick]) {
        let corners = [(0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0), (0.0, 0.0)];
        self.rule(corners.map(|(across, up)| self.at(across, up)), BLACK);
        for tick in x_ticks {
            let [x, y] = self.at(tick.fraction, 0.0);
            self.rule([[x, y], [x, y + TICK]], BLACK);
            self.small_text(&tick.text, [x, y + 3.0 * TICK], Anchor::Middle);
        }
        for tick in y_ticks {
            let [x, y] = self.at(0.0, tick.fraction);
            self.rule([[x, y], [x - TICK, y]], BLACK);
            self.small_text(&tick.text, [x - 2.0 * TICK, y], Anchor::End);
        }
    }

    fn plot(&mut self, plot: &Plot) {
        let all_marks: Vec<_> = plot.series.iter().map(|series| plot.marks(series, self.size)).collect();
        let is_crowded = all_marks.iter().map(|marks| marks.dots.len()).sum::<usize>() > MAX_LARGE_DOTS;
        for (index, marks) in all_marks.into_iter().enumerate() {
            let colour = colours::of_series(index);
            let line = |points| Shape::Line { points, colour, width: LINE_WIDTH };
            self.shapes.extend(marks.lines.into_iter().map(line));
            if !marks.dots.is_empty() {
                let radius = if is_crowded { 1.2 } else { 3.0 };
                self.shapes.push(Shape::Dots { centres: marks.dots, colour, radius });
            }
        }
    }

    fn bars(&mut self, histogram: &Histogram, y_axis: Axis) {
        let bins = histogram.counts.len() as f64;
        let width = self.size[0] / bins;
        let gap = if width > 6.0 { 1.0 } else { 0.0 };
        for (bin, &count) in histogram.counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            // A lone outlier stays in sight.
            let height = (y_axis.fraction(count as f64) * self.size[1]).max(2.0);
            let [x, y] = self.at(bin as f64 / bins, 0.0);
            let corner = [x + gap / 2.0, y - height];
            let size = [width - gap, height];
            self.shapes.push(Shape::Rectangle { corner, size, colour: colours::of_series(0) });
        }
    }

    /// Beside the frame, where it hides no data. Gives the width that it takes.
    fn legend(&mut self, entries: Vec<(&str, usize)>, plot: &Plot) -> f64 {
        let [right, top] = self.at(1.0, 1.0);
        let mut taken = 0.0;
        for column in entries.chunks((self.size[1] / LEGEND_ROW) as usize) {
            let x = right + taken + MARGIN;
            for (row, &(name, index)) in column.iter().enumerate() {
                let y = top + (row as f64 + 0.5) * LEGEND_ROW;
                let colour = colours::of_series(index);
                self.shapes.push(if plot.series[index].is_points {
                    Shape::Dots { centres: vec![[x + 9.0, y]], colour, radius: 4.0 }
                } else {
                    Shape::Line { points: vec![[x, y], [x + 18.0, y]], colour, width: 2.5 }
                });
                let name = elide(name, |name| font::width(name, SMALL_SIZE) <= MAX_NAME_WIDTH);
                self.small_text(&name, [x + 24.0, y], Anchor::Start);
                taken = f64::max(taken, x + 24.0 + font::width(&name, SMALL_SIZE) - right);
            }
        }
        taken
    }

    /// Gives the width that it takes.
    fn colour_bar(&mut self, image: &Image, scale: Axis) -> f64 {
        let [right, top] = self.at(1.0, 1.0);
        let size = [MARGIN, self.size[1]].map(|side| side as usize * DENSITY);
        let mut pixels = Raster::of_levels(size[1]).pixels;
        pixels.reverse();
        let image = image.coloured(Raster { width: 1, height: size[1], pixels }.resized(size));
        self.shapes.push(Shape::Image { corner: [right + MARGIN, top], image });
        let ticks = vertical_ticks(scale, self.size[1]);
        let x = right + 2.0 * MARGIN;
        for tick in &ticks {
            let [_, y] = self.at(1.0, tick.fraction);
            self.rule([[x, y], [x + TICK, y]], BLACK);
            self.small_text(&tick.text, [x + 2.0 * TICK, y], Anchor::Start);
        }
        2.0 * (MARGIN + TICK) + widest(&ticks)
    }
}

//! Finds the size and the colours that a picture may use, from the console's screen and the environment, and
//! turns cells into text with ANSI colour codes.

use std::env;

use unicode_width::UnicodeWidthStr;

use crate::console;
use crate::pictures::colours::Rgb;

pub const MIN_COLUMNS: usize = 20;
const MAX_COLUMNS: usize = 120;
/// The ANSI codes that set a colour.
const SET_FOREGROUND: u8 = 38;
const SET_BACKGROUND: u8 = 48;

#[derive(Clone, Copy)]
pub struct Screen {
    pub columns: usize,
    pub rows: usize,
    colours: Colours,
}

#[derive(Clone, Copy, PartialEq)]
enum Colours {
    None,
    Indexed,
    True,
}

#[derive(Clone, Copy)]
pub struct Cell {
    pub glyph: char,
    pub foreground: Option<Rgb>,
    pub background: Option<Rgb>,
}

impl Cell {
    pub const BLANK: Cell = Cell { glyph: ' ', foreground: None, background: None };

    pub fn coloured(glyph: char, foreground: Rgb) -> Cell {
        Cell { glyph, foreground: Some(foreground), background: None }
    }
}

impl Screen {
    pub fn new(screen: console::Screen) -> Screen {
        let variable = |name: &str| env::var(name).unwrap_or_default();
        let colours = match variable("COLORTERM").as_str() {
            _ if !screen.has_colour => Colours::None,
            _ if variable("TERM") == "dumb" => Colours::None,
            "truecolor" | "24bit" => Colours::True,
            _ => Colours::Indexed,
        };
        let [columns, rows] = screen.size.unwrap_or_else(|| [variable("COLUMNS").parse().unwrap_or(80), 40]);
        Screen { columns: usize::clamp(columns, MIN_COLUMNS, MAX_COLUMNS), rows, colours }
    }

    pub fn has_colour(self) -> bool {
        self.colours != Colours::None
    }

    pub fn text_of(self, cells: &[Cell]) -> String {
        let mut text = String::new();
        for run in cells.chunk_by(|a, b| (a.foreground, a.background) == (b.foreground, b.background)) {
            let foreground = self.code(SET_FOREGROUND, run[0].foreground);
            let background = self.code(SET_BACKGROUND, run[0].background);
            let reset = if foreground.is_empty() && background.is_empty() { "" } else { "\x1b[0m" };
            let glyphs: String = run.iter().map(|cell| cell.glyph).collect();
            text += &format!("{foreground}{background}{glyphs}{reset}");
        }
        text
    }

    fn code(self, layer: u8, colour: Option<Rgb>) -> String {
        match (self.colours, colour) {
            (Colours::True, Some([red, green, blue])) => format!("\x1b[{layer};2;{red};{green};{blue}m"),
            (Colours::Indexed, Some(colour)) => format!("\x1b[{layer};5;{}m", nearest_index(colour)),
            _ => String::new(),
        }
    }
}

/// The columns that a line takes, without its colour codes.
pub fn width_of(line: &str) -> usize {
    let mut parts = line.split('\x1b');
    let plain = parts.next().unwrap_or("");
    plain.width() + parts.filter_map(|part| part.split_once('m')).map(|(_, text)| text.width()).sum::<usize>()
}

/// Among xterm's 256 colours: a cube of six levels from 16, and a ramp of greys from 232.
fn nearest_index(colour: Rgb) -> u8 {
    let colour_of = |index: u8| match index - 16 {
        at @ ..216 => [at / 36, at / 6 % 6, at % 6].map(|level| if level == 0 { 0 } else { 55 + 40 * level }),
        at => [8 + 10 * (at - 216); 3],
    };
    let distance = |index: &u8| -> u32 {
        colour_of(*index).into_iter().zip(colour).map(|(a, b)| u32::from(a.abs_diff(b)).pow(2)).sum()
    };
    (16..=255).min_by_key(distance).unwrap_or(0)
}

//! The colour maps that show a matrix's values, under matplotlib's names.

use std::str::FromStr;

use colorous::Gradient;

use super::colours::Rgb;
use crate::error::{Error, Result, bail, near_name};

#[derive(Clone, Copy)]
pub struct ColourMap {
    colours: &'static Colours,
    is_reversed: bool,
}

enum Colours {
    Gradient(Gradient),
    /// Colours at fractions from 0 to 1, with straight lines between them.
    Stops(&'static [(f64, u32)]),
}

const GREY: Colours = Colours::Stops(&[(0.0, 0x000000), (1.0, 0xffffff)]);

#[rustfmt::skip]
static MAPS: &[(&str, Colours)] = &[
    ("viridis", Colours::Gradient(colorous::VIRIDIS)),
    ("plasma", Colours::Gradient(colorous::PLASMA)),
    ("inferno", Colours::Gradient(colorous::INFERNO)),
    ("magma", Colours::Gradient(colorous::MAGMA)),
    ("cividis", Colours::Gradient(colorous::CIVIDIS)),
    ("turbo", Colours::Gradient(colorous::TURBO)),
    ("gray", GREY),
    ("grey", GREY),
    ("binary", Colours::Stops(&[(0.0, 0xffffff), (1.0, 0x000000)])),
    ("hot", Colours::Stops(&[(0.0, 0x0b0000), (0.365, 0xff0000), (0.746, 0xffff00), (1.0, 0xffffff)])),
    ("jet", Colours::Stops(&[
        (0.0, 0x000080), (0.11, 0x0000ff), (0.125, 0x0000ff), (0.34, 0x00dbff), (0.375, 0x15ffe2),
        (0.64, 0xefff08), (0.66, 0xffec00), (0.89, 0xff1300), (0.91, 0xe80000), (1.0, 0x800000),
    ])),
    ("Greys", Colours::Gradient(colorous::GREYS)),
    ("Blues", Colours::Gradient(colorous::BLUES)),
    ("Greens", Colours::Gradient(colorous::GREENS)),
    ("Oranges", Colours::Gradient(colorous::ORANGES)),
    ("Purples", Colours::Gradient(colorous::PURPLES)),
    ("Reds", Colours::Gradient(colorous::REDS)),
    ("RdBu", Colours::Gradient(colorous::RED_BLUE)),
    ("RdYlBu", Colours::Gradient(colorous::RED_YELLOW_BLUE)),
    ("Spectral", Colours::Gradient(colorous::SPECTRAL)),
    ("coolwarm", Colours::Stops(&[
        (0.0, 0x3b4cc0), (0.125, 0x6282ea), (0.25, 0x8db0fe), (0.375, 0xb8d0f9), (0.5, 0xdddddd),
        (0.625, 0xf5c4ad), (0.75, 0xf49a7b), (0.875, 0xde604d), (1.0, 0xb40426),
    ])),
    ("bwr", Colours::Stops(&[(0.0, 0x0000ff), (0.5, 0xffffff), (1.0, 0xff0000)])),
    ("seismic", Colours::Stops(&[
        (0.0, 0x00004c), (0.25, 0x0000ff), (0.5, 0xffffff), (0.75, 0xff0000), (1.0, 0x800000),
    ])),
];

impl Default for ColourMap {
    fn default() -> ColourMap {
        ColourMap { colours: &MAPS[0].1, is_reversed: false }
    }
}

impl FromStr for ColourMap {
    type Err = Error;

    fn from_str(typed: &str) -> Result<ColourMap> {
        let name = typed.strip_suffix("_r").unwrap_or(typed);
        if let Some((_, colours)) = MAPS.iter().find(|(known, _)| *known == name) {
            return Ok(ColourMap { colours, is_reversed: name != typed });
        }
        let names: Vec<&str> = MAPS.iter().map(|(name, _)| *name).collect();
        let list = names.join(", ");
        bail!("`cmap` is one of {list}, with `_r` to reverse it, and not {typed:?}{}", near_name(name, names))
    }
}

impl ColourMap {
    /// The colour of each level, from the least value's to the greatest's.
    pub(super) fn table(self) -> [Rgb; 256] {
        let mut table = std::array::from_fn(|level| self.colours.at(level as f64 / 255.0));
        if self.is_reversed {
            table.reverse();
        }
        table
    }
}

impl Colours {
    fn at(&self, fraction: f64) -> Rgb {
        let stops = match self {
            Colours::Gradient(gradient) => return gradient.eval_continuous(fraction).as_array(),
            Colours::Stops(stops) => stops,
        };
        let next = stops.partition_point(|(at, _)| *at < fraction).max(1);
        let (start, first) = stops[next - 1];
        let (end, second) = stops[next];
        let along = (fraction - start) / (end - start);
        [16, 8, 0].map(|shift| {
            let [from, to] = [first, second].map(|colour| f64::from((colour >> shift) as u8));
            (from + along * (to - from)).round() as u8
        })
    }
}

//! The colours of series and of scales.

pub type Rgb = [u8; 3];

pub const BLACK: Rgb = [0x22; 3];
pub const WHITE: Rgb = [0xff; 3];
pub const LIGHT_GREY: Rgb = [0xe6; 3];

/// How many series get a colour of their own.
pub const DISTINCT: usize = 2 * colorous::CATEGORY10.len();

/// Ten strong colours, and then the same ten paler.
pub fn of_series(number: usize) -> Rgb {
    let strong = colorous::CATEGORY10[number % colorous::CATEGORY10.len()].as_array();
    if number % DISTINCT < DISTINCT / 2 { strong } else { strong.map(|channel| channel / 2 + 128) }
}

pub fn of_scale(fraction: f64) -> Rgb {
    colorous::VIRIDIS.eval_continuous(fraction).as_array()
}

/// From 0 for black to 1 for white.
pub fn brightness([red, green, blue]: Rgb) -> f64 {
    (0.299 * f64::from(red) + 0.587 * f64::from(green) + 0.114 * f64::from(blue)) / 255.0
}

//! The palette that tells series apart.

pub type Rgb = [u8; 3];

pub const BLACK: Rgb = [0x22; 3];
pub const LIGHT_GREY: Rgb = [0xe6; 3];

/// How many series get a colour of their own.
pub const PALETTE_LEN: usize = 2 * colorous::CATEGORY10.len();

/// Ten strong colours, and then the same ten paler.
pub fn of_series(index: usize) -> Rgb {
    let strong = colorous::CATEGORY10[index % colorous::CATEGORY10.len()].as_array();
    if index % PALETTE_LEN < PALETTE_LEN / 2 { strong } else { strong.map(|channel| channel / 2 + 128) }
}

/// From 0 for black to 1 for white, with the weights of Rec. 601.
pub fn luma([red, green, blue]: Rgb) -> f64 {
    (0.299 * f64::from(red) + 0.587 * f64::from(green) + 0.114 * f64::from(blue)) / 255.0
}

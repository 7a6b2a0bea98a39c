//! The local sizes that a kernel can run with, and which of them are worth trying.

use std::str::FromStr;

use super::{DRIVER_CHOICE, Lws};
use crate::error::{Error, Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Rapid,
    Normal,
    Exhaustive,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Mode::Rapid => "rapid",
            Mode::Normal => "normal",
            Mode::Exhaustive => "exhaustive",
        }
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(name: &str) -> Result<Mode> {
        match [Mode::Rapid, Mode::Normal, Mode::Exhaustive]
            .into_iter()
            .find(|mode| mode.name().eq_ignore_ascii_case(name))
        {
            Some(mode) => Ok(mode),
            None => bail!("unknown tuner mode \"{name}\"; it is rapid, normal or exhaustive"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Space {
    /// How many items could be busy along x and y.
    pub work: [usize; 2],
    /// The axis along which a group's items share one row. The driver cannot choose for such a kernel,
    /// since its global size follows from its local size.
    pub shared_axis: Option<usize>,
    pub most_items: usize,
    pub most_along: [usize; 2],
}

/// A group that fills a GPU's schedulers, and still leaves room for many groups.
const USUAL_GROUP: usize = 256;
/// Items that run in step on most GPUs. A smaller group wastes lanes.
const WARP: usize = 32;
/// Terms that one item may add in a row before float32 loses more than a few digits.
const LONGEST_SERIAL_SUM: usize = 1 << 12;

impl Space {
    pub fn allows(&self, lws @ [x, y, z]: Lws) -> bool {
        if lws == DRIVER_CHOICE {
            return self.shared_axis.is_none();
        }
        (1..=self.most_along[0]).contains(&x)
            && (1..=self.most_along[1]).contains(&y)
            && z == 1
            && x * y <= self.most_items
    }

    /// A good size, from the shape and the limits alone.
    pub fn first_guess(&self) -> Lws {
        let group = USUAL_GROUP.min(self.most_items);
        let most_x = if self.shared_axis == Some(1) { WARP } else { group };
        let x = self.work[0].next_power_of_two().min(most_x).min(group).min(self.most_along[0]);
        [x, self.work[1].next_power_of_two().min(group / x).min(self.most_along[1]), 1]
    }

    /// Those nearest the first guess come first, so that a search that is cut short has tried the likeliest.
    pub fn candidates(&self, mode: Mode) -> Vec<Lws> {
        let [xs, ys] = [0, 1].map(|axis| self.sizes_along(axis, mode));
        let guess = self.first_guess();
        let fewest = (guess[0] * guess[1]).min(WARP);
        let sums_well = |lws: &Lws| {
            self.shared_axis.is_none_or(|axis| {
                lws[axis] >= guess[axis] || self.work[axis] <= lws[axis] * LONGEST_SERIAL_SUM
            })
        };
        let mut candidates: Vec<Lws> = xs.iter().flat_map(|&x| ys.iter().map(move |&y| [x, y, 1])).collect();
        candidates.retain(|lws| self.allows(*lws) && lws[0] * lws[1] >= fewest && sums_well(lws));
        let distance = |lws: &Lws| {
            [0, 1].iter().map(|&axis| (lws[axis] as f64 / guess[axis] as f64).log2().abs()).sum::<f64>()
        };
        candidates.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        if mode == Mode::Rapid {
            candidates.truncate(4);
        }
        if self.allows(DRIVER_CHOICE) {
            candidates.insert(0, DRIVER_CHOICE);
        }
        candidates
    }

    fn sizes_along(&self, axis: usize, mode: Mode) -> Vec<usize> {
        let work = self.work[axis];
        let is_tried = |size: &usize| match mode {
            Mode::Rapid => size.is_power_of_two(),
            Mode::Normal => {
                size.is_power_of_two() || (axis == 0 && work.is_multiple_of(*size) && *size >= WARP)
            }
            Mode::Exhaustive => {
                *size <= 8
                    || size.is_power_of_two()
                    || size.is_multiple_of(WARP / 2)
                    || work.is_multiple_of(*size)
            }
        };
        (1..=work.next_power_of_two().min(self.most_along[axis]).min(self.most_items))
            .filter(is_tried)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn candidates_keep_to_the_limits_and_grow_with_the_mode() {
        let space = Space { work: [600, 1], shared_axis: None, most_items: 200, most_along: [128, 1] };
        let sizes = |mode| {
            let mut sizes: Vec<usize> = space.candidates(mode).iter().map(|lws| lws[0]).collect();
            sizes.sort_unstable();
            sizes
        };
        assert_eq!(sizes(Mode::Rapid), [0, 32, 64, 128]);
        assert_eq!(sizes(Mode::Normal), [0, 32, 40, 50, 60, 64, 75, 100, 120, 128]);
        assert_eq!(sizes(Mode::Exhaustive), [0, 32, 40, 48, 50, 60, 64, 75, 80, 96, 100, 112, 120, 128]);
    }
}

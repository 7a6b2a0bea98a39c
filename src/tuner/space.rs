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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freedom {
    /// The range is padded to whole groups.
    Any,
    /// A group's items share a row along this axis. The driver cannot choose, since the global size follows
    /// from the local one.
    SharedAlong(usize),
    /// The size must divide the range.
    Divisors,
    Only(Lws),
}

#[derive(Clone, Debug)]
pub struct Space {
    /// How many items could be busy along x and y.
    pub work: [usize; 2],
    /// How many times the range is repeated along z.
    pub layers: usize,
    pub freedom: Freedom,
    pub most_items: usize,
    pub most_along: [usize; 2],
}

/// A group that fills a GPU's schedulers, and still leaves room for many groups.
const USUAL_GROUP: usize = 256;
const USUAL_TURNS: usize = 8;
const FEW_ROWS: usize = 1 << 14;
const FULL_DEVICE: usize = 1 << 17;
/// Items that run in step on most GPUs. A smaller group wastes lanes.
const WARP: usize = 32;
/// Terms that one item may add in a row before float32 loses more than a few digits.
const LONGEST_SERIAL_SUM: usize = 1 << 12;

impl Space {
    pub fn allows(&self, lws @ [x, y, z]: Lws) -> bool {
        let is_in_limits = (1..=self.most_along[0]).contains(&x)
            && (1..=self.most_along[1]).contains(&y)
            && z == 1
            && x * y <= self.most_items;
        match self.freedom {
            Freedom::Only(only) => lws == only,
            Freedom::SharedAlong(_) => is_in_limits,
            Freedom::Any => is_in_limits || lws == DRIVER_CHOICE,
            Freedom::Divisors => {
                (is_in_limits && self.work[0].is_multiple_of(x) && self.work[1].is_multiple_of(y))
                    || lws == DRIVER_CHOICE
            }
        }
    }

    /// A good size, from the shape and the limits alone.
    pub fn first_guess(&self) -> Lws {
        match self.freedom {
            Freedom::Only(only) => only,
            _ => Some(self.usual_size()).filter(|lws| self.allows(*lws)).unwrap_or(DRIVER_CHOICE),
        }
    }

    fn usual_size(&self) -> Lws {
        let (group, rows) = (USUAL_GROUP.min(self.most_items), self.layers * self.work[0]);
        let most_x = match self.freedom {
            // Joining a row's items is slow, so each takes several turns if the rows alone fill the device.
            Freedom::SharedAlong(0) => {
                (self.work[0] / USUAL_TURNS).max(FULL_DEVICE / self.work[1]).max(4).next_power_of_two()
            }
            // Few long rows are better spread over many groups, down to a sector of memory for each.
            Freedom::SharedAlong(1) if rows < FEW_ROWS && self.work[1] >= group => WARP / 4,
            Freedom::SharedAlong(1) if self.work[1] <= group && rows >= FULL_DEVICE => group.div_ceil(2),
            _ if self.work[1] > 1 => WARP,
            _ => group,
        };
        let x = self.work[0].next_power_of_two().min(most_x).min(group).min(self.most_along[0]);
        [x, self.work[1].next_power_of_two().min(group / x).min(self.most_along[1]), 1]
    }

    /// Those nearest the first guess come first, so that a search that is cut short has tried the likeliest.
    pub fn candidates(&self, mode: Mode) -> Vec<Lws> {
        let [xs, ys] = [0, 1].map(|axis| self.sizes_along(axis, mode));
        let guess = self.usual_size();
        let fewest = (guess[0] * guess[1]).min(WARP);
        let sums_well = |lws: &Lws| match self.freedom {
            Freedom::SharedAlong(axis) => {
                lws[axis] >= guess[axis] || self.work[axis] <= lws[axis] * LONGEST_SERIAL_SUM
            }
            _ => true,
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
            Mode::Rapid if self.freedom != Freedom::Divisors => size.is_power_of_two(),
            Mode::Rapid => work.is_multiple_of(*size),
            Mode::Normal => size.is_power_of_two() || work.is_multiple_of(*size),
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
        let space =
            Space { work: [600, 1], layers: 1, freedom: Freedom::Any, most_items: 200, most_along: [128, 1] };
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

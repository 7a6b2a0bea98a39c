//! The search space of local work sizes. It takes a kernel's shape and the device's limits, and gives the
//! sizes that the kernel can run with, a first guess, and the candidates that each mode tries.

use std::str::FromStr;

use super::{DRIVER_CHOICE, Lws};
use crate::error::{Error, Result, bail};

/// How widely a search looks, as in `CLTunerMode`.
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
        let modes = [Mode::Rapid, Mode::Normal, Mode::Exhaustive];
        match modes.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(name)) {
            Some(mode) => Ok(mode),
            None => bail!("unknown tuner mode \"{name}\"; it is rapid, normal or exhaustive"),
        }
    }
}

/// Which local sizes a kernel's code is right for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freedom {
    /// The global size is padded to whole work-groups.
    Any,
    /// A work-group's items reduce a row together along this axis. The driver cannot choose, since the global
    /// size follows from the local one.
    SharedAlong(usize),
    /// The local size must divide the global one.
    Divisors,
    Only(Lws),
}

#[derive(Clone, Debug)]
pub struct Space {
    /// How many work-items could be busy along x and y.
    pub work: [usize; 2],
    /// The global size along z.
    pub depth: usize,
    pub freedom: Freedom,
    /// As `CL_KERNEL_WORK_GROUP_SIZE`.
    pub max_group_size: usize,
    /// As `CL_DEVICE_MAX_WORK_ITEM_SIZES`, along x and y.
    pub max_item_sizes: [usize; 2],
    /// If there is such a list, which is never empty, no other size is allowed.
    pub listed: Option<Vec<Lws>>,
}

/// A work-group that fills a GPU's schedulers, and still leaves room for many work-groups.
const USUAL_GROUP_SIZE: usize = 256;
const USUAL_ELEMENTS_PER_ITEM: usize = 8;
const FEW_ROWS: usize = 1 << 14;
/// About one work-group for each compute unit of a large GPU.
const ENOUGH_GROUPS: usize = 128;
/// Work-items that keep a large GPU busy.
const FULL_DEVICE: usize = 1 << 17;
/// Work-items that run in lockstep on most GPUs. A smaller work-group wastes lanes.
const WARP: usize = 32;
/// The float32 values in a sector, the least that a GPU reads from its memory.
const SECTOR: usize = 8;
/// Terms that one work-item may add in sequence before float32 loses more than a few digits.
const MAX_SERIAL_SUM: usize = 1 << 12;
/// The work-items that share a long row, where there are rows enough to fill the device.
const MAX_USUAL_LANES: usize = 128;
const MAX_RAPID_CANDIDATES: usize = 4;

impl Space {
    pub fn allows(&self, lws @ [x, y, z]: Lws) -> bool {
        let [max_x, max_y] = self.max_item_sizes;
        let is_in_limits =
            (1..=max_x).contains(&x) && (1..=max_y).contains(&y) && z == 1 && x * y <= self.max_group_size;
        match self.freedom {
            _ if self.listed.as_ref().is_some_and(|listed| !listed.contains(&lws)) => false,
            Freedom::Only(only) => lws == only,
            Freedom::Any | Freedom::Divisors if lws == DRIVER_CHOICE => true,
            Freedom::Any | Freedom::SharedAlong(_) => is_in_limits,
            Freedom::Divisors => {
                is_in_limits && self.work[0].is_multiple_of(x) && self.work[1].is_multiple_of(y)
            }
        }
    }

    /// A good size, from the shape and the limits alone.
    pub fn first_guess(&self) -> Lws {
        if let Freedom::Only(only) = self.freedom {
            return only;
        }
        let usual = self.usual_size();
        if self.allows(usual) { usual } else { DRIVER_CHOICE }
    }

    fn usual_size(&self) -> Lws {
        let ideal = self.ideal_size();
        let listed = self.listed.iter().flatten().copied();
        listed.min_by(|&a, &b| distance(a, ideal).total_cmp(&distance(b, ideal))).unwrap_or(ideal)
    }

    fn ideal_size(&self) -> Lws {
        let [work_x, work_y] = self.work;
        let [max_x, max_y] = self.max_item_sizes;
        let group: usize = 1 << self.max_group_size.clamp(1, USUAL_GROUP_SIZE).ilog2();
        let rows = self.depth * work_x;
        let wanted_x = match self.freedom {
            // Reducing across work-items is slow, so each takes several elements if the rows fill the device.
            Freedom::SharedAlong(0) => {
                // Rounded down, so that each has enough for a whole unrolled iteration.
                let for_the_row = 1 << (work_x / USUAL_ELEMENTS_PER_ITEM).clamp(4, MAX_USUAL_LANES).ilog2();
                (FULL_DEVICE / work_y).next_power_of_two().max(for_the_row)
            }
            // A few long rows are better split among many work-groups.
            Freedom::SharedAlong(1) if rows < FEW_ROWS && work_y >= group => {
                (rows / ENOUGH_GROUPS).next_power_of_two().min(SECTOR)
            }
            Freedom::SharedAlong(1) if work_y <= group && rows >= FULL_DEVICE => group.div_ceil(2),
            Freedom::SharedAlong(1) if rows >= FULL_DEVICE => 2 * WARP,
            _ if work_y > 1 => WARP,
            _ => group,
        };
        let x = work_x.next_power_of_two().min(wanted_x).min(group).min(max_x);
        let y = work_y.next_power_of_two().min(group / x).min(max_y);
        [x, y, 1]
    }

    /// Those nearest the first guess come first, so that a search that is cut short has tried the likeliest.
    pub fn candidates(&self, mode: Mode) -> Vec<Lws> {
        let guess = self.usual_size();
        let min_group_size = (guess[0] * guess[1]).min(WARP);
        let sums_accurately = |lws: Lws| match self.freedom {
            Freedom::SharedAlong(axis) => {
                lws[axis] >= guess[axis] || self.work[axis] <= lws[axis] * MAX_SERIAL_SUM
            }
            _ => true,
        };
        let [xs, ys] = [0, 1].map(|axis| self.sizes_along(axis, mode));
        let mut candidates: Vec<Lws> = xs.iter().flat_map(|&x| ys.iter().map(move |&y| [x, y, 1])).collect();
        candidates
            .retain(|&lws| self.allows(lws) && lws[0] * lws[1] >= min_group_size && sums_accurately(lws));
        candidates.sort_by(|&a, &b| distance(a, guess).total_cmp(&distance(b, guess)));
        if mode == Mode::Rapid {
            candidates.truncate(MAX_RAPID_CANDIDATES);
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
        let max_size = work.next_power_of_two().min(self.max_item_sizes[axis]).min(self.max_group_size);
        (1..=max_size).filter(is_tried).collect()
    }
}

/// How many doublings along x and y lie between two sizes.
fn distance(a: Lws, b: Lws) -> f64 {
    (0..2).map(|axis| (a[axis] as f64 / b[axis] as f64).log2().abs()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn candidates_keep_to_the_limits_and_grow_with_the_mode() {
        let space = Space {
            work: [600, 1],
            depth: 1,
            freedom: Freedom::Any,
            max_group_size: 200,
            max_item_sizes: [128, 1],
            listed: None,
        };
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

//! How a kernel's work is laid over work-items, for any local size that the tuner may pick.

use crate::tuner::{DRIVER_CHOICE, Lws, Space};

/// The largest group. Kernels size their local arrays for it.
pub const MOST_ITEMS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub enum Geometry {
    /// Independent items.
    Items(usize),
    /// Items share rows of `len` turns each: along x, or along y if `across`.
    Rows { rows: usize, len: usize, segments: usize, across: bool },
    /// Groups of a size that the kernel was written for.
    Groups { count: usize, items: usize },
}

impl Geometry {
    /// The sizes, rounded up to powers of two so that the tuner's table does not grow with each new length.
    pub fn size_class(&self) -> String {
        match *self {
            Geometry::Items(count) | Geometry::Groups { count, .. } => count.next_power_of_two().to_string(),
            Geometry::Rows { rows, len, segments, across } => {
                let [rows, len] = [rows * segments, len].map(usize::next_power_of_two);
                format!("{rows}{}{len}", if across { "c" } else { "r" })
            }
        }
    }

    /// The local sizes that it can run with, or `None` if there is no choice.
    pub fn space(&self, most_items: usize, most_along: &[usize]) -> Option<Space> {
        let (work, shared_axis) = match *self {
            Geometry::Groups { .. } => return None,
            Geometry::Items(count) => ([count, 1], None),
            Geometry::Rows { rows, len, across: true, .. } => ([rows, len], Some(1)),
            Geometry::Rows { rows, len, across: false, .. } => ([len, rows], Some(0)),
        };
        let most_y = if shared_axis.is_some() { most_along[1] } else { 1 };
        Some(Space {
            work,
            shared_axis,
            most_items: most_items.min(MOST_ITEMS),
            most_along: [most_along[0], most_y],
        })
    }

    /// The global and local sizes of a launch. The range is padded to whole groups, and kernels guard.
    pub fn range(&self, lws: Lws) -> ([usize; 3], Option<Lws>) {
        let [x, y, _] = lws;
        match *self {
            Geometry::Groups { count, items } => ([count * items, 1, 1], Some([items, 1, 1])),
            // The driver must pick a divisor, so it gets a range that has many.
            Geometry::Items(count) if lws == DRIVER_CHOICE => ([count.next_multiple_of(256), 1, 1], None),
            Geometry::Items(count) => ([count.next_multiple_of(x), 1, 1], Some(lws)),
            Geometry::Rows { rows, segments, across, .. } => {
                ([rows.div_ceil(if across { x } else { y }) * x, y, segments], Some(lws))
            }
        }
    }
}

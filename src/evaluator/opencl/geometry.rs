//! How a kernel's work is laid over work-items, for any local size that the tuner may pick.

use crate::tuner::{DRIVER_CHOICE, Freedom, Lws, Space};

/// The largest group. Kernels size their local arrays for it.
pub const MOST_ITEMS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub enum Geometry {
    /// Independent items.
    Items(usize),
    /// Items share rows of `len` turns each: along x, or along y if `across`.
    Rows { rows: usize, len: usize, segments: usize, across: bool },
    /// A range that the kernel's author chose, perhaps with the local size that it was written for.
    Given { global: [usize; 3], local: Option<Lws>, is_padded: bool },
}

impl Geometry {
    /// Groups of a fixed size.
    pub fn groups(count: usize, items: usize) -> Geometry {
        Geometry::Given { global: [count * items, 1, 1], local: Some([items, 1, 1]), is_padded: false }
    }

    /// The local sizes that it can run with.
    pub fn space(&self, most_items: usize, most_along: &[usize]) -> Space {
        let (work, freedom) = match *self {
            Geometry::Items(count) => ([count, 1], Freedom::Any),
            Geometry::Rows { rows, len, across: true, .. } => ([rows, len], Freedom::SharedAlong(1)),
            Geometry::Rows { rows, len, across: false, .. } => ([len, rows], Freedom::SharedAlong(0)),
            Geometry::Given { local: Some(local), .. } => ([1, 1], Freedom::Only(local)),
            Geometry::Given { global: [x, y, _], is_padded, .. } => {
                ([x, y], if is_padded { Freedom::Any } else { Freedom::Divisors })
            }
        };
        let most_y = if work[1] > 1 || matches!(self, Geometry::Rows { .. }) { most_along[1] } else { 1 };
        let layers = if let Geometry::Rows { segments, .. } = *self { segments } else { 1 };
        Space {
            work,
            layers,
            freedom,
            most_items: most_items.min(MOST_ITEMS),
            most_along: [most_along[0], most_y],
        }
    }

    /// The global and local sizes of a launch. The range is padded to whole groups, and kernels guard.
    pub fn range(&self, lws: Lws) -> ([usize; 3], Option<Lws>) {
        let [x, y, _] = lws;
        match *self {
            // The driver must pick a divisor, so it gets a range that has many.
            Geometry::Items(count) if lws == DRIVER_CHOICE => ([count.next_multiple_of(256), 1, 1], None),
            Geometry::Items(count) => ([count.next_multiple_of(x), 1, 1], Some(lws)),
            Geometry::Rows { rows, segments, across, .. } => {
                ([rows.div_ceil(if across { x } else { y }) * x, y, segments], Some(lws))
            }
            Geometry::Given { global, .. } if lws == DRIVER_CHOICE => (global, None),
            Geometry::Given { global, .. } => {
                ([0, 1, 2].map(|axis| global[axis].next_multiple_of(lws[axis])), Some(lws))
            }
        }
    }
}

//! How a kernel's work is laid over work-items.
//!
//! The generator gives each kernel a [`Geometry`]. The tuner asks it which local sizes there are to try, and
//! a launch asks it for the NDRange that goes with the chosen one.

use crate::tuner::{DRIVER_CHOICE, Freedom, Lws, Space};

/// The largest work-group. Kernels size their local arrays for it.
pub const MAX_GROUP_SIZE: usize = 1024;
/// Where the driver picks the local size, it must pick a divisor, so it gets a range that has many.
const DRIVER_CHOICE_MULTIPLE: usize = 256;

#[derive(Clone, Copy, Debug)]
pub enum Geometry {
    /// Independent items.
    Items(usize),
    /// Items share rows of `len` vectors each. Those of one row lie along x, or along y.
    Rows { rows: usize, len: usize, segments: usize, lanes_along_y: bool },
    /// A range that the kernel's author chose, perhaps with the local size that it was written for.
    Explicit { global: [usize; 3], local: Option<Lws>, is_padded: bool },
}

impl Geometry {
    /// Groups of a fixed size.
    pub fn groups(count: usize, size: usize) -> Geometry {
        Geometry::Explicit { global: [count * size, 1, 1], local: Some([size, 1, 1]), is_padded: false }
    }

    /// The local size that the kernel was written for, if there is one.
    pub fn fixed_local_size(&self) -> Option<Lws> {
        if let Geometry::Explicit { local, .. } = *self { local } else { None }
    }

    /// The local sizes that it can run with, given the limits on a group and on each of its dimensions.
    pub fn space(&self, max_group_size: usize, max_item_sizes: &[usize]) -> Space {
        let (work, freedom) = match *self {
            Geometry::Items(count) => ([count, 1], Freedom::Any),
            Geometry::Rows { rows, len, lanes_along_y: true, .. } => ([rows, len], Freedom::SharedAlong(1)),
            Geometry::Rows { rows, len, lanes_along_y: false, .. } => ([len, rows], Freedom::SharedAlong(0)),
            Geometry::Explicit { local: Some(local), .. } => ([1, 1], Freedom::Only(local)),
            Geometry::Explicit { global: [x, y, _], is_padded: true, .. } => ([x, y], Freedom::Any),
            Geometry::Explicit { global: [x, y, _], is_padded: false, .. } => ([x, y], Freedom::Divisors),
        };
        let has_y = work[1] > 1 || matches!(self, Geometry::Rows { .. });
        Space {
            work,
            depth: if let Geometry::Rows { segments, .. } = *self { segments } else { 1 },
            freedom,
            max_group_size: max_group_size.min(MAX_GROUP_SIZE),
            max_item_sizes: [max_item_sizes[0], if has_y { max_item_sizes[1] } else { 1 }],
            listed: None,
        }
    }

    /// The global and local sizes of a launch. The range is padded to whole groups, and kernels guard.
    pub fn range(&self, lws: Lws) -> ([usize; 3], Option<Lws>) {
        let [x, y, _] = lws;
        match *self {
            Geometry::Items(count) if lws == DRIVER_CHOICE => {
                ([count.next_multiple_of(DRIVER_CHOICE_MULTIPLE), 1, 1], None)
            }
            Geometry::Items(count) => ([count.next_multiple_of(x), 1, 1], Some(lws)),
            Geometry::Rows { rows, segments, lanes_along_y, .. } => {
                let rows_per_group = if lanes_along_y { x } else { y };
                ([rows.div_ceil(rows_per_group) * x, y, segments], Some(lws))
            }
            Geometry::Explicit { global, .. } if lws == DRIVER_CHOICE => (global, None),
            Geometry::Explicit { global, .. } => {
                ([0, 1, 2].map(|axis| global[axis].next_multiple_of(lws[axis])), Some(lws))
            }
        }
    }
}

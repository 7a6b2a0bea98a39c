//! The ways to write a kernel, which the tuner chooses among.
//!
//! A variant's `Display` is its name in users' `variants.csv`, and goes into the keys of their `lws.csv`.
//! It is a stored format, so no spelling may change.

use std::fmt;

use super::matmul::{hopper, mma, persistent, portable};
use super::reduce::matvec;
use super::{Dialect, attention};
use crate::graph::Setting;

#[derive(Clone, PartialEq)]
pub enum Variant {
    /// The kernel has no other.
    Only,
    /// Each item computes `unroll` vectors of `width` elements.
    Elementwise {
        width: usize,
        unroll: usize,
    },
    /// An elementwise kernel whose transposed loads pass through square tiles of local memory.
    Transpose {
        tile: usize,
    },
    /// Rows are read in vectors of `width` elements.
    Reduce {
        width: usize,
        schedule: RowSchedule,
    },
    /// A column reduction whose items each take `width` neighbouring rows.
    AdjacentRows {
        width: usize,
        unroll: usize,
    },
    MatVec(matvec::Tiling),
    Matmul(portable::Tiling),
    MmaMatmul(mma::Tiling),
    HopperMatmul(hopper::Tiling),
    Attention(attention::Tiling),
    PersistentMatmul(persistent::Tiling),
    /// The first launch of a merge sort.
    SortTiles,
    /// Each later launch of a merge sort.
    SortMerge,
    /// The three launches of each pass of a radix sort.
    RadixCount,
    RadixScan,
    RadixMove,
    /// Values for the macros of a user's kernel.
    Custom(Setting),
}

/// How the work-items of a reduction share its rows. Those that share one row are its *lanes*.
#[derive(Clone, Copy, PartialEq)]
pub enum RowSchedule {
    /// Each pass is a loop that reads the row anew. The number of lanes follows from the local size.
    Looped { unroll: usize },
    /// The row is read once, and stays in its lanes' registers from pass to pass.
    Persistent { lanes: usize },
    /// A column reduction that is unrolled whole.
    UnrolledColumns { lanes: usize, rows_per_group: usize },
}

impl Variant {
    /// Of a kernel that we write.
    pub(super) fn dialect(&self) -> Dialect {
        match self {
            Variant::MmaMatmul(_) => Dialect::Mma,
            Variant::HopperMatmul(_) | Variant::PersistentMatmul(_) => Dialect::Hopper,
            Variant::Attention(tiling) if tiling.method.uses_wgmma() => Dialect::Wgmma,
            Variant::Attention(tiling) if tiling.method.is_on_tensor_cores() => Dialect::Mma,
            _ => Dialect::Portable,
        }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Variant::Only => Ok(()),
            Variant::Elementwise { width, unroll } => write!(f, "width={width},turns={unroll}"),
            Variant::Transpose { tile } => write!(f, "tile={tile}"),
            Variant::Reduce { width, schedule } => write!(f, "width={width},{schedule}"),
            Variant::AdjacentRows { width, unroll } => write!(f, "adjacent={width},unroll={unroll}"),
            Variant::Matmul(portable::Tiling { m, n, k, slices, .. }) => {
                write!(f, "rows={m},columns={n},depth={k},slices={slices}")
            }
            Variant::MmaMatmul(mma::Tiling { m, n, k, stages }) => {
                write!(f, "rows={m},columns={n},depth={k},stages={stages}")
            }
            Variant::HopperMatmul(hopper::Tiling { m, n, stages }) => {
                write!(f, "rows={m},columns={n},stages={stages}")
            }
            Variant::MatVec(tiling) => tiling.fmt(f),
            Variant::Attention(tiling) => tiling.fmt(f),
            Variant::PersistentMatmul(persistent::Tiling { n, stages, uses_tma }) => {
                write!(f, "columns={n},stages={stages},tma={uses_tma}")
            }
            Variant::SortTiles => f.write_str("round=0"),
            Variant::SortMerge => f.write_str("round=1"),
            Variant::RadixCount => f.write_str("radix=count"),
            Variant::RadixScan => f.write_str("radix=scan"),
            Variant::RadixMove => f.write_str("radix=move"),
            Variant::Custom(setting) => {
                let pairs: Vec<_> = setting.iter().map(|(name, value)| format!("{name}={value}")).collect();
                f.write_str(&pairs.join(","))
            }
        }
    }
}

impl fmt::Display for RowSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RowSchedule::Looped { unroll } => write!(f, "unroll={unroll}"),
            RowSchedule::Persistent { lanes } => write!(f, "lanes={lanes}"),
            RowSchedule::UnrolledColumns { lanes, rows_per_group } => {
                write!(f, "lanes={lanes},slots={rows_per_group}")
            }
        }
    }
}

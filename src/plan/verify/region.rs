//! The set of addresses that a strided access touches, and whether two such sets meet.
//!
//! It computes in `i128`, so that no stride of a faulty plan can overflow.

use std::ops::RangeInclusive;

/// The addresses `first + Σ coordinate × stride`.
#[derive(Clone)]
pub struct Region {
    first: i128,
    /// In ascending order of stride.
    axes: Vec<Axis>,
}

#[derive(Clone, Copy)]
struct Axis {
    /// It is not negative.
    stride: i128,
    /// The coordinate runs from 0 to this, which is above 0.
    last: i128,
}

impl Region {
    pub fn point(address: i128) -> Region {
        Region { first: address, axes: Vec::new() }
    }

    /// Adds `coordinate × stride` to the addresses, for each of the coordinates.
    pub fn add_term(&mut self, coordinates: RangeInclusive<i128>, stride: i128) {
        let (low, high) = coordinates.into_inner();
        self.first += (low * stride).min(high * stride);
        if high > low {
            let position = self.axes.partition_point(|axis| axis.stride < stride.abs());
            self.axes.insert(position, Axis { stride: stride.abs(), last: high - low });
        }
    }

    /// With more axes, each given by its extent and its stride.
    pub fn along(mut self, axes: impl IntoIterator<Item = (usize, isize)>) -> Region {
        for (extent, stride) in axes {
            self.add_term(0..=extent as i128 - 1, stride as i128);
        }
        self
    }

    /// The least and the greatest address.
    pub fn range(&self) -> RangeInclusive<i128> {
        self.first..=self.first + span(&self.axes)
    }

    /// Whether each stride steps over all that the smaller ones reach. No two points share an address then,
    /// and it holds for every slice and permutation of a row-major layout.
    pub fn is_injective(&self) -> bool {
        self.axes.iter().enumerate().all(|(position, axis)| axis.stride > span(&self.axes[..position]))
    }

    /// Whether an address is in both. With this one counted up from its first address, and the other down
    /// from its last, they meet if their steps together can cover the distance between those.
    pub fn overlaps(&self, other: &Region) -> bool {
        let mut axes: Vec<Axis> = self.axes.iter().chain(&other.axes).copied().collect();
        axes.retain(|axis| axis.stride != 0);
        axes.sort_by_key(|axis| axis.stride);
        // Equal strides act as one, which keeps the search short.
        axes.dedup_by(|next, kept| {
            let is_equal = next.stride == kept.stride;
            if is_equal {
                kept.last += next.last;
            }
            is_equal
        });
        can_cover(&axes, other.range().end() - self.first)
    }
}

fn span(axes: &[Axis]) -> i128 {
    axes.iter().map(|axis| axis.last * axis.stride).sum()
}

/// Whether `Σ coordinate × stride = distance` has a solution.
fn can_cover(axes: &[Axis], distance: i128) -> bool {
    let Some((widest, rest)) = axes.split_last() else { return distance == 0 };
    let beyond_rest = (distance - span(rest)).max(0);
    let fewest = (beyond_rest + widest.stride - 1) / widest.stride;
    let most = distance.div_euclid(widest.stride).min(widest.last);
    (fewest..=most).any(|steps| can_cover(rest, distance - steps * widest.stride))
}

//! Shapes, whose extents and rank may be unknown until a run.

use std::fmt;

use smallvec::SmallVec;

use crate::error::{Error, Result, bail};

pub const MAX_RANK: usize = 32;
const MAX_ELEMENTS: usize = usize::MAX >> 5;

/// The extents of data that exists.
pub type Dims = SmallVec<[usize; 4]>;

/// What is known of a node's shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape(Option<SmallVec<[Option<usize>; 4]>>);

impl Shape {
    pub const UNKNOWN: Shape = Shape(None);

    pub fn known(dims: &[usize]) -> Shape {
        let mut extents = SmallVec::new();
        dims.iter().for_each(|&extent| extents.push(Some(extent)));
        Shape(Some(extents))
    }

    /// The extents, if the rank is known.
    pub fn extents(&self) -> Option<&[Option<usize>]> {
        self.0.as_deref()
    }

    pub fn rank(&self) -> Option<usize> {
        self.extents().map(<[_]>::len)
    }

    /// The extents, if all are known.
    pub fn dims(&self) -> Option<Dims> {
        let mut dims = Dims::new();
        for &extent in self.extents()? {
            dims.push(extent?);
        }
        Some(dims)
    }

    pub fn size(&self) -> Option<usize> {
        self.extents()?.iter().copied().product()
    }

    pub fn extent(&self, axis: isize) -> Result<Option<usize>> {
        let Some(extents) = self.extents() else { return Ok(None) };
        Ok(extents[resolve_axis(axis, extents.len())?])
    }

    /// With one more axis, in front.
    pub fn with_leading(&self, extent: Option<usize>) -> Shape {
        self.extents().map_or(Shape::UNKNOWN, |extents| [extent].iter().chain(extents).copied().collect())
    }

    /// The shape, unless what is known of it is past the limits.
    pub fn checked(self) -> Result<Shape> {
        if let Some(extents) = self.extents() {
            check_rank(extents.len())?;
            let mut known = Dims::new();
            extents.iter().flatten().for_each(|&extent| known.push(extent));
            element_count(&known)?;
        }
        Ok(self)
    }

    /// Whether the two may turn out to be equal.
    pub fn may_equal(&self, other: &Shape) -> bool {
        let (Some(left), Some(right)) = (self.extents(), other.extents()) else { return true };
        left.len() == right.len() && left.iter().zip(right).all(|(a, b)| a.is_none() || b.is_none() || a == b)
    }

    /// NumPy's broadcasting rule.
    pub fn broadcast(&self, other: &Shape) -> Result<Shape> {
        let (Some(left), Some(right)) = (self.extents(), other.extents()) else { return Ok(Shape::UNKNOWN) };
        let rank = left.len().max(right.len());
        // The shorter shape gets leading axes of extent 1.
        let padded = |extents: &[Option<usize>], axis: usize| {
            let missing = rank - extents.len();
            if axis < missing { Some(1) } else { extents[axis - missing] }
        };
        let extent = |axis| match (padded(left, axis), padded(right, axis)) {
            (Some(1), extent) | (extent, Some(1)) | (None, extent) | (extent, None) => Ok(extent),
            (a, b) if a == b => Ok(a),
            _ => Err(Error::Broadcast(Box::new((self.clone(), other.clone())))),
        };
        (0..rank).map(extent).collect()
    }
}

impl From<SmallVec<[Option<usize>; 4]>> for Shape {
    fn from(extents: SmallVec<[Option<usize>; 4]>) -> Shape {
        Shape(Some(extents))
    }
}

impl FromIterator<Option<usize>> for Shape {
    fn from_iter<I: IntoIterator<Item = Option<usize>>>(extents: I) -> Shape {
        Shape(Some(extents.into_iter().collect()))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(extents) = self.extents() else { return f.write_str("?") };
        let shown: Vec<_> =
            extents.iter().map(|extent| extent.map_or("?".into(), |n| n.to_string())).collect();
        write!(f, "[{}]", shown.join(", "))
    }
}

fn check_rank(rank: usize) -> Result<()> {
    if rank > MAX_RANK {
        bail!("a tensor may have {MAX_RANK} axes, not {rank}");
    }
    Ok(())
}

/// The number of elements, if it is small enough that strides and byte counts cannot overflow.
pub fn element_count(dims: &[usize]) -> Result<usize> {
    check_rank(dims.len())?;
    match dims.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent.max(1))) {
        Some(count) if count <= MAX_ELEMENTS => Ok(dims.iter().product()),
        _ => bail!("the shape {dims:?} has too many elements to count: more than {MAX_ELEMENTS}"),
    }
}

/// Turns an axis that may count from the end into a position.
pub fn resolve_axis(axis: isize, rank: usize) -> Result<usize> {
    let position = if axis < 0 { axis + rank as isize } else { axis };
    if (0..rank as isize).contains(&position) {
        Ok(position as usize)
    } else {
        Err(Error::Axis { axis, rank })
    }
}

/// A mask over all axes, which is true for the listed ones.
pub fn resolve_axes(axes: &[isize], rank: usize) -> Result<Vec<bool>> {
    let mut marked = vec![false; rank];
    for &axis in axes {
        let index = resolve_axis(axis, rank)?;
        if marked[index] {
            bail!("axis {axis} is given twice");
        }
        marked[index] = true;
    }
    Ok(marked)
}

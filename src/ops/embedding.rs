//! Looks up the rows of a table that is split into shards, as TensorFlow's `embedding_lookup` does.

use super::state::on_device_of;
use crate::error::{Result, bail};
use crate::graph::{Binary, Extent, Tensor, TensorLike, promote};

/// Which shard holds which id.
#[derive(Clone, Copy)]
pub enum Partition {
    /// The ids are dealt to the shards in turn.
    Mod,
    /// Each shard holds a run of ids.
    Div,
}

fn row_shape(shard: &Tensor) -> Option<&[Option<usize>]> {
    shard.shape.extents()?.get(1..)
}

/// The number of rows in each shard. They differ by one at most, and the longer shards come first.
fn shard_lengths(shards: &[Tensor]) -> Result<Vec<usize>> {
    let Some(first) = shards.first() else { bail!("there must be at least one shard") };
    let lengths: Vec<usize> = shards.iter().map(|shard| shard.extent(0)).collect::<Result<_>>()?;
    let total = lengths.iter().copied().fold(0, usize::saturating_add);
    for (number, shard) in shards.iter().enumerate() {
        let expected = total / shards.len() + usize::from(number < total % shards.len());
        if lengths[number] != expected {
            bail!(
                "of {total} rows in {} shards, shard {number} must hold {expected}, but its shape is {}",
                shards.len(),
                shard.shape
            );
        }
        if row_shape(shard) != row_shape(first) {
            bail!("shards of the shapes {} and {} have different rows", first.shape, shard.shape);
        }
    }
    Ok(lengths)
}

pub fn sharded_lookup(shards: &[Tensor], ids: &Tensor, partition: Partition) -> Result<Tensor> {
    let lengths = shard_lengths(shards)?;
    let shards = promote(&shards.iter().collect::<Vec<_>>())?;
    let count = shards.len() as i64;
    let total = lengths.iter().copied().fold(0, usize::saturating_add);
    let ids = shards[0].zero_scalar()?.broadcast_to(&[Extent::Fixed(total)])?.checked_indices(ids, 0)?;

    // Each id's position in the shards, were they joined.
    let positions = match partition {
        Partition::Div => ids,
        Partition::Mod => {
            let shard = ids.binary(Binary::Mod, &count.typed_like(&ids)?)?;
            let longer_before = shard.minimum(total as i64 % count)?;
            shard.mul(total as i64 / count)?.add(longer_before)?.add(ids.floor_div(count)?)?
        }
    };
    // Joining them copies each row once. Otherwise, each shard is asked for a row for every id.
    if total == 0 || positions.shape.size().is_some_and(|ids| ids.saturating_mul(shards.len()) > total) {
        return Tensor::concat(&shards, 0)?.gather(&positions, 0, false);
    }
    let mut aligned = positions.clone();
    for _ in 1..shards[0].rank()? {
        aligned = aligned.expand_dims(-1)?;
    }
    let mut found = shards[0].zero_scalar()?;
    let mut start = 0;
    for (shard, len) in shards.iter().zip(lengths).filter(|(_, len)| *len > 0) {
        let indices = positions.sub(start)?.maximum(0)?.minimum(len as i64 - 1)?;
        let rows = on_device_of(shard, || shard.gather(&indices, 0, false))?;
        found = aligned.greater_equal(start)?.select(&rows, found)?;
        start += len as i64;
    }
    Ok(found)
}

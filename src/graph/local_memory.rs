//! The `__local` arguments of a user's kernel. It takes the op's rule for their lengths, and gives their bytes.

use super::{Argument, CustomOp, Range, Setting};
use crate::error::{Result, bail};

/// The most work-items in a group whose size the tuner chooses.
const MAX_GROUP_SIZE: usize = 1024;

pub struct LocalParameter {
    /// Among all of the kernel's parameters.
    pub position: usize,
    /// Its declaration, for errors.
    pub text: String,
    pub element_bytes: usize,
}

/// The bytes of each argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LocalMemory {
    Fixed(Vec<usize>),
    /// The kernel can run only with these local sizes. They are listed ahead, so that a launch calls no closure.
    ByLocalSize(Vec<([usize; 3], Vec<usize>)>),
}

impl LocalMemory {
    pub fn of(
        op: &CustomOp,
        arguments: &[Argument],
        setting: &Setting,
        range: &Range,
    ) -> Result<LocalMemory> {
        let bytes_at =
            |local| bytes_of(&op.local_parameters, &op.rules.local_lengths(arguments, setting, local)?);
        if !op.rules.local_lengths_take_size(arguments, setting) {
            return bytes_at(None).map(LocalMemory::Fixed);
        }
        let sizes = match *range {
            (_, Some(local)) => vec![local],
            (global, None) => powers_of_two(global, op.is_padded),
        };
        let table = sizes.into_iter().map(|local| Ok((local, bytes_at(Some(local))?)));
        table.collect::<Result<_>>().map(LocalMemory::ByLocalSize)
    }

    pub fn at(&self, local: [usize; 3]) -> Option<&[usize]> {
        match self {
            LocalMemory::Fixed(bytes) => Some(bytes),
            LocalMemory::ByLocalSize(table) => {
                table.iter().find(|(listed, _)| *listed == local).map(|(_, bytes)| &bytes[..])
            }
        }
    }
}

/// The local sizes along x and y that suit a global size.
fn powers_of_two([width, height, _]: [usize; 3], is_padded: bool) -> Vec<[usize; 3]> {
    let along = |extent: usize| {
        let suits = move |&size: &usize| {
            size == 1 || if is_padded { size / 2 < extent } else { extent.is_multiple_of(size) }
        };
        (0..=MAX_GROUP_SIZE.ilog2()).map(|power| 1 << power).filter(suits)
    };
    let sizes = along(width).flat_map(|x| along(height).map(move |y| [x, y, 1]));
    sizes.filter(|[x, y, _]| x * y <= MAX_GROUP_SIZE).collect()
}

fn bytes_of(parameters: &[LocalParameter], lengths: &[usize]) -> Result<Vec<usize>> {
    if lengths.len() != parameters.len() {
        let declarations: Vec<&str> = parameters.iter().map(|parameter| &*parameter.text).collect();
        bail!(
            "`local_memory` must give one length for each of ({}), not {lengths:?}",
            declarations.join(", ")
        );
    }
    // OpenCL refuses an argument of no bytes.
    let bytes = |(parameter, &length): (&LocalParameter, &usize)| {
        parameter.element_bytes.saturating_mul(length.max(1))
    };
    Ok(parameters.iter().zip(lengths).map(bytes).collect())
}

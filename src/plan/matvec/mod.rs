//! Matrix-vector products as fused reductions: how to tell one, and the pass that fuses its neighbours into it.
//!
//! Decoding a token is a chain of such products, each a few microseconds long, so every launch between them counts. A
//! small kernel that makes the vector, such as a norm, is therefore recomputed in each product that reads it, and
//! those that read the result, such as a rotation or the update of a cache, become its `epilogue`.

mod epilogue;
mod small_matmul;

use epilogue::with_product;
use small_matmul::with_small_matmul;

use super::dead_code::eliminate_dead_code;
use super::draft::{Draft, WriteMode};
use super::fuse::merge_kernels;
use super::{BufferId, Kernel, Layout, Level, Opcode, Reg, Target, Targets, Task, distinct};

/// With fewer or shorter rows, other schedules fill a work-group better.
const MIN_ROWS: usize = 32;
const MIN_ROW_LEN: usize = 128;
/// A work-group has no registers for the prologue of a longer vector.
const MAX_PROLOGUE_LEN: usize = 4096;

/// The parts of a kernel that reduces the rows of matrices together with vectors that all rows share.
pub struct MatVec {
    /// For each register, whether it is the same in every row. Shared reductions make up the prologue.
    pub is_shared: Vec<bool>,
    /// For each register, whether it is the result of a row's own reduction, or follows from one.
    pub is_in_epilogue: Vec<bool>,
}

impl MatVec {
    /// The reductions that each row has of its own.
    pub fn products(&self, kernel: &Kernel) -> impl Iterator<Item = Reg> {
        (0..self.is_shared.len()).filter(|&reg| !self.is_shared[reg] && kernel.insts()[reg].is_reduction())
    }
}

impl Kernel {
    /// Its parts, if it has many long and contiguous rows, and a vector that they share.
    pub fn as_matvec(&self) -> Option<MatVec> {
        if self.row_len() < MIN_ROW_LEN || self.rows() < MIN_ROWS {
            return None;
        }
        let parts = self.matvec_parts()?;
        let mut has_vector = false;
        let mut has_matrix = false;
        for (reg, inst) in self.insts().iter().enumerate() {
            match &inst.opcode {
                Opcode::Guard | Opcode::Gather(_) => return None,
                Opcode::Unpack(..) => {
                    let (_, block_type, layout) = self.code.packed_view(reg)?;
                    let [axis] = self.axes(true).collect::<Vec<_>>()[..] else { return None };
                    if parts.is_shared[reg] || !layout.has_blocks_along(axis, block_type.len()) {
                        return None;
                    }
                    has_matrix = true;
                }
                Opcode::Load(_, layout) if self.level_of(layout) == Level::Element => {
                    if !matches!(self.strided_axes(layout, true).0[..], [(_, 1)]) {
                        return None;
                    }
                    has_vector |= parts.is_shared[reg];
                    has_matrix |= layout.footprint(&self.dims) == self.size();
                }
                _ => {}
            }
        }
        (has_vector && has_matrix).then_some(parts)
    }

    /// Those of any reduction that reads each row once, and stores only its results.
    pub fn matvec_parts(&self) -> Option<MatVec> {
        if self.segment.is_some() || self.row_stores().count() < self.stores.len() {
            return None;
        }
        let mut is_shared: Vec<bool> = Vec::with_capacity(self.insts().len());
        let mut is_in_epilogue: Vec<bool> = Vec::with_capacity(self.insts().len());
        for inst in self.insts() {
            let moves_with_rows = inst.layout().is_some_and(|layout| !self.is_same_in_all_rows(layout));
            let shared = !moves_with_rows && inst.args.iter().all(|&arg| is_shared[arg]);
            let follows_products = inst.args.iter().any(|&arg| is_in_epilogue[arg]);
            if follows_products && inst.is_reduction() {
                return None;
            }
            is_shared.push(shared);
            is_in_epilogue.push(follows_products || (inst.is_reduction() && !shared));
        }
        Some(MatVec { is_shared, is_in_epilogue })
    }

    fn is_same_in_all_rows(&self, layout: &Layout) -> bool {
        self.axes(false).all(|axis| layout.strides[axis] == 0)
    }
}

pub fn fuse_neighbours(drafts: &mut Vec<Draft>, results: &[BufferId], buffer_count: usize, targets: Targets) {
    let is_product = |draft: &Draft| match &draft.task {
        Task::Fused(kernel) => targets(draft.device).fuses_around_matvecs && kernel.as_matvec().is_some(),
        _ => false,
    };
    if drafts.iter().any(is_product) {
        // A product moves last, once the kernels that read it have reached their own places.
        for merge in [with_vector, with_product] {
            move_into_readers(drafts, results, buffer_count, targets, merge);
            eliminate_dead_code(drafts, results, buffer_count);
        }
    }
    let may_move = |pair: &[Draft]| {
        small_matmul::may_move(&pair[0], &pair[1]) && targets(pair[0].device).fuses_around_matvecs
    };
    if drafts.windows(2).any(may_move) {
        move_into_readers(drafts, results, buffer_count, targets, with_small_matmul);
        eliminate_dead_code(drafts, results, buffer_count);
    }
}

/// A draft that reads what another has written, with its position.
#[derive(Clone, Copy)]
struct Reader<'a> {
    position: usize,
    kernel: &'a Kernel,
    write_mode: WriteMode,
}

/// `merge` gives a kernel for each reader of a producer. Unless all take it in, it keeps its launch.
fn move_into_readers(
    drafts: &mut [Draft],
    results: &[BufferId],
    buffer_count: usize,
    targets: Targets,
    merge: fn(&Task, &[Reader], &Target) -> Option<Vec<Kernel>>,
) {
    let mut readers: Vec<Vec<usize>> = vec![Vec::new(); buffer_count];
    let mut is_copied = vec![false; buffer_count];
    for (position, draft) in drafts.iter().enumerate() {
        for buffer in draft.reads() {
            readers[buffer].push(position);
            is_copied[buffer] |= draft.write_mode == WriteMode::InitialCopy;
        }
    }

    for position in 0..drafts.len() {
        let producer = &drafts[position];
        let target = targets(producer.device);
        // A later read of a copied buffer would keep the copy from being a donation.
        let can_move = target.fuses_around_matvecs
            && producer.write_mode == WriteMode::Exclusive
            && !producer.has_guard()
            && !producer.reads().any(|buffer| is_copied[buffer])
            && !producer.writes().any(|buffer| results.contains(&buffer));
        if !can_move {
            continue;
        }
        let consumers = distinct(producer.writes().flat_map(|buffer| readers[buffer].iter().copied()));
        let as_reader = |&position: &usize| {
            let Draft { task: Task::Fused(kernel), device, write_mode, .. } = &drafts[position] else {
                return None;
            };
            let can_merge = *device == producer.device && *write_mode != WriteMode::InitialCopy;
            can_merge.then_some(Reader { position, kernel, write_mode: *write_mode })
        };
        let Some(readers) = consumers.iter().map(as_reader).collect::<Option<Vec<_>>>() else { continue };
        let Some(merged) = merge(&producer.task, &readers, &target) else { continue };
        for (consumer, kernel) in consumers.into_iter().zip(merged) {
            drafts[consumer].task = Task::Fused(kernel);
        }
    }
}

/// The products or the one update that read a vector, each with the code that makes it.
fn with_vector(task: &Task, readers: &[Reader], target: &Target) -> Option<Vec<Kernel>> {
    let Task::Fused(vector) = task else { return None };
    let merge = |reader: &Reader| match reader.write_mode {
        WriteMode::Exclusive => with_prologue(reader.kernel, vector, target),
        _ if readers.len() == 1 => with_update(vector, reader.kernel, target),
        _ => None,
    };
    readers.iter().map(merge).collect()
}

/// The elementwise producer, which in place of its own stores makes those of the update that reads its results.
fn with_update(producer: &Kernel, update: &Kernel, target: &Target) -> Option<Kernel> {
    if producer.reduces() || update.reduces() || update.size() != producer.size() {
        return None;
    }
    let mut merged = producer.clone();
    merge_kernels(&mut merged, update, target).then_some(())?;
    merged.stores.drain(..producer.stores.len());
    Some(merged)
}

/// The product, with the vector's code in place of its loads.
fn with_prologue(product: &Kernel, vector: &Kernel, target: &Target) -> Option<Kernel> {
    let is_one_row = vector.rows() == 1 || !vector.reduces();
    if !is_one_row || vector.size() != product.row_len() || vector.size() > MAX_PROLOGUE_LEN {
        return None;
    }
    product.as_matvec()?;
    let is_reduced = product.dims.iter().zip(&product.reduced);
    let one_row: Vec<usize> =
        is_reduced.map(|(&extent, &is_reduced)| if is_reduced { extent } else { 1 }).collect();
    let in_product_space = |layout: &Layout| layout.reshaped(&vector.dims, &one_row);

    let mut merged = Kernel { code: Default::default(), ..product.clone() };
    let values = vector.code.copy_into(&mut merged.code, &vector.stored_values(), |code, mut inst| {
        if let Some(layout) = inst.layout_mut() {
            *layout = in_product_space(layout)?;
        }
        Some(code.push(inst))
    })?;
    let results = product.code.copy_into(&mut merged.code, &product.stored_values(), |code, inst| {
        let Some(store) = vector.stores.iter().position(|store| Some(store.buffer) == inst.buffer()) else {
            return Some(code.push(inst));
        };
        (in_product_space(&vector.stores[store].layout)? == *inst.load_layout()?).then_some(values[store])
    })?;
    for (store, value) in merged.stores.iter_mut().zip(results) {
        store.value = value;
    }
    (merged.fits(target) && merged.as_matvec().is_some()).then_some(merged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Binary;
    use crate::plan::fuse::fuse;
    use crate::plan::testing::{gpu, host, load, map, sum};

    /// A vector over its sum is the buffer 4, and its products with two matrices are 5 and 6.
    fn launches(results: &[BufferId], targets: Targets) -> usize {
        let x = load(&[1, 256], 0);
        let shares = x.clone().binary(Binary::Div, &load(&[1, 1], 3).broadcast(&[1, 256]));
        let product = |rows: usize, matrix, result| {
            let terms =
                load(&[rows, 256], matrix).binary(Binary::Mul, &load(&[1, 256], 4).broadcast(&[rows, 256]));
            sum(&terms, 1, result)
        };
        let drafts = vec![sum(&x, 1, 3), map(&shares, 4), product(64, 1, 5), product(96, 2, 6)];
        let mut drafts = fuse(drafts, 7, targets);
        eliminate_dead_code(&mut drafts, results, 7);
        fuse_neighbours(&mut drafts, results, 7, targets);
        drafts.len()
    }

    #[test]
    fn a_norm_moves_into_its_products_if_that_saves_its_launch() {
        assert_eq!(launches(&[5, 6], &gpu), 2);
        assert_eq!(launches(&[4, 5, 6], &gpu), 3);
        assert_eq!(launches(&[5, 6], &host), 3);
    }
}

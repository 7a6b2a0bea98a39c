//! Matrix-vector products as fused reductions: how to tell one, and the pass that fuses its neighbours into it.
//!
//! Decoding a token is a chain of such products, each a few microseconds long, so every launch between them counts. A
//! small kernel that makes the vector, such as a norm, is therefore recomputed in each product that reads it, and a
//! result that only goes into a slice of a cache is stored there.

use super::draft::{Draft, WriteMode};
use super::fuse::merge_kernels;
use super::{BufferId, Kernel, Layout, Level, Opcode, Target, Targets, Task, distinct};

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

impl Kernel {
    pub fn as_matvec(&self) -> Option<MatVec> {
        if self.row_len() < MIN_ROW_LEN || self.rows() < MIN_ROWS || self.segment.is_some() {
            return None;
        }
        let is_element = |layout: &Layout| self.level_of(layout) == Level::Element;
        if self.stores.iter().any(|store| is_element(&store.layout)) {
            return None;
        }
        let mut is_shared: Vec<bool> = Vec::with_capacity(self.insts().len());
        let mut is_in_epilogue: Vec<bool> = Vec::with_capacity(self.insts().len());
        let mut has_vector = false;
        let mut has_matrix = false;
        for (reg, inst) in self.insts().iter().enumerate() {
            let moves_with_rows = inst.layout().is_some_and(|layout| !self.is_same_in_all_rows(layout));
            let shared = !moves_with_rows && inst.args.iter().all(|&arg| is_shared[arg]);
            let follows_products = inst.args.iter().any(|&arg| is_in_epilogue[arg]);
            match &inst.opcode {
                Opcode::Guard | Opcode::Gather(_) => return None,
                Opcode::Unpack(..) => {
                    let (_, block_type, layout) = self.code.packed_view(reg)?;
                    let [axis] = self.axes(true).collect::<Vec<_>>()[..] else { return None };
                    if shared || !layout.has_blocks_along(axis, block_type.len()) {
                        return None;
                    }
                    has_matrix = true;
                }
                Opcode::Reduce(_) if follows_products => return None,
                Opcode::Load(_, layout) if is_element(layout) => {
                    if !matches!(self.strided_axes(layout, true).0[..], [(_, 1)]) {
                        return None;
                    }
                    has_vector |= shared;
                    has_matrix |= layout.footprint(&self.dims) == self.size();
                }
                _ => {}
            }
            is_shared.push(shared);
            is_in_epilogue.push(follows_products || (inst.is_reduction() && !shared));
        }
        (has_vector && has_matrix).then_some(MatVec { is_shared, is_in_epilogue })
    }

    /// The same kernel, with its one axis of rows split into several.
    fn with_row_dims(&self, row_dims: &[usize]) -> Option<Kernel> {
        let ([axis], [_, more_dims @ ..]) = (&self.axes(false).collect::<Vec<_>>()[..], row_dims) else {
            return None;
        };
        let axis = *axis;
        let mut split = self.clone();
        split.dims.remove(axis);
        split.dims.insert_from_slice(axis, row_dims);
        split.reduced.insert_many(axis, more_dims.iter().map(|_| false));
        let dims = split.dims.clone();
        for layout in split.layouts_mut() {
            *layout = layout.reshaped(&self.dims, &dims)?;
        }
        Some(split)
    }

    fn is_same_in_all_rows(&self, layout: &Layout) -> bool {
        self.axes(false).all(|axis| layout.strides[axis] == 0)
    }
}

/// Says whether it has left any draft dead.
pub fn fuse_neighbours(
    drafts: &mut [Draft],
    results: &[BufferId],
    buffer_count: usize,
    targets: Targets,
) -> bool {
    let is_product = |draft: &Draft| match &draft.task {
        Task::Fused(kernel) => kernel.as_matvec().is_some() && targets(draft.device).fuses_around_matvecs,
        _ => false,
    };
    if !drafts.iter().any(is_product) {
        return false;
    }
    let mut readers: Vec<Vec<usize>> = vec![Vec::new(); buffer_count];
    let mut is_copied = vec![false; buffer_count];
    for (position, draft) in drafts.iter().enumerate() {
        for buffer in draft.reads() {
            readers[buffer].push(position);
            is_copied[buffer] |= draft.write_mode == WriteMode::InitialCopy;
        }
    }

    let mut has_fused = false;
    for position in 0..drafts.len() {
        let producer = &drafts[position];
        let target = targets(producer.device);
        // A later read of a copied buffer would keep the copy from being a donation.
        let can_move = target.fuses_around_matvecs
            && producer.write_mode == WriteMode::Exclusive
            && !producer.has_guard()
            && !producer.reads().any(|buffer| is_copied[buffer])
            && !producer.writes().any(|buffer| results.contains(&buffer));
        let (true, Task::Fused(kernel)) = (can_move, &producer.task) else { continue };
        let consumers = distinct(producer.writes().flat_map(|buffer| readers[buffer].iter().copied()));
        let merge = |&consumer: &usize| {
            let Draft { task: Task::Fused(reader), device, write_mode, .. } = &drafts[consumer] else {
                return None;
            };
            match write_mode {
                _ if *device != producer.device => None,
                WriteMode::Exclusive => with_prologue(reader, kernel, &target),
                WriteMode::Ordered | WriteMode::Disjoint if consumers.len() == 1 => {
                    with_update(kernel, reader, &target)
                }
                _ => None,
            }
        };
        // Unless all its readers take a kernel in, it keeps its launch.
        let Some(merged) = consumers.iter().map(merge).collect::<Option<Vec<Kernel>>>() else { continue };
        for (consumer, kernel) in consumers.into_iter().zip(merged) {
            drafts[consumer].task = Task::Fused(kernel);
            has_fused = true;
        }
    }
    has_fused
}

/// The producer, which in place of its own stores makes those of the update that reads its results.
fn with_update(producer: &Kernel, update: &Kernel, target: &Target) -> Option<Kernel> {
    if update.reduces() || update.size() != producer.rows() {
        return None;
    }
    let mut merged =
        if producer.reduces() { producer.with_row_dims(&update.dims)? } else { producer.clone() };
    merge_kernels(&mut merged, update, target).then_some(())?;
    merged.stores.drain(..producer.stores.len());
    (!merged.reduces() || merged.as_matvec().is_some()).then_some(merged)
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
    use crate::plan::dead_code::eliminate_dead_code;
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
        eliminate_dead_code(&mut drafts, results, 7);
        drafts.len()
    }

    #[test]
    fn a_norm_moves_into_its_products_if_that_saves_its_launch() {
        assert_eq!(launches(&[5, 6], &gpu), 2);
        assert_eq!(launches(&[4, 5, 6], &gpu), 3);
        assert_eq!(launches(&[5, 6], &host), 3);
    }
}

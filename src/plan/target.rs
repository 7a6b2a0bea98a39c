//! What the planner knows of a device: which tasks it can run, its limits, and what is quick on it.
//!
//! The passes never ask which kind of device they plan for. Where devices differ, they read a field of the
//! [`Target`] or call one of its methods.

use super::scatter::FixedPoint;
use super::{Attention, AxisView, Kernel, Matmul, Scatter, ScatterPass, TopK};
use crate::array::{ComputeType, DType, DeviceId};

/// Gives the target of each device that a plan uses.
pub type Targets<'a> = &'a dyn Fn(DeviceId) -> Target;

/// OpenCL promises room for only this many kernel arguments of 8 bytes.
const OPENCL_ARGUMENTS: usize = 128;

/// What differs from one OpenCL device to the next.
#[derive(Clone, Copy, Debug)]
pub struct OpenClDevice {
    pub compute_units: usize,
    /// Launches are costly, so small kernels should be bundled.
    pub shares_launches: bool,
    /// A work-group can wait for earlier ones of its launch.
    pub orders_groups: bool,
    pub has_tensor_cores: bool,
    pub has_local_atomics: bool,
    pub has_float64: bool,
    pub local_bytes: usize,
    pub max_group_size: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// It runs a user's OpenCL kernel. Without that, it computes the op's fallback.
    pub(super) has_custom_kernels: bool,
    /// Its work-groups can select a top-k, and gather a scatter's atomics, in local memory.
    has_local_atomics: bool,
    /// The buffers and parameters that a fused kernel may take.
    pub(super) max_kernel_arguments: usize,
    /// `None` if each kernel has a launch of its own.
    pub(super) bundle_limits: Option<BundleLimits>,
    /// Steps that depend on each other may share a launch too.
    pub(super) has_sequences: bool,
    /// A launch costs more than to recompute a short vector in each work-group that multiplies by it.
    pub(super) fuses_around_matvecs: bool,
    /// From this many elements, a pad writes its margins and its interior apart. That takes more kernels
    /// than to fill the whole first, but writes each element once.
    pub(super) min_size_to_split_pad: usize,
    /// The same for a stencil and the border around it.
    pub(super) min_size_to_split_update: usize,
    /// The work that Ctrl-C may have to wait for. There is no limit where launches return at once.
    pub(super) max_uninterrupted_flops: usize,
    /// A check that fails is reported only after the run has returned.
    pub(super) has_late_faults: bool,
    /// An input and an output of a fused kernel may be one piece of memory.
    pub(super) overwrites_inputs: bool,

    /// A short reduction of more than a few terms is unrolled only for a result of this size, since each count
    /// of terms is another kernel to build.
    pub(super) min_size_to_unroll: usize,
    /// The most segments that a reduction along contiguous rows is split into.
    pub(super) max_row_segments: usize,
    /// It skips a reduction that no row chooses, which saves more than the two further launches cost.
    pub(super) skips_fallbacks: bool,
    /// Its elementwise kernels gather a whole row for each address, where a reduction takes one element.
    pub(super) gathers_rows: bool,
    /// It reduces many short columns in less time than the second launch of a split reduction takes.
    keeps_short_columns_whole: bool,
    /// It has so many threads that one for each line of a scan, top-k or scatter would leave most of them idle.
    splits_lines: bool,

    /// Its matmuls are quicker with a padded copy of a convolution's input than with bounds checks.
    pub(super) pads_convolutions: bool,
    /// Its matmuls take a vector if the matrix has contiguous lines of this length. Shorter ones fill no
    /// SIMD registers. `None` if a product with a vector is always a fused reduction.
    pub(super) min_matvec_line: Option<usize>,
    /// Its matmuls read 16-bit and quantised operands as they are, whatever the other one is.
    pub(super) widens_operands: bool,
    /// A product of a quantised matrix with up to this many vectors is a fused reduction.
    pub(super) max_vectors_to_unpack_for: usize,
    /// Up to this many rows or columns, a large product is quicker with a running sum for each than in tiles.
    max_skinny_side: usize,
    split_k: SplitK,
    pub(super) tensor_cores: Option<TensorCores>,

    /// One step gives all of attention's gradients. Without that, each work-group keeps to queries or to keys.
    pub(super) joins_attention_gradients: bool,
    attention_slices: AttentionSlices,

    /// What one work-group can hold of a transform or a matrix. `None` where libraries compute those.
    groups: Option<Groups>,
    /// As in NumPy, float32 matrices are factorised in float64, if the device has that.
    pub(super) linalg_type: ComputeType,
}

#[derive(Clone, Copy, Debug)]
struct Groups {
    local_bytes: usize,
    max_size: usize,
}

/// How far a long sum of attention is cut, so that few queries or few keys still fill the device.
#[derive(Clone, Copy, Debug)]
struct AttentionSlices {
    tiles_to_fill: usize,
    min_len: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct BundleLimits {
    /// Of one member. Larger work gains more from a launch that is tuned for it.
    pub max_points: usize,
    /// Of one member that is a matmul or a matrix-vector product, for the same reason.
    pub max_multiply_adds: usize,
    pub max_members: usize,
    /// Of all members together.
    pub max_arguments: usize,
}

/// How far a long inner dimension is split, so that a matmul with a small result still fills the device.
#[derive(Clone, Copy, Debug)]
struct SplitK {
    /// The output tiles that fill the device.
    tiles_to_fill: usize,
    /// The same for a result whose shorter side is at most half a tile.
    narrow_tiles_to_fill: usize,
    min_slice_len: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TensorCores {
    /// They load operands of 16 bits in aligned pieces of this many elements.
    pub alignment: usize,
    /// Uses of each element from which a copy into aligned rows repays itself.
    pub min_reuse_to_align: usize,
    /// The same for the work of a convolution whose channels are padded.
    pub min_multiply_adds_to_pad: usize,
    /// Of their smallest tile.
    pub min_tile_side: usize,
    /// They gain as long as padding multiplies their work by no more than this.
    pub max_waste: usize,
}

impl Target {
    /// It ignores the number of cores, so that a result does not change with the number of threads.
    pub fn host() -> Target {
        Target {
            has_custom_kernels: false,
            has_local_atomics: false,
            // The host has no limit of its own. With OpenCL's, a graph fuses alike on every device.
            max_kernel_arguments: OPENCL_ARGUMENTS / 2,
            bundle_limits: None,
            has_sequences: false,
            fuses_around_matvecs: false,
            min_size_to_split_pad: 1 << 14,
            min_size_to_split_update: 1 << 14,
            max_uninterrupted_flops: 1 << 34,
            has_late_faults: false,
            overwrites_inputs: false,
            min_size_to_unroll: 0,
            // It has few threads to fill, and each segment costs it a restart of its streams from memory.
            max_row_segments: 256,
            skips_fallbacks: true,
            gathers_rows: true,
            keeps_short_columns_whole: false,
            splits_lines: false,
            pads_convolutions: true,
            min_matvec_line: Some(32),
            widens_operands: true,
            max_vectors_to_unpack_for: 0,
            max_skinny_side: 0,
            split_k: SplitK { tiles_to_fill: 32, narrow_tiles_to_fill: 32, min_slice_len: 1024 },
            tensor_cores: None,
            joins_attention_gradients: true,
            attention_slices: AttentionSlices { tiles_to_fill: 16, min_len: 2048 },
            groups: None,
            linalg_type: ComputeType::F64,
        }
    }

    pub fn opencl(device: OpenClDevice) -> Target {
        let compute_units = device.compute_units.max(1);
        let bundle_limits = BundleLimits {
            max_points: 1 << 20,
            max_multiply_adds: 1 << 25,
            max_members: 24,
            max_arguments: OPENCL_ARGUMENTS - 8,
        };
        let tensor_cores = TensorCores {
            alignment: 8,
            min_reuse_to_align: 256,
            min_multiply_adds_to_pad: 1 << 29,
            min_tile_side: 64,
            max_waste: 6,
        };
        Target {
            has_custom_kernels: true,
            has_local_atomics: device.has_local_atomics,
            max_kernel_arguments: OPENCL_ARGUMENTS / 2,
            bundle_limits: device.shares_launches.then_some(bundle_limits),
            has_sequences: device.shares_launches && device.orders_groups,
            fuses_around_matvecs: true,
            // In a bundle, the kernels of a pad cost no more launches than one.
            min_size_to_split_pad: if device.shares_launches { 0 } else { 1 << 20 },
            min_size_to_split_update: 1 << 20,
            max_uninterrupted_flops: usize::MAX,
            has_late_faults: true,
            overwrites_inputs: true,
            min_size_to_unroll: 1 << 16,
            max_row_segments: usize::MAX,
            skips_fallbacks: false,
            gathers_rows: false,
            keeps_short_columns_whole: true,
            splits_lines: true,
            pads_convolutions: false,
            min_matvec_line: None,
            widens_operands: false,
            max_vectors_to_unpack_for: 8,
            max_skinny_side: 4,
            split_k: SplitK {
                tiles_to_fill: compute_units,
                narrow_tiles_to_fill: 4 * compute_units,
                min_slice_len: 256,
            },
            tensor_cores: device.has_tensor_cores.then_some(tensor_cores),
            joins_attention_gradients: false,
            attention_slices: AttentionSlices { tiles_to_fill: 2 * compute_units, min_len: 256 },
            groups: Some(Groups { local_bytes: device.local_bytes, max_size: device.max_group_size }),
            linalg_type: if device.has_float64 { ComputeType::F64 } else { ComputeType::F32 },
        }
    }

    /// The points of a Fourier transform that one work-group holds. `None` where a library makes the transform.
    pub(super) fn max_fft_points(&self, dtype: DType) -> Option<usize> {
        /// What an item's registers hold.
        const BYTES_PER_ITEM: usize = 128;

        let Groups { local_bytes, max_size } = self.groups?;
        // Padding against bank conflicts takes up to a ninth.
        let bytes = (local_bytes / 9 * 8).min(BYTES_PER_ITEM * max_size);
        Some(bytes / (2 * dtype.width()))
    }

    /// Whether it takes matrices of this side, in those routines that its evaluator has at all.
    pub fn factorises(&self, side: usize) -> bool {
        /// A group holds its matrices in local memory. Larger ones go to the host's blocked routines.
        const MAX_SIDE: usize = 32;
        /// OpenCL's full profile promises this, and it holds a complex matrix of that side with some right-hand sides.
        const MIN_LOCAL_BYTES: usize = 32 << 10;

        self.groups
            .is_none_or(|groups| (1..=MAX_SIDE).contains(&side) && groups.local_bytes >= MIN_LOCAL_BYTES)
    }

    /// Whether a reduction is over too soon to be worth splitting.
    pub(super) fn keeps_whole(&self, kernel: &Kernel) -> bool {
        const MIN_COLUMNS: usize = 512;
        const MAX_COLUMN_LEN: usize = 4096;
        const MAX_POINTS: usize = 1 << 22;

        self.keeps_short_columns_whole
            && kernel.is_column_reduction()
            && kernel.rows() >= MIN_COLUMNS
            && kernel.row_len() <= MAX_COLUMN_LEN
            && kernel.size() <= MAX_POINTS
    }

    /// Whether a product has so few rows or columns that it is quicker as a fused reduction.
    pub(super) fn is_skinny(&self, m: usize, n: usize, k: usize) -> bool {
        /// With a smaller matrix the launch is the cost, and a matmul's epilogue saves one.
        const MIN_MATRIX_SIZE: usize = 1 << 22;

        m.min(n) <= self.max_skinny_side && m.max(n) * k >= MIN_MATRIX_SIZE
    }

    /// Into how many slices to split a matmul's inner dimension. Fewer than 2 mean no split.
    pub(super) fn k_slices(&self, matmul: &Matmul, dtype: DType) -> usize {
        /// The usual side of an output tile.
        const TILE: usize = 128;
        /// A smaller split does not repay the kernel that sums the slices.
        const MIN_SLICES: usize = 4;
        const MIN_K: usize = 2048;

        let Matmul { batch, m, n, k, .. } = *matmul;
        // A slice could end within a block.
        if matmul.operands.iter().any(|operand| operand.block_type.is_some()) {
            return 1;
        }
        let matrix = &matmul.operands[usize::from(m == 1)];
        if matmul.is_matvec() && !matrix.is_k_major() {
            return matvec_k_slices(matmul);
        }
        let tiles = batch * m.div_ceil(TILE) * n.div_ceil(TILE);
        let is_narrow = m.min(n) <= TILE / 2;
        let wanted = if is_narrow { self.split_k.narrow_tiles_to_fill } else { self.split_k.tiles_to_fill };
        let slices = (wanted / tiles).min(k / self.split_k.min_slice_len);
        if k < MIN_K {
            1
        } else if slices >= MIN_SLICES {
            slices
        } else if self.tensor_cores.is_some() && dtype == DType::F32 {
            // A product of 16-bit operands is over too soon to repay the partial sums.
            slices_for_full_waves(tiles, k, self.split_k.tiles_to_fill)
        } else {
            1
        }
    }

    /// The length of the slices in which attention sums over `len` keys for each of `rows` queries, or the reverse.
    pub(super) fn attention_slice_len(&self, batch: usize, rows: usize, len: usize) -> usize {
        /// The usual side of a tile.
        const TILE: usize = 64;
        /// Fewer do not repay the kernels that join them.
        const MIN_SLICES: usize = 4;

        let AttentionSlices { tiles_to_fill, min_len } = self.attention_slices;
        let slices = (tiles_to_fill / (batch * rows.div_ceil(TILE))).min(len / min_len);
        if slices < MIN_SLICES {
            len
        } else {
            len.div_ceil(slices).next_multiple_of(Attention::SLICE_ALIGNMENT)
        }
    }

    /// The length of a scan's segments. Few, long lines are cut, to fill the device and keep sums accurate.
    pub(super) fn scan_segment_len(&self, lines: &AxisView) -> usize {
        // A work-group scans each segment of a contiguous line.
        const MIN_GROUP_SEGMENT: usize = 16384;
        const MAX_GROUPS: usize = 2048;
        const ENOUGH_LINES: usize = 256;
        // A work-item scans each segment of a strided line, after it has summed the totals before it.
        const MIN_ITEM_SEGMENT: usize = 256;
        const MAX_ITEMS: usize = 1 << 16;

        let segments = if !self.splits_lines {
            1
        } else if lines.inner != 1 {
            (lines.len / MIN_ITEM_SEGMENT).min(MAX_ITEMS / lines.count()).min(lines.len.isqrt())
        } else if lines.outer < ENOUGH_LINES {
            (lines.len / MIN_GROUP_SEGMENT).min(MAX_GROUPS / lines.outer)
        } else {
            1
        };
        if segments < 2 {
            return lines.len;
        }
        lines.len.div_ceil(segments).next_multiple_of(Kernel::SEGMENT_ALIGNMENT)
    }

    /// Whether it runs `Task::TopK` on keys of this shape. If not, it computes the op's formula.
    pub(super) fn selects_top_k(&self, dims: &[usize], count: usize) -> bool {
        /// On the host, to find a larger share of a line takes as long as to sort it.
        const MIN_KEYS_PER_RESULT: usize = 32;
        const ALWAYS_FEW: usize = 4;
        /// A shorter line leaves a work-group idle.
        const MIN_GROUP_LINE: usize = 256;

        let len = dims[dims.len() - 1];
        if !self.splits_lines {
            return count <= ALWAYS_FEW.max(len / MIN_KEYS_PER_RESULT);
        }
        // The formula for the one largest is a reduction, which fuses.
        self.has_local_atomics && len >= MIN_GROUP_LINE && (2..=TopK::MAX_GROUP_COUNT).contains(&count)
    }

    pub(super) fn top_k_segments(&self, len: usize) -> usize {
        if self.splits_lines { len.div_ceil(TopK::MAX_GROUP_SEGMENT) } else { 1 }
    }

    /// The pass that adds `count` updates to each line.
    pub(super) fn scatter(
        &self,
        target: AxisView,
        count: usize,
        per_element: bool,
        sum_type: ComputeType,
    ) -> Scatter {
        const MAX_UNSPLIT_COUNT: usize = 256;

        let serial = Scatter { target, count, per_element, pass: ScatterPass::InOrder { chunk_len: count } };
        let pass = if count <= MAX_UNSPLIT_COUNT {
            serial.pass
        } else if !self.splits_lines {
            scatter_on_threads(&serial)
        } else if self.has_local_atomics && suits_atomics(&serial, sum_type) {
            ScatterPass::Atomic
        } else {
            scatter_without_atomics(&serial)
        };
        Scatter { pass, ..serial }
    }
}

/// Tiles run in waves of one for each compute unit, and a last wave that is mostly empty takes as long as a full one.
/// Shorter tiles waste less.
fn slices_for_full_waves(tiles: usize, k: usize, compute_units: usize) -> usize {
    const MAX_SLICES: usize = 8;
    // These times are in steps of a tile along `k`.
    const TO_START_WAVE: usize = 100;
    const TO_SUM_WAVE: usize = 100;

    let time = |slices: usize| {
        let waves = (tiles * slices).div_ceil(compute_units);
        let to_sum = if slices > 1 { (waves + 1) * TO_SUM_WAVE } else { 0 };
        waves * (k.div_ceil(slices) + TO_START_WAVE) + to_sum
    };
    let best = (1..=MAX_SLICES).min_by_key(|&slices| time(slices)).expect("there are some");
    // A split also costs memory, and the epilogue's overlap.
    if 10 * time(best) <= 9 * time(1) { best } else { 1 }
}

/// Threads share long rows. Other updates they share by chunks, if there are many for each element of the target.
fn scatter_on_threads(scatter: &Scatter) -> ScatterPass {
    const THREADS: usize = 8;
    const MIN_CHUNK_UPDATES: usize = 1 << 16;
    const MIN_UPDATES_PER_ELEMENT: usize = 8;

    let chunks = (THREADS / scatter.target.outer)
        .min(scatter.updates() / MIN_CHUNK_UPDATES)
        .min(scatter.count / scatter.target.len / MIN_UPDATES_PER_ELEMENT);
    ScatterPass::InOrder { chunk_len: scatter.count.div_ceil(1 << chunks.max(1).ilog2()) }
}

fn suits_atomics(scatter: &Scatter, sum_type: ComputeType) -> bool {
    /// Longer rows of floats repay sorting their indices.
    const MAX_ROW_LEN: usize = 8;
    /// Limbs must be cleared and read, so they may not far outnumber the updates.
    const MAX_LIMBS_PER_UPDATE: usize = 4;
    const FEW_LIMBS: usize = 1 << 18;

    // The kernel's positions have 32 bits.
    let fits = |len: usize| len <= FixedPoint::MAX_TERMS;
    if !fits(scatter.updates()) || !fits(scatter.target.size()) {
        return false;
    }
    let limbs = scatter.fixed_point().limbs() * scatter.target.size();
    let has_few_limbs = fits(limbs) && limbs <= FEW_LIMBS.max(MAX_LIMBS_PER_UPDATE * scatter.updates());
    let has_short_rows = scatter.per_element || scatter.target.inner <= MAX_ROW_LEN;
    !sum_type.is_float() || (sum_type == ComputeType::F32 && has_few_limbs && has_short_rows)
}

/// Only one work-item can add to an element. So many updates need private copies of a small target, or else sorting.
fn scatter_without_atomics(scatter: &Scatter) -> ScatterPass {
    const MIN_CHUNK_LEN: usize = 64;
    const MAX_UNSORTED_CHUNK_LEN: usize = 1024;
    /// Lines with indices of their own have more to sort.
    const MAX_UNSORTED_CHUNK_LEN_OF_OWN: usize = 8192;
    // Of all the copies together.
    const MAX_ELEMENTS: usize = 1 << 23;
    const MAX_LINES: usize = 1 << 17;

    let Scatter { target, count, .. } = *scatter;
    let max_copies = (MAX_ELEMENTS / target.size()).min(MAX_LINES / target.count());
    let chunks = (count / MIN_CHUNK_LEN).min(max_copies).max(1);
    let lines_share_indices = scatter.indices() == count;
    let longest = if lines_share_indices { MAX_UNSORTED_CHUNK_LEN } else { MAX_UNSORTED_CHUNK_LEN_OF_OWN };
    if count / chunks <= longest {
        return ScatterPass::InOrder { chunk_len: count.div_ceil(chunks) };
    }
    // If all updates have one index, the sums of chunks are then as many as the terms of each.
    ScatterPass::Sorted { chunk_len: 1 << (count.ilog2() / 2) }
}

/// The slices of a product with a vector whose matrix is contiguous across the inner dimension. With a split,
/// each thread reads whole lines of the matrix, and no sum grows long enough to lose digits.
fn matvec_k_slices(matmul: &Matmul) -> usize {
    const THREADS: usize = 8;
    const MIN_MULTIPLY_ADDS_PER_THREAD: usize = 1 << 18;
    const ACCURATE_SUM_LEN: usize = 4096;

    let for_threads = (matmul.multiply_adds() / MIN_MULTIPLY_ADDS_PER_THREAD)
        .min(THREADS / matmul.batch)
        .min(matmul.k / Matmul::SPLIT_K_ALIGNMENT);
    for_threads.max(matmul.k / ACCURATE_SUM_LEN)
}

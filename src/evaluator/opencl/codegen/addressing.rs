//! Works out how a fused kernel addresses its buffers: which accesses can be vectors, and their offsets.
//!
//! The template around an address provides `row`, and within a pass along a row `col`: row-major positions
//! among the rows and along one. Vectors run along `col` if the kernel reduces, and else along `row`. One
//! starts at a multiple of its width, or in a peeled row wherever the row's first dense load is aligned.

use super::{buffer_dtype, c};
use crate::plan::{Kernel, Layout, Level, Opcode, Step, StridedAxes};

/// The usual number of elements in a vector.
pub const VECTOR: usize = 4;
/// From this many elements on, positions take 64 bits. It leaves room for the padding of a range, and for
/// the terms of an address.
const MIN_LEN_FOR_64_BITS: usize = 1 << 30;

#[derive(Clone, Copy)]
pub struct Addressing<'a> {
    pub step: &'a Step,
    pub kernel: &'a Kernel,
    /// The level whose values have one variable for each element of a vector.
    pub vector_level: Level,
    needs_64_bits: bool,
    /// If the heads of rows are peeled, the layout that this aligns.
    peeled_for: Option<&'a Layout>,
}

/// A load or a store.
struct Access<'a> {
    buffer: usize,
    layout: &'a Layout,
}

impl<'a> Addressing<'a> {
    pub fn new(step: &'a Step, kernel: &'a Kernel) -> Addressing<'a> {
        let max_len = step.buffers.iter().map(|(_, spec)| spec.len).fold(kernel.size(), usize::max);
        Addressing {
            step,
            kernel,
            vector_level: if kernel.reduces() { Level::Element } else { Level::Row },
            needs_64_bits: max_len >= MIN_LEN_FOR_64_BITS,
            peeled_for: None,
        }
    }

    /// Lets each row's vectors start where its first dense access is aligned, if rows do not start there.
    pub fn peeled(self, width: usize) -> Addressing<'a> {
        let is_dense = |layout: &&Layout| {
            matches!(self.vector_axes(layout).0[..], [(_, 1)])
                && layout.footprint(&self.kernel.dims) == self.kernel.size()
        };
        let first_dense = self.accesses().map(|access| access.layout).find(is_dense);
        let peeled_for = first_dense.filter(|layout| width > 1 && !self.is_vector(layout, width));
        Addressing { peeled_for, ..self }
    }

    pub fn is_peeled(&self) -> bool {
        self.peeled_for.is_some()
    }

    /// An expression for how many elements of a row come before its first vector.
    pub fn head(&self, width: usize) -> String {
        let Some(layout) = self.peeled_for else { return "0".into() };
        let mut terms = c::start_terms(layout, self.signed_type());
        terms.extend(c::offset_terms(&self.other_axes(layout), "row", self.signed_type()));
        format!("-{} & {}", c::sum(&terms), width - 1)
    }

    /// The type of positions. 32 bits are much faster on a GPU.
    pub fn index_type(&self) -> &'static str {
        if self.needs_64_bits { "ulong" } else { "uint" }
    }

    pub fn signed_type(&self) -> &'static str {
        if self.needs_64_bits { "long" } else { "int" }
    }

    /// Twice the usual width if the large buffers have narrow elements, so that vectors still fill 16 bytes.
    pub fn best_width(&self) -> usize {
        let is_narrow = |access: &Access| buffer_dtype(self.step, access.buffer).width() <= 2;
        let is_small = |access: &Access| 2 * access.layout.footprint(&self.kernel.dims) <= self.kernel.size();
        let has_narrow = self.accesses().any(|access| is_narrow(&access));
        let has_large_and_wide = self.accesses().any(|access| !is_narrow(&access) && !is_small(&access));
        if has_narrow && !has_large_and_wide { 2 * VECTOR } else { VECTOR }
    }

    /// Whether vectors gain more than they lose. An access that is no vector then touches more cache lines.
    pub fn favours_vectors(&self, width: usize) -> bool {
        let insts = self.kernel.insts();
        let mut scalars = insts.iter().filter(|inst| matches!(inst.opcode, Opcode::Gather(_))).count();
        let mut vectors = 0;
        for Access { layout, .. } in self.accesses() {
            if self.is_vector(layout, width) {
                vectors += 1;
            } else if self.vector_axes(layout).last_stride() != 0 {
                scalars += 1;
            }
        }
        vectors > 0 && vectors >= scalars
    }

    /// Whether every vector of this layout is dense and aligned.
    pub fn is_vector(&self, layout: &Layout, width: usize) -> bool {
        let axes = self.vector_axes(layout);
        width > 1
            && axes.last_stride() == 1
            && self.stays_in_last_axis(&axes, width)
            && self.is_aligned(layout, width as isize)
    }

    /// An expression, of the type `signed`, for the offset of one element of a vector.
    pub fn offset(&self, layout: &Layout, element: usize, width: usize, signed: &str) -> String {
        let (position, other_position) = match self.vector_level {
            Level::Element => ("col", "row"),
            _ => ("row", "col"),
        };
        let mut terms = c::start_terms(layout, signed);
        terms.extend(c::offset_terms(&self.other_axes(layout), other_position, signed));
        let axes = self.vector_axes(layout);
        if width == 1 || self.stays_in_last_axis(&axes, width) {
            terms.extend(c::offset_terms(&axes, position, signed));
            let distance = axes.last_stride() * element as isize;
            if distance != 0 {
                terms.push(distance.to_string());
            }
        } else {
            terms.extend(c::offset_terms(&axes, &format!("({position} + {element})"), signed));
        }
        c::sum(&terms)
    }

    /// The loads and stores that vary along a vector's level.
    fn accesses(&self) -> impl Iterator<Item = Access<'a>> {
        let insts = self.kernel.insts().iter();
        let loads = insts.filter_map(|inst| Some(Access { buffer: inst.buffer()?, layout: inst.layout()? }));
        let stores = self.kernel.stores.iter();
        let stores = stores.map(|store| Access { buffer: store.buffer, layout: &store.layout });
        loads.chain(stores).filter(|access| self.kernel.level_of(access.layout) == self.vector_level)
    }

    /// The axes that vectors run along.
    fn vector_axes(&self, layout: &Layout) -> StridedAxes {
        self.kernel.strided_axes(layout, self.vector_level == Level::Element)
    }

    fn other_axes(&self, layout: &Layout) -> StridedAxes {
        self.kernel.strided_axes(layout, self.vector_level != Level::Element)
    }

    fn is_aligned(&self, layout: &Layout, width: isize) -> bool {
        let other_axes = self.other_axes(layout);
        if let Some(aligned) = self.peeled_for {
            return other_axes == self.other_axes(aligned)
                && layout.dynamic_offsets == aligned.dynamic_offsets
                && (layout.offset - aligned.offset) % width == 0;
        }
        let vector_axes = self.vector_axes(layout);
        let mut outer_axes = vector_axes.0.iter().rev().skip(1).chain(&other_axes.0);
        outer_axes.all(|(_, stride)| stride % width == 0) && layout.starts_aligned(width)
    }

    /// Whether no vector runs past the end of the innermost axis into the next.
    fn stays_in_last_axis(&self, axes: &StridedAxes, width: usize) -> bool {
        match axes.0[..] {
            [] | [_] => true,
            [.., (extent, _)] => !self.is_peeled() && extent.is_multiple_of(width),
        }
    }
}

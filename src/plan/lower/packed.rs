//! Lowers quantised tensors. One is an `Unpack` instruction over an index, so each view of it only changes that index,
//! and each consumer unpacks what it reads. Here are the rules by which products read it while it is packed.

use super::Lowering;
use super::contract::View;
use crate::array::{BlockType, ComputeType, DType};
use crate::plan::expr::Expr;
use crate::plan::{Layout, Opcode};

impl Lowering<'_> {
    pub(super) fn unpack(&mut self, block_type: BlockType) -> Expr {
        let dims = self.result_dims();
        let bytes = self.operand(0);
        let buffer = self.materialise(bytes, DType::U8);
        Expr::index(dims, Layout::contiguous(dims)).apply(
            Opcode::Unpack(buffer, block_type),
            ComputeType::F32,
            &[],
        )
    }

    /// Whether an operand of a matmul is quantised, with whole blocks along the inner dimension.
    pub(super) fn has_packed_rows(&self, position: usize) -> bool {
        let operand = self.peek(position);
        let inner_axis = operand.dims.len() - 1 - position;
        operand.as_packed().is_some_and(|(_, block_type, layout)| {
            layout.has_blocks_along(inner_axis, block_type.len())
                && operand.dims[inner_axis].is_multiple_of(block_type.len())
        })
    }

    /// Whether a product of `[m, k]` by `[k, n]` has so few vectors beside its quantised operand that to unpack that
    /// again for each, in a fused reduction, is quicker than to store it unpacked.
    pub(super) fn suits_packed_reduction(&self, m: usize, n: usize) -> bool {
        self.has_packed_rows(usize::from(n >= m)) && m.min(n) <= self.target().max_vectors_to_unpack_for
    }

    /// An operand of a matmul, if it is quantised: as it is, or else in a buffer that only this product reads. That
    /// keeps the order of the source, since a matmul takes either.
    pub(super) fn quantised_view(&mut self, position: usize, must_unpack: bool) -> Option<View> {
        let operand = self.peek(position).clone();
        let (buffer, block_type, layout) = operand.as_packed()?;
        let last = operand.dims.len() - 1;
        let has_blocks = [last - 1, last].iter().any(|&axis| layout.has_blocks_along(axis, block_type.len()));
        if has_blocks && self.target().widens_operands && !must_unpack {
            return Some(View {
                buffer,
                layout: layout.clone(),
                bounds: Vec::new(),
                block_type: Some(block_type),
            });
        }
        let is_transposed = layout.strides[last - 1] == 1;
        let stored = if is_transposed { operand.transposed() } else { operand };
        let mut layout = Layout::contiguous(&stored.dims);
        if is_transposed {
            layout.strides.swap(last - 1, last);
        }
        Some(View::whole(self.materialise_copy(stored, DType::F32), layout))
    }
}

//! Writes the products with the rows of quantised matrices, in which each lane unpacks whole words of a block.

use super::Writer;
use super::tiling::WORD_LEN;
use crate::array::{BlockType, ComputeType};
use crate::evaluator::opencl::codegen::addressing::VECTOR;
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::graph::{Binary, Reduction};
use crate::plan::{Kernel, Level, MatVec, Opcode, Pass, Reg};

template! {
    struct Loop in "matvec_packed.cl" {
        Index: &'static str,
        parts: String,
        ROWS: usize,
        WORDS: usize,
        SPAN: usize,
        held: String,
        shared_elements: String,
        row_values: String,
        products: String,
        to_partials: String,
    }
}

/// The bytes whose low nibbles are one run of elements. Their high nibbles are the next run.
fn span_of(block_type: BlockType) -> usize {
    match block_type {
        BlockType::Q8_0 | BlockType::Q4_0 | BlockType::Q4_1 | BlockType::Q5_0 | BlockType::Q5_1 => 16,
        BlockType::Q4_K | BlockType::Q5_K => 32,
        BlockType::Q6_K => 64,
    }
}

/// Whether a product may leave the scale and the minimum to its sums. Wider quants are unpacked with a large offset, which
/// would cancel in those.
fn has_only_nibbles(block_type: BlockType) -> bool {
    matches!(block_type, BlockType::Q4_0 | BlockType::Q4_1 | BlockType::Q4_K)
}

/// The registers that some reductions compute for each element.
fn element_work(kernel: &Kernel, reductions: &[Reg]) -> Vec<Reg> {
    kernel.element_work(&Pass { reductions: reductions.to_vec(), ..Pass::default() }, &kernel.levels())
}

/// The spans of the quantised matrices among some registers.
fn spans(kernel: &Kernel, is_shared: &[bool], regs: &[Reg]) -> Vec<usize> {
    let own = regs.iter().filter(|&&reg| !is_shared[reg]);
    own.filter_map(|&reg| Some(span_of(kernel.code.packed_view(reg)?.1))).collect()
}

/// Whether the kernel has quantised matrices, and only sums products with their rows.
pub fn multiplies_rows(kernel: &Kernel, parts: &MatVec) -> bool {
    let insts = kernel.insts();
    let [axis] = Vec::from_iter(kernel.axes(true))[..] else { return false };
    let readers = |reg: Reg| (reg..insts.len()).filter(move |&reader| insts[reader].args.contains(&reg));
    let is_summed_product = |reg: Reg| {
        insts[reg].opcode == Opcode::Binary(Binary::Mul)
            && readers(reg).all(|reader| insts[reader].opcode == Opcode::Reduce(Reduction::Sum))
    };
    let is_multiplied_by_rows = |&reg: &Reg| {
        kernel.code.packed_view(reg).is_some_and(|(_, block_type, layout)| {
            layout.has_blocks_along(axis, block_type.len())
                && kernel.row_len().is_multiple_of(block_type.len())
        }) && readers(reg).all(is_summed_product)
    };
    let fits_one_loop = |product: Reg| {
        let spans = spans(kernel, &parts.is_shared, &element_work(kernel, &[product]));
        insts[product].compute_type == ComputeType::F32 && spans.iter().all(|&span| span == spans[0])
    };
    let levels = kernel.levels();
    let is_matrix = |&reg: &Reg| {
        matches!(insts[reg].opcode, Opcode::Unpack(..))
            && levels[reg] == Level::Element
            && !parts.is_shared[reg]
    };
    let matrices: Vec<Reg> = (0..insts.len()).filter(is_matrix).collect();
    !matrices.is_empty()
        && matrices.iter().all(is_multiplied_by_rows)
        && parts.products(kernel).all(fits_one_loop)
}

impl Writer<'_> {
    /// The order of a row's elements follows from the span, so each has a loop of its own.
    pub(super) fn packed_products(&self, words: usize) -> Code {
        let kernel = self.emitter.kernel();
        let usual_span = spans(kernel, &self.is_shared, &self.products.elements)[0];
        let span = |product: &Reg| {
            let spans = spans(kernel, &self.is_shared, &element_work(kernel, &[*product]));
            spans.first().copied().unwrap_or(usual_span)
        };
        let mut products = self.products.reductions.clone();
        products.sort_by_key(span);
        let mut code = Code::default();
        for products in products.chunk_by(|first, second| span(first) == span(second)) {
            code.push_code(&self.packed_loop(products, span(&products[0]), words).fill());
        }
        code
    }

    /// How many times a row holds what a lane takes at a time.
    pub(super) fn packed_parts(&self, words: usize) -> String {
        format!("{} / {}", self.row_len, WORD_LEN * words)
    }

    fn packed_loop(&self, products: &[Reg], span: usize, words: usize) -> Loop {
        let emitter = &self.emitter;
        let work = element_work(emitter.kernel(), products);
        let mut template = Loop {
            Index: emitter.index_type(),
            parts: self.packed_parts(words),
            ROWS: self.tiling.rows,
            WORDS: words,
            SPAN: span,
            held: String::new(),
            shared_elements: String::new(),
            row_values: emitter.insts(self.row_values.iter().copied(), 1),
            products: String::new(),
            to_partials: String::new(),
        };
        for reg in work {
            if !self.is_shared[reg] {
                template.products += &self.quad_statements(reg, words);
                continue;
            }
            let held = |element| format!("shared{reg}[quad][{element}]");
            template.held += &format!("{} shared{reg}[{}][{VECTOR}];\n", emitter.type_of(reg), 2 * words);
            template.shared_elements += &emitter.inst(reg, VECTOR);
            let holds = (0..VECTOR)
                .map(|element| format!("{} = {};\n", held(element), emitter.variable(reg, element)));
            template.shared_elements.extend(holds);
            template.products += &emitter.define(reg, VECTOR, held);
        }
        for &reg in products {
            let (_, combine, identity) = emitter.reduction(reg);
            let partial = self.own_partial(reg);
            template.row_values += &format!("float total{reg} = {identity};\n");
            if let Some([nibbles, factor]) = self.nibble_product(reg) {
                template.row_values += &format!("NibbleSums sums{reg}[2] = {{{{0, 0}}, {{0, 0}}}};\n");
                let factors = (0..VECTOR).map(|element| emitter.variable(factor, element));
                template.products += &format!(
                    "add_nibble_products(sums{reg} + high, nibbles{nibbles}, (float4)({}));\n\
                     if (word == {words} - 1) total{reg} = add_scaled_sums(total{reg}, sums{reg}[high], nibbles{nibbles});\n",
                    factors.collect::<Vec<_>>().join(", ")
                );
            } else {
                template.products += &self.quad_accumulation(reg);
            }
            template.to_partials +=
                &format!("{partial} = part < lanes ? total{reg} : {combine}({partial}, total{reg});\n");
        }
        template
    }

    /// For a view of a quantised matrix, the address of the blocks of `row`, and their type.
    fn packed_row(&self, reg: Reg) -> Option<(String, BlockType)> {
        let kernel = self.emitter.kernel();
        let (buffer, block_type, _) = kernel.code.packed_view(reg).filter(|_| !self.is_shared[reg])?;
        let start = self.emitter.start_of_row(kernel.insts()[reg].args[0]);
        let address = format!("b{buffer} + (ulong)({start}) / {} * {}", block_type.len(), block_type.bytes());
        Some((address, block_type))
    }

    pub(super) fn prefetch(&self, reg: Reg) -> Option<String> {
        let (row, block_type) = self.packed_row(reg)?;
        let bytes = format!("{} / {} * {}", self.row_len, block_type.len(), block_type.bytes());
        let group_rows = self.tiling.group_rows();
        let sharers = self.tiling.group_size / group_rows;
        Some(format!("prefetch_to_l2({row}, {bytes}, tid / {group_rows}, {sharers});\n"))
    }

    fn quad_statements(&self, reg: Reg, words: usize) -> String {
        let Some((row, block_type)) = self.packed_row(reg) else { return self.emitter.inst(reg, VECTOR) };
        let bytes = block_type.bytes();
        let nibble_bytes = block_type.len() / 2;
        let block = format!("{row} + (size_t)(nibble_byte / {nibble_bytes}) * {bytes}");
        let arguments = format!("{block}, nibble_byte % {nibble_bytes}, {words}, word, high");
        let name = block_type.name();
        let quad = if has_only_nibbles(block_type) {
            format!(
                "const Nibbles nibbles{reg} = nibbles_{name}({arguments});\n\
                 const float4 w{reg} = scaled_nibbles(nibbles{reg});\n"
            )
        } else {
            format!("const float4 w{reg} = quad_{name}({arguments});\n")
        };
        quad + self.emitter.define(reg, VECTOR, |element| format!("w{reg}.s{element}")).as_str()
    }

    /// The factors of a sum of products, if one of them has only nibbles. That one comes first.
    fn nibble_product(&self, reduction: Reg) -> Option<[Reg; 2]> {
        let [left, right] = self.emitter.kernel().factors(reduction)?;
        let is_nibbles =
            |reg| self.packed_row(reg).is_some_and(|(_, block_type)| has_only_nibbles(block_type));
        [[left, right], [right, left]].into_iter().find(|&[first, _]| is_nibbles(first))
    }

    /// Adds four elements to a reduction. A sum of products takes multiply-adds, as in a matmul.
    fn quad_accumulation(&self, reduction: Reg) -> String {
        let (operand, combine, _) = self.emitter.reduction(reduction);
        let total = format!("total{reduction}");
        let statement = |element| {
            let value = |reg| self.emitter.variable(reg, element);
            match self.emitter.kernel().factors(reduction) {
                Some([left, right]) => {
                    format!("{total} = fma({}, {}, {total});\n", value(left), value(right))
                }
                None => format!("{total} = {combine}({total}, {});\n", value(operand)),
            }
        };
        (0..VECTOR).map(statement).collect()
    }
}

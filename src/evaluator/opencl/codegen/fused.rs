//! Fused kernels, without reductions and with them.

use super::body::{Body, VECTOR, reduction};
use super::{Generated, Variant, fill, lane_type, template};
use crate::array::Lane;
use crate::evaluator::opencl::geometry::{Geometry, MOST_ITEMS};
use crate::graph::{Binary, Unary};
use crate::plan::{Instr, Kernel, Line, Pass, Reg, Step};

/// Rows up to this long take one item each, and so no barriers.
const LONGEST_UNSHARED_ROW: usize = 16;
/// Below this many elements an item for each is quicker than vectors, since the device is not full.
const FEWEST_FOR_VECTORS: usize = 256;

/// Each pair of choices, with the first of each list varying last.
fn pairs(first: (&str, &[usize]), second: (&str, &[usize])) -> Vec<Variant> {
    second
        .1
        .iter()
        .flat_map(|&b| first.1.iter().map(move |&a| Variant::new([(first.0, a), (second.0, b)])))
        .collect()
}

pub fn elementwise_variants(kernel: &Kernel) -> Vec<Variant> {
    if kernel.size() < FEWEST_FOR_VECTORS {
        return pairs(("width", &[1]), ("turns", &[1]));
    }
    pairs(("width", &[VECTOR, 1]), ("turns", &[1, 2, 4]))
}

/// Whether a driver expands the line into hundreds of instructions, which are slow to compile many times over.
fn is_long_routine(line: &Line) -> bool {
    match line.instr {
        Instr::Unary(Unary::Sin | Unary::Cos | Unary::Tan) => true,
        Instr::Binary(Binary::Pow | Binary::Atan2 | Binary::FloorDiv | Binary::Mod | Binary::Threefry) => {
            true
        }
        Instr::Unary(op) => line.lane == Lane::F64 && !op.keeps_integers(),
        _ => false,
    }
}

pub fn row_variants(kernel: &Kernel) -> Vec<Variant> {
    let row_len = kernel.row_len();
    let rows_stay_aligned = row_len.is_multiple_of(VECTOR) || kernel.rows() == 1;
    let has_vectors = !kernel.runs_across_rows() && row_len >= FEWEST_FOR_VECTORS && rows_stay_aligned;
    let unrolls = if kernel.lines().len() > 32 || kernel.lines().iter().any(is_long_routine) {
        [1, 2, 4]
    } else {
        [8, 4, 1]
    };
    pairs(("width", if has_vectors { &[VECTOR, 1] } else { &[1] }), ("unroll", &unrolls))
}

pub fn elementwise(step: &Step, kernel: &Kernel, variant: &Variant) -> Generated {
    let (body, size, width, turns) =
        (Body::new(step, kernel), kernel.size(), variant.get("width"), variant.get("turns"));
    let items = size.div_ceil(width * turns);
    let single = if size % width == 0 { String::new() } else { body.elementwise(1) };
    let text = fill(
        template!("elementwise.cl"),
        &[
            ("arguments", &body.arguments(true)),
            ("Index", &body.index_type()),
            ("width", &width),
            ("size", &size),
            ("turns", &turns),
            ("items", &items),
            ("uniforms", &body.uniforms()),
            ("whole", &body.elementwise(width)),
            ("single", &single),
        ],
    );
    (text, Geometry::Items(items))
}

pub fn rows(step: &Step, kernel: &Kernel, variant: &Variant) -> Generated {
    let (body, rows, row_len) = (Body::new(step, kernel), kernel.rows(), kernel.row_len());
    let shared = row_len > LONGEST_UNSHARED_ROW;
    let across = !shared || kernel.runs_across_rows();
    let width = variant.get("width");
    let sweeper = Sweeper { body: &body, kernel, width, unroll: variant.get("unroll"), shared };

    let mut statements = body.uniforms();
    for pass in kernel.passes() {
        statements += &body.lines(pass.before.iter().copied(), 1);
        if pass.sweeps() {
            statements += &sweeper.sweep(&pass);
        }
    }
    let extra = if kernel.segment.is_some() { format!(" + segment * {rows}") } else { String::new() };
    for store in kernel.row_stores() {
        statements += &format!("if (live && lane == 0) {}", body.store(store, 1, &extra));
    }

    let reductions = kernel.lines().iter().filter(|line| shared && matches!(line.instr, Instr::Reduce(_)));
    let mut kinds: Vec<&str> = reductions.map(|line| lane_type(line.lane)).collect();
    kinds.sort_unstable();
    kinds.dedup();
    let scratch: String =
        kinds.iter().map(|kind| format!("__local {kind} scratch_{kind}[{MOST_ITEMS}];\n")).collect();
    let segment_len = kernel.segment.unwrap_or(row_len);
    let text = fill(
        template!("rows.cl"),
        &[
            ("arguments", &body.arguments(true)),
            ("Index", &body.index_type()),
            ("scratch", &scratch),
            ("shared", &shared),
            ("along", &usize::from(across)),
            ("rows", &rows),
            ("row_len", &row_len),
            ("segment_len", &segment_len),
            ("body", &statements),
        ],
    );
    match shared {
        true => {
            (text, Geometry::Rows { rows, len: segment_len / width, segments: kernel.segments(), across })
        }
        false => (text, Geometry::Items(rows)),
    }
}

struct Sweeper<'a> {
    body: &'a Body<'a>,
    kernel: &'a Kernel,
    width: usize,
    unroll: usize,
    shared: bool,
}

impl Sweeper<'_> {
    /// A reduction's C type, folding function and first value.
    fn folding(&self, reg: Reg) -> (&'static str, String, &'static str) {
        let line = &self.kernel.lines()[reg];
        let Instr::Reduce(op) = line.instr else { unreachable!("a pass lists reductions") };
        let (combine, identity) = reduction(op, line.lane);
        (lane_type(line.lane), combine, identity)
    }

    fn sweep(&self, pass: &Pass) -> String {
        let row_len = self.kernel.row_len();
        let (mut before, mut after) = (String::new(), String::new());
        for &reg in &pass.reductions {
            let (kind, combine, identity) = self.folding(reg);
            before += &format!("{kind} v{reg} = {identity};\n");
            if self.shared {
                after += &format!("JOIN_LANES(v{reg}, {combine}, scratch_{kind})\n");
            }
        }
        let single = if row_len.is_multiple_of(self.width) { String::new() } else { self.turn(pass, 1) };
        let sweep = fill(
            template!("sweep.cl"),
            &[
                ("Index", &self.body.index_type()),
                ("width", &self.width),
                ("row_len", &row_len),
                ("unroll", &self.unroll),
                ("whole", &self.turn(pass, self.width)),
                ("single", &single),
            ],
        );
        [before, sweep, after].concat()
    }

    fn turn(&self, pass: &Pass, width: usize) -> String {
        let mut text = self.body.lines(pass.elements.iter().copied(), width);
        text.extend(pass.stores.iter().map(|&store| self.body.store(&self.kernel.stores[store], width, "")));
        for &reg in &pass.reductions {
            let (combine, operand) = (self.folding(reg).1, self.kernel.lines()[reg].args[0]);
            let parts = (0..width).map(|part| self.body.name(operand, part));
            let folded =
                parts.reduce(|a, b| format!("{combine}({a}, {b})")).expect("the width is at least 1");
            text += &format!("v{reg} = {combine}(v{reg}, {folded});\n");
        }
        text
    }
}

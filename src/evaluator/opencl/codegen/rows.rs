//! Fused kernels with reductions.

use super::body::{Body, VECTOR};
use super::elementwise::FEWEST_FOR_VECTORS;
use super::kept::{self, Sweep};
use super::text::{fill, lane_type, reduction, template};
use super::{GROUP, Variant, Work};
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::{Geometry, MOST_ITEMS};
use crate::plan::{Inst, Kernel, Layout, Level, Opcode, Pass, Reg, Step};

/// Rows up to this long take one item each, and so no barriers.
const LONGEST_UNSHARED_ROW: usize = 16;
/// What an item may keep of its row, with room for its work in 128 registers.
const MOST_KEPT_BYTES: usize = 400;
const MOST_KEEPING_LANES: usize = 512;
/// Elements for each item that make the joining of a row's items cheap beside the loads.
const USUAL_KEPT: usize = 16;
const FULL_DEVICE: usize = 1 << 16;

/// Whether neighbouring items take neighbouring rows. That also suits many rows that all sweep the same data,
/// since a warp then shares each load.
fn is_across(kernel: &Kernel) -> bool {
    let loads = kernel.insts().iter().filter_map(Inst::layout);
    let mut swept = loads
        .chain(kernel.stores.iter().map(|store| &store.layout))
        .filter(|layout| kernel.level_of(layout) == Level::Element);
    let is_common = |layout: &Layout| kernel.axes(false).all(|axis| layout.strides[axis] == 0);
    kernel.is_column_reduction() || (kernel.rows() >= FULL_DEVICE / 16 && swept.all(is_common))
}

/// Few columns are bound by the latency of memory, not its rate. With a fixed count of turns, an item can have all
/// its loads in flight at once.
fn unrolled_columns(kernel: &Kernel, limits: &Limits) -> Option<Variant> {
    const MOST_TURNS: usize = 64;
    let (rows, row_len) = (kernel.rows(), kernel.row_len());
    // Eight floats are the least that memory delivers at once. With fewer rows, more items share each.
    let (slots, fewest_lanes) = if rows >= 2048 { (16, 32) } else { (8, 64) };
    let lanes = row_len.div_ceil(MOST_TURNS / 2).next_power_of_two().max(fewest_lanes);
    let lanes = lanes.min(MOST_ITEMS.min(limits.max_work_group_size) / slots);
    let fits = kernel.is_column_reduction()
        && kernel.segment.is_none()
        && (FULL_DEVICE / 128..FULL_DEVICE / 8).contains(&rows)
        && (128..=MOST_TURNS * lanes).contains(&row_len)
        && lanes.is_power_of_two();
    fits.then(|| Variant::new([("width", 1), ("lanes", lanes), ("slots", slots)]))
}

pub fn variants(step: &Step, kernel: &Kernel, limits: &Limits) -> Vec<Variant> {
    let (body, row_len) = (Body::new(step, kernel), kernel.row_len());
    let width = if row_len.is_multiple_of(body.best_width()) { body.best_width() } else { VECTOR };
    let (is_shared, skewed) = (row_len > LONGEST_UNSHARED_ROW, Body::new(step, kernel).skewed(width));
    let has_vectors =
        !is_across(kernel) && (is_shared || !skewed.is_skewed()) && skewed.favours_vectors(width);
    let unrolls = if body.is_long() { [1, 2, 4] } else { [8, 4, 1] };
    let widths = [width, 1];
    let widths = &widths[usize::from(!has_vectors || (skewed.is_skewed() && row_len < FEWEST_FOR_VECTORS))..];
    let streaming = Variant::pairs(("width", widths), ("unroll", &unrolls));

    let kept_bytes = kept::sweeps(kernel, &kernel.passes()).1;
    if let Some(columns) = unrolled_columns(kernel, limits).filter(|_| kept_bytes == 0 && !body.is_long()) {
        return std::iter::once(columns).chain(streaming).collect();
    }
    if kept_bytes == 0 || !is_shared || is_across(kernel) || kernel.segment.is_some() {
        return streaming;
    }
    let most_each = if body.is_long() { USUAL_KEPT / 2 } else { MOST_KEPT_BYTES / kept_bytes };
    let wanted =
        (row_len / USUAL_KEPT.min(most_each).max(1)).max((FULL_DEVICE / kernel.rows()).min(row_len / width));
    let most_lanes = MOST_KEEPING_LANES.min(limits.max_work_group_size);
    let usual = wanted.next_power_of_two().min(most_lanes);
    let keeping = [usual, usual / 2, usual * 2].into_iter().filter_map(|lanes| {
        // Each of a row's spare elements takes an item.
        let is_ragged = !row_len.is_multiple_of(width) || skewed.is_skewed();
        let width = if has_vectors && (!is_ragged || lanes >= 2 * width) { width } else { 1 };
        let fits = (1..=most_lanes.min(row_len)).contains(&lanes) && row_len.div_ceil(lanes) <= most_each;
        (fits && lanes.is_power_of_two()).then(|| Variant::new([("width", width), ("lanes", lanes)]))
    });
    keeping.chain(streaming).collect()
}

pub fn work(step: &Step, kernel: &Kernel, variant: &Variant, limits: &Limits) -> Work {
    let (rows, row_len, width) = (kernel.rows(), kernel.row_len(), variant.get("width"));
    let (body, passes, lanes) =
        (Body::new(step, kernel).skewed(width), kernel.passes(), variant.find("lanes"));
    let is_shared = row_len > LONGEST_UNSHARED_ROW;
    let is_ragged = body.is_skewed() || !row_len.is_multiple_of(width);
    let sweeper = Sweeper { body: &body, kernel, variant, is_shared, is_ragged };
    let sweeps = match lanes {
        Some(_) => kept::sweeps(kernel, &passes).0,
        None => passes.iter().map(Sweep::afresh).collect(),
    };

    let mut statements = body.uniforms();
    for (pass, sweep) in passes.iter().zip(&sweeps) {
        statements += &body.lines(pass.before.iter().copied(), 1);
        if pass.sweeps() {
            statements += &sweeper.sweep(pass, sweep);
        }
    }
    let extra = if kernel.segment.is_some() { format!(" + segment * {rows}") } else { String::new() };
    for store in kernel.row_stores() {
        statements += &format!("if (live && lane == 0) {}", body.store(store, 1, &extra));
    }

    let (segment_len, segments, across) =
        (kernel.segment.unwrap_or(row_len), kernel.segments(), is_across(kernel));
    let slots =
        variant.find("slots").or(lanes.map(|lanes| (GROUP.min(limits.max_work_group_size) / lanes).max(1)));
    let shared = Geometry::Rows { rows, len: segment_len.div_ceil(width), segments, across };
    let (geometry, [lane, lane_count, pitch, slot, slot_count]) = match lanes.zip(slots) {
        Some((lanes, slots)) => {
            let (divided, pitch) = if across { (slots, slots) } else { (lanes, 1) };
            let [inner, outer] = ["%", "/"].map(|op| format!("me.x {op} {divided}"));
            let (lane, slot) = if across { (outer, inner) } else { (inner, outer) };
            let places = [lane, lanes.to_string(), pitch.to_string(), slot, slots.to_string()];
            (Geometry::groups(rows.div_ceil(slots), slots * lanes), places)
        }
        None if !is_shared => (Geometry::Items(rows), ["0", "1", "1", "me.x", "me.width"].map(String::from)),
        None if across => (shared, ["me.y", "me.height", "me.width", "me.x", "me.width"].map(String::from)),
        None => (shared, ["me.x", "me.width", "1", "me.y", "me.height"].map(String::from)),
    };
    let text = fill(
        template!("rows.cl"),
        &[
            ("Index", &body.index_type()),
            ("lane", &lane),
            ("lanes", &lane_count),
            ("pitch", &pitch),
            ("slot", &slot),
            ("slots", &slot_count),
            ("is_full", &slots.is_some_and(|slots| rows.is_multiple_of(slots))),
            ("is_shared", &is_shared),
            ("has_fixed_lanes", &lanes.is_some()),
            ("is_ragged", &is_ragged),
            ("head", &body.head(width)),
            ("width", &width),
            ("rows", &rows),
            ("row_len", &row_len),
            ("segments", &segments),
            ("segment_len", &segment_len),
            ("body", &statements),
        ],
    );
    let reductions =
        kernel.insts().iter().filter(|line| is_shared && matches!(line.opcode, Opcode::Reduce(_)));
    let widest = reductions.map(|line| line.compute_type.dtype().width()).max().unwrap_or(0);
    Work { text, geometry, local_bytes: widest * MOST_ITEMS }
}

struct Sweeper<'a> {
    body: &'a Body<'a>,
    kernel: &'a Kernel,
    variant: &'a Variant,
    is_shared: bool,
    is_ragged: bool,
}

impl Sweeper<'_> {
    /// A reduction's C type, folding function and first value.
    fn folding(&self, reg: Reg) -> (&'static str, String, &'static str) {
        let line = &self.kernel.insts()[reg];
        let Opcode::Reduce(op) = line.opcode else { unreachable!("a pass lists reductions") };
        let (combine, identity) = reduction(op, line.compute_type);
        (lane_type(line.compute_type), combine, identity)
    }

    fn sweep(&self, pass: &Pass, sweep: &Sweep) -> String {
        let (row_len, width, lanes) =
            (self.kernel.row_len(), self.variant.get("width"), self.variant.find("lanes"));
        let turns = (row_len / width).div_ceil(lanes.unwrap_or(1));
        let fewest_vectors = (row_len - if self.body.is_skewed() { width - 1 } else { 0 }) / width;
        let (mut before, mut after) = (String::new(), String::new());
        for &reg in &sweep.kept {
            before += &format!(
                "{} kept{reg}[{}];\n",
                lane_type(self.kernel.insts()[reg].compute_type),
                turns * width + 1
            );
        }
        for &reg in &pass.reductions {
            let (kind, combine, identity) = self.folding(reg);
            before += &format!("{kind} v{reg} = {identity};\n");
            if self.is_shared {
                after += &format!("JOIN_LANES({kind}, v{reg}, {combine})\n");
            }
        }
        let sweep = fill(
            if lanes.is_some() { template!("sweep_kept.cl") } else { template!("sweep.cl") },
            &[
                ("Index", &self.body.index_type()),
                ("width", &width),
                ("unroll", &self.variant.find("unroll").unwrap_or(1)),
                ("turns", &turns),
                ("full_turns", &(fewest_vectors / lanes.unwrap_or(1))),
                ("whole", &self.turn(pass, sweep, width)),
                ("single", &if self.is_ragged { self.turn(pass, sweep, 1) } else { String::new() }),
            ],
        );
        [before, sweep, after].concat()
    }

    fn turn(&self, pass: &Pass, sweep: &Sweep, width: usize) -> String {
        let kept =
            |reg: Reg, part: usize| format!("kept{reg}[turn * {} + {part}]", self.variant.get("width"));
        let mut text: String =
            sweep.recalled.iter().map(|&reg| self.body.declare(reg, width, |part| kept(reg, part))).collect();
        text += &self.body.lines(sweep.computed.iter().copied(), width);
        for &reg in &sweep.kept {
            text.extend(
                (0..width).map(|part| format!("{} = {};\n", kept(reg, part), self.body.name(reg, part))),
            );
        }
        text.extend(pass.stores.iter().map(|&store| self.body.store(&self.kernel.stores[store], width, "")));
        for &reg in &pass.reductions {
            let (combine, operand) = (self.folding(reg).1, self.kernel.insts()[reg].args[0]);
            let parts = (0..width).map(|part| self.body.name(operand, part));
            let folded =
                parts.reduce(|a, b| format!("{combine}({a}, {b})")).expect("the width is at least 1");
            text += &format!("v{reg} = {combine}(v{reg}, {folded});\n");
        }
        text
    }
}

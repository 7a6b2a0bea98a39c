//! Writes a reduction's passes along a row, and all that lies between them.

use super::lanes::Lanes;
use super::register_cache::{PassValues, RegisterCache};
use crate::evaluator::opencl::codegen::emit::Emitter;
use crate::evaluator::opencl::codegen::extents::Extent;
use crate::evaluator::opencl::codegen::template::{Code, arguments, template};
use crate::plan::{Kernel, Level, Reg};

arguments! {
    struct PassBody {
        Index: &'static str,
        WIDTH: usize,
        vector_body: String,
        scalar_body: String,
    }
}

template! {
    struct LoopedPass in "reduce_looped.cl" with PassBody {
        UNROLL: usize,
    }
}

template! {
    struct UnrolledPass in "reduce_unrolled.cl" with PassBody {
        ITERS: usize,
        full_iters: usize,
    }
}

template! {
    struct GeneralPass in "reduce_general.cl" with PassBody {
        DIV: &'static str,
        lanes: Extent,
        VECTOR_UNROLL: usize,
        SCALAR_UNROLL: usize,
        CACHED_ITERS: usize,
        IS_FIRST: bool,
        cached_values: String,
        cached_results: String,
    }
}

/// How each pass goes along its row.
#[derive(Clone, Copy, Hash)]
pub enum Loops {
    Looped {
        unroll: usize,
    },
    /// A lane takes at most `iters` vectors, and at least `full_iters`.
    Unrolled {
        iters: usize,
        full_iters: usize,
    },
    /// A lane caches its first vectors, and loops over any others. `lanes` is a divisor for the macro `divide`.
    /// From `heads_start` on, local memory is for the second stage of reducing across lanes.
    General {
        cached_iters: usize,
        unroll: usize,
        lanes: Extent,
        divide: &'static str,
        heads_start: usize,
    },
}

impl Loops {
    /// For how many vectors a lane keeps values from pass to pass.
    fn cached_iters(self) -> usize {
        match self {
            Loops::Looped { .. } => 0,
            Loops::Unrolled { iters, .. } | Loops::General { cached_iters: iters, .. } => iters,
        }
    }
}

#[derive(Hash)]
pub struct Passes<'a> {
    pub emitter: Emitter<'a>,
    pub width: usize,
    /// Whether a row may have elements outside its vectors.
    pub has_scalars: bool,
    loops: Loops,
    are_lanes_cooperative: bool,
    passes: Vec<Pass>,
    /// The stores that are made once for each row.
    row_stores: Vec<usize>,
}

#[derive(Hash)]
struct Pass {
    before: Vec<Reg>,
    reductions: Vec<Reg>,
    stores: Vec<usize>,
    /// Its work for an element that the register cache holds, and for one that it does not.
    cached: PassValues,
    uncached: PassValues,
}

impl<'a> Passes<'a> {
    pub fn new(
        kernel: &Kernel,
        emitter: Emitter<'a>,
        width: usize,
        has_scalars: bool,
        loops: Loops,
        lanes: &Lanes,
    ) -> Passes<'a> {
        let passes = kernel.passes();
        let cache = (loops.cached_iters() > 0).then(|| RegisterCache::plan(kernel, &passes));
        let mut cached = cache.into_iter().flat_map(|cache| cache.passes);
        let passes = passes.into_iter().map(|pass| Pass {
            cached: cached.next().unwrap_or_default(),
            uncached: PassValues { computed: pass.elements, ..PassValues::default() },
            before: pass.before,
            reductions: pass.reductions,
            stores: pass.stores,
        });
        let is_row_store = |&store: &usize| kernel.level_of(&kernel.stores[store].layout) != Level::Element;
        Passes {
            emitter,
            width,
            has_scalars,
            loops,
            are_lanes_cooperative: lanes.are_cooperative(),
            passes: passes.collect(),
            row_stores: (0..kernel.stores.len()).filter(is_row_store).collect(),
        }
    }

    /// If rows may have segments, the results of those are stored `segment_stride` apart.
    pub fn code(&self, segment_stride: Option<Extent>) -> Code {
        let mut code = Code::default();
        code.push_str(&self.emitter.uniforms());
        for (number, pass) in self.passes.iter().enumerate() {
            code.push_str(&self.emitter.row_insts(pass.before.iter().copied()));
            if !pass.reductions.is_empty() || !pass.stores.is_empty() {
                self.write_pass(pass, number == 0, &mut code);
            }
        }
        for &store in &self.row_stores {
            let mut offset = self.emitter.store_offset(store, 0);
            offset.extend(segment_stride.map(|stride| format!(" + segment * {stride}")));
            code.push_str("if (is_active && lane == 0) ");
            code.push_str(&self.emitter.unless_failed(self.emitter.store_at(store, 0, &offset)));
        }
        code
    }

    fn write_pass(&self, pass: &Pass, is_first: bool, code: &mut Code) {
        // The one element more is for a scalar.
        let cache_len = self.loops.cached_iters() * self.width + 1;
        for &reg in &pass.cached.to_cache {
            code.push_str(&format!("{} cache{reg}[{cache_len}];\n", self.emitter.type_of(reg)));
        }
        for &reg in &pass.reductions {
            let (_, _, identity) = self.emitter.reduction(reg);
            code.push_str(&format!("{} v{reg} = {identity};\n", self.emitter.type_of(reg)));
        }
        code.push_code(&self.pass_loop(pass, is_first));
        for &reg in pass.reductions.iter().filter(|_| self.are_lanes_cooperative) {
            let (_, combine, _) = self.emitter.reduction(reg);
            let arguments = format!("{}, v{reg}, {combine}", self.emitter.type_of(reg));
            code.push_str(&match self.loops {
                Loops::General { heads_start, .. } => {
                    format!("ALL_REDUCE_ANY_LANES({arguments}, {heads_start})\n")
                }
                _ => format!("ALL_REDUCE_LANES({arguments})\n"),
            });
        }
    }

    fn pass_loop(&self, pass: &Pass, is_first: bool) -> Code {
        let body = |values: &PassValues| {
            let iteration = |width| self.values(values, width) + self.results(pass, width).as_str();
            PassBody {
                Index: self.emitter.index_type(),
                WIDTH: self.width,
                vector_body: iteration(self.width),
                scalar_body: if self.has_scalars { iteration(1) } else { String::new() },
            }
        };
        match self.loops {
            Loops::Looped { unroll } => LoopedPass { UNROLL: unroll }.fill(&body(&pass.uncached)),
            Loops::Unrolled { iters, full_iters } => {
                UnrolledPass { ITERS: iters, full_iters }.fill(&body(&pass.cached))
            }
            Loops::General { cached_iters, unroll, lanes, divide, .. } => {
                let template = GeneralPass {
                    DIV: divide,
                    lanes,
                    // Beside the cached vectors, more would take too many registers.
                    VECTOR_UNROLL: if cached_iters == 0 { unroll } else { 1 },
                    // Later passes find a short row in the device's own cache.
                    SCALAR_UNROLL: if is_first || cached_iters == 0 { unroll } else { 1 },
                    CACHED_ITERS: cached_iters,
                    IS_FIRST: is_first,
                    cached_values: self.values(&pass.cached, self.width),
                    cached_results: if cached_iters > 0 {
                        self.results(pass, self.width)
                    } else {
                        String::new()
                    },
                };
                template.fill(&body(&pass.uncached))
            }
        }
    }

    /// The values that a pass needs for `width` neighbouring elements.
    fn values(&self, values: &PassValues, width: usize) -> String {
        let emitter = &self.emitter;
        let cached = |reg: Reg, element: usize| format!("cache{reg}[iter * {} + {element}]", self.width);
        let mut text = String::new();
        for &reg in &values.from_cache {
            text += &emitter.define(reg, width, |element| cached(reg, element));
        }
        text += &emitter.insts(values.computed.iter().copied(), width);
        for &reg in &values.to_cache {
            for element in 0..width {
                text += &format!("{} = {};\n", cached(reg, element), emitter.variable(reg, element));
            }
        }
        text
    }

    /// Stores and reduces those values.
    fn results(&self, pass: &Pass, width: usize) -> String {
        let emitter = &self.emitter;
        let mut text: String = pass.stores.iter().map(|&store| emitter.store(store, width)).collect();
        for &reg in &pass.reductions {
            let (_, combine, _) = emitter.reduction(reg);
            text += &format!("v{reg} = {combine}(v{reg}, {});\n", emitter.folded_operand(reg, width));
        }
        text
    }
}

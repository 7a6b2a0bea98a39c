//! Writes one pass of a Fourier transform. Its radix is a constant even in a general kernel.

mod butterfly;

use super::entry::Signature;
use super::extents::{Extent, Extents, Flag, Form};
use super::function::{Blueprint, DeviceFunction};
use super::template::{Code, arguments, template};
use super::{buffer_dtype, c};
use crate::array::ComputeType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::{Geometry, MAX_GROUP_SIZE};
use crate::plan::{FftInput, FftPass, Samples, Step, even_factors};

/// The largest butterfly, but for primes.
const MAX_STAGE_RADIX: usize = 16;
/// Small groups reach their barriers at different times, which keeps memory busy.
const USUAL_GROUP_SIZE: usize = 128;
/// Local memory has one spare place for this many points, against bank conflicts.
const PADDING_PERIOD: usize = 16;

arguments! {
    struct Shared {
        arguments: String,
        T: &'static str,
        U: &'static str,
        LINES: usize,
        ITEMS: usize,
        reciprocal_done: String,
    }
}

template! {
    struct Pass in "fft.cl" with Shared {
        parameters: Signature,
        output: String,
        S: &'static str,
        DIV: &'static str,
        MOD: &'static str,
        RADIX: usize,
        PITCH: usize,
        PADS: bool,
        PERIOD: usize,
        IS_CHIRPED: usize,
        READS_CHIRP: usize,
        READS_PRODUCT: usize,
        READS_SIGNAL: usize,
        READS_REAL: bool,
        READS_HALF: bool,
        WRITES_SIGNAL: usize,
        WRITES_REAL: bool,
        DROPS_POINTS: bool,
        lines: Extent,
        inner: Extent,
        points: Extent,
        columns: Extent,
        done: Extent,
        len: Extent,
        input_len: Extent,
        output_len: Extent,
        chirp_period: Extent,
        reciprocal_len: String,
        scale: String,
        is_inverse: Flag,
        butterflies: Code,
        stages: Code,
    }
}

template! {
    struct Stage in "fft_stage.cl" with Shared {
        STAGE_RADIX: usize,
        BUTTERFLIES: usize,
        SPAN: usize,
        ROUNDS: usize,
        IS_FIRST: usize,
        IS_LAST: usize,
        IS_ACROSS_LINES: bool,
        HAS_TWIDDLES: usize,
        half_turns: String,
    }
}

#[derive(Hash)]
struct Fft {
    compute_type: ComputeType,
    shared: Shared,
    /// It lacks its butterflies and stages.
    pass: Pass,
    stages: Vec<Stage>,
}

impl Blueprint for Fft {
    fn code(&self) -> Code {
        let mut pass = self.pass.clone();
        for same in self.stages.chunk_by(|a, b| a.STAGE_RADIX == b.STAGE_RADIX) {
            pass.butterflies.push_code(&butterfly::function(same[0].STAGE_RADIX, self.compute_type));
        }
        self.stages.iter().for_each(|stage| pass.stages.push_code(&stage.fill(&self.shared)));
        pass.fill(&self.shared)
    }
}

/// How a group shares out its short transforms.
struct Tiling {
    /// Of each stage, the largest first.
    radices: Vec<usize>,
    lines: usize,
    /// For each line.
    items: usize,
    /// Between lines in local memory. It is odd, against bank conflicts.
    pitch: usize,
    pads: bool,
}

/// Whether neighbours in memory belong to different short transforms.
fn reads_across_lines(pass: &FftPass) -> bool {
    pass.lines.inner > 1 || pass.radix < pass.lines.len
}

impl Tiling {
    fn of(pass: &FftPass, point_bytes: usize, limits: &Limits) -> Tiling {
        let is_strided = reads_across_lines(pass);
        // One item for a whole contiguous line would leave its neighbours' accesses far apart.
        let max_radix = if is_strided || pass.radix > MAX_STAGE_RADIX { MAX_STAGE_RADIX } else { 8 };
        let radices = even_factors(pass.radix, max_radix);
        let pads = radices[0].is_multiple_of(2);
        let pitch = (pass.radix + if pads { pass.radix / PADDING_PERIOD } else { 0 }) | 1;

        // Items idle in a stage whose butterflies they do not divide.
        let slots = |items: &usize| -> usize {
            radices.iter().map(|radix| (pass.radix / radix).next_multiple_of(*items) * radix).sum()
        };
        let items = radices.iter().map(|radix| pass.radix / radix).min_by_key(slots).expect("it has a stage");

        let max_group_size = limits.max_work_group_size.min(MAX_GROUP_SIZE);
        let min_lines = if is_strided { FftPass::MIN_STRIDED_LINES } else { 1 };
        let fitting = limits.trusted_local_size() / (pitch * point_bytes);
        let lines = (USUAL_GROUP_SIZE / items).max(min_lines).min(fitting).min(max_group_size);
        let lines = 1 << lines.max(1).ilog2();
        let rounds = items.div_ceil(max_group_size / lines);
        Tiling { radices, lines, items: items.div_ceil(rounds), pitch, pads }
    }

    fn stages(&self, pass: &FftPass, compute_type: ComputeType) -> Vec<Stage> {
        let writes_across_lines = pass.lines.inner > 1 || pass.done > 1;
        let mut stages = Vec::new();
        let mut span = 1;
        for (position, &radix) in self.radices.iter().enumerate() {
            let is_last = position + 1 == self.radices.len();
            stages.push(Stage {
                STAGE_RADIX: radix,
                BUTTERFLIES: pass.radix / radix,
                SPAN: span,
                ROUNDS: (pass.radix / radix).div_ceil(self.items),
                IS_FIRST: (position == 0).into(),
                IS_LAST: is_last.into(),
                IS_ACROSS_LINES: if is_last { writes_across_lines } else { reads_across_lines(pass) },
                HAS_TWIDDLES: (span * pass.done > 1).into(),
                half_turns: c::float_literal(compute_type, 2.0 / (span * radix) as f64),
            });
            span *= radix;
        }
        stages
    }
}

pub fn generate(step: &Step, pass: &FftPass, limits: &Limits, form: Form) -> DeviceFunction<'static> {
    let dtype = buffer_dtype(step, 0);
    let compute_type = dtype.compute_type();
    let point_bytes = 2 * dtype.width();
    let tiling = Tiling::of(pass, point_bytes, limits);
    let points = pass.lines.len;
    let has_chirp = pass.len != points && (pass.input != FftInput::PreviousPass || pass.output.is_some());
    let largest =
        if has_chirp { pass.lines.size().max(points.saturating_mul(points)) } else { pass.lines.size() };
    let is_wide = largest >= 1 << 30;

    let mut extents = Extents::new(form, is_wide);
    let [divide, remainder] = extents.division();
    let signature = Signature::of(step, form);
    let shared = Shared {
        arguments: signature.argument_list(),
        T: c::value_type(compute_type),
        U: if is_wide { "ulong" } else { "uint" },
        LINES: tiling.lines,
        ITEMS: tiling.items,
        reciprocal_done: extents.float("reciprocal_done", compute_type, (pass.done as f64).recip()),
    };
    let template = Pass {
        parameters: signature,
        output: format!("b{}", step.reads),
        S: c::signed_type(is_wide),
        DIV: divide,
        MOD: remainder,
        RADIX: pass.radix,
        PITCH: tiling.pitch,
        PADS: tiling.pads,
        PERIOD: PADDING_PERIOD,
        IS_CHIRPED: has_chirp.into(),
        READS_CHIRP: (pass.input == FftInput::Chirp).into(),
        READS_PRODUCT: (pass.input == FftInput::Product).into(),
        READS_SIGNAL: matches!(pass.input, FftInput::Signal(_)).into(),
        READS_REAL: pass.input == FftInput::Signal(Samples::Real),
        READS_HALF: pass.input == FftInput::Signal(Samples::HalfSpectrum),
        WRITES_SIGNAL: pass.output.is_some().into(),
        WRITES_REAL: pass.output == Some(Samples::Real),
        DROPS_POINTS: pass.output_line()[0] < points,
        lines: extents.count("lines", pass.short_lines()),
        inner: extents.divisor("inner", pass.lines.inner),
        points: extents.count("points", points),
        columns: extents.divisor("columns", points / pass.radix),
        done: extents.divisor("done", pass.done),
        len: extents.count("len", pass.len),
        input_len: extents.count("input_len", pass.input_line()[0]),
        output_len: extents.count("output_len", pass.output_line()[0]),
        chirp_period: extents.divisor("chirp_period", 2 * pass.len),
        reciprocal_len: extents.float("reciprocal_len", compute_type, (pass.len as f64).recip()),
        scale: extents.float("scale", compute_type, f64::from_bits(pass.scale_bits)),
        is_inverse: extents.flag("is_inverse", pass.is_inverse),
        butterflies: Code::default(),
        stages: Code::default(),
    };

    let stages = tiling.stages(pass, compute_type);
    let local_bytes = if stages.len() > 1 { tiling.lines * tiling.pitch * point_bytes } else { 0 };
    let geometry = Geometry::groups(pass.short_lines().div_ceil(tiling.lines), tiling.lines * tiling.items);
    DeviceFunction::new(Fft { compute_type, shared, pass: template, stages }, extents, geometry, local_bytes)
}

//! Writes a bundle of independent steps as one kernel, in which each has its own range of work-groups.
//!
//! The field calls this horizontal fusion. Each member is the device function that it would be alone. A sequence is
//! written in the same way, and its members also wait for the stage before theirs (`kernels/sequence.cl`).

use std::hash::{Hash, Hasher};

use super::entry::{self, Signature};
use super::extents::{Extent, Extents, Field, Form};
use super::function::{Blueprint, DeviceFunction};
use super::reduce::matvec::{self, Tiling};
use super::template::{Code, template};
use super::{Argument, GROUP_SIZE, Machine, Request, Variant};
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{BufferId, Step, Task};
use crate::tuner::Lws;

template! {
    struct Dispatch in "bundle.cl" {
        parameters: Signature,
        dispatch: Code,
    }
}

#[derive(Hash)]
struct Bundle<'a> {
    signature: Signature,
    /// No two are alike.
    functions: Vec<Keyed<'a>>,
    /// A bundle has one.
    stages: Vec<Vec<Call>>,
}

struct Keyed<'a>(u128, DeviceFunction<'a>);

impl Hash for Keyed<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// A member's call of its function.
#[derive(Hash)]
struct Call {
    function: usize,
    arguments: Vec<Argument>,
    extents: Option<Field>,
    /// The bundle's groups up to this one are the member's or an earlier one's.
    end: Extent,
    /// The width of the member's range in groups, unless it is known to have no depth.
    groups_x: Option<Extent>,
    local_size: Lws,
    /// Its function waits for the earlier stage itself, once it has asked for its matrices or its keys.
    waits_itself: bool,
}

impl Blueprint for Bundle<'_> {
    fn preamble(&self) -> Code {
        let mut code = Code::default();
        for (number, Keyed(_, function)) in self.functions.iter().enumerate() {
            code.push_code(&function.code().with_name_suffix(&format!("_{number}")));
            code.push_str("\n");
        }
        code
    }

    fn code(&self) -> Code {
        let mut dispatch = Code::default();
        let mut begin = Extent::Constant(0);
        let mut groups_before = String::new();
        for (stage, calls) in self.stages.iter().enumerate() {
            let groups = format!("{} - {begin}", calls.last().expect("a stage has members").end);
            let after = match self.stages.len() {
                1 => None,
                count if stage + 1 < count => Some(format!("end_stage(fault, {stage});")),
                _ => Some(format!("end_sequence(fault, {stage}, {groups});")),
            };
            for call in calls {
                let keyword = if begin == Extent::Constant(0) { "if" } else { "else if" };
                dispatch.push_str(&format!("{keyword} (item.group_x < {}) ", call.end));
                let mut item = call.item(begin);
                let waiting = |item: &str| format!("in_stage({item}, fault, {stage}, {groups_before})");
                dispatch.push_str(if after.is_some() { "{\n    " } else { "" });
                if stage > 0 && call.waits_itself {
                    item = waiting(&item);
                } else if stage > 0 {
                    dispatch.push_str(&format!("await_earlier_stage({});\n    ", waiting("item")));
                    item = format!("after_writers({item})");
                }
                dispatch.push_name();
                dispatch.push_str(&format!(
                    "_{}_work({}, {item}, smem);\n",
                    call.function,
                    call.argument_list()
                ));
                dispatch
                    .push_str(&after.as_ref().map_or(String::new(), |after| format!("    {after}\n}}\n")));
                begin = call.end;
            }
            groups_before = groups;
        }
        Dispatch { parameters: self.signature.clone(), dispatch }.fill()
    }
}

impl Call {
    fn argument_list(&self) -> String {
        let mut list = entry::name_list(self.arguments.iter().copied());
        list.extend(self.extents.map(|field| format!(", {field}")));
        list
    }

    /// The work-item as the member sees it, whose groups start at `begin`.
    fn item(&self, begin: Extent) -> String {
        let [size_x, size_y, _] = self.local_size;
        let groups_x = self.groups_x.map_or("UINT_MAX".into(), |groups| groups.to_string());
        format!("member_item(item, {begin}, {groups_x}, {size_x}, {size_y})")
    }
}

pub fn generate<'a>(step: &'a Step, limits: &Limits, form: Form) -> DeviceFunction<'a> {
    let mut bundle =
        Bundle { signature: Signature::of(step, form), functions: Vec::new(), stages: Vec::new() };
    let mut extents = Extents::new(form, false);
    let mut local_bytes = 0;
    let mut groups = 0;
    let is_sequence = step.stages().len() > 1;
    for stage in step.stages() {
        let mut calls = Vec::new();
        for member in stage.leaves() {
            let (variant, lws) = member_config(member, limits);
            let variant = if is_sequence { with_most_rows(variant, member, limits) } else { variant };
            let function = match form {
                Form::Specialised => super::specialised_function(member, &variant, limits),
                Form::General => {
                    super::general_function(Request { step: member, variant: &variant, lws, limits }, 0)
                        .expect("a bundle has no user's kernel")
                }
            };
            local_bytes = local_bytes.max(function.local_bytes);
            let local_size = function.geometry.fixed_local_size().unwrap_or(lws);
            let ([global_x, _, groups_z], _) = function.geometry.range(local_size);
            let groups_x = global_x / local_size[0];
            groups += groups_x * groups_z;

            let key = function.key();
            let known = bundle.functions.iter().position(|Keyed(own, _)| *own == key);
            let number = known.unwrap_or(bundle.functions.len());
            let may_have_depth = matches!(&*member.task, Task::Fused(kernel) if kernel.reduces());
            calls.push(Call {
                function: number,
                arguments: arguments(step, member),
                extents: extents.is_general().then(|| extents.member(number, &function.extents)),
                end: extents.count("end", groups),
                groups_x: (may_have_depth || !extents.is_general())
                    .then(|| extents.count("groups_x", groups_x)),
                local_size,
                waits_itself: is_sequence && can_start_early(member, &variant, step),
            });
            if known.is_none() {
                bundle.functions.push(Keyed(key, function));
            }
        }
        bundle.stages.push(calls);
    }
    DeviceFunction::new(bundle, extents, Geometry::groups(groups, GROUP_SIZE), local_bytes)
}

/// A sequence has the registers of its greediest member, so few groups fit a compute unit, and each should load much.
/// Quantised rows are bound by arithmetic instead, and need all their groups.
fn with_most_rows(variant: Variant, member: &Step, limits: &Limits) -> Variant {
    let (Variant::MatVec(usual @ Tiling { words: None, .. }), Task::Fused(kernel)) =
        (&variant, &*member.task)
    else {
        return variant;
    };
    let tilings =
        matvec::tilings(member, kernel, limits).into_iter().filter(|tiling| tiling.adds_like(usual));
    Variant::MatVec(tilings.max_by_key(|tiling| tiling.rows).expect("the usual one is among them"))
}

/// Whether it has work to do before it waits, on buffers that the sequence does not write.
fn can_start_early(member: &Step, variant: &Variant, sequence: &Step) -> bool {
    let is_unchanged =
        |buffer: BufferId| sequence.buffers[..sequence.reads].contains(&member.buffers[buffer]);
    match (variant, &*member.task) {
        (Variant::MatVec(_), Task::Fused(kernel)) => matvec::early_reads(kernel).all(is_unchanged),
        (Variant::Attention(tiling), Task::Attention(attention)) if tiling.starts_early() => {
            let ranges = attention.visible_ranges.iter();
            let mut bounds = ranges.flat_map(|ranges| [&ranges.starts, &ranges.ends, &ranges.counts]);
            bounds.all(|rows| is_unchanged(rows.buffer))
        }
        _ => false,
    }
}

/// A member's first variant that can run in groups of the bundle's size, and the shape of those. Launched alone
/// with these, it gives the bits that it gives in the bundle.
pub fn member_config(member: &Step, limits: &Limits) -> (Variant, Lws) {
    for variant in super::variants(member, Machine { limits, has_tensor_cores: &|_| false }) {
        let geometry = super::geometry(member, &variant, limits);
        let [x, y, _] = geometry.space(GROUP_SIZE, &[GROUP_SIZE; 2]).first_guess();
        let [x, y] = match geometry {
            Geometry::Items(_) => [GROUP_SIZE, 1],
            Geometry::Rows { lanes_along_y: true, .. } => [GROUP_SIZE / y, y],
            Geometry::Rows { lanes_along_y: false, .. } => [x, GROUP_SIZE / x],
            Geometry::Explicit { .. } => [x, y],
        };
        if x * y == GROUP_SIZE {
            return (variant, [x, y, 1]);
        }
    }
    unreachable!("a device that gets bundles fits some variant of each member")
}

/// A member's arguments, by the positions that they have in the bundle.
fn arguments(bundle: &Step, member: &Step) -> Vec<Argument> {
    let in_bundle = |argument| match argument {
        Argument::Buffer(position) => {
            Argument::Buffer(position_in(&bundle.buffers, &member.buffers[position]))
        }
        Argument::Param { position, bytes } => {
            Argument::Param { position: position_in(&bundle.params, &member.params[position]), bytes }
        }
        other => other,
    };
    Signature::of(member, Form::Specialised).arguments().map(in_bundle).collect()
}

pub fn position_in<T: PartialEq>(list: &[T], wanted: &T) -> usize {
    list.iter().position(|item| item == wanted).expect("a bundle has all its members' arguments")
}

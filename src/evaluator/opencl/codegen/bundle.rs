//! Writes a bundle of independent steps as one kernel, in which each has its own range of work-groups.
//!
//! The field calls this horizontal fusion. Each member is the device function that it would be alone.

use super::entry::{self, Signature};
use super::template::{Code, template};
use super::{Argument, DeviceFunction, GROUP_SIZE, Machine};
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::Step;
use crate::tuner::Lws;

template! {
    struct Bundle in "bundle.cl" {
        functions: Code,
        parameters: String,
        dispatch: Code,
    }
}

pub fn generate(bundle: &Step, members: &[Step], limits: &Limits) -> DeviceFunction {
    let mut distinct_functions: Vec<Code> = Vec::new();
    let mut dispatch = Code::default();
    let mut local_bytes = 0;
    let mut groups = 0;
    for (position, member) in members.iter().enumerate() {
        let (function, local_size) = fitting_function(member, limits);
        local_bytes = local_bytes.max(function.local_bytes);
        let number = distinct_functions.iter().position(|code| *code == function.code).unwrap_or_else(|| {
            distinct_functions.push(function.code);
            distinct_functions.len() - 1
        });

        let [size_x, size_y, _] = local_size;
        let ([global_x, _, groups_z], _) = function.geometry.range(local_size);
        let groups_x = global_x / size_x;
        let item = format!("member_item(item, {groups}, {groups_x}, {size_x}, {size_y})");
        let keyword = if position == 0 { "if" } else { "else if" };
        groups += groups_x * groups_z;
        dispatch.push_str(&format!("{keyword} (item.group_x < {groups}) "));
        dispatch.push_name();
        dispatch.push_str(&format!("_{number}_work({}, {item}, smem);\n", argument_list(bundle, member)));
    }

    let mut functions = Code::default();
    for (number, code) in distinct_functions.into_iter().enumerate() {
        functions.push_code(&code.with_name_suffix(&format!("_{number}")));
        functions.push_str("\n");
    }
    let code = Bundle { functions, parameters: entry::parameter_list(bundle), dispatch }.fill();
    DeviceFunction { code, geometry: Geometry::groups(groups, GROUP_SIZE), local_bytes }
}

/// The member in its first variant that can run in groups of the bundle's size, with the shape of those.
fn fitting_function(member: &Step, limits: &Limits) -> (DeviceFunction, Lws) {
    for variant in super::variants(member, Machine { limits, has_tensor_cores: &|_| false }) {
        let function = super::device_function(member, &variant, limits);
        let [x, y, _] = function.geometry.space(GROUP_SIZE, &[GROUP_SIZE; 2]).first_guess();
        let [x, y] = match function.geometry {
            Geometry::Items(_) => [GROUP_SIZE, 1],
            Geometry::Rows { lanes_along_y: true, .. } => [GROUP_SIZE / y, y],
            Geometry::Rows { lanes_along_y: false, .. } => [x, GROUP_SIZE / x],
            Geometry::Explicit { .. } => [x, y],
        };
        if x * y == GROUP_SIZE {
            return (function, [x, y, 1]);
        }
    }
    unreachable!("a device that gets bundles fits some variant of each member")
}

/// A member's arguments, by the names that the bundle has for them.
fn argument_list(bundle: &Step, member: &Step) -> String {
    let in_bundle = |argument| match argument {
        Argument::Buffer(position) => {
            Argument::Buffer(position_in(&bundle.buffers, &member.buffers[position]))
        }
        Argument::Param { position, bytes } => {
            Argument::Param { position: position_in(&bundle.params, &member.params[position]), bytes }
        }
        Argument::FaultRecord => Argument::FaultRecord,
    };
    entry::name_list(Signature::of(member).arguments().map(in_bundle))
}

pub fn position_in<T: PartialEq>(list: &[T], wanted: &T) -> usize {
    list.iter().position(|item| item == wanted).expect("a bundle has all its members' arguments")
}

//! Several steps as one kernel, in which each has its own range of groups.

use super::{Argument, GROUP, Machine, Work, frame};
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::Step;

/// A member's likeliest work that runs in groups of the common size, with the shape of those.
fn fitted(member: &Step, limits: &Limits) -> (Work, [usize; 3]) {
    let fit = |variant| {
        let work = super::work(member, &variant, limits);
        let [x, y, _] = work.geometry.space(GROUP, &[GROUP; 2]).first_guess();
        let shape = match work.geometry {
            Geometry::Items(_) => [GROUP, 1, 1],
            Geometry::Rows { across: true, .. } => [GROUP / y, y, 1],
            Geometry::Rows { across: false, .. } => [x, GROUP / x, 1],
            Geometry::Given { .. } => [x, y, 1],
        };
        (shape[0] * shape[1] == GROUP).then_some((work, shape))
    };
    let variants = super::variants(member, Machine { limits, has_tensor_cores: &|_| false });
    variants.into_iter().find_map(fit).expect("a device that shares launches fits some variant of each")
}

fn place_in<T: PartialEq>(list: &[T], item: &T) -> usize {
    list.iter().position(|own| own == item).expect("a bundle has all its members' arguments")
}

pub fn work(step: &Step, members: &[Step], limits: &Limits) -> Work {
    let (mut functions, mut branches, mut local_bytes, mut first) = (Vec::new(), Vec::new(), 0, 0);
    for member in members {
        let (work, shape @ [x, y, _]) = fitted(member, limits);
        let ([width, _, layers], _) = work.geometry.range(shape);
        let function = frame::function(member, &work);
        let number = functions.iter().position(|equal| *equal == function).unwrap_or(functions.len());
        functions.extend((number == functions.len()).then_some(function));

        let name = |(argument, _, own_name)| match argument {
            Argument::Buffer(position) => format!("b{}", place_in(&step.buffers, &member.buffers[position])),
            Argument::Param { position, .. } => {
                format!("p{}", place_in(&step.params, &member.params[position]))
            }
            Argument::FaultRecord => own_name,
        };
        let (names, groups) = (frame::arguments(member).map(name).collect::<Vec<_>>().join(", "), width / x);
        let end = first + groups * layers;
        branches.push(format!(
            "if (me.group < {end}) $kernel_{number}_work({names}, member_item(me, {first}, {groups}, {x}, {y}), memory);"
        ));
        (first, local_bytes) = (end, work.local_bytes.max(local_bytes));
    }
    let named =
        |(number, text): (usize, &String)| text.replace("$kernel", &format!("$kernel_{number}")) + "\n";
    let functions: String = functions.iter().enumerate().map(named).collect();
    let text = format!("{functions}$work {{\n    {}\n}}\n", branches.join("\n    else "));
    Work { text, geometry: Geometry::groups(first, GROUP), local_bytes }
}

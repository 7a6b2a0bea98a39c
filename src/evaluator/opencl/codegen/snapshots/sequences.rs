//! Checks which steps become sequences on an H100, and pins how their stages wait for each other.

use super::formulas::{float_input, variable};
use super::{Device, Variant, assert_snapshot};
use crate::error::Result;
use crate::evaluator::opencl::codegen::generate;
use crate::graph::{Graph, Tensor, Unary};
use crate::plan::Plan;

/// A vector that passes through layers of this width, one after another.
fn layers(count: usize, width: usize) -> Result<Tensor> {
    let graph = &Graph::scratch();
    let layer = |x: Tensor, _| float_input(graph, &[width, width]).matmul(&x)?.unary(Unary::Tanh);
    (0..count).try_fold(variable(graph, &[width, 1])?, layer)
}

fn stages(plan: &Plan) -> Vec<usize> {
    plan.steps.iter().map(|step| step.stages().len()).collect()
}

#[test]
fn only_small_products_that_repeat_are_joined() -> Result<()> {
    assert_eq!(stages(&Device::Hopper.plan(&layers(18, 512)?)), [8, 8, 2]);
    assert_eq!(stages(&Device::Hopper.plan(&layers(1, 512)?)), [1]);
    assert_eq!(stages(&Device::Hopper.plan(&layers(18, 4096)?)), [1; 18]);
    assert_eq!(stages(&Device::Gpu.plan(&layers(18, 512)?)), [1; 18]);
    Ok(())
}

#[test]
fn each_stage_waits_for_all_groups_of_the_one_before() -> Result<()> {
    let plan = Device::Hopper.plan(&layers(16, 512)?);
    let source = generate(&plan.steps[0], &Variant::Only, &Device::Hopper.limits());
    assert_snapshot("sequence.hopper".into(), &source.text.replace(&source.name, "sequence"));
    Ok(())
}

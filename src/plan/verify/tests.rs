//! Each test takes a valid step, breaks it in several ways, and expects the matching fault.

use super::region::Region;
use crate::array::{ComputeType, DType, DeviceId};
use crate::graph::Reduction;
use crate::plan::draft::{Draft, WriteMode};
use crate::plan::schedule::{schedule, step_of};
use crate::plan::testing::{float_buffers, load, plus_one, sum};
use crate::plan::*;

/// A slice of 4 that starts anywhere in an axis of 8, and a number that the user gives.
const PARAMS: [Param; 2] = [Param::Begin { input: 0, extent: 8, reach: 3, node: 0 }, Param::Input(0)];

#[track_caller]
fn rejects(valid: &Step, fault: &str, damage: impl FnOnce(&mut Step)) {
    assert_eq!(valid.verify(&PARAMS), Ok(()));
    let mut broken = valid.clone();
    damage(&mut broken);
    let found = broken.verify(&PARAMS).expect_err("the step is broken");
    assert!(found.contains(fault), "{found}");
}

fn kernel(step: &mut Step) -> &mut Kernel {
    step.task_mut().kernel_mut().unwrap()
}

fn first_load(step: &mut Step) -> &mut Layout {
    kernel(step).code.0[0].layout_mut().unwrap()
}

fn matmul(step: &mut Step) -> &mut Matmul {
    let Task::Matmul(matmul, _) = step.task_mut() else { panic!("it is no matmul") };
    matmul
}

/// A step without a kernel, whose last buffer is its output.
fn task_step(task: Task, buffers: &[(DType, usize)]) -> Step {
    let specs: Vec<BufferSpec> = buffers.iter().map(|&(dtype, len)| BufferSpec { dtype, len }).collect();
    step_of(
        Draft { buffers: (0..specs.len()).collect(), ..Draft::exclusive(DeviceId::HOST, task, 0) },
        &specs,
    )
}

#[test]
fn loads_and_stores_stay_within_their_buffers() {
    let step = step_of(plus_one(&[3, 4], 0, 1), &float_buffers(&[12, 12]));
    rejects(&step, "1..=12 leave b0", |step| first_load(step).offset = 1);
    rejects(&step, "-3..=8 leave b0", |step| first_load(step).strides[1] = -1);
    rejects(&step, "leave b1", |step| step.buffers[1].1.len = 11);
    rejects(&step, "kernel's rank", |step| first_load(step).strides.push(0));
}

#[test]
fn a_dynamic_offset_is_checked_over_its_whole_range() {
    let mut step = step_of(plus_one(&[4], 0, 1), &float_buffers(&[8, 4]));
    step.params.push(0);
    first_load(&mut step).dynamic_offsets.push((0, 1));
    rejects(&step, "0..=7 leave b0", |step| step.buffers[0].1.len = 7);
    rejects(&step, "nothing bounds", |step| step.params[0] = 1);
    rejects(&step, "no p0", |step| step.params.clear());
}

#[test]
fn a_step_writes_only_its_outputs_and_each_element_once() {
    let step = step_of(plus_one(&[3, 4], 0, 1), &float_buffers(&[12, 12]));
    rejects(&step, "is no output", |step| kernel(step).stores[0].buffer = 0);
    rejects(&step, "another of the step's buffers", |step| step.buffers[1].0 = 0);
    rejects(&step, "two points", |step| kernel(step).stores[0].layout.strides[0] = 3);
    rejects(&step, "two points", |step| kernel(step).stores[0].layout.strides[1] = 0);
    rejects(&step, "two stores", |step| kernel(step).stores.extend_from_within(..));
    rejects(&step, "needs the buffers", |step| {
        step.can_donate = true;
        step.buffers[0].1.len = 13;
    });
}

#[test]
fn instructions_read_earlier_registers_of_the_right_type() {
    let step = step_of(plus_one(&[4], 0, 1), &float_buffers(&[4, 4]));
    rejects(&step, "not set yet", |step| kernel(step).code.0[2].args[0] = 2);
    rejects(&step, "v2 has the wrong type", |step| kernel(step).code.0[1].compute_type = ComputeType::I32);
    rejects(&step, "v1 has the wrong type", |step| kernel(step).code.0[1].opcode = Opcode::Accumulator);
    rejects(&step, "v0 has the wrong type", |step| step.buffers[0].1.dtype = DType::F64);
    rejects(&step, "cannot hold", |step| step.buffers[1].1.dtype = DType::I32);
}

#[test]
fn a_reduction_stores_once_for_each_segment_of_each_row() {
    let mut step = step_of(sum(&load(&[3, 100], 0), 1, 1), &float_buffers(&[300, 6]));
    kernel(&mut step).segment = Some(64);
    rejects(&step, "leave b1", |step| kernel(step).segment = Some(32));
    rejects(&step, "a whole row", |step| kernel(step).stores[0].value = 0);
}

#[test]
fn a_matmul_fits_its_operands_and_its_epilogue() {
    let step = Step::plain_matmul(DeviceId::HOST, DType::F16, [3, 128, 5]);
    rejects(&step, "leave b1", |step| step.buffers[1].1.len -= 1);
    rejects(&step, "not summed in float32", |step| step.buffers[0].1.dtype = DType::F64);
    rejects(&step, "the matmul's shape", |step| matmul(step).k = 64);
    rejects(&step, "one point for each", |step| matmul(step).split_k = 64);
    rejects(&step, "end of a slice", |step| matmul(step).split_k = 100);
}

#[test]
fn bounds_keep_a_padded_convolution_within_its_image() {
    // 6 windows of 3 taps over 6 pixels of 2 channels, with a pixel of padding at each end.
    let mut step = Step::plain_matmul(DeviceId::HOST, DType::F32, [6, 6, 4]);
    step.buffers[0].1.len = 12;
    let map = |window, tap, channel| IndexMap {
        batch: StridedAxes::new([]),
        outer: StridedAxes::new([(6, window)]),
        inner: StridedAxes::new([(3, tap), (2, channel)]),
    };
    let images = &mut matmul(&mut step).operands[0];
    images.start.offset = -2;
    images.address = map(2, 2, 1);
    images.bounds.push(Bound { offset: -1, index: map(1, 1, 0), limit: 6 });
    rejects(&step, "-2..=13 leave b0", |step| matmul(step).operands[0].bounds.clear());
    rejects(&step, "0..=13 leave b0", |step| matmul(step).operands[0].bounds[0].limit = 7);
    rejects(&step, "-2..=9 leave b0", |step| matmul(step).operands[0].bounds[0].offset = 0);
}

#[test]
fn the_tasks_along_lines_get_buffers_of_the_right_sizes() {
    use DType::{F16, F32, I32, I64};
    let lines = AxisView { outer: 2, len: 100, inner: 1 };
    let scatter = |pass| Task::Scatter(Scatter { target: lines, count: 10, per_element: false, pass });
    let sort = Sort { lines: 2, len: 100, keys: Keys::Of(F32), is_descending: false, gives_keys: false };
    let top_k = TopK { lines: 2, len: 100, segments: 2, count: 3 };
    let sorted = [(I32, 10), (F32, 20), (I64, 10), (F32, 4), (F32, 200)];
    let scan = Task::Scan { op: Reduction::Sum, lines, segment: 64 };
    let steps = [
        task_step(scan, &[(F32, 200), (F32, 4), (F32, 200)]),
        task_step(Task::Sort(sort), &[(F32, 200), (I64, 200)]),
        task_step(Task::TopK(top_k), &[(F32, 200), (I64, 12)]),
        task_step(Task::Sort(Sort { gives_keys: true, ..sort }), &[(F32, 200), (F32, 200)]),
        task_step(scatter(ScatterPass::InOrder { chunk_len: 5 }), &[(I64, 10), (F32, 20), (F32, 400)]),
        task_step(scatter(ScatterPass::ChunkSums { chunk_len: 4 }), &sorted[..4]),
        task_step(scatter(ScatterPass::Sorted { chunk_len: 4 }), &sorted),
        task_step(scatter(ScatterPass::Atomic), &[(I32, 10), (F32, 20), (I64, 1800)]),
        task_step(scatter(ScatterPass::Round), &[(I64, 1800), (F32, 200)]),
        task_step(Task::SumOverRanks(String::new()), &[(F32, 5), (F32, 5)]),
    ];
    for step in &steps {
        for buffer in 0..step.buffers.len() {
            rejects(step, "needs the buffers", |step| step.buffers[buffer].1.len -= 1);
            rejects(step, "needs the buffers", |step| step.buffers[buffer].1.dtype = F16);
        }
    }
    rejects(&steps[2], "has no 51 positions", |step| {
        *step.task_mut() = Task::TopK(TopK { count: 51, ..top_k })
    });
}

#[test]
fn the_members_of_a_bundle_are_independent() {
    // Two writers of a matrix of 3 by 4, each of two columns.
    let columns = |input, first| {
        let mut draft = Draft { write_mode: WriteMode::Disjoint, ..plus_one(&[3, 2], input, 2) };
        draft.task.kernel_mut().unwrap().stores[0].layout = Layout::contiguous(&[3, 4]).shifted(first);
        draft
    };
    let step =
        schedule(vec![vec![columns(0, 0), columns(1, 2)]], &float_buffers(&[6, 6, 12]), &[2]).remove(0);
    fn member(step: &mut Step) -> &mut Step {
        let Task::Bundle(members) = step.task_mut() else { panic!("it is no bundle") };
        &mut members[1]
    }
    rejects(&step, "two stores", |step| kernel(member(step)).stores[0].layout.offset = 1);
    rejects(&step, "leave b0", |step| first_load(member(step)).offset = 1);
    rejects(&step, "lacks an argument", |step| step.buffers[1].0 = 3);
}

#[test]
fn a_plan_reads_only_live_buffers_and_never_changes_a_value() {
    let fault = |drafts: Vec<Draft>, results: &[BufferId]| {
        let buffers = float_buffers(&[4; 3]);
        let steps = schedule(drafts.into_iter().map(|draft| vec![draft]).collect(), &buffers, results);
        let outputs = vec![Some((2, [4][..].into()))];
        Plan { buffers, steps, outputs, ..Plan::default() }.verify(1).err().unwrap_or_default()
    };
    let copy = |input, output| plus_one(&[4], input, output);
    assert_eq!(fault(vec![copy(0, 1), copy(1, 2)], &[2]), "");
    assert!(fault(vec![copy(1, 2)], &[2]).contains("buffer 1 is read while"));
    assert!(fault(vec![copy(0, 2)], &[]).contains("buffer 2 is read while"));
    assert!(fault(vec![copy(0, 2), copy(2, 0)], &[2]).contains("buffer 0 is written once"));
}

#[test]
fn regions_overlap_exactly_when_they_share_an_address() {
    let mut regions = Vec::new();
    for first in 0..6 {
        for [outer, inner] in [[6, 1], [6, 2], [-5, 1], [4, -3], [7, 0]] {
            let addresses: Vec<isize> =
                (0..6).map(|point| first + point / 2 * outer + point % 2 * inner).collect();
            regions.push((Region::point(first as i128).along([(3, outer), (2, inner)]), addresses));
        }
    }
    for (region, addresses) in &regions {
        for (other, other_addresses) in &regions {
            let share = addresses.iter().any(|address| other_addresses.contains(address));
            assert_eq!(region.overlaps(other), share, "{addresses:?} and {other_addresses:?}");
        }
    }
}

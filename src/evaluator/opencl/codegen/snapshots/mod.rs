//! Pins the plans, launch counts and kernel text of some common formulas, for made-up devices.
//!
//! These tests need no device. The snapshots are under `tests/snapshots/`. After a deliberate change,
//! `INSTA_UPDATE=always cargo test --lib snapshots` rewrites them, and `git diff` shows what moved.

mod amd;
mod formulas;
mod layers;
mod many_shapes;
mod sequences;
mod training;

use std::fmt::Write;

use super::{Machine, Request, Variant};
use crate::array::{DType, DeviceId};
use crate::error::Result;
use crate::evaluator::{DeviceKind, Limits, opencl};
use crate::graph::{Graph, Op, Tensor};
use crate::plan::{self, Input, Plan, Staged, Step, Target, Task, Tracing};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Device {
    Host,
    /// A GPU that runs only portable kernels.
    Gpu,
    /// An H100.
    Hopper,
}

const DEVICES: [Device; 3] = [Device::Host, Device::Gpu, Device::Hopper];

impl Device {
    fn limits(self) -> Limits {
        let gpu = Limits {
            compute_units: 40,
            max_work_group_size: 256,
            max_work_item_sizes: vec![256; 3],
            local_mem_size: 32 << 10,
            has_float64: true,
            ..Limits::default()
        };
        match self {
            Device::Host => unreachable!("the host has no OpenCL limits"),
            Device::Gpu => gpu,
            Device::Hopper => Limits {
                compute_units: 132,
                max_work_group_size: 1024,
                max_work_item_sizes: vec![1024, 1024, 64],
                local_mem_size: 48 << 10,
                has_int64_atomics: true,
                is_nvidia: true,
                max_static_local_size: 227 << 10,
                has_mma: true,
                is_hopper: true,
                ..gpu
            },
        }
    }

    fn target(self) -> Target {
        match self {
            Device::Host => Target::host(),
            _ => opencl::target(DeviceKind::Gpu, &self.limits()),
        }
    }

    fn plan(self, fetch: &Tensor) -> Plan {
        let tracing = plan::trace(std::slice::from_ref(fetch), &Staged::default()).unwrap();
        let Tracing::Done(traced) = tracing else { panic!("no formula needs staging") };
        let input = |&node: &usize| {
            let tensor = &traced.sources[node];
            let by_value = tensor.op != Op::Variable && tensor.shape.size() == Some(1);
            Input { dims: tensor.shape.dims().unwrap(), by_value }
        };
        let inputs: Vec<Input> = traced.trace.inputs.iter().map(input).collect();
        let dims = traced.trace.infer_dims(&inputs).unwrap();
        let devices = vec![DeviceId(self as _); dims.len()];
        let targets = |id: DeviceId| DEVICES[usize::from(id.0)].target();
        Plan::build(&traced.trace, &inputs, &dims, &devices, &targets, true).unwrap()
    }

    /// Each kernel that the step launches, as the variants that the tuner may choose among.
    fn kernels(self, step: &Step) -> Vec<Vec<Variant>> {
        if let Task::Sort(sort) = &*step.task {
            return super::sort::kernels(step, sort, &self.limits())
                .into_iter()
                .map(|only| vec![only])
                .collect();
        }
        let machine = Machine { limits: &self.limits(), has_tensor_cores: &|_| self == Device::Hopper };
        vec![super::variants(step, machine)]
    }

    /// Visits each launch of a formula, as it is without tuning.
    fn for_each_request(self, fetch: &Tensor, mut visit: impl FnMut(Request)) {
        let limits = &self.limits();
        for step in &self.plan(fetch).steps {
            for variants in self.kernels(step) {
                let geometry = super::geometry(step, &variants[0], limits);
                let lws =
                    geometry.space(limits.max_work_group_size, &limits.max_work_item_sizes).first_guess();
                visit(Request { step, variant: &variants[0], lws, limits });
            }
        }
    }
}

struct Case {
    name: &'static str,
    formula: fn(&Graph) -> Result<Tensor>,
    /// The number of steps on each of [`DEVICES`].
    launches: [usize; 3],
    /// The devices whose kernel text is kept.
    kernels_on: &'static [Device],
}

fn cases() -> Vec<Case> {
    use Device::{Gpu, Hopper};
    let case = |name, formula, launches, kernels_on| Case { name, formula, launches, kernels_on };
    vec![
        case("elementwise_chain", formulas::elementwise_chain, [1, 1, 1], &[Gpu]),
        case("row_sum", formulas::row_sum, [1, 1, 1], &[Gpu]),
        case("column_sum", formulas::column_sum, [2, 1, 1], &[Hopper]),
        case("long_sum", formulas::long_sum, [2, 2, 2], &[Hopper]),
        case("softmax", formulas::softmax, [1, 1, 1], &[Hopper]),
        case("layer_norm", formulas::layer_norm, [1, 1, 1], &[Gpu]),
        case("transpose", formulas::transpose, [1, 1, 1], &[Gpu]),
        case("dense_float32", |graph| formulas::dense_layer(graph, DType::F32), [1, 1, 1], &[Gpu]),
        case("dense_bfloat16", |graph| formulas::dense_layer(graph, DType::BF16), [1, 1, 1], &[Hopper]),
        case("dense_float64", |graph| formulas::dense_layer(graph, DType::F64), [1, 1, 1], &[Hopper]),
        case("split_k_matmul", formulas::split_k_matmul, [2, 2, 2], &[]),
        case("conv2d", formulas::conv2d, [3, 1, 1], &[Hopper]),
        case("mlp_adam_step", formulas::mlp_adam_step, [9, 5, 5], &[]),
        case("attention_step", formulas::attention_step, [6, 7, 7], &[]),
        case("scan", formulas::scan, [1, 2, 2], &[Hopper]),
        case("sort", formulas::sort, [2, 2, 2], &[Gpu]),
        case("long_sort", formulas::long_sort, [1, 1, 1], &[]),
        case("top_k", formulas::top_k, [2, 4, 4], &[]),
        case("histogram", formulas::histogram, [4, 5, 5], &[]),
        case("gather_scatter", formulas::gather_scatter, [5, 4, 4], &[Gpu]),
    ]
}

fn assert_snapshot(name: String, text: &str) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots");
    insta::with_settings!(
        { snapshot_path => folder, prepend_module_to_snapshot => false, omit_expression => true },
        { insta::assert_snapshot!(name, text) }
    );
}

/// A step's listing, with what that leaves out: a bundle's members, and the sizes of other tasks.
fn listing(step: &Step) -> String {
    let details = match &*step.task {
        Task::Bundle(members) | Task::Sequence(members) => members.iter().map(listing).collect(),
        Task::Matmul(matmul, _) => format!(
            "batch {}, m {}, n {}, k {} in {} slices",
            matmul.batch,
            matmul.m,
            matmul.n,
            matmul.k,
            matmul.k_slices()
        ),
        Task::Fused(kernel) if kernel.segments() > 1 => format!("{} segments", kernel.segments()),
        _ => String::new(),
    };
    let indented: String = details.lines().map(|line| format!("    {line}\n")).collect();
    format!("{step}{indented}")
}

#[test]
fn launch_counts() {
    for case in cases() {
        let fetch = (case.formula)(&Graph::scratch()).unwrap();
        let launches = DEVICES.map(|device| device.plan(&fetch).steps.len());
        assert_eq!(launches, case.launches, "{}", case.name);
    }
}

#[test]
fn plans() {
    for case in cases() {
        let fetch = (case.formula)(&Graph::scratch()).unwrap();
        let mut text = String::new();
        let mut previous = String::new();
        for device in DEVICES {
            let steps: String = device.plan(&fetch).steps.iter().map(listing).collect();
            let shown = if steps == previous { "the same\n" } else { &steps };
            writeln!(text, "# {device:?}\n{shown}").unwrap();
            previous = steps;
        }
        assert_snapshot(format!("{}.plan", case.name), &text);
    }
}

#[test]
fn kernel_text() {
    for case in cases() {
        let fetch = (case.formula)(&Graph::scratch()).unwrap();
        for &device in case.kernels_on {
            let mut text = String::new();
            for step in &device.plan(&fetch).steps {
                for variants in device.kernels(step) {
                    let source = super::generate(step, &variants[0], &device.limits());
                    // The name is a hash of the text, so any change would show on every line that has it.
                    let unnamed = source.text.replace(&source.name, step.task.kind());
                    writeln!(text, "// {} {:?}\n{unnamed}", variants[0], source.geometry).unwrap();
                }
            }
            assert_snapshot(format!("{}.{device:?}", case.name).to_lowercase(), &text);
        }
    }
}

#[test]
fn general_kernel_text() {
    let names = ["elementwise_chain", "softmax", "dense_float32"];
    for case in cases().iter().filter(|case| names.contains(&case.name)) {
        let fetch = (case.formula)(&Graph::scratch()).unwrap();
        let mut text = String::new();
        Device::Gpu.for_each_request(&fetch, |request| {
            let last_choice = (0..).map_while(|choice| super::general(request, choice)).count() - 1;
            let source = super::general_source(request, last_choice);
            text += &source.text.replace(&source.name, request.step.task.kind());
        });
        assert_snapshot(format!("{}.general", case.name), &text);
    }
}

/// Users' `lws.csv` and `variants.csv` are keyed by these ids and variant names, so they are a stored format.
/// That is why this is no snapshot: nothing rewrites the file.
#[test]
fn tuner_ids_and_variant_names_never_change() {
    let mut rows = Vec::new();
    for case in cases() {
        let fetch = (case.formula)(&Graph::scratch()).unwrap();
        for device in [Device::Gpu, Device::Hopper] {
            for step in &device.plan(&fetch).steps {
                for variants in device.kernels(step) {
                    let names: Vec<String> = variants.iter().map(Variant::to_string).collect();
                    let id = super::tuning_key(step, &names);
                    let row = format!("{} {device:?} {id} {}", case.name, names.join(" "));
                    rows.push(row.trim_end().to_string());
                }
            }
        }
    }
    let stored = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots/tuner_ids.txt"));
    // A bundle has nothing to tune, so its members may change.
    for row in stored.lines().filter(|row| !row.contains(" bundle_")) {
        assert!(rows.iter().any(|own| own == row), "no kernel has the id and variants of {row}");
    }
}

//! Plans formulas at many random shapes, and checks which general kernels they get.

use rustc_hash::FxHashMap;

use super::Device;
use super::formulas::{causal_attention, float_input, input};
use crate::array::DType;
use crate::error::Result;
use crate::evaluator::opencl::codegen::{general, general_source};
use crate::graph::{Binary, Convolution, Graph, Padding, Reduction, Tensor, Unary};
use crate::ops::reduce::{self, Reducer};
use crate::ops::{convolutions, nn, normalisation};

type Formula = fn(&Graph, [usize; 3]) -> Result<Tensor>;

/// Each with the most kernels that it may take on a portable GPU.
const FORMULAS: [(&str, Formula, usize); 14] = [
    ("chain", |g, [a, b, _]| float_input(g, &[a, b]).mul(2.0)?.unary(Unary::Tanh), 1),
    ("bias", |g, [a, b, _]| float_input(g, &[a, b]).add(float_input(g, &[b])), 2),
    ("transpose", |g, [a, b, _]| float_input(g, &[a, b]).swap_axes(0, 1), 3),
    ("row mean", |g, [a, b, _]| Reducer::along(&[1]).mean(&float_input(g, &[a, b])), 3),
    ("column sum", |g, [a, b, _]| Reducer::along(&[0]).sum(&float_input(g, &[a, b])), 3),
    ("softmax", |g, [a, b, _]| nn::softmax(&float_input(g, &[a, b]), &Reducer::along(&[1])), 2),
    ("layer norm", layer_norm, 3),
    ("matmul", |g, [m, k, n]| float_input(g, &[m, k]).matmul(&float_input(g, &[k, n])), 4),
    ("convolution", convolution, 4),
    ("attention", |g, [heads, len, _]| causal_attention(&float_input(g, &[heads % 5 + 2, len + 16, 32])), 12),
    ("scan", |g, [a, b, _]| float_input(g, &[a, b]).scan(Reduction::Sum, 1), 2),
    ("sort", |g, [a, b, _]| reduce::sort(&float_input(g, &[a, b]), 1, false), 5),
    ("remainder by an extent", remainder_by_extent, 2),
    ("gather and scatter", gather_and_scatter, 8),
];

fn layer_norm(graph: &Graph, [rows, len, _]: [usize; 3]) -> Result<Tensor> {
    let scale = float_input(graph, &[len]);
    normalisation::layer_norm(
        &float_input(graph, &[rows, len]),
        Some(&scale),
        None,
        &Reducer::along(&[1]),
        1e-5,
    )
}

fn convolution(graph: &Graph, [height, width, channels]: [usize; 3]) -> Result<Tensor> {
    let [height, width, channels] = [height, width, channels].map(|extent| 4 + extent % 30);
    let x = float_input(graph, &[2, height, width, channels]);
    let convolution = Convolution { strides: [1, 1], dilations: [1, 1], padding: Padding::Same, groups: 1 };
    convolutions::conv2d(&x, &float_input(graph, &[3, 3, channels, 16]), convolution)
}

fn remainder_by_extent(graph: &Graph, [len, ..]: [usize; 3]) -> Result<Tensor> {
    let x = input(graph, DType::I64, &[len + 1]);
    x.binary(Binary::Mod, &x.count(None)?)
}

fn gather_and_scatter(graph: &Graph, [rows, len, count]: [usize; 3]) -> Result<Tensor> {
    let table = float_input(graph, &[rows + 1, len + 1]);
    let indices = table.checked_indices(&input(graph, DType::I64, &[count + 1]), 0)?;
    table.scatter_add(&indices, &table.gather(&indices, 0, false)?, 0, false)
}

/// Seeded extents up to `most`, half of them round.
fn shapes(count: usize, most: usize) -> Vec<[usize; 3]> {
    let mut state = 1u64;
    let mut below = move |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    let mut extent = move |_| (1 + below(most)).next_multiple_of([1, 1, 4, 32][below(4)]);
    (0..count).map(|_| std::array::from_fn(&mut extent)).collect()
}

#[test]
fn a_few_kernels_serve_all_shapes_of_a_formula() {
    let mut too_many = Vec::new();
    for (name, formula, max_kernels) in FORMULAS {
        let mut keys = Vec::new();
        for shape in shapes(200, 500) {
            let fetch = formula(&Graph::scratch(), shape).unwrap();
            Device::Gpu.for_each_request(&fetch, |request| keys.push(general(request, 0).unwrap().key));
        }
        keys.sort();
        keys.dedup();
        too_many.extend((keys.len() > max_kernels).then_some((name, keys.len())));
    }
    assert_eq!(too_many, []);
}

/// A key that left out something would run one shape's kernel on another.
#[test]
fn equal_keys_have_equal_text() {
    let mut texts = FxHashMap::default();
    for (name, formula, _) in FORMULAS {
        for shape in [shapes(8, 5), shapes(8, 200), shapes(8, 100_000)].concat() {
            let fetch = formula(&Graph::scratch(), shape).unwrap();
            Device::Hopper.for_each_request(&fetch, |request| {
                for (choice, launch) in (0..).map_while(|choice| general(request, choice)).enumerate() {
                    let text = general_source(request, choice).text;
                    assert!(
                        *texts.entry(launch.key).or_insert_with(|| text.clone()) == text,
                        "{name} {shape:?}"
                    );
                }
            });
        }
    }
}

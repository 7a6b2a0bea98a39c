//! The formulas whose plans and kernels are pinned. Each gives the tensors that a run would fetch.

use crate::array::{Array, DType, Scalar, Shape};
use crate::error::Result;
use crate::graph::{Convolution, Graph, Padding, Reduction, Tensor, Unary, gradients};
use crate::ops::optimizer::{Algorithm, Optimizer, StepOptions, compute_gradients};
use crate::ops::reduce::Reducer;
use crate::ops::{attention, convolutions, nn, normalisation, reduce};

pub fn input(graph: &Graph, dtype: DType, dims: &[usize]) -> Tensor {
    graph.placeholder(dtype, Shape::known(dims))
}

pub fn float_input(graph: &Graph, dims: &[usize]) -> Tensor {
    input(graph, DType::F32, dims)
}

pub fn variable(graph: &Graph, dims: &[usize]) -> Result<Tensor> {
    let zeros = Array::from_scalars(DType::F32, dims, std::iter::repeat(Scalar::Float(0.0)))?;
    Ok(graph.variable(zeros.into(), true, float_input(graph, dims)))
}

pub fn elementwise_chain(graph: &Graph) -> Result<Tensor> {
    let x = float_input(graph, &[1000, 1001]);
    let y = float_input(graph, &[1000, 1001]);
    x.mul(&y)?.add(1.0)?.unary(Unary::Tanh)
}

pub fn row_sum(graph: &Graph) -> Result<Tensor> {
    Reducer::along(&[1]).sum(&float_input(graph, &[4096, 1001]))
}

pub fn column_sum(graph: &Graph) -> Result<Tensor> {
    Reducer::along(&[0]).sum(&float_input(graph, &[1024, 4096]))
}

pub fn long_sum(graph: &Graph) -> Result<Tensor> {
    Reducer::along(&[0]).sum(&float_input(graph, &[1 << 24]))
}

pub fn softmax(graph: &Graph) -> Result<Tensor> {
    nn::softmax(&float_input(graph, &[4096, 1024]), &Reducer::along(&[1]))
}

pub fn layer_norm(graph: &Graph) -> Result<Tensor> {
    let x = float_input(graph, &[4096, 768]);
    let scale = float_input(graph, &[768]);
    let bias = float_input(graph, &[768]);
    normalisation::layer_norm(&x, Some(&scale), Some(&bias), &Reducer::along(&[1]), 1e-5)
}

pub fn transpose(graph: &Graph) -> Result<Tensor> {
    float_input(graph, &[2048, 1000]).swap_axes(0, 1)
}

/// A matmul with a bias and a relu as its epilogue.
pub fn dense_layer(graph: &Graph, dtype: DType) -> Result<Tensor> {
    let x = input(graph, dtype, &[2048, 1024]);
    let weights = input(graph, dtype, &[1024, 4096]);
    let bias = input(graph, dtype, &[4096]);
    x.matmul(&weights)?.add(&bias)?.unary(Unary::Relu)
}

pub fn split_k_matmul(graph: &Graph) -> Result<Tensor> {
    float_input(graph, &[64, 65536]).matmul(&float_input(graph, &[65536, 64]))
}

pub fn conv2d(graph: &Graph) -> Result<Tensor> {
    let x = float_input(graph, &[32, 28, 28, 32]);
    let filter = float_input(graph, &[3, 3, 32, 64]);
    let convolution = Convolution { strides: [1, 1], dilations: [1, 1], padding: Padding::Same, groups: 1 };
    convolutions::conv2d(&x, &filter, convolution)
}

/// One step of Adam on a classifier with one hidden layer.
pub fn mlp_adam_step(graph: &Graph) -> Result<Tensor> {
    let dense = |x: &Tensor, inputs: usize, outputs: usize| {
        let weights = variable(graph, &[inputs, outputs])?;
        let bias = variable(graph, &[outputs])?;
        x.matmul(&weights)?.add(&bias)
    };
    let hidden = dense(&float_input(graph, &[64, 784]), 784, 128)?.unary(Unary::Relu)?;
    let logits = dense(&hidden, 128, 10)?;
    let losses = nn::sparse_softmax_cross_entropy(&logits, &input(graph, DType::I64, &[64]), None, 0.0)?;
    let loss = Reducer::along(&[0]).mean(&losses)?;
    let rule =
        Algorithm::Adam { beta1: 0.9, beta2: 0.999, epsilon: 1e-8, amsgrad: false, is_decoupled: false };
    let adam = Optimizer::new("adam", float_input(graph, &[]), 0.0, rule);
    adam.apply_gradients(&compute_gradients(&loss, None, None)?, &StepOptions::default(), &mut None)
}

/// A step of causal attention's gradient by its one input.
pub fn attention_step(graph: &Graph) -> Result<Tensor> {
    let x = input(graph, DType::BF16, &[4, 16, 1024, 64]);
    Ok(gradients(&causal_attention(&x)?, &[x])?.remove(0).expect("it has a gradient"))
}

pub fn causal_attention(x: &Tensor) -> Result<Tensor> {
    attention::attention(x, x, x, attention::Options { is_causal: true, ..Default::default() })
}

pub fn scan(graph: &Graph) -> Result<Tensor> {
    float_input(graph, &[4, 1 << 20]).scan(Reduction::Sum, 1)
}

/// Puts one tensor in the order of another.
pub fn sort(graph: &Graph) -> Result<Tensor> {
    let order = float_input(graph, &[16, 10_000]).argsort(1, false)?;
    float_input(graph, &[16, 10_000]).gather(&order, 1, true)
}

pub fn long_sort(graph: &Graph) -> Result<Tensor> {
    reduce::sort(&float_input(graph, &[1 << 22]), 0, false)
}

pub fn top_k(graph: &Graph) -> Result<Tensor> {
    Ok(reduce::top_k(&float_input(graph, &[8, 50_000]), 50)?.remove(0))
}

pub fn histogram(graph: &Graph) -> Result<Tensor> {
    let bins = float_input(graph, &[1000]);
    let indices = bins.checked_indices(&input(graph, DType::I32, &[1 << 22]), 0)?;
    bins.scatter_add(&indices, &float_input(graph, &[1 << 22]), 0, false)
}

/// Reads rows of a table, and adds them to other rows.
pub fn gather_scatter(graph: &Graph) -> Result<Tensor> {
    let table = float_input(graph, &[1000, 64]);
    let from = table.checked_indices(&input(graph, DType::I64, &[256]), 0)?;
    let to = table.checked_indices(&input(graph, DType::I64, &[256]), 0)?;
    table.scatter_add(&to, &table.gather(&from, 0, false)?, 0, false)
}

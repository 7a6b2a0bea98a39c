//! The formulas whose plans and kernels are pinned. Each gives the tensors that a run would fetch.

use crate::array::{Array, DType, Scalar, Shape};
use crate::error::Result;
use crate::graph::{Convolution, Padding, Reduction, Tensor, Unary};
use crate::ops::optimizer::{Optimizer, Rule, compute_gradients};
use crate::ops::reduce::Over;
use crate::ops::{images, nn, reduce};

fn input(dtype: DType, dims: &[usize]) -> Tensor {
    Tensor::placeholder(dtype, Shape::known(dims))
}

fn float_input(dims: &[usize]) -> Tensor {
    input(DType::F32, dims)
}

fn variable(dims: &[usize]) -> Result<Tensor> {
    let zeros = Array::from_scalars(DType::F32, dims, std::iter::repeat(Scalar::Float(0.0)))?;
    Ok(Tensor::variable(zeros.into(), true, float_input(dims)))
}

pub fn elementwise_chain() -> Result<Tensor> {
    let x = float_input(&[1000, 1001]);
    let y = float_input(&[1000, 1001]);
    x.mul(&y)?.add(1.0)?.unary(Unary::Tanh)
}

pub fn row_sum() -> Result<Tensor> {
    Over::axes(&[1]).sum(&float_input(&[4096, 1001]))
}

pub fn column_sum() -> Result<Tensor> {
    Over::axes(&[0]).sum(&float_input(&[1024, 4096]))
}

pub fn long_sum() -> Result<Tensor> {
    Over::axes(&[0]).sum(&float_input(&[1 << 24]))
}

pub fn softmax() -> Result<Tensor> {
    nn::softmax(&float_input(&[4096, 1024]), &Over::axes(&[1]))
}

pub fn layer_norm() -> Result<Tensor> {
    let x = float_input(&[4096, 768]);
    let scale = float_input(&[768]);
    let bias = float_input(&[768]);
    nn::layer_norm(&x, Some(&scale), Some(&bias), &Over::axes(&[1]), 1e-5)
}

pub fn transpose() -> Result<Tensor> {
    float_input(&[2048, 1000]).swap_axes(0, 1)
}

/// A matmul with a bias and a relu as its epilogue.
pub fn dense_layer(dtype: DType) -> Result<Tensor> {
    let x = input(dtype, &[2048, 1024]);
    let weights = input(dtype, &[1024, 4096]);
    let bias = input(dtype, &[4096]);
    x.matmul(&weights)?.add(&bias)?.unary(Unary::Relu)
}

pub fn split_k_matmul() -> Result<Tensor> {
    float_input(&[64, 65536]).matmul(&float_input(&[65536, 64]))
}

pub fn conv2d() -> Result<Tensor> {
    let x = float_input(&[32, 28, 28, 32]);
    let filter = float_input(&[3, 3, 32, 64]);
    let convolution = Convolution { strides: [1, 1], dilations: [1, 1], padding: Padding::Same, groups: 1 };
    images::conv2d(&x, &filter, convolution)
}

/// One step of Adam on a classifier with one hidden layer.
pub fn mlp_adam_step() -> Result<Tensor> {
    let dense = |x: &Tensor, inputs: usize, outputs: usize| {
        let weights = variable(&[inputs, outputs])?;
        let bias = variable(&[outputs])?;
        x.matmul(&weights)?.add(&bias)
    };
    let hidden = dense(&float_input(&[64, 784]), 784, 128)?.unary(Unary::Relu)?;
    let logits = dense(&hidden, 128, 10)?;
    let losses = nn::sparse_softmax_cross_entropy(&logits, &input(DType::I64, &[64]))?;
    let loss = Over::axes(&[0]).mean(&losses)?;
    let rule = Rule::Adam { beta1: 0.9, beta2: 0.999, epsilon: 1e-8, amsgrad: false };
    let adam = Optimizer::new("adam", float_input(&[]), 0.0, rule);
    adam.apply_gradients(&compute_gradients(&loss, None)?, None)
}

pub fn scan() -> Result<Tensor> {
    float_input(&[4, 1 << 20]).scan(Reduction::Sum, 1)
}

pub fn sort() -> Result<Tensor> {
    reduce::sort(&float_input(&[16, 10_000]), 1, false)
}

/// Reads rows of a table, and adds them to other rows.
pub fn gather_scatter() -> Result<Tensor> {
    let table = float_input(&[1000, 64]);
    let from = table.checked_indices(&input(DType::I64, &[256]), 0)?;
    let to = table.checked_indices(&input(DType::I64, &[256]), 0)?;
    table.scatter_add(&to, &table.gather(&from, 0, false)?, 0, false)
}

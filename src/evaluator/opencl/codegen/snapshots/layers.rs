//! Checks the matmuls that a network's layers become on an H100.

use super::formulas::input;
use super::{Device, Variant};
use crate::array::DType;
use crate::error::Result;
use crate::graph::{Convolution, Graph, Padding, Tensor, Unary, gradients};
use crate::ops::convolutions::conv2d;
use crate::ops::nn::gelu;
use crate::plan::{Matmul, Task};

/// A formula's one matmul, with the variant that it runs untuned.
fn only_matmul(device: Device, fetch: &Tensor) -> (Matmul, Variant) {
    let mut found = Vec::new();
    device.for_each_request(fetch, |request| {
        if let Task::Matmul(matmul, _) = &*request.step.task {
            found.push(((**matmul).clone(), request.variant.clone()));
        }
    });
    assert_eq!(found.len(), 1);
    found.remove(0)
}

/// Its images, and the result.
fn strided_convolution(graph: &Graph, images: [usize; 4], filter: [usize; 4]) -> Result<[Tensor; 2]> {
    let x = input(graph, DType::BF16, &images);
    let convolution = Convolution { strides: [2, 2], dilations: [1, 1], padding: Padding::Same, groups: 1 };
    let y = conv2d(&x, &input(graph, DType::BF16, &filter), convolution)?;
    Ok([x, y])
}

#[test]
fn a_large_stem_is_padded_for_tensor_cores() -> Result<()> {
    let graph = &Graph::scratch();
    for (device, batch, channels) in [(Device::Hopper, 32, 8), (Device::Hopper, 1, 3), (Device::Gpu, 32, 3)] {
        let [_, y] = strided_convolution(graph, [batch, 224, 224, 3], [7, 7, 3, 64])?;
        let (matmul, variant) = only_matmul(device, &y);
        assert_eq!(matmul.k, 7 * 7 * channels);
        assert_eq!(matches!(variant, Variant::Matmul(_)), channels == 3);
    }
    Ok(())
}

#[test]
fn the_gradient_of_a_strided_projection_does_no_more_work_than_that() -> Result<()> {
    let graph = &Graph::scratch();
    let [x, y] = strided_convolution(graph, [32, 56, 56, 256], [1, 1, 256, 512])?;
    let gradient = gradients(&y, &[x])?.remove(0).expect("y depends on x");
    let [forward, backward] = [y, gradient].map(|fetch| only_matmul(Device::Hopper, &fetch).0);
    assert_eq!(backward.multiply_adds(), forward.multiply_adds());
    Ok(())
}

#[test]
fn persistent_tiles_suit_the_waves_and_the_epilogue_and_leave_small_products_alone() -> Result<()> {
    let graph = &Graph::scratch();
    let product = |m, k, n| input(graph, DType::BF16, &[m, k]).matmul(&input(graph, DType::BF16, &[k, n]));
    let dense = |m, k, n| product(m, k, n)?.add(input(graph, DType::BF16, &[n]));
    let residual = |m, k, n| dense(m, k, n)?.add(input(graph, DType::BF16, &[m, n]))?.unary(Unary::Relu);
    let layers = [
        (product(4096, 4096, 4096)?, Some(256)),
        (product(768, 8192, 3072)?, Some(192)),
        (dense(8192, 768, 2304)?, Some(192)),
        (residual(8192, 3072, 768)?, Some(192)),
        (gelu(&dense(8192, 768, 3072)?, true)?, Some(128)),
        (residual(200_704, 64, 256)?, Some(128)),
        (dense(12544, 256, 1024)?.unary(Unary::Relu)?, Some(128)),
        (dense(512, 512, 512)?, None),
    ];
    let width = |layer: &Tensor| match only_matmul(Device::Hopper, layer).1 {
        Variant::PersistentMatmul(tiling) => Some(tiling.n),
        _ => None,
    };
    assert_eq!(layers.each_ref().map(|(layer, _)| width(layer)), layers.map(|(_, expected)| expected));
    Ok(())
}

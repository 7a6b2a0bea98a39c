//! The rows for the layers of neural networks. Each file below has the rules of one family.

mod attention;
mod convolutions;
mod linear_attention;
mod losses;
mod normalisation;
mod pools;
mod products;
mod quantised;
mod recurrent;
mod resize;
mod sampling;
mod scan;
mod windows;

use recurrent::{Cell, recurrent};

use super::{Node, Operator, op, ops};
use crate::graph::Reduction;
use crate::ops::nn::softmax;
use crate::ops::norms::norm;

const CONVOLUTION: &str = "auto_pad dilations group kernel_shape pads strides";

#[rustfmt::skip]
pub const IMAGES: &[Operator] = &[
    op("Conv", CONVOLUTION, convolutions::conv),
    op("ConvTranspose", "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
        convolutions::conv_transpose),
    ops("CausalConvWithState", "activation dilation", convolutions::causal_conv),
    ops("MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", pools::max_pool),
    op("AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", pools::average_pool),
    op("LpPool", "auto_pad ceil_mode dilations kernel_shape p pads strides", pools::lp_pool),
    op("GlobalMaxPool", "", |n| pools::global_pool(n, |pixels, x| pixels.reduce(Reduction::Max, x))),
    op("GlobalAveragePool", "", |n| pools::global_pool(n, |pixels, x| pixels.mean(x))),
    op("GlobalLpPool", "p", |n| pools::global_pool(n, |pixels, x| norm(x, n.get_or::<i64>("p", 2)? as f64, pixels))),
    op("MaxUnpool", "dilations kernel_shape pads strides", pools::max_unpool),
    op("Resize", resize::ATTRIBUTES, resize::resize),
    op("Upsample", resize::ATTRIBUTES, resize::resize),
    op("GridSample", "align_corners mode padding_mode", sampling::grid_sample),
    op("AffineGrid", "align_corners", sampling::affine_grid),
    op("RoiAlign", "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
        sampling::roi_align),
];

#[rustfmt::skip]
pub const NORMALISATION: &[Operator] = &[
    ops("BatchNormalization", "epsilon momentum spatial training_mode", normalisation::batch_normalization),
    op("InstanceNormalization", "epsilon", normalisation::instance_normalization),
    ops("LayerNormalization", "axis epsilon stash_type", normalisation::layer_normalization),
    op("GroupNormalization", "epsilon num_groups stash_type", normalisation::group_normalization),
    op("RMSNormalization", "axis epsilon stash_type", normalisation::rms_normalization),
    op("LRN", "alpha beta bias size", normalisation::lrn),
    op("LpNormalization", "axis p", normalisation::lp_normalization),
    op("MeanVarianceNormalization", "axes epsilon", normalisation::mean_variance_normalization),
    op("Softmax", "axis", |n| normalisation::over_classes(n, softmax)),
    op("LogSoftmax", "axis", |n| normalisation::over_classes(n, normalisation::log_softmax)),
    op("Hardmax", "axis", |n| normalisation::over_classes(n, normalisation::hardmax)),
    op("NegativeLogLikelihoodLoss", "ignore_index reduction", |n| losses::negative_log_likelihood(n, &n.input(0)?)),
    ops("SoftmaxCrossEntropyLoss", "ignore_index reduction", losses::softmax_cross_entropy),
];

#[rustfmt::skip]
pub const PRODUCTS: &[Operator] = &[
    op("MatMul", "", products::mat_mul),
    op("Gemm", "alpha beta transA transB", products::gemm),
    op("GroupedMatMul", "transB", products::grouped_mat_mul),
    ops("Attention", "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size \
        scale softcap softmax_precision", attention::attention),
    op("ai.onnx.preview.FlexAttention", "prob_mod scale score_mod softmax_precision", attention::flex_attention),
    ops("LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads",
        linear_attention::linear_attention),
    op("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", attention::rotary_embedding),
    ops("RNN", "activation_alpha activation_beta activations clip direction hidden_size layout",
        |n| recurrent(n, Cell::Rnn)),
    ops("GRU", "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
        |n| recurrent(n, Cell::Gru)),
    ops("LSTM", "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
        |n| recurrent(n, Cell::Lstm)),
];

#[rustfmt::skip]
pub const QUANTISED: &[Operator] = &[
    op("QuantizeLinear", "axis block_size output_dtype precision saturate", quantised::quantize),
    op("DequantizeLinear", "axis block_size output_dtype", quantised::dequantize),
    ops("DynamicQuantizeLinear", "", quantised::dynamic_quantize),
    op("MatMulInteger", "", quantised::mat_mul_integer),
    op("ConvInteger", CONVOLUTION, quantised::conv_integer),
    op("QLinearMatMul", "", quantised::q_linear_mat_mul),
    op("QLinearConv", CONVOLUTION, quantised::q_linear_conv),
];

//! The operators of `ai.onnx.ml` that scikit-learn's exporter writes for linear models and for preparing features.

use super::{Node, Operator, op, ops};
use crate::array::{DType, Kind, Scalar};
use crate::error::{Result, bail, invalid};
use crate::graph::{Extent, Reduction, Tensor};
use crate::ops::linalg::matmul;
use crate::ops::nn::softmax;
use crate::ops::norms::norm;
use crate::ops::reduce::Reducer;
use crate::ops::shape::flatten;
use crate::ops::slicing::gather;

#[rustfmt::skip]
pub const OPERATORS: &[Operator] = &[
    op("ai.onnx.ml.LinearRegressor", "coefficients intercepts targets post_transform",
        |n| PostTransform::of(n)?.apply(&linear(n, n.get_or("targets", 1)?)?)),
    // `multi_class` only tells how the model was trained.
    ops("ai.onnx.ml.LinearClassifier",
        "coefficients intercepts classlabels_ints classlabels_strings multi_class post_transform",
        linear_classifier),
    op("ai.onnx.ml.Scaler", "offset scale",
        |n| n.input(0)?.upcast()?.sub(table(n, &["offset"])?)?.mul(table(n, &["scale"])?)?.cast(DType::F32)),
    op("ai.onnx.ml.Normalizer", "norm", normalise),
    op("ai.onnx.ml.Binarizer", "threshold",
        |n| n.input(0)?.greater(n.get_or("threshold", 0.0)?)?.cast(n.input(0)?.dtype)),
    op("ai.onnx.ml.Imputer", "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
        impute),
    op("ai.onnx.ml.ArrayFeatureExtractor", "", |n| gather(&rows_of(n)?, &flatten(&n.input(1)?, 0)?, -1)),
    op("ai.onnx.ml.FeatureVectorizer", "inputdimensions", join_features),
    op("ai.onnx.ml.OneHotEncoder", "cats_int64s cats_strings zeros", one_hot),
    op("ai.onnx.ml.LabelEncoder",
        "keys_floats keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings values_tensor \
         default_float default_int64 default_string default_tensor",
        encode_labels),
    // It stays a matrix, with a column for each label in order.
    op("ai.onnx.ml.ZipMap", "classlabels_int64s classlabels_strings", |n| n.input(0)),
];

/// The first of these attributes that the node has, as a tensor.
pub fn optional_table(n: &Node, names: &[&str]) -> Result<Option<Tensor>> {
    n.step
        .attributes
        .iter()
        .find(|(name, _)| names.contains(name))
        .map(|(name, _)| n.constant(name)?.into_tensor())
        .transpose()
}

pub fn table(n: &Node, names: &[&str]) -> Result<Tensor> {
    optional_table(n, names)?.ok_or_else(|| invalid!("it lacks the attribute `{}`", names[0]))
}

/// The first input. A vector is one row.
pub fn rows_of(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    if x.rank()? == 1 { x.expand_dims(0) } else { Ok(x) }
}

#[derive(Clone, Copy, PartialEq)]
pub enum PostTransform {
    None,
    Softmax,
    Logistic,
}

impl PostTransform {
    pub const NAMED: [(&str, PostTransform); 3] = [
        ("NONE", PostTransform::None),
        ("SOFTMAX", PostTransform::Softmax),
        ("LOGISTIC", PostTransform::Logistic),
    ];

    pub fn of(n: &Node) -> Result<PostTransform> {
        n.choice("post_transform", &PostTransform::NAMED)
    }

    pub fn apply(self, scores: &Tensor) -> Result<Tensor> {
        match self {
            PostTransform::None => Ok(scores.clone()),
            PostTransform::Softmax => softmax(scores, &Reducer::along(&[-1])),
            PostTransform::Logistic => scores.sigmoid(),
        }
    }
}

/// The label of each row's highest score, and the transformed scores.
pub fn classify(n: &Node, labels: &Tensor, scores: &Tensor) -> Result<Vec<Tensor>> {
    let best = Reducer::along(&[-1]).arg_reduce(Reduction::Max, scores)?;
    Ok(vec![gather(labels, &best, 0)?, PostTransform::of(n)?.apply(scores)?.cast(DType::F32)?])
}

fn linear(n: &Node, targets: usize) -> Result<Tensor> {
    let weights = table(n, &["coefficients"])?.reshape(&[Extent::Fixed(targets), Extent::Rest])?;
    let product = matmul(&rows_of(n)?.upcast()?, &weights.swap_axes(0, 1)?)?;
    optional_table(n, &["intercepts"])?
        .iter()
        .try_fold(product, |sum, intercepts| sum.add(intercepts))?
        .cast(DType::F32)
}

fn linear_classifier(n: &Node) -> Result<Vec<Tensor>> {
    let labels = table(n, &["classlabels_ints", "classlabels_strings"])?;
    let classes = labels.extent(0)?;
    if optional_table(n, &["intercepts"])?.is_some_and(|intercepts| intercepts.shape.size() != Some(classes))
    {
        bail!("only one row of coefficients for each class is supported");
    }
    classify(n, &labels, &linear(n, classes)?)
}

fn normalise(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?.cast(DType::F32)?;
    let order = n.choice("norm", &[("MAX", f64::INFINITY), ("L1", 1.0), ("L2", 2.0)])?;
    let norms = norm(&x, order, &Reducer::along(&[-1]).keepdims())?;
    x.div(norms.not_equal(0)?.select(&norms, 1)?)
}

/// Where the two are equal, or both NaN.
fn matches(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.equal(b)?.or(a.is_nan()?.and(b.is_nan()?)?)
}

fn impute(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let name = if x.dtype.is_float() { "replaced_value_float" } else { "replaced_value_int64" };
    let missing = optional_table(n, &[name])?.map_or_else(|| x.zero_scalar(), Ok)?;
    matches(&x, &missing)?
        .select(&table(n, &["imputed_value_floats", "imputed_value_int64s"])?.cast(x.dtype)?, &x)
}

fn join_features(n: &Node) -> Result<Tensor> {
    let parts: Vec<Tensor> =
        n.all_inputs()?.iter().map(|part| flatten(part, 1)?.cast(DType::F32)).collect::<Result<_>>()?;
    let widths: Vec<usize> = parts.iter().map(|part| part.extent(1)).collect::<Result<_>>()?;
    if widths != n.get::<Vec<usize>>("inputdimensions")? {
        bail!("its inputs have {widths:?} columns, which `inputdimensions` does not say");
    }
    Tensor::concat(&parts, 1)
}

fn one_hot(n: &Node) -> Result<Tensor> {
    let categories = table(n, &["cats_int64s", "cats_strings"])?;
    let is_category = n.input(0)?.cast(categories.dtype)?.expand_dims(-1)?.equal(categories)?;
    if n.get_or("zeros", true)? {
        return is_category.cast(DType::F32);
    }
    let is_known = Reducer::along(&[-1]).keepdims().any(&is_category)?;
    is_category.cast(DType::F32)?.guard(&is_known, "a value is of no known category".into())
}

fn encode_labels(n: &Node) -> Result<Tensor> {
    let keys = table(n, &["keys_floats", "keys_int64s", "keys_strings", "keys_tensor"])?;
    let values = table(n, &["values_floats", "values_int64s", "values_strings", "values_tensor"])?;
    let (name, usual) = match values.dtype.kind() {
        Kind::Text => ("default_string", Scalar::Text("_Unused".into())),
        Kind::Float => ("default_float", Scalar::Float(-0.0)),
        _ => ("default_int64", Scalar::Int(-1)),
    };
    let default = optional_table(n, &["default_tensor", name])?
        .map_or_else(|| n.graph().argument(values.dtype, usual), Ok)?;
    let is_key = matches(&n.input(0)?.expand_dims(-1)?, &keys)?;
    // Of equal keys the last counts. With none, the position is -1.
    let positions =
        Reducer::along(&[-1]).reduce(Reduction::Max, &is_key.select(&keys.iota_along(0)?, -1)?)?;
    gather(&Tensor::concat(&[values.clone(), flatten(&default.cast(values.dtype)?, 0)?], 0)?, &positions, 0)
}

//! `RNN`, `GRU` and `LSTM`, as loops in the graph. The input's product with its weights is one matmul before the loop.

use std::ops::Range;

use super::Node;
use super::convolutions::with_bias;
use super::scan::scan;
use crate::array::{DType, Shape};
use crate::error::{Result, bail};
use crate::graph::{Extent, LoopResults, Tensor, TensorLike, Unary};
use crate::ops::linalg::matmul;
use crate::ops::nn::{elu, leaky_relu};
use crate::ops::slicing::{pick, split_evenly, stack};

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Rnn,
    Gru,
    Lstm,
}

impl Cell {
    fn gate_count(self) -> usize {
        match self {
            Cell::Rnn => 1,
            Cell::Gru => 3,
            Cell::Lstm => 4,
        }
    }

    fn default_activations(self) -> &'static [&'static str] {
        match self {
            Cell::Rnn => &["Tanh"],
            Cell::Gru => &["Sigmoid", "Tanh"],
            Cell::Lstm => &["Sigmoid", "Tanh", "Tanh"],
        }
    }

    /// The hidden state, and in an LSTM the cell's.
    fn state_count(self) -> usize {
        if self == Cell::Lstm { 2 } else { 1 }
    }
}

type Activation = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

/// Those of all directions. Each takes as many numbers as it needs from the lists of alphas and betas.
fn activations(node: &Node, cell: Cell, directions: usize) -> Result<Vec<Activation>> {
    let defaults = cell.default_activations().repeat(directions);
    let names = node.attribute::<&[String]>("activations")?;
    let names = names.map_or(defaults.clone(), |names| names.iter().map(String::as_str).collect());
    if names.len() < defaults.len() {
        bail!("it needs {} activations, not {}", defaults.len(), names.len());
    }
    let mut alphas = node.get_or::<&[f64]>("activation_alpha", &[])?.iter().copied();
    let mut betas = node.get_or::<&[f64]>("activation_beta", &[])?.iter().copied();
    let mut all: Vec<Activation> = Vec::new();
    for name in names {
        let mut alpha = |default: f64| alphas.next().unwrap_or(default);
        let mut both = |first: f64, second: f64| (alpha(first), betas.next().unwrap_or(second));
        all.push(match name.to_lowercase().as_str() {
            "relu" => Box::new(|x| x.unary(Unary::Relu)),
            "tanh" => Box::new(|x| x.unary(Unary::Tanh)),
            "sigmoid" => Box::new(Tensor::sigmoid),
            "softplus" => Box::new(|x| x.unary(Unary::Softplus)),
            "softsign" => Box::new(|x| x.div(x.abs()?.add(1)?)),
            "affine" => {
                let (slope, offset) = both(1.0, 0.0);
                Box::new(move |x| x.mul(slope)?.add(offset))
            }
            "scaledtanh" => {
                let (height, slope) = both(1.0, 1.0);
                Box::new(move |x| x.mul(slope)?.unary(Unary::Tanh)?.mul(height))
            }
            "hardsigmoid" => {
                let (slope, offset) = both(0.2, 0.5);
                Box::new(move |x| x.mul(slope)?.add(offset)?.maximum(0)?.minimum(1))
            }
            "leakyrelu" => {
                let slope = alpha(0.01);
                Box::new(move |x| leaky_relu(x, &slope.typed_like(x)?))
            }
            "thresholdedrelu" => {
                let threshold = alpha(1.0);
                Box::new(move |x| x.greater(threshold)?.select(x, 0))
            }
            "elu" => {
                let scale = alpha(1.0);
                Box::new(move |x| elu(x, &scale.typed_like(x)?))
            }
            _ => bail!("the activation {name} is not supported"),
        });
    }
    Ok(all)
}

/// A transpose within a loop's body is only a view, where one before the loop would be copied in each run.
fn linear(x: &Tensor, weights: &Tensor) -> Result<Tensor> {
    matmul(x, &weights.swap_axes(0, 1)?)
}

/// One direction of a layer.
struct Layer<'a> {
    node: &'a Node<'a>,
    cell: Cell,
    direction: isize,
    size: isize,
    activations: &'a [Activation],
    clip: f64,
    /// In a GRU, the reset gate scales the state's product, and not the state.
    resets_product: bool,
}

pub fn recurrent(node: &Node, cell: Cell) -> Result<Vec<Tensor>> {
    let reversals: &[bool] = node.choice(
        "direction",
        &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])],
    )?;
    let size = check_shapes(node, cell, reversals.len())? as isize;
    let activations = activations(node, cell, reversals.len())?;
    let is_batch_first = node.get_or("layout", false)?;
    let input = node.input(0)?;

    let mut results = vec![Vec::new(); 1 + cell.state_count()];
    let own_activations = activations.chunks(cell.default_activations().len());
    for ((direction, &is_reversed), activations) in (0..).zip(reversals).zip(own_activations) {
        let clip = node.get_or("clip", f64::INFINITY)?;
        let resets_product = cell == Cell::Gru && node.get_or("linear_before_reset", false)?;
        let layer = Layer { node, cell, direction, size, activations, clip, resets_product };
        let LoopResults { last, stacked } = layer.run(is_reversed, is_batch_first)?;
        for (parts, part) in results.iter_mut().zip(stacked.into_iter().chain(last)) {
            parts.push(part.cast(input.dtype)?);
        }
    }
    let joined = |parts: &[Tensor], axis| match parts {
        [only] => only.expand_dims(axis),
        _ => stack(parts, axis),
    };
    let mut outputs = vec![match is_batch_first {
        true => joined(&results[0], 2)?.swap_axes(0, 1)?,
        false => joined(&results[0], 1)?,
    }];
    for parts in &results[1..] {
        outputs.push(joined(parts, is_batch_first.into())?);
    }
    Ok(outputs)
}

/// Gives the size of the state.
fn check_shapes(node: &Node, cell: Cell, directions: usize) -> Result<usize> {
    let x = node.input(0)?;
    if x.rank()? != 3 {
        bail!("it takes a batch of sequences, with 3 axes, not the shape {}", x.shape);
    }
    let size = node.input(2)?.extent(-1)?;
    let width = size.saturating_mul(cell.gate_count());
    let shapes = [
        ("W", 1, vec![Some(directions), Some(width), x.shape.extent(2)?]),
        ("R", 2, vec![Some(directions), Some(width), Some(size)]),
        ("B", 3, vec![Some(directions), Some(width.saturating_mul(2))]),
        ("P", 7, vec![Some(directions), Some(size.saturating_mul(3))]),
    ];
    for (name, position, extents) in shapes {
        let shape = Shape::from_iter(extents);
        if let Some(given) = node.optional(position)?.filter(|given| !given.shape.may_equal(&shape)) {
            bail!("`{name}` must have the shape {shape}, not {}", given.shape);
        }
    }
    Ok(size)
}

impl Layer<'_> {
    /// This direction's part of an input, in at least float32.
    fn weights(&self, position: usize) -> Result<Option<Tensor>> {
        self.node.optional(position)?.map(|all| pick(&all, 0, self.direction)?.upcast()).transpose()
    }

    /// The weights of some gates, with a row for each of their outputs.
    fn matrix(&self, position: usize, gates: Range<isize>) -> Result<Tensor> {
        let all = pick(&self.node.input(position)?, 0, self.direction)?.upcast()?;
        self.node.precomputed(&all.narrow(0, Some(gates.start * self.size), Some(gates.end * self.size))?)
    }

    fn all_gates(&self) -> Range<isize> {
        0..self.cell.gate_count() as isize
    }

    /// The gates from `first` up to `end`, along the last axis.
    fn gates(&self, all: &Tensor, first: isize, end: isize) -> Result<Tensor> {
        all.narrow(-1, Some(first * self.size), Some(end * self.size))
    }

    fn gate(&self, all: &Tensor, number: isize) -> Result<Tensor> {
        self.gates(all, number, number + 1)
    }

    fn activate(&self, number: usize, x: &Tensor) -> Result<Tensor> {
        if self.clip == f64::INFINITY {
            return self.activations[number](x);
        }
        self.activations[number](&x.maximum(-self.clip)?.minimum(self.clip)?)
    }

    /// What each step adds to its gates, and the bias that must wait for a GRU's reset gate.
    fn projected(&self, x: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
        let product = linear(x, &self.matrix(1, self.all_gates())?)?;
        let Some(biases) = self.weights(3)? else { return Ok((product, None)) };
        let halves = split_evenly(&biases, 2, 0)?;
        if self.resets_product {
            return Ok((product.add(&halves[0])?, Some(halves[1].clone())));
        }
        Ok((product.add(self.node.precomputed(&halves[0].add(&halves[1])?)?)?, None))
    }

    fn run(&self, is_reversed: bool, is_batch_first: bool) -> Result<LoopResults> {
        let node = self.node;
        let mut x = node.input(0)?.upcast()?;
        if is_batch_first {
            x = x.swap_axes(0, 1)?;
        }
        let (projected, late_bias) = self.projected(&x)?;
        let matrices = match self.cell {
            Cell::Gru if !self.resets_product => vec![self.matrix(2, 0..2)?, self.matrix(2, 2..3)?],
            _ => vec![self.matrix(2, self.all_gates())?],
        };
        let peepholes = self.weights(7)?;
        let lengths =
            node.optional(4)?.map(|lengths| lengths.cast(DType::I64)?.expand_dims(1)).transpose()?;
        let mut initial = Vec::new();
        for position in 5..5 + self.cell.state_count() {
            let state = match node.optional(position)? {
                Some(all) => pick(&all, is_batch_first.into(), self.direction)?.cast(x.dtype)?,
                None => x.zero_scalar()?,
            };
            initial.push(state.broadcast_to(&[x.extent_along(1, 0), Extent::Fixed(self.size as usize)])?);
        }
        scan(node, initial, vec![projected], is_reversed, |state, rows, position| {
            let row = &rows[0];
            let sums = || row.add(linear(&state[0], &matrices[0])?);
            let mut next = match self.cell {
                Cell::Rnn => vec![self.activate(0, &sums()?)?],
                Cell::Gru => vec![self.gru_step(row, &state[0], &matrices, late_bias.as_ref())?],
                Cell::Lstm => self.lstm_step(&sums()?, &state[1], peepholes.as_ref())?,
            };
            let mut output = next[0].clone();
            // Past a sequence's end, its state stays and its output is zero.
            if let Some(lengths) = &lengths {
                let is_inside = position.less(lengths)?;
                output = is_inside.select(&output, 0)?;
                for (new, old) in next.iter_mut().zip(state) {
                    *new = is_inside.select(new, old)?;
                }
            }
            Ok([next, vec![output]])
        })
    }

    /// The gates are in the order update, reset, candidate.
    fn gru_step(
        &self,
        row: &Tensor,
        h: &Tensor,
        matrices: &[Tensor],
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let product = with_bias(linear(h, &matrices[0])?, bias.cloned())?;
        let gate = |number| self.activate(0, &self.gate(row, number)?.add(self.gate(&product, number)?)?);
        let update = gate(0)?;
        let reset = gate(1)?;
        let recalled = match self.resets_product {
            true => reset.mul(self.gate(&product, 2)?)?,
            false => linear(&reset.mul(h)?, &matrices[1])?,
        };
        let candidate = self.activate(1, &self.gate(row, 2)?.add(recalled)?)?;
        update.rsub(1)?.mul(candidate)?.add(update.mul(h)?)
    }

    /// The gates are in the order input, output, forget, candidate. It gives the hidden state and the cell's.
    fn lstm_step(&self, sums: &Tensor, c: &Tensor, peepholes: Option<&Tensor>) -> Result<Vec<Tensor>> {
        let gate = |number, seen: &Tensor| match peepholes {
            Some(all) => self.activate(0, &self.gate(sums, number)?.add(self.gate(all, number)?.mul(seen)?)?),
            None => self.activate(0, &self.gate(sums, number)?),
        };
        let input = gate(0, c)?;
        let forget = if self.node.get_or("input_forget", false)? { input.rsub(1)? } else { gate(2, c)? };
        let c = forget.mul(c)?.add(input.mul(self.activate(1, &self.gate(sums, 3)?)?)?)?;
        Ok(vec![gate(1, &c)?.mul(self.activations[2](&c)?)?, c])
    }
}

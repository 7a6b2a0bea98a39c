//! Einstein summation, as matmuls over pairs of operands from left to right.

use super::reduce::Over;
use crate::error::{Result, bail, invalid};
use crate::graph::{Extent, Permutation, Tensor, promote};

/// A letter, or for an axis under `...`, its distance from the last such axis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Index {
    Batch(std::cmp::Reverse<usize>),
    Letter(char),
}

struct Term {
    tensor: Tensor,
    indices: Vec<Index>,
}

fn batch_indices(count: usize) -> impl Iterator<Item = Index> {
    (0..count).rev().map(|distance| Index::Batch(std::cmp::Reverse(distance)))
}

/// `batch_axes` gives the number of axes under `...` from the number of letters.
fn parse(subscripts: &str, batch_axes: impl FnOnce(usize) -> usize) -> Result<Vec<Index>> {
    let (before, after) =
        subscripts.split_once("...").map_or((subscripts, None), |(before, after)| (before, Some(after)));
    let letters = |text: &str| -> Result<Vec<Index>> {
        let letter = |c: char| c.is_ascii_alphabetic().then_some(Index::Letter(c));
        text.chars()
            .map(|c| letter(c).ok_or_else(|| invalid!("{c:?} in \"{subscripts}\" is no letter")))
            .collect()
    };
    let (mut indices, last) = (letters(before)?, letters(after.unwrap_or(""))?);
    if after.is_some() {
        indices.extend(batch_indices(batch_axes(indices.len() + last.len())));
    }
    Ok([indices, last].concat())
}

pub fn einsum(spec: &str, operands: &[Tensor]) -> Result<Tensor> {
    let spec: String = spec.split_whitespace().collect();
    let (inputs, output) =
        spec.split_once("->").map_or((&*spec, None), |(inputs, output)| (inputs, Some(output)));
    if inputs.split(',').count() != operands.len() {
        bail!("\"{spec}\" names {} operands, but {} were given", inputs.split(',').count(), operands.len());
    }
    let mut terms = Vec::new();
    for (subscripts, tensor) in inputs.split(',').zip(promote(&operands.iter().collect::<Vec<_>>())?) {
        let tensor =
            if subscripts.contains("...") { tensor } else { tensor.assuming_rank(subscripts.len())? };
        let rank = tensor.rank()?;
        let indices = parse(subscripts, |letters| rank.saturating_sub(letters))?;
        if indices.len() != rank {
            bail!("\"{subscripts}\" does not fit an operand of shape {}", tensor.shape);
        }
        terms.push(Term { tensor, indices });
    }
    let (dtype, output) = (terms[0].tensor.dtype, output_indices(output, &terms)?);

    terms.reverse();
    let mut result = terms.pop().expect("a spec names at least one operand").diagonal()?;
    while let Some(next) = terms.pop() {
        let needed: Vec<Index> =
            output.iter().chain(terms.iter().flat_map(|term| &term.indices)).copied().collect();
        result = contract(result, next.diagonal()?, &needed)?;
    }
    result.keeping(&output)?.arranged(&output)?.cast(dtype)
}

fn output_indices(output: Option<&str>, terms: &[Term]) -> Result<Vec<Index>> {
    let mut all: Vec<Index> = terms.iter().flat_map(|term| term.indices.iter().copied()).collect();
    all.sort_unstable();
    let runs = || all.chunk_by(|a, b| a == b);
    let is_batch = |run: &&[Index]| matches!(run[0], Index::Batch(_));
    let Some(output) = output else {
        return Ok(runs().filter(|run| is_batch(run) || run.len() == 1).map(|run| run[0]).collect());
    };
    let indices = parse(output, |_| runs().filter(is_batch).count())?;
    if (0..indices.len()).any(|at| !all.contains(&indices[at]) || indices[..at].contains(&indices[at])) {
        bail!("each letter of the result \"{output}\" must occur once there, and in an operand too");
    }
    Ok(indices)
}

impl Term {
    fn axis(&self, index: Index) -> Option<usize> {
        self.indices.iter().position(|own| *own == index)
    }

    fn extent(&self, index: Index) -> Option<usize> {
        self.tensor.shape.extent(self.axis(index)? as isize).ok().flatten()
    }

    /// With each repeated index taken along its diagonal.
    fn diagonal(mut self) -> Result<Term> {
        while let Some(last) =
            (0..self.indices.len()).rev().find(|&axis| self.axis(self.indices[axis]) != Some(axis))
        {
            let (index, x) = (self.indices.remove(last), &self.tensor);
            let (first, last) = (self.axis(index).expect("it is repeated") as isize, last as isize);
            if x.shape.extent(first)?.zip(x.shape.extent(last)?).is_some_and(|(a, b)| a != b) {
                bail!("a repeated letter needs equal extents, but the shape is {}", x.shape);
            }
            let on_diagonal = x.positions(first)?.equal(x.positions(last)?)?;
            self.tensor = Over::axes(&[last]).sum(&on_diagonal.select(x, 0)?)?.cast(x.dtype)?;
        }
        Ok(self)
    }

    /// Summed over every index that is not listed.
    fn keeping(self, kept: &[Index]) -> Result<Term> {
        let summed: Vec<isize> = (0..)
            .zip(&self.indices)
            .filter(|(_, index)| !kept.contains(index))
            .map(|(axis, _)| axis)
            .collect();
        let tensor = if summed.is_empty() { self.tensor } else { Over::axes(&summed).sum(&self.tensor)? };
        Ok(Term { tensor, indices: self.indices.into_iter().filter(|index| kept.contains(index)).collect() })
    }

    /// With its axes in this order, and an extent of 1 for each index that it lacks.
    fn arranged(&self, order: &[Index]) -> Result<Tensor> {
        let permuted = self
            .tensor
            .permute(Permutation::Order(order.iter().filter_map(|&index| self.axis(index)).collect()))?;
        let mut missing = (0..).zip(order).filter(|(_, index)| self.axis(**index).is_none());
        missing.try_fold(permuted, |tensor, (axis, _)| tensor.expand_dims(axis))
    }

    /// As a stack of matrices whose rows and columns each join several indices, if a reshape can say that.
    fn as_matrices(&self, batch: &[Index], rows: &[Index], columns: &[Index]) -> Option<Tensor> {
        let arranged = self.arranged(&[batch, rows, columns].concat()).ok()?;
        let joined = |indices: &[Index]| match indices {
            [only] => Some(self.tensor.extent_along(self.axis(*only)? as isize, 0)),
            _ => {
                indices.iter().map(|&index| self.extent(index)).product::<Option<usize>>().map(Extent::Fixed)
            }
        };
        let mut extents = arranged.extents()[..batch.len()].to_vec();
        extents.extend([rows, columns].map(|indices| joined(indices).unwrap_or(Extent::Rest)));
        arranged.reshape(&extents).ok()
    }
}

fn contract(a: Term, b: Term, needed: &[Index]) -> Result<Term> {
    let (a, b) = {
        let (for_a, for_b) = ([needed, &b.indices].concat(), [needed, &a.indices].concat());
        (a.keeping(&for_a)?, b.keeping(&for_b)?)
    };
    let (shared, left): (Vec<Index>, Vec<Index>) =
        a.indices.iter().partition(|index| b.indices.contains(index));
    let (batch, summed): (Vec<Index>, Vec<Index>) = shared.iter().partition(|index| needed.contains(index));
    let right: Vec<Index> = b.indices.iter().copied().filter(|index| !shared.contains(index)).collect();
    let indices = [&batch[..], &left, &right].concat();

    let all = [&indices[..], &summed].concat();
    let product = a.arranged(&all)?.mul(b.arranged(&all)?).map_err(|_| {
        invalid!("a letter has two extents in the shapes {} and {}", a.tensor.shape, b.tensor.shape)
    })?;
    let is_matmul = !summed.is_empty()
        && a.tensor.dtype.is_float()
        && summed.iter().all(|&index| a.extent(index) == b.extent(index));
    if is_matmul
        && let Some((left, right)) =
            a.as_matrices(&batch, &left, &summed).zip(b.as_matrices(&batch, &summed, &right))
    {
        return Ok(Term {
            tensor: left.matmul(&right)?.reshape(&product.extents()[..indices.len()])?,
            indices,
        });
    }
    Term { tensor: product, indices: all }.keeping(&indices)
}

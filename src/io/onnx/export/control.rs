//! `cond` as ONNX's `If`, and both kinds of loop as its `Loop`.

use super::builder::{Node, Operator, Port, Subgraph};
use super::translate::{Translated, Translator};
use super::wire::Wire;
use crate::array::{DType, Scalar, Shape};
use crate::error::Result;
use crate::graph::{Loop, LoopResult, Op, Round, Tensor};

/// Its shape is left to inference.
fn port(wire: Wire) -> Port {
    Port { value: wire.id, dtype: wire.dtype, shape: Shape::UNKNOWN }
}

fn scalar_port(wire: Wire) -> Port {
    Port { shape: Shape::known(&[]), ..port(wire) }
}

impl<'a> Translator<'a> {
    /// One result for each of several `cond`s that have one predicate, so that their branches share their work.
    pub fn branches(&self, conds: &[&Tensor]) -> Vec<Wire<'a>> {
        let branch = |role, input: usize| Subgraph {
            role,
            inputs: Vec::new(),
            outputs: conds.iter().map(|cond| port(self.wire(&cond.inputs[input]))).collect(),
            captured: Vec::new(),
        };
        let inputs = vec![self.scalar(&conds[0].inputs[0]).id];
        let operator = Operator { name: "If", inputs, attributes: Vec::new(), output_count: conds.len() };
        let node = Node::Operator(operator, vec![branch("then_branch", 1), branch("else_branch", 2)]);
        let first = self.builder.add(node, DType::Bool);
        conds.iter().enumerate().map(|(output, cond)| first.output(output, cond.dtype.real())).collect()
    }

    /// One wire for each of `results`, which are nodes that read the loop `node`.
    pub fn loop_results(&self, node: &Tensor, body: &Loop, results: &[&Tensor]) -> Result<Vec<Wire<'a>>> {
        let wanted = |result: &&Tensor| match &result.op {
            Op::LoopResult(wanted) => wanted.clone(),
            _ => unreachable!("only its results read a loop"),
        };
        let wanted: Vec<LoopResult> = results.iter().map(wanted).collect();
        let round = body.round_for(&wanted)?;
        let count = self.scalar(&node.inputs[0]).cast(DType::I64);
        let initial = Vec::from_iter(round.carried.iter().map(|(input, _)| self.wire(&node.inputs[*input])));

        let mut inputs = vec![count, self.test(node, &round, &initial)?, self.builder.int(0)];
        inputs.extend(&initial);
        let body = self.body(node, &round, count)?;
        let operator = Operator {
            name: "Loop",
            inputs: inputs.iter().map(|input| input.id).collect(),
            attributes: Vec::new(),
            output_count: body.outputs.len() - 1,
        };
        let rounds = self.builder.add(Node::Operator(operator, vec![body]), DType::I64);

        let mut stacks = 1 + initial.len()..;
        let mut wires = Vec::new();
        for (result, tensor) in wanted.iter().zip(results) {
            let output = |output| rounds.output(output, tensor.dtype.real());
            wires.push(match result {
                LoopResult::Rounds => rounds,
                LoopResult::Last(position) => output(1 + round.carried_at(*position)),
                LoopResult::Stacked(_) => {
                    let stack = output(stacks.next().expect("the range is open"));
                    if round.is_reversed { stack.slice_range(0, None, None, -1) } else { stack }
                }
            });
        }
        Ok(wires)
    }

    /// A translator for one round, in which the state has these values.
    fn inside(&self, node: &Tensor, round: &Round, state: &[Wire<'a>]) -> Translator<'a> {
        let mut inner = Translator::new(self.builder);
        for (input, stand_in) in round.sliced.iter().chain(&round.captured) {
            inner.bind(stand_in, self.get(&node.inputs[*input]).clone());
        }
        for ((input, stand_in), &wire) in round.carried.iter().zip(state) {
            inner.bind(stand_in, Translated { wire, dims: self.get(&node.inputs[*input]).dims.clone() });
        }
        inner
    }

    /// Whether a round is to run on this state.
    fn test(&self, node: &Tensor, round: &Round, state: &[Wire<'a>]) -> Result<Wire<'a>> {
        let Some(test) = &round.test else { return Ok(self.builder.scalar(DType::Bool, Scalar::Bool(true))) };
        let mut inner = self.inside(node, round, state);
        inner.translate(std::slice::from_ref(test))?;
        Ok(inner.scalar(test))
    }

    /// Its first carried value counts the rounds.
    fn body(&self, node: &Tensor, round: &Round, count: Wire<'a>) -> Result<Subgraph> {
        let input = |dtype: DType| self.builder.add(Node::Input, dtype.real());
        let [iteration, goes_on, rounds] = [DType::I64, DType::Bool, DType::I64].map(input);
        let state = Vec::from_iter(round.carried.iter().map(|(_, stand_in)| input(stand_in.dtype)));

        let mut inner = self.inside(node, round, &state);
        let position = if round.is_reversed { count - 1 - iteration } else { iteration };
        inner.bind(
            &round.position,
            Translated { wire: position.cast(round.position.dtype), dims: Vec::new() },
        );
        inner.translate(&round.outputs)?;
        let results = Vec::from_iter(round.outputs.iter().map(|output| inner.wire(output)));
        let next_test =
            if round.test.is_some() { self.test(node, round, &results[..state.len()])? } else { goes_on };

        let mut inputs = Vec::from([iteration, goes_on, rounds].map(scalar_port));
        inputs.extend(round.carried.iter().zip(state).map(|((_, stand_in), wire)| Port::of(stand_in, wire)));
        let mut outputs = Vec::from([next_test, rounds + 1].map(scalar_port));
        for (output, wire) in round.outputs.iter().zip(results) {
            let value = if matches!(output.op, Op::StackRow(_)) { &output.inputs[0] } else { output };
            outputs.push(Port::of(value, wire));
        }
        let captured = round.inputs().map(|input| self.wire(&node.inputs[input]).id).collect();
        Ok(Subgraph { role: "body", inputs, outputs, captured })
    }
}

impl Port {
    pub fn of(tensor: &Tensor, wire: Wire) -> Port {
        let parts = tensor.dtype.is_complex().then_some(Some(2));
        let shape = tensor.shape.extents().map(|extents| extents.iter().copied().chain(parts).collect());
        Port { shape: shape.unwrap_or(Shape::UNKNOWN), ..port(wire) }
    }
}

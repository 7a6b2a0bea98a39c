//! These commands show the graph behind an expression without running it: `:graph` lists or draws its nodes,
//! and `:placement` shows where each would run.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::Shell;
use super::arguments::split_file;
use super::tables::{bytes, or_blank};
use crate::files;
use crate::graph::{Tensor, post_order};
use crate::script::Failure;
use crate::session::Feed;

fn tensors_of(shell: &mut Shell, expression: &str) -> Result<Vec<Tensor>, Failure> {
    let outcome = shell.evaluate(expression)?;
    let tensors = outcome.tensors();
    Ok(if tensors.is_empty() { vec![outcome.tensor(&shell.runtime)?] } else { tensors })
}

pub fn placement(shell: &mut Shell, expression: &str) -> Result<(), Failure> {
    let fetches = tensors_of(shell, expression)?;
    let placement = shell.runtime.session.placement(&fetches, &Feed::new())?;
    let nodes = placement.nodes.iter().map(|(tensor, place)| {
        [
            tensor.name().into(),
            tensor.function().into(),
            tensor.shape.to_string(),
            shell.runtime.device_name(place.device),
            place.reason.into(),
        ]
    });
    shell.print_table(["node", "op", "shape", "device", "why"], nodes);
    if placement.transfers.is_empty() {
        shell.print("no transfers");
        return Ok(());
    }
    let transfers = placement.transfers.into_iter().map(|transfer| {
        [
            transfer.name,
            shell.runtime.device_name(transfer.from),
            shell.runtime.device_name(transfer.to),
            bytes(transfer.bytes),
        ]
    });
    shell.print_table(["transfer", "from", "to", "size"], transfers);
    Ok(())
}

pub fn graph(shell: &mut Shell, argument: &str) -> Result<(), Failure> {
    let (expression, file) = split_file(argument, ".dot");
    let roots = tensors_of(shell, expression)?;
    let nodes = post_order(&roots, |tensor| tensor.operands());
    if let Some(path) = &file {
        files::write_atomically(path, |file| write_dot(file, &nodes))?;
        shell.print(format_args!("wrote {} nodes to {}", nodes.len(), path.display()));
        return Ok(());
    }
    let rows = nodes.iter().filter(|tensor| tensor.label().is_some()).map(|tensor| {
        let inputs: Vec<String> = tensor.operands().iter().map(title).collect();
        let source = or_blank(tensor.origin.as_ref());
        [
            tensor.name().into(),
            tensor.function().into(),
            inputs.join(", "),
            tensor.shape.to_string(),
            tensor.dtype.to_string(),
            source,
        ]
    });
    shell.print_table(["node", "op", "inputs", "shape", "dtype", "source"], rows);
    Ok(())
}

/// A node's name, or a plain operand's value.
fn title(tensor: &Tensor) -> String {
    tensor.to_math(true, 0).unwrap_or_else(|_| tensor.name().into())
}

fn write_dot(file: &mut dyn Write, nodes: &[&Tensor]) -> io::Result<()> {
    let numbers: FxHashMap<u64, usize> = nodes.iter().map(|tensor| tensor.id).zip(0..).collect();
    writeln!(file, "digraph {{\n    node [shape=box];")?;
    for (number, tensor) in nodes.iter().enumerate() {
        let text = title(tensor)
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;")
            .replace(char::is_control, " ");
        writeln!(file, "    n{number} [label=\"{text}\\n{} {}\"];", tensor.dtype, tensor.shape)?;
        for operand in tensor.operands() {
            writeln!(file, "    n{} -> n{number};", numbers[&operand.id])?;
        }
    }
    writeln!(file, "}}")
}

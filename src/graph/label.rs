//! A `Label` says how a user wrote a node: the function, its operands and the node's name. Nodes without one are
//! internal.

use std::cell::OnceCell;

use super::names::{Suffix, full_name};
use super::tensor::Node;
use super::{Op, Tensor};
use crate::error::place_of;

pub struct Label {
    function: &'static str,
    /// `None` where they are the node's inputs.
    pub(super) operands: Option<Box<[Tensor]>>,
    /// Most names are the function's and this suffix, and are never spelt out.
    suffix: Suffix,
    spelling: OnceCell<Box<Spelling>>,
}

struct Spelling {
    name: String,
    given_name: Option<String>,
}

impl Label {
    fn name(&self) -> &str {
        let spell = || Spelling { name: full_name(stem_of(self.function), self.suffix), given_name: None };
        &self.spelling.get_or_init(|| Box::new(spell())).name
    }
}

/// TensorStream has names of its own for the leaves.
fn stem_of(function: &'static str) -> &'static str {
    match function {
        "constant" => "Const",
        "variable" => "Variable",
        "placeholder" => "Placeholder",
        other => other,
    }
}

impl Tensor {
    /// Makes this the result of a user's call, with a name. A node from before the call, whose first new
    /// node had the id `since`, is wrapped instead.
    pub fn labelled(
        self,
        function: &'static str,
        given: Option<&str>,
        operands: impl AsRef<[Tensor]>,
        since: u64,
    ) -> Tensor {
        if self.graph.context().is_internal {
            return self;
        }
        let must_wait = self.op == Op::Constant && self.graph.context().dependencies.is_some();
        let is_fresh = self.id >= since && self.label().is_none() && self.plain().is_none();
        let tensor = if is_fresh && !must_wait { self } else { self.identity() };

        tensor.label_part(function, given, operands.as_ref());
        tensor.graph.loops.note(&tensor);
        tensor
    }

    /// Names a new node. Called alone, it is for a part of a call's work, which no script holds.
    pub fn label_part(&self, function: &'static str, given: Option<&str>, operands: &[Tensor]) {
        let graph = &self.graph;
        let stem = given.unwrap_or(stem_of(function));
        let mut label = Label { function, operands: None, suffix: None, spelling: OnceCell::new() };
        if given.is_none() && graph.context().name_scope.is_empty() {
            label.suffix = graph.claim_name(stem);
        } else {
            let scoped = format!("{}{stem}", graph.context().name_scope);
            let name = full_name(&scoped, graph.claim_name(&scoped));
            label.spelling = Box::new(Spelling { name, given_name: given.map(String::from) }).into();
        }
        self.set_label(label, operands);
    }

    /// Gives a new node the name of the one that it stands in for.
    pub(super) fn named_after(self, other: &Tensor, function: &'static str, operands: &[Tensor]) -> Tensor {
        let spelling =
            Spelling { name: other.name().into(), given_name: other.given_name().map(String::from) };
        self.spelt(spelling, function, operands)
    }

    /// Names a new constant, and leaves the name free for a variable, which checkpoints find by it.
    pub fn with_unclaimed_name(self, name: &str) -> Tensor {
        self.spelt(Spelling { name: name.into(), given_name: Some(name.into()) }, "constant", &[])
    }

    fn spelt(self, spelling: Spelling, function: &'static str, operands: &[Tensor]) -> Tensor {
        let label = Label { function, operands: None, suffix: None, spelling: Box::new(spelling).into() };
        self.set_label(label, operands);
        self
    }

    fn set_label(&self, mut label: Label, operands: &[Tensor]) {
        let id = |tensor: &Tensor| tensor.id;
        if !operands.iter().map(id).eq(self.inputs.iter().map(id)) {
            label.operands = Some(operands.iter().map(Tensor::new_edge).collect());
        }
        assert!(self.label.set(label).is_ok(), "a node is labelled once");
    }
}

impl Node {
    pub fn label(&self) -> Option<&Label> {
        self.label.get()
    }

    pub fn name(&self) -> &str {
        self.label().map_or(self.op.name(), Label::name)
    }

    pub fn given_name(&self) -> Option<&str> {
        self.label()?.spelling.get()?.given_name.as_deref()
    }

    /// The function that built the node.
    pub fn function(&self) -> &'static str {
        self.label().map_or(self.op.name(), |label| label.function)
    }

    /// The tensors that the function was called with.
    pub fn operands(&self) -> &[Tensor] {
        self.label().and_then(|label| label.operands.as_deref()).unwrap_or(&self.inputs)
    }

    /// For a node whose only use is its effect. It warns at most once.
    pub fn warn_if_never_run(&self) {
        let Some(label) = self.label().filter(|_| !self.has_run.get()) else { return };
        let is_step =
            !self.has_value && matches!(label.function, "minimize" | "apply_gradients" | "assert_equal");
        if is_step || matches!(self.op, Op::Assign(_)) {
            self.has_run.set(true);
            let name = label.name();
            let place = place_of(self.origin.as_ref());
            self.graph
                .console
                .warn(format_args!("{place}`{name}` was built but never run; pass it to `run`"));
        }
    }
}

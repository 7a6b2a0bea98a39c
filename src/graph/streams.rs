//! PRNG keys. Each random node has a stream of them, one for each draw, derived from its own seed or from the
//! global one. `RandomState` records where all streams stand, so that a checkpoint can resume them.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::FxHashSet;
use smallvec::smallvec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Graph, Op, State, Tensor, post_order};
use crate::array::{DType, Scalar};
use crate::error::Result;

/// The global seed, and how many streams were derived from it.
#[derive(Clone, Copy)]
pub(super) struct Seeds {
    global: u64,
    derived: u64,
}

impl Seeds {
    pub fn from_entropy() -> Seeds {
        Seeds { global: std::hash::RandomState::new().hash_one(0), derived: 0 }
    }
}

/// Mixes a counter into a seed, as JAX's function of this name does.
fn fold_in(seed: u64, counter: u64) -> u64 {
    xxh3_64_with_seed(&counter.to_le_bytes(), seed)
}

impl Graph {
    pub fn set_random_seed(&self, seed: u64) {
        self.seeds.set(Seeds { global: seed, derived: 0 });
    }

    /// A seed for one more random node, derived from the global seed.
    fn next_seed(&self) -> u64 {
        let Seeds { global, derived } = self.seeds.get();
        self.seeds.set(Seeds { global, derived: derived.wrapping_add(1) });
        fold_in(global, derived)
    }

    /// In eager mode it is the first key of the stream, as a constant.
    pub fn random_key(&self, seed: Option<u64>) -> Result<Tensor> {
        let is_seeded = seed.is_some();
        let seed = seed.unwrap_or_else(|| self.next_seed());
        if self.context().is_eager {
            return self.argument(DType::U64, Scalar::Int(fold_in(seed, 0).into()));
        }
        let key = self.unlisted_key(is_seeded, seed);
        self.random_keys.push(&key);
        Ok(key)
    }

    fn unlisted_key(&self, is_seeded: bool, seed: u64) -> Tensor {
        let stream = RandomStream { is_seeded, seed: Cell::new(seed), draws: Cell::new(0) };
        let state = State::Random(Box::new(stream));
        self.scalar_leaf(Op::RandomKey, DType::U64, state)
    }

    /// `formula` builds random values from a key.
    pub fn distribution(&self, formula: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Distribution> {
        let key = self.unlisted_key(true, 0);
        Ok(Distribution { values: formula(key.clone())?, key })
    }

    /// One fixed draw, which has no value until a session makes it.
    pub fn draw(&self, distribution: Rc<Distribution>, seed: Option<u64>) -> Tensor {
        let dtype = distribution.values.dtype;
        let shape = distribution.values.shape.clone();
        let draw = Draw { distribution, seed: seed.unwrap_or_else(|| self.next_seed()) };
        self.add_node(Op::Constant, dtype, shape, smallvec![], State::Draw(Box::new(draw)))
    }
}

/// The state of a random node.
pub struct RandomStream {
    /// Whether the user gave the seed.
    is_seeded: bool,
    seed: Cell<u64>,
    draws: Cell<u64>,
}

impl RandomStream {
    /// The key that it gives until its next draw.
    pub fn current_key(&self) -> u64 {
        fold_in(self.seed.get(), self.draws.get())
    }

    pub fn advance(&self) {
        self.draws.update(|draws| draws.wrapping_add(1));
    }
}

/// The formula that fixed draws of one kind and shape share.
pub struct Distribution {
    key: Tensor,
    values: Tensor,
}

/// All that it takes to make a fixed draw again.
pub struct Draw {
    distribution: Rc<Distribution>,
    seed: u64,
}

impl Draw {
    /// The key that the formula starts from, and the values that it gives.
    pub(super) fn formula(&self) -> (&Tensor, &Tensor) {
        (&self.distribution.key, &self.distribution.values)
    }

    /// This draw's key. It is a fixed draw itself, so that an outer `vmap` can give each example its own.
    pub(super) fn fixed_key(&self, graph: &Graph) -> Result<Tensor> {
        Ok(graph.draw(Rc::new(graph.distribution(Ok)?), Some(self.seed)))
    }

    /// A tensor whose next run gives this draw.
    pub fn rewound_formula(&self) -> &Tensor {
        let stream = self.distribution.key.stream().expect("a key has a stream");
        stream.seed.set(self.seed);
        stream.draws.set(0);
        &self.distribution.values
    }
}

impl Tensor {
    pub fn stream(&self) -> Option<&RandomStream> {
        if let State::Random(stream) = &self.state { Some(stream) } else { None }
    }
}

/// Keys have no names, so they are paired in order within each kind. A script that starts its variables in
/// another way then still finds its dropout's streams.
#[derive(Clone, Copy, PartialEq)]
pub enum StreamKind {
    /// Has a `seed` option, and pairs only with a stream of that seed.
    Seeded,
    /// Gives a variable its first value.
    Initial,
    Derived,
}

pub struct Stream {
    pub kind: StreamKind,
    pub seed: u64,
    pub draws: u64,
}

pub struct RandomState {
    pub seed: u64,
    /// How many streams were derived from the seed.
    pub derived: u64,
    /// Oldest first.
    pub streams: Vec<Stream>,
    /// The MPI rank that it is of.
    pub rank: usize,
}

/// Visits the kind, seed and count of draws of each live key, oldest first.
fn for_each_key(graph: &Graph, mut visit: impl FnMut(StreamKind, &Cell<u64>, &Cell<u64>)) {
    let initial_of = |tensor: &Tensor| Some(tensor.as_variable()?.initial.clone());
    let initials: Vec<Tensor> = graph.live_variables().iter().filter_map(initial_of).collect();
    let ancestors = post_order(&initials, |node| if node.is_const { &[] } else { &node.inputs[..] });
    let in_initializers: FxHashSet<u64> = ancestors.iter().map(|node| node.id).collect();
    for key in graph.random_keys.live() {
        if let Some(RandomStream { is_seeded, seed, draws }) = key.stream() {
            let kind = if *is_seeded {
                StreamKind::Seeded
            } else if in_initializers.contains(&key.id) {
                StreamKind::Initial
            } else {
                StreamKind::Derived
            };
            visit(kind, seed, draws);
        }
    }
}

impl RandomState {
    pub fn of(graph: &Graph, rank: usize) -> RandomState {
        let Seeds { global: seed, derived } = graph.seeds.get();
        let mut streams = Vec::new();
        for_each_key(graph, |kind, seed, draws| {
            streams.push(Stream { kind, seed: seed.get(), draws: draws.get() })
        });
        RandomState { seed, derived, streams, rank }
    }

    /// A key that finds no stream keeps its own. Other ranks have drawn as often, but keep their own seeds.
    pub fn restore(mut self, graph: &Graph, is_own: bool) {
        let global = if is_own { self.seed } else { graph.seeds.get().global };
        graph.seeds.set(Seeds { global, derived: self.derived });
        for_each_key(graph, |kind, seed, draws| {
            let needs_same_seed = is_own && kind == StreamKind::Seeded;
            let is_match =
                |saved: &Stream| saved.kind == kind && (!needs_same_seed || saved.seed == seed.get());
            if let Some(position) = self.streams.iter().position(is_match) {
                let saved = self.streams.remove(position);
                if is_own {
                    seed.set(saved.seed);
                }
                draws.set(saved.draws);
            }
        });
    }
}

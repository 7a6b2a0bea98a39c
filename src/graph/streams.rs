//! Random streams: the global seed, the keys of random nodes, and a record of both to resume from.

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;

use rustc_hash::FxHashSet;
use smallvec::smallvec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::leaves::enlist;
use super::{Op, State, Tensor, WeakTensor, live_variables, post_order};
use crate::array::{DType, Shape};

thread_local! {
    static KEYS: RefCell<Vec<WeakTensor>> = RefCell::default();
    /// The global seed, and how many streams were derived from it.
    static SEEDS: Cell<(u64, u64)> = Cell::new((std::hash::RandomState::new().hash_one(0), 0));
}

pub fn set_random_seed(seed: u64) {
    SEEDS.set((seed, 0));
}

/// A seed for one more random node, derived from the global seed.
fn next_seed() -> u64 {
    let (seed, streams) = SEEDS.get();
    SEEDS.set((seed, streams.wrapping_add(1)));
    derive(seed, streams)
}

fn derive(seed: u64, counter: u64) -> u64 {
    xxh3_64_with_seed(&counter.to_le_bytes(), seed)
}

impl Tensor {
    pub fn random_key(seed: Option<u64>) -> Tensor {
        let state = State::Random {
            is_seeded: seed.is_some(),
            seed: Cell::new(seed.unwrap_or_else(next_seed)),
            draws: Cell::new(0),
        };
        let key = Tensor::new(Op::RandomKey, DType::U64, Shape::known(&[]), smallvec![], state);
        KEYS.with_borrow_mut(|keys| enlist(keys, &key));
        key
    }

    /// The key that a random node gives until its next draw.
    pub fn current_key(&self) -> Option<u64> {
        match &self.state {
            State::Random { seed, draws, .. } => Some(derive(seed.get(), draws.get())),
            _ => None,
        }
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
fn for_each_key(mut visit: impl FnMut(StreamKind, &Cell<u64>, &Cell<u64>)) {
    let initial_of = |variable: &Tensor| match &variable.state {
        State::Variable { initial, .. } => Some(initial.clone()),
        _ => None,
    };
    let initials: Vec<Tensor> = live_variables().iter().filter_map(initial_of).collect();
    let initial: FxHashSet<u64> = post_order(&initials, |t| &t.inputs[..]).iter().map(|t| t.id).collect();
    for key in KEYS.with_borrow(|keys| keys.iter().filter_map(WeakTensor::upgrade).collect::<Vec<_>>()) {
        if let State::Random { is_seeded, seed, draws } = &key.state {
            let kind = match is_seeded {
                true => StreamKind::Seeded,
                false if initial.contains(&key.id) => StreamKind::Initial,
                false => StreamKind::Derived,
            };
            visit(kind, seed, draws);
        }
    }
}

impl RandomState {
    pub fn now(rank: usize) -> RandomState {
        let ((seed, derived), mut streams) = (SEEDS.get(), Vec::new());
        for_each_key(|kind, seed, draws| streams.push(Stream { kind, seed: seed.get(), draws: draws.get() }));
        RandomState { seed, derived, streams, rank }
    }

    /// A key that finds no stream keeps its own. Other ranks have drawn as often, but keep their own seeds.
    pub fn restore(mut self, is_own: bool) {
        SEEDS.set((if is_own { self.seed } else { SEEDS.get().0 }, self.derived));
        for_each_key(|kind, seed, draws| {
            let pairs = |saved: &Stream| {
                saved.kind == kind && (kind != StreamKind::Seeded || !is_own || saved.seed == seed.get())
            };
            if let Some(position) = self.streams.iter().position(pairs) {
                let saved = self.streams.remove(position);
                seed.set(if is_own { saved.seed } else { seed.get() });
                draws.set(saved.draws);
            }
        });
    }
}

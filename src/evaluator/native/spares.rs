//! Working memory that threads borrow for a while, so that a launch allocates nothing.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::simd::Aligned;

/// Threads beyond these share shelves.
const SHELVES: usize = 32;

/// Each thread has a shelf of its own, so that it gets back the memory that is in its core's cache.
#[derive(Default)]
pub struct Spares<T>([Aligned<Mutex<Vec<T>>>; SHELVES]);

impl<T: Default> Spares<T> {
    /// Calls `body` with the value that the thread last gave back, or else with a new one.
    pub fn lend(&self, body: impl FnOnce(&mut T)) {
        let mut spare = self.shelf().pop().unwrap_or_default();
        body(&mut spare);
        self.shelf().push(spare);
    }

    fn shelf(&self) -> MutexGuard<'_, Vec<T>> {
        let Aligned(shelf) = &self.0[rayon::current_thread_index().unwrap_or(0) % SHELVES];
        shelf.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

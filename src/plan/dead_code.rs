//! Dead code elimination: removes the drafts, stores and instructions that no result needs.
//!
//! It runs after lowering, and again after fusion, where it removes the stores of intermediate values.

use super::BufferId;
use super::draft::Draft;

pub fn eliminate_dead_code(drafts: Vec<Draft>, results: &[BufferId], buffer_count: usize) -> Vec<Draft> {
    let mut is_live = vec![false; buffer_count];
    for &buffer in results {
        is_live[buffer] = true;
    }
    let mut live_drafts = Vec::with_capacity(drafts.len());
    for mut draft in drafts.into_iter().rev() {
        if !draft.writes().into_iter().any(|buffer| is_live[buffer]) {
            continue;
        }
        if let Some(kernel) = draft.task.kernel_mut() {
            kernel.stores.retain(|store| is_live[store.buffer]);
            kernel.remove_dead_code();
        }
        for buffer in draft.reads() {
            is_live[buffer] = true;
        }
        live_drafts.push(draft);
    }
    live_drafts.reverse();
    live_drafts
}

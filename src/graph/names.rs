//! Unique names for the nodes that users build.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::Context;

thread_local! {
    /// For each stem, the next suffix to try. Counting stems rather than listing names keeps memory flat
    /// in a loop that builds nodes.
    static NEXT_SUFFIX: RefCell<FxHashMap<String, u64>> = RefCell::default();
}

pub fn reset_counters() {
    NEXT_SUFFIX.take();
}

/// The stem in the current name scope, with a suffix if that is taken.
pub fn unique_name(stem: &str) -> String {
    let scoped = Context::read(|context| format!("{}{stem}", context.name_scope));
    NEXT_SUFFIX.with_borrow_mut(|next| {
        let generated = scoped.rsplit_once('_').is_some_and(|(stem, suffix)| {
            suffix
                .parse()
                .is_ok_and(|n: u64| (first_suffix(stem)..*next.get(stem).unwrap_or(&0)).contains(&n))
        });
        if !generated && !next.contains_key(&scoped) {
            next.insert(scoped.clone(), first_suffix(&scoped));
            return scoped;
        }
        let mut suffix = next.get(&scoped).copied().unwrap_or(1);
        while next.contains_key(&format!("{scoped}_{suffix}")) {
            suffix += 1;
        }
        let name = format!("{scoped}_{suffix}");
        next.insert(scoped, suffix + 1);
        name
    })
}

/// TensorStream numbers the second variable or placeholder 2, and the second of anything else 1.
fn first_suffix(stem: &str) -> u64 {
    if matches!(stem.rsplit('/').next(), Some("Variable" | "Placeholder")) { 2 } else { 1 }
}

#[cfg(test)]
mod tests {
    use super::unique_name;

    #[test]
    fn given_and_generated_names_never_clash() {
        let names = ["a", "a_2", "a", "a", "a_1", "a_2"].map(unique_name);
        assert_eq!(names, ["a", "a_2", "a_1", "a_3", "a_1_1", "a_2_1"]);
    }
}

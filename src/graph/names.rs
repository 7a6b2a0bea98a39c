//! Gives each node that a user builds a unique name, numbered as TensorStream numbers them.

use rustc_hash::FxHashMap;

use super::Graph;

/// For each stem, the next suffix to try. Counting stems rather than listing names keeps memory flat in a
/// loop that builds nodes.
#[derive(Default)]
pub(super) struct Names(FxHashMap<String, u64>);

impl Names {
    /// The name itself, or with a suffix if it is taken.
    fn claim(&mut self, wanted: String) -> String {
        if !self.was_generated(&wanted) && !self.0.contains_key(&wanted) {
            self.0.insert(wanted.clone(), first_suffix(&wanted));
            return wanted;
        }
        let mut suffix = self.0.get(&wanted).copied().unwrap_or(1);
        while self.0.contains_key(&format!("{wanted}_{suffix}")) {
            suffix += 1;
        }
        let name = format!("{wanted}_{suffix}");
        self.0.insert(wanted, suffix + 1);
        name
    }

    /// Whether it is a stem with one of the suffixes that were given out.
    fn was_generated(&self, name: &str) -> bool {
        let Some((stem, suffix)) = name.rsplit_once('_') else { return false };
        let Ok(suffix) = suffix.parse() else { return false };
        self.0.get(stem).is_some_and(|&next| (first_suffix(stem)..next).contains(&suffix))
    }
}

/// TensorStream numbers the second variable or placeholder 2, and the second of anything else 1.
fn first_suffix(stem: &str) -> u64 {
    if matches!(stem.rsplit('/').next(), Some("Variable" | "Placeholder")) { 2 } else { 1 }
}

impl Graph {
    pub fn reset_names(&self) {
        self.names.take();
    }

    /// The stem in the current name scope, with a suffix if that is taken.
    pub(super) fn unique_name(&self, stem: &str) -> String {
        let scoped = format!("{}{stem}", self.context().name_scope);
        self.names.borrow_mut().claim(scoped)
    }
}

#[cfg(test)]
mod tests {
    use super::Names;

    #[test]
    fn given_and_generated_names_never_clash() {
        let mut taken = Names::default();
        let names = ["a", "a_2", "a", "a", "a_1", "a_2"].map(|name| taken.claim(name.into()));
        assert_eq!(names, ["a", "a_2", "a_1", "a_3", "a_1_1", "a_2_1"]);
    }
}

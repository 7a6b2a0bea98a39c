//! The cells that this kernel has run, which number its prompts, and which a console asks for.

use std::collections::HashSet;

use serde_json::{Value, json};

/// No earlier session is kept, so this is always the first.
const SESSION: i64 = 1;

#[derive(Default)]
pub struct History(Vec<String>);

impl History {
    pub fn add(&mut self, code: &str) {
        self.0.push(code.into());
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The entries that a `history_request` asks for, oldest first.
    pub fn select(&self, request: &Value) -> Vec<Value> {
        let number = |name: &str| request[name].as_i64();
        let newest_first = self.0.iter().enumerate().rev().map(|(index, code)| (index as i64 + 1, code));
        let mut entries: Vec<(i64, &String)> = newest_first.collect();
        if request["hist_access_type"] == "range" {
            // Session 0 is the current one.
            let is_ours = matches!(number("session"), None | Some(0 | SESSION));
            let range = number("start").unwrap_or(0)..number("stop").unwrap_or(i64::MAX);
            entries.retain(|(count, _)| is_ours && range.contains(count));
        }
        if request["hist_access_type"] == "search" {
            let pattern = glob::Pattern::new(request["pattern"].as_str().unwrap_or("*")).unwrap_or_default();
            let mut seen = HashSet::new();
            entries.retain(|&(_, code)| {
                pattern.matches(code) && (request["unique"] != true || seen.insert(code))
            });
        }
        entries.truncate(request["n"].as_u64().map_or(usize::MAX, |count| count as usize));
        let entry = |(count, code)| match request["output"].as_bool() {
            Some(true) => json!([SESSION, count, [code, null]]),
            _ => json!([SESSION, count, code]),
        };
        entries.into_iter().rev().map(entry).collect()
    }
}

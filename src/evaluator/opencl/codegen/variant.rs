//! The choices in a kernel's text that the tuner may make.

use std::fmt::Display;

#[derive(Clone, Default, PartialEq)]
pub struct Variant(pub(super) Vec<(String, i64)>);

impl Variant {
    pub(super) fn new<const N: usize>(choices: [(&str, usize); N]) -> Variant {
        Variant(choices.into_iter().map(|(name, value)| (name.into(), value as i64)).collect())
    }

    /// Each pair of choices, with the first of each list varying last.
    pub(super) fn pairs(first: (&str, &[usize]), second: (&str, &[usize])) -> Vec<Variant> {
        let with = |&b: &usize| first.1.iter().map(move |&a| Variant::new([(first.0, a), (second.0, b)]));
        second.1.iter().flat_map(with).collect()
    }

    pub(super) fn find(&self, wanted: &str) -> Option<usize> {
        self.0.iter().find(|(name, _)| name == wanted).map(|(_, value)| *value as usize)
    }

    pub(super) fn get(&self, wanted: &str) -> usize {
        self.find(wanted).expect("a variant is read by the code that made it")
    }
}

impl Display for Variant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            &self.0.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(","),
        )
    }
}

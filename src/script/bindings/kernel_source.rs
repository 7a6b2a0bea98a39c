//! Reads the parameters of a user's OpenCL kernel, so that a wrong call is caught before any launch.

use crate::array::DType;
use crate::error::{Result, bail};
use crate::graph::Parameter;

const TYPES: [(&str, DType); 11] = [
    ("char", DType::I8),
    ("uchar", DType::U8),
    ("short", DType::I16),
    ("ushort", DType::U16),
    ("int", DType::I32),
    ("uint", DType::U32),
    ("long", DType::I64),
    ("ulong", DType::U64),
    ("half", DType::F16),
    ("float", DType::F32),
    ("double", DType::F64),
];

pub fn is_identifier(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Words and single signs, without comments and attributes.
fn tokens(mut source: &str) -> Vec<&str> {
    let (mut tokens, mut attribute_depth) = (Vec::new(), None);
    while let Some(first) = source.chars().next() {
        let end_of = |mark: &str| source[2..].find(mark).map_or(source.len(), |at| at + 2 + mark.len());
        let word = source.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(source.len());
        let len = match source.get(..2) {
            Some("//") => end_of("\n"),
            Some("/*") => end_of("*/"),
            _ => word.max(first.len_utf8()),
        };
        let (token, rest) = source.split_at(len);
        source = rest;
        attribute_depth = match (token, attribute_depth) {
            ("__attribute__", _) => Some(0),
            ("(", Some(depth)) => Some(depth + 1),
            (")", Some(depth)) => Some(depth - 1).filter(|depth| *depth > 0),
            (_, None) if !first.is_whitespace() && (first != '/' || len == 1) => {
                tokens.push(token);
                None
            }
            (_, depth) => depth,
        };
    }
    tokens
}

/// The kernel of this name, or else the only one: its name and parameters.
pub fn signature(source: &str, wanted: &str) -> Result<(String, Vec<Parameter>)> {
    let tokens = tokens(source);
    let kernel = |at: usize| match tokens[at..] {
        ["kernel" | "__kernel", "void", name, "(", ref rest @ ..] => {
            Some((name, rest.split(|token| *token == ")").next()?))
        }
        _ => None,
    };
    let kernels: Vec<(&str, &[&str])> = (0..tokens.len()).filter_map(kernel).collect();
    let (name, list) = match (&kernels[..], kernels.iter().find(|(name, _)| *name == wanted)) {
        (_, Some(found)) | ([found], _) => found,
        ([], _) => bail!("the source has no `__kernel void NAME(…)`"),
        _ => bail!("the source has several kernels, and none is called `{wanted}`"),
    };
    let parameters = list.split(|token| *token == ",").filter(|words| !words.is_empty()).map(parameter);
    Ok((name.to_string(), parameters.collect::<Result<_>>()?))
}

fn parameter(words: &[&str]) -> Result<Parameter> {
    let (text, star) = (words.join(" ").replace("* ", "*"), words.iter().position(|word| *word == "*"));
    let kind = &words[..star.unwrap_or(words.len() - 1)];
    let has = |wanted: &str| kind.iter().any(|word| word.trim_start_matches('_') == wanted);
    // A pointer to vectors takes a tensor of their elements.
    let base = |word: &&str| {
        if star.is_some() { word.trim_end_matches(|c: char| c.is_ascii_digit()) } else { word }.to_owned()
    };
    let mut names = kind.iter().map(base).chain(has("unsigned").then(|| "int".into()));
    let named = |name: String| {
        TYPES.iter().find(|(own, _)| *own == if has("unsigned") { format!("u{name}") } else { name.clone() })
    };
    let dtype = names.find_map(named).map(|(_, dtype)| *dtype);
    if star.is_some() && !has("global") && !has("constant") {
        bail!("`{text}` must point to __global memory; declare local memory inside the kernel");
    }
    if star.is_none() && dtype.is_none_or(|dtype| dtype == DType::F16) {
        bail!("`{text}` cannot be passed by value; use a scalar type such as int or float");
    }
    Ok(Parameter { text, is_pointer: star.is_some(), is_const: has("const") || has("constant"), dtype })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_read_past_comments_and_attributes() {
        let source = "// kernel void old(int a)\nkernel __attribute__((reqd_work_group_size(8, 1, 1)))\n\
                      void k(global const float4 *restrict x, /* , */ __global T *const y, unsigned n) {}";
        let (name, parameters) = signature(source, "other").unwrap();
        let read: Vec<_> = parameters.iter().map(|p| (p.is_pointer, p.is_const, p.dtype)).collect();
        assert_eq!(name, "k");
        assert_eq!(
            read,
            [(true, true, Some(DType::F32)), (true, false, None), (false, false, Some(DType::U32))]
        );
    }
}

//! Reads the name and parameters of a user's kernel from its OpenCL C, so that a wrong call is caught before
//! any launch.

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

/// The length of the comment, word or single character that some source starts with.
fn token_len(source: &str, first: char) -> usize {
    let comment_len = |end: &str| source[2..].find(end).map_or(source.len(), |at| 2 + at + end.len());
    match source.get(..2) {
        Some("//") => comment_len("\n"),
        Some("/*") => comment_len("*/"),
        _ => {
            let word_len = source.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(source.len());
            word_len.max(first.len_utf8())
        }
    }
}

/// Words and single signs, without comments and attributes.
fn tokens(mut source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    // Within an attribute: how many of its brackets are open.
    let mut attribute_depth = None;
    while let Some(first) = source.chars().next() {
        let (token, rest) = source.split_at(token_len(source, first));
        source = rest;
        let is_comment = first == '/' && token.len() > 1;
        match (token, attribute_depth) {
            ("__attribute__", _) => attribute_depth = Some(0),
            ("(", Some(depth)) => attribute_depth = Some(depth + 1),
            (")", Some(depth)) => attribute_depth = (depth > 1).then_some(depth - 1),
            (_, None) if !first.is_whitespace() && !is_comment => tokens.push(token),
            _ => {}
        }
    }
    tokens
}

/// The kernel of this name, or else the only one: its name and parameters.
pub fn parse(source: &str, wanted: &str) -> Result<(String, Vec<Parameter>)> {
    let tokens = tokens(source);
    let kernel = |at: usize| match tokens[at..] {
        ["kernel" | "__kernel", "void", name, "(", ref rest @ ..] => {
            Some((name, rest.split(|token| *token == ")").next()?))
        }
        _ => None,
    };
    let kernels: Vec<(&str, &[&str])> = (0..tokens.len()).filter_map(kernel).collect();
    let named = kernels.iter().find(|(name, _)| *name == wanted);
    let (name, list) = match (&kernels[..], named) {
        (_, Some(found)) | ([found], _) => found,
        ([], _) => bail!("the source has no `__kernel void NAME(…)`"),
        _ => bail!("the source has several kernels, and none is called `{wanted}`"),
    };
    let parameters = list.split(|token| *token == ",").filter(|words| !words.is_empty()).map(parameter);
    Ok((name.to_string(), parameters.collect::<Result<_>>()?))
}

fn parameter(words: &[&str]) -> Result<Parameter> {
    let text = words.join(" ").replace("* ", "*");
    let star = words.iter().position(|word| *word == "*");
    let is_pointer = star.is_some();
    // The qualifiers and the type stand before the star, or else before the name.
    let specifiers = &words[..star.unwrap_or(words.len() - 1)];
    let has = |wanted: &str| specifiers.iter().any(|word| word.trim_start_matches('_') == wanted);
    let dtype = element_type(specifiers, is_pointer, has("unsigned"));
    if is_pointer && !has("global") && !has("constant") {
        bail!("`{text}` must point to __global memory; declare local memory inside the kernel");
    }
    if !is_pointer && dtype.is_none_or(|dtype| dtype == DType::F16) {
        bail!("`{text}` cannot be passed by value; use a scalar type such as int or float");
    }
    Ok(Parameter { text, is_pointer, is_const: has("const") || has("constant"), dtype })
}

/// `None` for a type that is not built in, such as a macro's.
fn element_type(specifiers: &[&str], is_pointer: bool, is_unsigned: bool) -> Option<DType> {
    for &word in specifiers {
        // A pointer to vectors takes a tensor of their elements.
        let scalar = if is_pointer { word.trim_end_matches(|c: char| c.is_ascii_digit()) } else { word };
        let name = if is_unsigned { format!("u{scalar}") } else { scalar.to_owned() };
        if let Some((_, dtype)) = TYPES.iter().find(|(known, _)| *known == name) {
            return Some(*dtype);
        }
    }
    // `unsigned` alone is `uint`.
    is_unsigned.then_some(DType::U32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_read_past_comments_and_attributes() {
        let source = "// kernel void old(int a)\nkernel __attribute__((reqd_work_group_size(8, 1, 1)))\n\
                      void k(global const float4 *restrict x, /* , */ __global T *const y, unsigned n) {}";
        let (name, parameters) = parse(source, "other").unwrap();
        let read: Vec<_> = parameters.iter().map(|p| (p.is_pointer, p.is_const, p.dtype)).collect();
        assert_eq!(name, "k");
        assert_eq!(
            read,
            [(true, true, Some(DType::F32)), (true, false, None), (false, false, Some(DType::U32))]
        );
    }
}

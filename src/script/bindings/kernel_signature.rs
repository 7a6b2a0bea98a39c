//! Reads the name and parameters of a user's kernel from its OpenCL C, so that a wrong call is caught before
//! any launch.

use super::kernel_aliases::Aliases;
use crate::array::DType;
use crate::error::{Result, bail};
use crate::graph::{LocalParameter, Parameter};

/// The token that ends a line that starts with `#`.
pub const END_OF_DIRECTIVE: &str = "\n";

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

pub fn scalar_type(name: &str) -> Option<DType> {
    TYPES.iter().find(|(known, _)| *known == name).map(|(_, dtype)| *dtype)
}

pub fn is_identifier(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The length of the comment, literal, word or single character that some source starts with.
fn token_len(source: &str, first: char) -> usize {
    match source.get(..2) {
        Some("//") => source.find('\n').unwrap_or(source.len()),
        Some("/*") => source[2..].find("*/").map_or(source.len(), |at| at + 4),
        _ if matches!(first, '"' | '\'') => literal_len(source, first).unwrap_or(1),
        _ => {
            let word_len = source.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(source.len());
            word_len.max(first.len_utf8())
        }
    }
}

/// `None` if the quote is not closed on its line.
fn literal_len(source: &str, quote: char) -> Option<usize> {
    let mut is_escaped = false;
    let is_end = |c: char| {
        let is_end = c == quote && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_end
    };
    source.lines().next()?[1..].find(is_end).map(|at| at + 2)
}

/// The offset of each `#` outside comments and literals.
pub fn directive_offsets(source: &str) -> Vec<usize> {
    let mut offsets = Vec::new();
    let mut offset = 0;
    while let Some(first) = source[offset..].chars().next() {
        if first == '#' {
            offsets.push(offset);
        }
        offset += token_len(&source[offset..], first);
    }
    offsets
}

/// Words and single signs, without comments and attributes. Continued lines must have been joined.
fn tokens(mut source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    // Within an attribute: how many of its brackets are open.
    let mut attribute_depth = None;
    let mut is_in_directive = false;
    while let Some(first) = source.chars().next() {
        let (token, rest) = source.split_at(token_len(source, first));
        source = rest;
        let is_comment = first == '/' && token.len() > 1;
        is_in_directive |= token == "#";
        match (token, attribute_depth) {
            (END_OF_DIRECTIVE, _) if is_in_directive => {
                tokens.push(token);
                is_in_directive = false;
                attribute_depth = None;
            }
            ("__attribute__", _) => attribute_depth = Some(0),
            ("(", Some(depth)) => attribute_depth = Some(depth + 1),
            (")", Some(depth)) => attribute_depth = (depth > 1).then_some(depth - 1),
            (_, None) if !first.is_whitespace() && !is_comment => tokens.push(token),
            _ => {}
        }
    }
    tokens
}

pub struct Signature {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub local_parameters: Vec<LocalParameter>,
}

/// That of the kernel of this name, or else of the only one.
pub fn parse(source: &str, wanted: &str) -> Result<Signature> {
    let source = source.replace("\\\r\n", "").replace("\\\n", "");
    let tokens = tokens(&source);
    let kernel = |at: usize| match tokens[at..] {
        ["kernel" | "__kernel", "void", name, "(", ref rest @ ..] => {
            Some((name, at, rest.split(|token| *token == ")").next()?))
        }
        _ => None,
    };
    let kernels: Vec<(&str, usize, &[&str])> = (0..tokens.len()).filter_map(kernel).collect();
    let named = kernels.iter().find(|(name, ..)| *name == wanted);
    let (name, start, list) = match (&kernels[..], named) {
        (_, Some(found)) | ([found], _) => found,
        ([], _) => bail!("the source has no `__kernel void NAME(…)`"),
        _ => bail!("the source has several kernels, and none is called `{wanted}`"),
    };
    let aliases = Aliases::of(&tokens[..*start]);
    let declarations = list.split(|token| *token == ",").filter(|words| !words.is_empty());
    let mut signature =
        Signature { name: name.to_string(), parameters: Vec::new(), local_parameters: Vec::new() };
    for (position, words) in declarations.enumerate() {
        let declaration = Declaration::new(words, &aliases);
        if declaration.is_pointer && declaration.has("local") {
            signature.local_parameters.push(declaration.local_parameter(position)?);
        } else {
            signature.parameters.push(declaration.parameter()?);
        }
    }
    Ok(signature)
}

struct Declaration<'a> {
    text: String,
    /// The words before its star or its name, with aliases expanded.
    specifiers: Vec<&'a str>,
    is_pointer: bool,
}

impl<'a> Declaration<'a> {
    fn new(words: &[&'a str], aliases: &Aliases<'a>) -> Declaration<'a> {
        let text = words.join(" ").replace("* ", "*").replace("\n ", "");
        // The last word is its name, or the star of one that has none.
        let type_len = words.len() - usize::from(words.last() != Some(&"*"));
        let mut specifiers = aliases.expand(&words[..type_len]);
        let star = specifiers.iter().position(|word| *word == "*");
        specifiers.truncate(star.unwrap_or(specifiers.len()));
        Declaration { text, specifiers, is_pointer: star.is_some() }
    }

    fn has(&self, wanted: &str) -> bool {
        self.specifiers.iter().any(|word| word.trim_start_matches('_') == wanted)
    }

    fn parameter(self) -> Result<Parameter> {
        // A pointer to vectors takes a tensor of their elements.
        let element = self.element_type().filter(|&(_, lanes)| self.is_pointer || lanes == 1);
        let dtype = element.map(|(dtype, _)| dtype);
        let text = &self.text;
        if self.is_pointer && !self.has("global") && !self.has("constant") {
            bail!("`{text}` must point to __global, __constant or __local memory");
        }
        if !self.is_pointer && dtype.is_none_or(|dtype| dtype == DType::F16) {
            bail!("`{text}` cannot be passed by value; use a scalar type such as int or float");
        }
        let is_const = self.has("const") || self.has("constant");
        Ok(Parameter { text: self.text, is_pointer: self.is_pointer, is_const, dtype })
    }

    fn local_parameter(self, position: usize) -> Result<LocalParameter> {
        let Some((dtype, lanes)) = self.element_type() else {
            bail!(
                "the size of what `{}` points to is not known; give it a type such as float or uint4",
                self.text
            )
        };
        // A vector of three takes the room of four.
        Ok(LocalParameter {
            position,
            text: self.text,
            element_bytes: dtype.width() * lanes.next_power_of_two(),
        })
    }

    /// A scalar type, and how many of it make a vector. `None` for a type that is not built in, such as a struct.
    fn element_type(&self) -> Option<(DType, usize)> {
        let is_unsigned = self.has("unsigned");
        for &word in &self.specifiers {
            let scalar = word.trim_end_matches(|c: char| c.is_ascii_digit());
            let lanes = match &word[scalar.len()..] {
                "" => 1,
                digits @ ("2" | "3" | "4" | "8" | "16") => digits.parse().ok()?,
                _ => continue,
            };
            let name = if is_unsigned { format!("u{scalar}") } else { scalar.to_owned() };
            if let Some(dtype) = scalar_type(&name) {
                return Some((dtype, lanes));
            }
        }
        // `unsigned` alone is `uint`.
        is_unsigned.then_some((DType::U32, 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_read_past_comments_and_attributes() {
        let source = "// kernel void old(int a)\nkernel __attribute__((reqd_work_group_size(8, 1, 1)))\n\
                      void k(global const float4 *restrict x, /* , */ __global T *const y, unsigned n) {}";
        let Signature { name, parameters, .. } = parse(source, "other").unwrap();
        let read: Vec<_> = parameters.iter().map(|p| (p.is_pointer, p.is_const, p.dtype)).collect();
        assert_eq!(name, "k");
        assert_eq!(
            read,
            [(true, true, Some(DType::F32)), (true, false, None), (false, false, Some(DType::U32))]
        );
    }

    #[test]
    fn typedefs_and_macros_stand_for_their_types() {
        use DType::*;
        // What comes before the kernel, a parameter, and whether that is a pointer, to const, and of what.
        let cases = [
            ("typedef float real;", "global const real *x", (true, true, Some(F32))),
            ("typedef double a; typedef a b;\n#define C b // c\n", "const C x", (false, true, Some(F64))),
            ("#define A B\n#define B \\\n unsigned char\n", "A x", (false, false, Some(U8))),
            ("typedef long *p, int64;", "int64 x", (false, false, Some(I64))),
            ("typedef short4 v;", "global v *x", (true, false, Some(I16))),
            ("typedef global int i, *p;", "const p x", (true, false, Some(I32))),
            ("typedef global const int *p;", "p restrict x", (true, true, Some(I32))),
            ("#define IN global const float *\n", "IN x", (true, true, Some(F32))),
            ("#define T int\n#undef T\n#define T float\n", "T x", (false, false, Some(F32))),
            ("#ifndef T\n#define T int\n#endif\n", "T x", (false, false, Some(I32))),
            ("void f() { printf(\"}\"); typedef int T; } typedef float T;", "T x", (false, false, Some(F32))),
            ("typedef double x;", "global int *x", (true, false, Some(I32))),
            ("#if A\ntypedef int T;\n#else\ntypedef long T;\n#endif\n", "global T *x", (true, false, None)),
            ("#if A\n#define double float\n#endif\n", "double x", (false, false, Some(F64))),
            ("typedef struct { float a, b; } T;", "global T *x", (true, false, None)),
            ("#define T U\n#define U T\n", "global T *x", (true, false, None)),
        ];
        for (before, declaration, expected) in cases {
            let Signature { parameters, .. } =
                parse(&format!("{before} kernel void k({declaration}) {{}}"), "k").unwrap();
            let Parameter { is_pointer, is_const, dtype, .. } = parameters[0];
            assert_eq!((is_pointer, is_const, dtype), expected, "{before} {declaration}");
        }
    }
}

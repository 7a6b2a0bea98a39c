//! Puts kernels together as the text of one program, after a prelude of what they share.

use super::template::{Code, kernel_file, template};
use super::{Dialect, Source};

/// The words from one count of a sequence to the next.
pub const COUNT_PITCH: usize = 64;

template! {
    struct Stages in "sequence.cl" {
        COUNT_PITCH: usize,
    }
}

template! {
    struct IntegerOps in "integer.cl" {
        T: &'static str,
        U: &'static str,
        IS_SIGNED: bool,
    }
}

template! {
    struct FloatOps in "float.cl" {
        T: &'static str,
    }
}

/// The whole text of a program of one dialect. Many devices lack `double`, so the program uses that type
/// only if one of its kernels does.
pub fn program_text(sources: &[&Source]) -> String {
    let mut prelude = Code::default();
    prelude.push_str(kernel_file!("prelude.cl"));
    prelude.push_code(&Stages { COUNT_PITCH }.fill());
    prelude.push_str(kernel_file!("streaming.cl"));
    prelude.push_code(&IntegerOps { T: "int", U: "uint", IS_SIGNED: true }.fill());
    prelude.push_code(&IntegerOps { T: "long", U: "ulong", IS_SIGNED: true }.fill());
    prelude.push_code(&IntegerOps { T: "ulong", U: "ulong", IS_SIGNED: false }.fill());
    prelude.push_code(&FloatOps { T: "float" }.fill());
    if sources.iter().any(|source| source.uses_float64) {
        prelude.push_str("#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n");
        prelude.push_code(&FloatOps { T: "double" }.fill());
    }
    if sources.iter().any(|source| source.unpacks) {
        prelude.push_str(kernel_file!("unpack.cl"));
    }
    if sources.iter().any(|source| matches!(source.dialect, Dialect::Mma | Dialect::Hopper | Dialect::Wgmma))
    {
        prelude.push_str(kernel_file!("mma.cl"));
    }
    if sources.iter().any(|source| matches!(source.dialect, Dialect::Wgmma | Dialect::Hopper)) {
        prelude.push_str(kernel_file!("wgmma.cl"));
    }
    if sources.iter().any(|source| matches!(source.dialect, Dialect::Hopper)) {
        prelude.push_str(kernel_file!("hopper.cl"));
        prelude.push_str(kernel_file!("tma.cl"));
    }
    let mut text = prelude.with_name("");
    for source in sources {
        text.push('\n');
        text.push_str(&source.text);
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_template_names_a_double() {
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels")).unwrap() {
            let path = file.unwrap().path();
            let text = std::fs::read_to_string(&path).unwrap();
            let mut code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            assert!(!code.any(|line| line.contains("double")), "{path:?}");
        }
    }
}

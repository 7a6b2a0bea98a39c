//! Compiles the portable matmuls for AMD's GPUs with clang, and checks that none spills registers.

use std::process::Command;

use super::super::matmul::portable::{self, Tiling};
use super::super::{Request, Source, Variant, general_source, generate, program_text};
use super::{Device, formulas};
use crate::array::DType;
use crate::error::Result;
use crate::evaluator::Limits;
use crate::graph::{Graph, Tensor};

/// PoCL brings it.
const CLANG: &str = "clang-15";
const BUILTINS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/driver/amd_builtins.cl");

/// CDNA 2, RDNA 2 and RDNA 3.
fn processors(dtype: DType) -> &'static [&'static str] {
    // This clang uses only half of the last one's 256 registers, which are too few for float64.
    if dtype == DType::F64 { &["gfx90a", "gfx1030"] } else { &["gfx90a", "gfx1030", "gfx1100"] }
}

/// Its operands are loaded element by element, which takes the most registers.
fn unaligned_product(graph: &Graph, dtype: DType) -> Result<Tensor> {
    formulas::input(graph, dtype, &[2047, 1023]).matmul(&formulas::input(graph, dtype, &[1023, 4095]))
}

/// The bytes of private memory that a kernel takes. `None` if clang is missing.
fn scratch_bytes(source: &Source, processor: &str) -> Option<usize> {
    let file = tempfile::NamedTempFile::with_suffix(".cl").unwrap();
    std::fs::write(&file, program_text(&[source])).unwrap();
    let mut clang = Command::new(CLANG);
    clang.args(["-target", "amdgcn-amd-amdhsa", &format!("-mcpu={processor}"), "-nogpulib"]);
    let output = clang.args(["-include", BUILTINS, "-O3", "-S", "-o", "-"]).arg(file.path()).output().ok()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let assembly = String::from_utf8_lossy(&output.stdout);
    assert!(!assembly.contains("s_swappc"), "a kernel calls a function that {BUILTINS} lacks");
    assembly.lines().find_map(|line| line.strip_prefix("; ScratchSize: ")?.parse().ok())
}

fn assert_no_spills(fetch: &Tensor, is_wanted: impl Fn(&Tiling) -> bool) {
    let limits = &Limits { local_mem_size: 64 << 10, ..Device::Gpu.limits() };
    let step = &Device::Gpu.plan(fetch).steps[0];
    let dtype = fetch.dtype.compute_type().dtype();
    for variant in portable::fitting(dtype, limits).filter(is_wanted).map(Variant::Matmul) {
        let general = general_source(Request { step, variant: &variant, lws: [1; 3], limits }, 0);
        for source in [generate(step, &variant, limits), general] {
            for processor in processors(dtype) {
                let Some(bytes) = scratch_bytes(&source, processor) else {
                    return assert!(std::env::var_os("TENSORSH_REQUIRE_ALL").is_none(), "{CLANG} is missing");
                };
                assert_eq!(bytes, 0, "{variant} in {dtype} spills on {processor}");
            }
        }
    }
}

#[test]
fn the_largest_tiles_do_not_spill() -> Result<()> {
    let graph = &Graph::scratch();
    assert_no_spills(&unaligned_product(graph, DType::F32)?, |tiling| tiling.n == 128);
    assert_no_spills(&unaligned_product(graph, DType::F64)?, |tiling| tiling.m == 256 && tiling.n == 32);
    Ok(())
}

#[test]
#[ignore = "it takes two minutes"]
fn no_tile_spills() -> Result<()> {
    let graph = &Graph::scratch();
    for dtype in [DType::F32, DType::F64] {
        assert_no_spills(&unaligned_product(graph, dtype)?, |_| true);
    }
    assert_no_spills(&formulas::dense_layer(graph, DType::BF16)?, |_| true);
    assert_no_spills(&formulas::conv2d(graph)?, |_| true);
    Ok(())
}

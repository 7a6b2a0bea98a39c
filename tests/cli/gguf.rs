//! GGUF files and quantised tensors. `tests/data/foreign/gguf_files.py` has the gguf package write the samples, and
//! `properties.rs` damages them at random.

use crate::sandbox::{NATIVE, Output, Sandbox, opencl_devices, project_file};

const F32: u32 = 0;
const Q4_0: u32 = 2;
const Q8_0: u32 = 8;
/// The types of metadata.
const UINT8: u32 = 0;
const UINT32: u32 = 4;
const ARRAY: u32 = 9;

fn sample() -> Vec<u8> {
    std::fs::read(project_file("tests/data/foreign/blocks.gguf")).unwrap()
}

/// Runs code with `t` loaded from a file of these bytes, in little memory.
fn with_bytes(bytes: &[u8], code: &str) -> Output {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write("m.gguf", bytes);
    sandbox.run_capped(&["-e", &format!(r#"let t = load("m.gguf"); {code}"#)])
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn header(tensors: u64, entries: u64) -> Vec<u8> {
    [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &entries.to_le_bytes()].concat()
}

fn array_start(item_type: u32, count: u64) -> Vec<u8> {
    [&item_type.to_le_bytes()[..], &count.to_le_bytes()].concat()
}

fn with_entry(key: &str, value_type: u32, value: &[u8]) -> Vec<u8> {
    [&header(0, 1), &string(key), &value_type.to_le_bytes()[..], value].concat()
}

/// Each tensor has a name, its extents from the innermost on, a type and an offset. The data is zeros.
fn with_tensors(tensors: &[(&str, &[u64], u32, u64)], data_len: usize) -> Vec<u8> {
    let mut bytes = header(tensors.len() as u64, 0);
    for (name, extents, type_number, offset) in tensors {
        bytes.extend(string(name));
        bytes.extend((extents.len() as u32).to_le_bytes());
        bytes.extend(extents.iter().flat_map(|extent| extent.to_le_bytes()));
        bytes.extend(type_number.to_le_bytes());
        bytes.extend(offset.to_le_bytes());
    }
    bytes.resize(bytes.len().next_multiple_of(32) + data_len, 0);
    bytes
}

#[test]
fn quantised_tensors_act_as_their_unpacked_values() {
    let script = project_file("tests/scripts/quantised.rhai");
    let folder = project_file("tests/data/foreign");
    Sandbox::on(NATIVE).run(&[&script, &folder, "all"]).text();
    for device in opencl_devices() {
        Sandbox::on(device).run(&[&script, &folder]).text();
    }
}

#[test]
fn plain_tensors_keep_their_dtypes_in_both_versions() {
    let code =
        "[t.f32, t.f16, t.bf16].map(|t| [t.dtype, t.shape, all(t == arange(30).reshape([2, 3, 5])).item()])";
    let expected = ["float32", "float16", "bfloat16"].map(|dtype| format!("[{dtype:?}, [2, 3, 5], true]"));
    for version in [2, 3] {
        let mut bytes = sample();
        bytes[4] = version;
        assert_eq!(with_bytes(&bytes, code).text(), format!("[{}]", expected.join(", ")));
    }
}

#[test]
fn metadata_has_plain_values_of_each_type() {
    let code = r#"let m = metadata("m.gguf");
        [m["general.architecture"], m.small, m.negative, m.large, m.ratio, m.precise, m.flag, m.words, m.nested]"#;
    let expected =
        r#"["sample", 200, -300, 1099511627776, 0.375, 0.1, true, ["a", "", "日本"], [[1, 2], [3]]]"#;
    assert_eq!(with_bytes(&sample(), code).text(), expected);
}

#[test]
fn quantised_tensors_are_converted_and_saved_as_floats() {
    let code = r#"save("m.safetensors", t);
        let saved = load("m.safetensors").q6_k;
        let halves = load("m.gguf", #{dtype: "bfloat16"}).q6_k;
        [saved.dtype, all(saved == t.q6_k).item(), halves.dtype, all(halves == saved.cast("bfloat16")).item()]"#;
    assert_eq!(with_bytes(&sample(), code).text(), r#"["float32", true, "bfloat16", true]"#);
    with_bytes(&sample(), r#"save("m.gguf", t)"#).fails_with(&["m.gguf", "only read"]);
}

#[test]
fn an_update_in_place_leaves_the_file_alone() {
    let code = r#"let v = variable(t.f32);
        t = ();
        for round in 0..3 { run(v.assign(update_slice(v, [[[100.0]]], [0, 0, round]))); }
        [v[0, 0].to_a(), load("m.gguf").f32[0, 0].to_a()]"#;
    let expected = "[[100.0, 100.0, 100.0, 3.0, 4.0], [0.0, 1.0, 2.0, 3.0, 4.0]]";
    assert_eq!(with_bytes(&sample(), code).text(), expected);
}

/// Unpacked, the matrix would take 1 GB.
#[cfg(target_os = "linux")]
#[test]
fn a_matrix_stays_packed_through_products_and_gathers() {
    const SIDE: u64 = 1 << 14;
    let sandbox = Sandbox::on(NATIVE);
    let start = with_tensors(&[("w", &[SIDE, SIDE], Q4_0, 0)], 0);
    sandbox.write("m.gguf", &start);
    let file = std::fs::File::options().write(true).open(sandbox.path("m.gguf")).unwrap();
    file.set_len(start.len() as u64 + SIDE * SIDE / 32 * 18).unwrap();
    let code = r#"let w = load("m.gguf").w;
        let x = w[[5]] + 1;
        print(sum(x).item());
        w = w.T;
        for round in 0..4 { x = (x @ w + w.T[[round]] + round).eval(); }
        sum(x).item()"#;
    assert_eq!(sandbox.run_under("ulimit -v 900000", &["-e", code]).text(), "16384.0\n49152.0");
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    let bytes = sample();
    // The last tensor is followed by four bytes of padding.
    for len in [0, 3, 20, 100, 400, 700, 2000, bytes.len() - 5] {
        with_bytes(&bytes[..len], "").fails_with(&["m.gguf", "partly copied"]);
    }
}

#[test]
fn a_lying_header_is_an_error_that_names_the_cause() {
    let nested = [array_start(ARRAY, 1).repeat(100_000), array_start(UINT8, 0)].concat();
    let many_values = [array_start(UINT8, 1 << 23), vec![0; 1 << 23]].concat();
    let cases = [
        (b"version https://".to_vec(), "Git LFS"),
        (b"GGML....".to_vec(), "not a GGUF file"),
        (b"GGUF\x01\0\0\0".to_vec(), "version 1"),
        (b"GGUF\0\0\0\x03".to_vec(), "big-endian"),
        (header(u64::MAX, 0), "18446744073709551615 tensors"),
        (header(0, 1 << 40), "1099511627776 values"),
        (with_entry("a", ARRAY, &array_start(UINT8, 1 << 60)), "`a`: it claims"),
        (with_entry("a", ARRAY, &nested), "nest more than 8 deep"),
        (with_entry("a", ARRAY, &many_values), "more than 4194304 values"),
        (with_entry("a", 13, &[0]), "no value type 13"),
        (with_entry("general.alignment", UINT32, &[0; 4]), "multiple of 8"),
        (with_tensors(&[("w", &[256], 11, 0)], 110), "`w`: its block type, Q3_K, cannot be read"),
        (with_tensors(&[("w", &[256], 999, 0)], 110), "number 999"),
        (with_tensors(&[("w", &[33], Q8_0, 0)], 68), "multiple of 32"),
        (with_tensors(&[("w", &[1; 5], F32, 0)], 4), "5 axes"),
        (with_tensors(&[("w", &[1 << 40, 1 << 40], Q8_0, 0)], 0), "too many elements"),
        (with_tensors(&[("w", &[1 << 40], F32, 0)], 0), "takes 4398046511104 bytes"),
        (with_tensors(&[("w", &[8], F32, u64::MAX)], 32), "claims the offset"),
        (with_tensors(&[("w", &[16], F32, 0), ("v", &[8], F32, 32)], 96), "`v` claims the offset 32"),
        (with_tensors(&[("w", &[8], F32, 0), ("w", &[8], F32, 32)], 64), "two tensors named `w`"),
    ];
    for (bytes, cause) in cases {
        with_bytes(&bytes, "").fails_with(&["m.gguf", cause]);
    }
}

#[test]
fn empty_tensors_and_scalars_load() {
    let bytes = with_tensors(&[("one", &[], F32, 0), ("none", &[32, 0], Q4_0, 0)], 4);
    assert_eq!(
        with_bytes(&bytes, "[t.one.item(), t.none.shape, t.none.to_a()]").text(),
        "[0.0, [0, 32], []]"
    );
}

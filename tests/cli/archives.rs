//! Archives, images and IDX files. `tests/data/foreign/generate.py` has other libraries write the samples.

use std::io::Write;

use crate::sandbox::{NATIVE, Output, Sandbox, project_file};

pub fn sample(name: &str) -> Vec<u8> {
    std::fs::read(project_file(&format!("tests/data/foreign/{name}"))).unwrap()
}

/// Runs code with `t` loaded from a file of these bytes.
pub fn with_bytes(name: &str, bytes: &[u8], code: &str) -> Output {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write(name, bytes);
    sandbox.eval(&format!("let t = load({name:?}); {code}"))
}

fn with_sample(name: &str, code: &str) -> Output {
    with_bytes(name, &sample(name), code)
}

fn npy(shape: &str, data: &[u8]) -> Vec<u8> {
    typed_npy("'|u1'", shape, data)
}

fn typed_npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

#[test]
fn every_dtype_loads_from_numpy_and_safetensors() {
    let count = "let keys = t.keys(); keys.filter(|k| t[k].dtype == k && t[k].to_a() == cast([[0, 1, 2], [3, 4, 5]], k).to_a()).len()";
    assert_eq!(with_sample("stored.npz", count).text(), "12");
    assert_eq!(with_sample("fortran_big_endian.npz", count).text(), "12");
    assert_eq!(with_sample("each.safetensors", count).text(), "13");
}

#[test]
fn a_float_dtype_converts_only_an_archives_floats() {
    let load = |name: &str, dtype: &str, code: &str| {
        let saved = r#"save("t.npz", #{w: [1.5, 300.0], ids: [16777217], mask: [true], tags: ["a"]});
            save("t.npy", [1, 2]); save("nan.npy", [1.0, nan]);"#;
        Sandbox::on(NATIVE).eval(&format!("{saved} let t = load({name:?}, #{{dtype: {dtype:?}}}); {code}"))
    };
    let members = "t.values().map(|t| `${t.dtype} ${t.to_a()[0]}`)";
    let expected = r#"["int32 16777217", "boolean true", "string a", "bfloat16 1.5"]"#;
    assert_eq!(load("t.npz", "bfloat16", members).text(), expected);
    assert_eq!(
        load("t.npz", "int64", members).text(),
        r#"["int64 16777217", "int64 1", "string a", "int64 1"]"#
    );
    assert_eq!(load("t.npy", "float16", "[t.dtype, t.to_a()]").text(), r#"["float16", [1.0, 2.0]]"#);
    load("t.npz", "uint8", "").fails_with(&["t.npz", "`ids`", "16777217 does not fit"]);
    load("nan.npy", "int32", "").fails_with(&["nan does not fit"]);
}

#[test]
fn a_member_with_no_dtype_is_left_out_with_a_warning() {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in [
        ("long.npy", typed_npy("'<c32'", "(1,)", &[0; 32])),
        ("dates.npy", typed_npy("'<M8[10s]'", "(1,)", &[0; 8])),
        ("objects.npy", typed_npy("'|O'", "(1,)", b"\x80\x04.")),
        ("records.npy", typed_npy("[('a', '|u1')]", "(1,)", &[0])),
        ("binary.npy", typed_npy("'|S1'", "(1,)", &[255])),
        ("notes.txt", b"hello".into()),
        ("tags.npy", typed_npy("'|S3'", "(2,)", "ab\0cé".as_bytes())),
    ] {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    let output = with_bytes("t.npz", zip.finish().unwrap().get_ref(), "[t.keys(), t.tags.to_a()]");
    for name in ["long", "dates", "objects", "records", "binary", "notes.txt"] {
        assert!(output.stderr.contains(&format!("warning: t.npz: left out `{name}`")), "{}", output.stderr);
    }
    assert_eq!(output.text(), r#"[["tags"], ["ab", "cé"]]"#);
    assert!(with_sample("records.npz", "").stderr.contains("left out `people`: it holds a record array"));
    with_bytes("t.npy", &typed_npy("'<c32'", "(1,)", &[0; 32]), "").fails_with(&["t.npy", "c32"]);

    let header = r#"{"a":{"dtype":"F4","shape":[2],"data_offsets":[0,1]},
        "b":{"dtype":"NEW3","shape":[5],"data_offsets":[1,3]},
        "w":{"dtype":"U8","shape":[1],"data_offsets":[3,4]}}"#;
    let bytes = safetensors(header, &[0, 0, 0, 7]);
    let output = with_bytes("t.safetensors", &bytes, "to_json(t)");
    assert!(output.stderr.contains("`a`: the type F4") && output.stderr.contains("`b`: the type NEW3"));
    assert_eq!(output.text(), r#"{"w":[7]}"#);
    let restore =
        r#"let a = variable([1], #{name: "a", dtype: "uint8"}); restore_variables("t.safetensors")"#;
    with_bytes("t.safetensors", &bytes, restore).fails_with(&["nothing was restored", "F4"]);
}

/// The values are PyTorch's.
#[test]
fn float8_loads_exactly() {
    let codes = [0x00, 0x01, 0x38, 0x7c, 0x7e, 0x7f, 0x80, 0xc4, 0xff];
    for (stored, values) in [
        ("F8_E4M3", "0, 0.001953125, 1, 384, 448, nan, 0, -3, nan"),
        ("F8_E5M2", "0, 1.52587890625e-5, 0.5, inf, nan, nan, 0, -4, nan"),
        ("F8_E4M3FNUZ", "0, 0.0009765625, 0.5, 192, 224, 240, nan, -1.5, -240"),
        ("F8_E5M2FNUZ", "0, 7.62939453125e-6, 0.25, 32768, 49152, 57344, nan, -2, -57344"),
        (
            "F8_E8M0",
            "5.877471754111438e-39, 1.1754943508222875e-38, 4.235164736271502e-22, \
             0.125, 0.5, 1, 2, 5.902958103587057e20, nan",
        ),
    ] {
        let header = format!(r#"{{"w":{{"dtype":"{stored}","shape":[9],"data_offsets":[0,9]}}}}"#);
        let code = "print(t.w.dtype); for value in t.w.to_a() { print(value); }";
        let output = with_bytes("t.safetensors", &safetensors(&header, &codes), code).text();
        // Adding zero turns -0.0 into 0.0.
        let normalised = |number: &str| (number.parse::<f64>().unwrap() + 0.0).to_string();
        let found: Vec<_> = output.strip_prefix("bfloat16\n").unwrap().lines().map(normalised).collect();
        assert_eq!(found, values.split(", ").map(normalised).collect::<Vec<_>>(), "{stored}");
    }
}

#[test]
fn every_npy_version_loads() {
    for name in ["version2.npy", "version3.npy"] {
        assert_eq!(with_sample(name, "t.to_a()").text(), "[[0, 1, 2], [3, 4, 5]]");
    }
    assert_eq!(with_bytes("python2.npy", &npy("(1L, 2L)", &[7, 8]), "t.to_a()").text(), "[[7, 8]]");
}

#[test]
fn saved_archives_load_again() {
    for name in ["t.npz", "t.SafeTensors"] {
        let code = format!(
            r#"let r = random_normal([3]);
            save({name:?}, #{{"a/é": constant([[1, 2]], "uint8") + 1, n: 2.5, none: zeros([0, 2]), r: r, s: -r}});
            let t = load({name:?}); [t["a/é"].dtype, t["a/é"].to_a(), t.n.to_f(), t.none.shape, all(t.r == -t.s).eval()]"#
        );
        assert_eq!(Sandbox::on(NATIVE).eval(&code).text(), r#"["uint8", [[2, 3]], 2.5, [0, 2], true]"#);
    }
    let sandbox = Sandbox::on(NATIVE);
    sandbox.eval(r#"save("t.safetensors", #{w: constant([1.0, -2.0], "bfloat16")})"#).text();
    let header = r#"{"w":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]}} "#;
    assert_eq!(
        std::fs::read(sandbox.path("t.safetensors")).unwrap(),
        safetensors(header, b"\x80\x3f\x00\xc0")
    );
}

#[test]
fn what_a_format_cannot_hold_is_an_error_that_keeps_the_old_file() {
    for (name, value, words) in [
        ("t.npz", "[1]", "save a map"),
        ("t.npz", "#{a: #{}}", "`a` must be a tensor"),
        ("t.npz", r#"#{a: [1], b: ones([1], "bfloat16")}"#, "`b`: NumPy has no bfloat16"),
        ("t.safetensors", r#"#{a: ["x"]}"#, "`a` holds string values"),
        ("t.npy", "#{a: 1}", "holds one tensor"),
        ("t.png", "[[0.5]]", "255.0"),
        ("t.png", "[[256]]", "256 does not fit"),
        ("t.png", "[1, 2]", "[height, width]"),
        ("t.jpg", "[[[1, 2, 3, 4]]]", "alpha"),
        ("t.idx", "[true]", "IDX has no boolean"),
    ] {
        let sandbox = Sandbox::on(NATIVE);
        sandbox.write(name, "old");
        sandbox.eval(&format!("save({name:?}, {value})")).fails_with(&[words]);
        assert_eq!(sandbox.read(name), "old");
    }
}

#[test]
fn png_images_load_and_save_exactly() {
    for name in ["rgb.png", "palette.png"] {
        assert_eq!(
            with_sample(name, "[t.dtype, t.to_a()]").text(),
            r#"["uint8", [[[255, 0, 0], [0, 128, 255]]]]"#
        );
    }
    assert_eq!(with_bytes("misnamed.jpg", &sample("rgb.png"), "t.shape").text(), "[1, 2, 3]");
    let again = r#"save("u.png", t); [t.dtype, t.to_a(), load("u.png").to_a()]"#;
    assert_eq!(with_sample("deep.png", again).text(), r#"["uint16", [[1, 65000]], [[1, 65000]]]"#);
    let round_trips = r#"[[2, 6], [2, 3, 2], [2, 2, 3], [1, 3, 4]].all(|shape| {
        let t = arange(12).reshape(shape); save("t.png", t); load("t.png").to_a() == t.to_a() })"#;
    assert_eq!(Sandbox::on(NATIVE).eval(round_trips).text(), "true");
}

#[test]
fn jpeg_images_load_and_save_closely() {
    let check = r#"let rows = broadcast_to(arange(12).reshape([12, 1]), [12, 20]);
        let wanted = if t.rank == 2 { rows * 4 } else { stack([rows * 4, rows * 0 + arange(20) * 4, rows + 200], 2) };
        save("u.jpeg", wanted);
        for found in [t, load("u.jpeg")] { assert(max(abs(found.cast("int32") - wanted)).to_i() <= 6); }
        [t.dtype, t.shape]"#;
    assert_eq!(with_sample("ramps.jpg", check).text(), r#"["uint8", [12, 20, 3]]"#);
    assert_eq!(with_sample("grey.jpg", check).text(), r#"["uint8", [12, 20]]"#);
}

#[test]
fn idx_files_load_and_save_under_their_usual_names() {
    let again = r#"save("u.idx.gz", t); [t.dtype, load("u.idx.gz").to_a()]"#;
    assert_eq!(
        with_sample("train-images-idx3-ubyte.gz", again).text(),
        r#"["uint8", [[[0, 1, 2], [3, 4, 5]]]]"#
    );
    let shorts = [0, 0, 11, 1, 0, 0, 0, 2, 1, 2, 255, 254];
    for name in ["t.idx", "t10k-labels.idx1-ubyte", "t-idx1-short", "unpacked-idx1-ubyte.gz"] {
        assert_eq!(with_bytes(name, &shorts, "t.to_a()").text(), "[258, -2]");
    }
    let sandbox = Sandbox::on(NATIVE);
    sandbox.eval(r#"save("t.idx", constant([258, -2], "int16"))"#).text();
    assert_eq!(std::fs::read(sandbox.path("t.idx")).unwrap(), shorts);
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    let names = [
        "stored.npz",
        "each.safetensors",
        "version2.npy",
        "rgb.png",
        "ramps.jpg",
        "train-images-idx3-ubyte.gz",
    ];
    for name in names {
        let bytes = sample(name);
        for len in [0, 9, bytes.len() / 2, bytes.len() - 24] {
            with_bytes(name, &bytes[..len], "").fails_with(&[name]);
        }
    }
}

#[test]
fn a_changed_byte_in_an_archive_fails_its_checksum() {
    let mut bytes = sample("stored.npz");
    let data = bytes.windows(6).position(|window| window == [0, 1, 2, 3, 4, 5]).unwrap();
    bytes[data] = 9;
    with_bytes("t.npz", &bytes, "").fails_with(&["`int8`", "checksum"]);
}

#[test]
fn a_header_that_claims_too_much_is_an_error() {
    let fails = |name, bytes: &[u8], words| with_bytes(name, bytes, "").fails_with(&[name, words]);
    fails("t.npy", &npy("(1000000000000,)", &[0]), "needs 1000000000000 bytes");
    fails("t.npy", &npy("(1000000000000, 1000000000000)", &[0]), "too many elements");
    fails("t.npy", &npy(&"(".repeat(9999), &[]), "no plain array");
    fails("t.npy", &npy(&format!("({})", "1,".repeat(33)), &[0]), "32 axes");
    fails("t.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}", "claims a header");
    fails("t.safetensors", &[255; 16], "claims a header");
    let header = r#"{"w":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}}"#;
    fails("t.safetensors", &safetensors(header, &[0]), "claims 1000000000000 bytes");

    let idx = [0, 0, 8, 2, 0, 1, 0, 0, 0, 1, 0, 0];
    fails("t.idx", &idx, "needs 4294967296 bytes");
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(&idx).unwrap();
    fails("t.idx.gz", &packer.finish().unwrap(), "claims 4294967296 bytes");

    let patched = |name, mark: &[u8], offset: usize, new: &[u8]| {
        let mut bytes = sample(name);
        let at = bytes.windows(mark.len()).position(|window| window == mark).unwrap() + offset;
        bytes[at..at + new.len()].copy_from_slice(new);
        bytes
    };
    fails("t.npz", &patched("fortran_big_endian.npz", b"PK\x01\x02", 24, &[0, 0, 0, 127]), "claims");
    fails("t.jpg", &patched("grey.jpg", b"\xff\xc0", 5, &[200, 0, 200, 0]), "claims");
    let mut png = patched("rgb.png", b"IHDR", 4, &[0, 1, 0, 0, 0, 1, 0, 0]);
    let mut checksum = flate2::Crc::new();
    checksum.update(&png[12..29]);
    png[29..33].copy_from_slice(&checksum.sum().to_be_bytes());
    fails("t.png", &png, "claims");
}

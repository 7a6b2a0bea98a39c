//! CSV and .npy files. NumPy wrote those under `tests/data/`.

use crate::sandbox::{Sandbox, project_file};

fn load(name: &str, contents: &str, options: &str) -> crate::sandbox::Output {
    let sandbox = Sandbox::new();
    sandbox.write(name, contents);
    sandbox.eval(&format!("load({name:?}, #{{{options}}}).to_a()"))
}

#[test]
fn one_table_reads_alike_however_it_was_saved() {
    let spellings = [
        "1.5,2\n-3,4\n",
        "\u{feff}a,b\r\n1.5,2\r\n\r\n-3,4\r\n,\r\n",
        "# a comment\n\"a, first\",\"b\"\n\"1.5\", 2\n-3e0,+4",
        "a;b\n1,5;2\n-3;4\n",
        "a\tb\r1.5\t2\r-3\t4\r",
        "sep=|\na|b|\n1.5|2|\n\u{2212}3|4|\n",
        "  1.5   2\n -3     4\n",
    ];
    for text in spellings {
        assert_eq!(load("t.CSV", text, "").text(), "[[1.5, 2.0], [-3.0, 4.0]]", "{text:?}");
    }
    assert_eq!(load("t.csv", "A title\nid,2020\n1,NA\n", "skip: 1, header: true").text(), "[[1.0, NaN]]");
    assert_eq!(load("t.csv", "9007199254740993\n", "dtype: \"int64\"").text(), "[[9007199254740993]]");
}

#[test]
fn a_doubtful_table_is_an_error_that_says_where() {
    load("t.csv", "a,b\n\n1,2\n3\n", "").fails_with(&["t.csv", "line 4", "1 cells"]);
    load("t.csv", "1,2\n3,x\n", "").fails_with(&["line 2, column 2", "\"x\""]);
    load("t.csv", "1,x\n3,y\n", "").fails_with(&["line 1, column 2", "header: true"]);
    load("t.csv", "1,2\n#DIV/0!,4\n", "").fails_with(&["line 2, column 1"]);
    load("t.csv", "16777217\n", "dtype: \"float32\"").fails_with(&["16777217", "float64"]);
    load("t.csv", "1.5\n", "dtype: \"int32\"").fails_with(&["1.5", "int32"]);
    load("t.csv", "1,234;5\n", "").fails_with(&["decimals or thousands"]);
    load("t.csv", "", "").fails_with(&["no rows"]);
}

#[test]
fn load_stays_float32_and_warns_of_what_that_spoils() {
    for (cell, value) in
        [("16777217", "16777216.0"), ("1650000000.75", "1650000000.0"), ("2e-50", "0.0"), ("-1e39", "-inf")]
    {
        let output = load("t.csv", &format!("a,b\n1,2\n3,{cell}\n4,{cell}\n"), "");
        let warning = format!("warning: t.csv: line 3, column 2: float32 cannot hold {cell}; ");
        assert!(
            output.stderr.starts_with(&warning) && output.stderr.lines().count() == 1,
            "{}",
            output.stderr
        );
        assert_eq!(output.text(), format!("[[1.0, 2.0], [3.0, {value}], [4.0, {value}]]"));
    }
    assert_eq!(load("t.csv", "0.1,0,-0.0,0.999999999,16777216,6.02e23,inf,NA\n", "").stderr, "");
    assert_eq!(load("t.csv", "1650000000.75\n", "dtype: \"float32\"").stderr, "");
}

#[test]
fn txt_and_dat_files_are_tables() {
    // As `numpy.savetxt` writes it, with a `header`.
    let text = "# x y\n1.500000000000000000e+00 nan\n-3.000000000000000000e+00 4.000000000000000000e+00\n";
    for name in ["t.txt", "t.DAT"] {
        assert_eq!(load(name, text, "").text(), "[[1.5, NaN], [-3.0, 4.0]]");
    }
    let sandbox = Sandbox::new();
    let code = r#"save("m.txt", [[1, 2], [3, 4]]); save("m.dat.gz", eye(2));
        save("t.dat", #{a: ["x y", ""], b: ["u", "v"]});
        [load("m.dat.gz").to_a(), load_table("t.dat").a.to_a()]"#;
    assert_eq!(sandbox.eval(code).text(), r#"[[[1.0, 0.0], [0.0, 1.0]], ["x y", ""]]"#);
    assert_eq!(sandbox.read("m.txt"), "1 2\n3 4\n");
}

#[test]
fn numpys_files_load() {
    let load = |name: &str| {
        Sandbox::new().eval(&format!(
            "let t = load({:?}); [t.dtype, t]",
            project_file(&format!("tests/data/{name}.npy"))
        ))
    };
    assert_eq!(load("fortran_big_endian").text(), r#"["int16", [[0, 1, 2], [3, 4, 5]]]"#);
    assert_eq!(load("float32").text(), r#"["float32", [[1.5, -2.0]]]"#);
    assert_eq!(load("strings").text(), r#"["string", ["a", "héllo"]]"#);
    load("pickled").fails_with(&["pickled"]);
}

#[test]
fn saved_files_hold_what_numpy_writes_and_load_again() {
    let sandbox = Sandbox::new();
    sandbox.eval("save(\"t.npy\", constant([[3, -4]]) / 2)").text();
    let (ours, numpys) = (
        std::fs::read(sandbox.path("t.npy")).unwrap(),
        std::fs::read(project_file("tests/data/float32.npy")).unwrap(),
    );
    assert_eq!((&ours[..8], &ours[ours.len() - 8..]), (&numpys[..8], &numpys[numpys.len() - 8..]));
    let round_trips = r#"[constant(true), constant([7], "uint64"), constant([0.5], "float16"), zeros([0, 2]), constant(["é", ""])]
        .all(|t| { save("t.npy", t); let back = load("t.npy"); [back.dtype, back.shape, back.to_a()] == [t.dtype, t.shape, t.to_a()] })"#;
    assert_eq!(sandbox.eval(round_trips).text(), "true");

    sandbox.write("short.npy", &numpys[..numpys.len() - 1]);
    sandbox.eval("load(\"short.npy\")").fails_with(&["short.npy", "8 bytes"]);
    sandbox.write("kept.npy", "old");
    sandbox.eval("save(\"kept.npy\", ones([1], \"bfloat16\"))").fails_with(&["bfloat16"]);
    assert_eq!(sandbox.read("kept.npy"), "old");
}

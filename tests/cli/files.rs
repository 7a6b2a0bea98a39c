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
    load("t.csv", "1,x\n3,4\n", "").fails_with(&["line 1, column 2", "header: true"]);
    load("t.csv", "1,2\n#DIV/0!,4\n", "").fails_with(&["line 2, column 1"]);
    load("t.csv", "16777217\n", "").fails_with(&["16777217", "float64"]);
    load("t.csv", "1.5\n", "dtype: \"int32\"").fails_with(&["1.5", "int32"]);
    load("t.csv", "1,234;5\n", "").fails_with(&["decimals or thousands"]);
    load("t.csv", "", "").fails_with(&["no rows"]);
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

//! CSV, TSV and JSON files, and class numbers.

use std::io::{Read, Write};

use crate::sandbox::{NATIVE, Output, Sandbox, project_file};

fn with_file(contents: impl AsRef<[u8]>, code: &str) -> Output {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.write("t.csv", contents);
    sandbox.eval(code)
}

fn matrix(contents: &str, options: &str) -> Output {
    with_file(contents, &format!("load(\"t.csv\", #{{{options}}}).to_a()"))
}

/// Prints each column as `name dtype values`, in the file's order.
fn table(contents: impl AsRef<[u8]>, options: &str) -> Output {
    let code = r#"let t = load_table("t.csv", options);
        for name in table_columns("t.csv", options) { print(`${name} ${t[name].dtype} ${t[name].to_a()}`); }"#;
    with_file(contents, &format!("let options = #{{{options}}}; {code}"))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn titles_and_local_spellings_leave_a_matrix_the_same() {
    let spellings = [
        "Results\n1.5,2\n-3,4\n",
        "Results, as of March, 2020\nby me\n\na,b\n1.5,2\n-3,4\n",
        "Results,\n,\na,b\n1.5,2\n-3,4\n",
        "Results,\n1.5,2\n-3,4\n",
        "Results of the test\n  1.5 2\n  # so far\n  -3  4 \n",
        "Maße; Teil 1; neu\na;b\n1,5;2\n-3;4\n",
        "\"1,5\",\"2\"\n\"-3\",\"4\"\n",
        "1,5 2,0\n-3,0 4,0\n",
        "a,b\n1.5,2,\n-3,4,\n",
        "# it's 5\" long\n\"a\nb\", \"c \"\"d\"\"\"\n1.5, \"2\"\n-3,4",
    ];
    for text in spellings {
        assert_eq!(matrix(text, "").text(), "[[1.5, 2.0], [-3.0, 4.0]]", "{text:?}");
    }
    assert_eq!(matrix("1,\n,NA\n3,4\n", "").text(), "[[1.0, NaN], [NaN, NaN], [3.0, 4.0]]");
}

#[test]
fn a_table_reads_alike_in_every_encoding() {
    let text = "Preise\r\nWare;€\r\n\"Öl; kalt\";1,5\r\nTee;\r\n";
    let utf16 = |mark: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("{mark}{text}").encode_utf16().flat_map(bytes).collect()
    };
    let files: [Vec<u8>; 7] = [
        text.into(),
        format!("\u{feff}{text}").into(),
        utf16("\u{feff}", u16::to_le_bytes),
        utf16("\u{feff}", u16::to_be_bytes),
        utf16("", u16::to_le_bytes),
        b"Ware\t\x80\n\xd6l; kalt\t1.5\nTee\tNA\n".into(),
        gzip(text.as_bytes()),
    ];
    for bytes in files {
        assert_eq!(
            table(&bytes, "").text(),
            "Ware string [\"Öl; kalt\", \"Tee\"]\n€ float32 [1.5, NaN]",
            "{bytes:?}"
        );
    }
    with_file(&gzip(b"1,2\n3,4\n")[..15], "load(\"t.csv\")").fails_with(&["t.csv", "gzip"]);
    with_file(b"PK\x03\x04\0\0", "load(\"t.csv\")").fails_with(&["t.csv", "not text"]);
}

#[test]
fn an_option_names_the_encoding() {
    let cyrillic = b"\xe8\xec\xff\n\xc0\xed\xff\n";
    assert_eq!(table(cyrillic, r#"encoding: "Windows-1251""#).text(), r#"имя string ["Аня"]"#);
    assert_eq!(table("\u{feff}a\né\n", r#"encoding: "cp1251""#).text(), r#"a string ["é"]"#);
    // A detector would take this for Windows-1250, and read `Ł5`.
    assert_eq!(table(b"price\n\xa35\n", "").text(), r#"price string ["£5"]"#);
    // The second byte of this Shift JIS character is `|`.
    let code = r#"load("t.csv", #{encoding: "shift_jis"}).to_a()"#;
    assert_eq!(with_file(b"\x83||b\n1|2\n", code).text(), "[[1.0, 2.0]]");
    table(cyrillic, r#"encoding: "utf-8""#).fails_with(&["t.csv", "UTF-8", "`encoding`"]);
    table(cyrillic, r#"encoding: "cyr""#).fails_with(&["unknown encoding \"cyr\"", "windows-1251"]);

    let sandbox = Sandbox::on(NATIVE);
    sandbox.write("t.json", b"[\"\xff\"]");
    assert_eq!(sandbox.eval(r#"load("t.json", #{encoding: "cp1251"})"#).text(), r#"["я"]"#);
    sandbox.eval(r#"load("t.npy", #{encoding: "utf-8"})"#).fails_with(&["`encoding` is only for"]);
}

#[test]
fn blanks_part_the_cells_of_an_aligned_table_only_outside_quotes() {
    let expected = "a string [\"x\\ty z\", \"5\\\"\"]\nb int32 [1, -2]";
    assert_eq!(table("a \tb\n\"x\ty z\"\t1\n  5\"   -2", r#"delimiter: " ""#).text(), expected);
    matrix("1 2\n3 --4\n", "").fails_with(&["line 2, column 2"]);
}

#[test]
fn each_doubt_names_its_place_and_the_option_that_settles_it() {
    let cases = [
        ("price\n1,5\n2,5\n", "line 2, column 2", "delimiter: \";\"", "[[1.5], [2.5]]"),
        ("price\n1,5\n2,5\n", "line 2, column 2", "skip: 1", "[[1.0, 5.0], [2.0, 5.0]]"),
        ("5;1,250\n", "line 1, column 2", "decimal: \",\"", "[[5.0, 1.25]]"),
        ("5;1,250\n", "line 1, column 2", "decimal: \".\"", "[[5.0, 1250.0]]"),
        ("a;b\r\n1.000;2,5\r\n", "line 2, column 2", "decimal: \",\"", "[[1000.0, 2.5]]"),
        ("a\r\"1,234.5\"\r", "line 2, column 1", "decimal: \".\"", "[[1234.5]]"),
        ("a,b\nm,kg\n1,2\n", "line 2, column 1", "skip: 1", "[[1.0, 2.0]]"),
        ("Title,\nx,1\ny,2\n", "line 1, column 1", "skip: 1", ""),
    ];
    for (text, place, option, values) in cases {
        matrix(text, "").fails_with(&["t.csv", place, option]);
        if !values.is_empty() {
            assert_eq!(matrix(text, option).text(), values);
        }
    }
    assert_eq!(matrix("9007199254740993.0\n", "dtype: \"int64\"").text(), "[[9007199254740993]]");
    matrix("a,b\n1,x\n", "").fails_with(&["line 2, column 2", "load_table"]);
    matrix("x 2\n1 2 3\n4 5 6\n", "").fails_with(&["line 1"]);
    matrix("1;2\n3,4\n5,6\n", "").fails_with(&["line 2"]);
    matrix("1;2\n3\n4\n", "").fails_with(&["line 2, column 2"]);
    matrix("a,b\n1,2,3\n4,5,6\n", "").fails_with(&["line 2, column 3"]);
}

#[test]
fn no_row_of_a_table_vanishes() {
    table("a,b\n1,\"x\n2,y\n", "").fails_with(&["line 2, column 2", "never closed"]);
    table("a,b\n1,\"x\n2,\"y\"\n", "").fails_with(&["line 2, column 2", "closing quote"]);
    assert_eq!(table("x,1\n", "header: false").text(), "column_1 string [\"x\"]\ncolumn_2 int32 [1]");
    assert_eq!(
        table("city\nNew York\nLos Angeles\n", "").text(),
        r#"city string ["New York", "Los Angeles"]"#
    );

    let colours = "code,n\nred,1\n#ff0000,2\n";
    table(colours, "").fails_with(&["line 3", "comments: false"]);
    assert_eq!(
        table(colours, "comments: false").text(),
        "code string [\"red\", \"#ff0000\"]\nn int32 [1, 2]"
    );
    assert_eq!(table(colours, "comments: true").text(), "code string [\"red\"]\nn int32 [1]");
    assert_eq!(
        table("#,a,a,\n1,2,3,4\n", "").text(),
        "# int32 [1]\na int32 [2]\na_2 int32 [3]\ncolumn_4 int32 [4]"
    );
    assert_eq!(table("who age\nAda 36\n", "").text(), "who string [\"Ada\"]\nage int32 [36]");
}

#[test]
fn a_first_row_is_judged_by_the_columns_below_it() {
    let names =
        |text: &str| with_file(text, r#"table_columns("t.csv").reduce(|all, name| all + " " + name)"#);
    // Each has the names that it gives, and the option that its warning names.
    let cases = [
        ("id,2020\n1,2\n", "id 2020", ""),
        ("Title,\nid,2020\n1,2\n", "id 2020", ""),
        ("nm,400,550\n1,7,8\n", "nm 400 550", ""),
        (",0,1\n0,1,2\n", "column_1 0 1", ""),
        (",0\nx,5\n", "column_1 0", ""),
        (",0.5,1.5\n0,1,2\n1,3,4\n", "column_1 0.5 1.5", ""),
        (",2019,2020\nnorth,1,2\n", "column_1 2019 2020", ""),
        ("region;2019;2020\nnorth;1,5;2\nsouth;3;4\n", "region 2019 2020", ""),
        ("id,0,1\nx,0.5,1.5\n", "id 0 1", ""),
        ("0,1\nx,1.5\n", "0 1", ""),
        ("name,city\nAda,London\n", "name city", ""),
        ("5.1,3,red\n4.9,3.5,blue\n", "column_1 column_2 column_3", ""),
        ("x,1\ny,2\n", "column_1 column_2", ""),
        ("Ada,36\nBob,41.5\n", "column_1 column_2", ""),
        ("Ada,1815,1.5\nBob,1990,\n", "column_1 column_2 column_3", ""),
        ("origin,0,0\nx,1.5,2.5\n", "column_1 column_2 column_3", ""),
        (",1\n2,3\n", "column_1 column_2", ""),
        ("0,1\n2,3\n", "column_1 column_2", ""),
        ("0,1\n2.5,3.5\n", "column_1 column_2", "header: true"),
        ("region,2019\nnorth,15\n", "column_1 column_2", "header: true"),
        ("region,2019,2020\n", "column_1 column_2 column_3", "header: true"),
        ("7O.2,1.5\n61.5,2.5\n", "7O.2 1.5", "header: false"),
    ];
    for (text, expected, option) in cases {
        let output = names(text);
        assert!(output.stderr.contains(option) && output.stderr.is_empty() == option.is_empty(), "{text:?}");
        assert_eq!(output.text().trim(), expected, "{text:?}");
    }
    for text in ["id,7\nx,y\n", "x,1,2\ny,1.5,2.5\n", "a,1\n2,3\n4,5\n6x,7\n"] {
        names(text).fails_with(&["line 1", "header: true", "header: false"]);
    }
    assert_eq!(matrix(",0,1\n0,1.5,2.5\n", "").text(), "[[0.0, 1.5, 2.5]]");
}

#[test]
fn repeated_names_get_the_first_free_number() {
    let names = with_file("a,a,a_3,a,,column_5,a\n", r#"table_columns("t.csv")"#).text();
    assert_eq!(names, r#"["a", "a_2", "a_3", "a_4", "column_5_2", "column_5", "a_5"]"#);
    // To try every number for each would take minutes.
    assert_eq!(with_file(["a"; 40_000].join(","), r#"table_columns("t.csv")[-1]"#).text(), "a_40000");
}

#[test]
fn a_column_is_float64_where_float32_would_spoil_it() {
    let text = "a,b,c,d,e\n0.5,0.5,0.5,0.999999999,6.02e23\n1650000000.75,-2e-50,1e39,0,inf\n";
    let code = r#"let t = load_table("t.csv"); [t.values().map(|t| t.dtype), t.a[1].to_f(), t.b[1].to_f()]"#;
    let expected = r#"[["float64", "float64", "float64", "float32", "float32"], 1650000000.75, -2e-50]"#;
    assert_eq!(with_file(text, code).text(), expected);
    let late = format!("a\n{}1234567.99\n", "0.1\n".repeat(1500));
    assert_eq!(with_file(late, r#"load_table("t.csv").a[[0, -1]].to_a()"#).text(), "[0.1, 1234567.99]");

    let code = r#"let a = constant([12345678848.0, 1.2345679e30, 16777215.0]); save("t.csv", #{a: a});
        let back = load_table("t.csv").a;
        [back.dtype, all(back == a).eval(), all(load("t.csv")[":, 0"] == a).eval()]"#;
    let output = with_file("", code);
    assert_eq!(output.stderr, "");
    assert_eq!(output.text(), r#"["float32", true, true]"#);
}

#[test]
fn an_odd_cell_is_named_when_its_column_is_used_as_numbers() {
    let text = "weight,name,height\r\n61.5,Ada,170\r\n\r\nNA,Bob,?\r\n7O.2,Cy,182\r\n";
    let run = |code: &str| with_file(text, &format!(r#"let t = load_table("t.csv"); {code}"#));
    for code in [
        "mean(t.weight)",
        "1 + t.weight[0..2]",
        r#"t.weight.cast("float32")"#,
        "sum(stack([t.height, t.weight], 1))",
        "sum(variable(t.weight))",
        "sum(run(t.weight[0..1]))",
        "sum(constant(t.weight))",
        "let z = zeros([3]); z[0] = t.weight[0];",
        r#"placeholder("float32", #{name: "p"}).eval(#{p: t.weight})"#,
    ] {
        run(code).fails_with(&[r#"t.csv: line 5, column 1: "7O.2" is not a number"#, "`weight`"]);
    }
    run("exp(t.height)").fails_with(&[r#"line 4, column 3: "?""#]);
    assert!(!run("mean(t.name)").stderr.contains("not a number"));
    assert_eq!(run("t.weight.to_a()").text(), r#"["61.5", "NA", "7O.2"]"#);
}

#[test]
fn each_column_gets_a_dtype_that_holds_it() {
    let expected = "a boolean [true, false]\nb int64 [1, 3000000000]\nc float64 [16777217.0, NaN]\nd string [\"NA\", \"x\"]";
    assert_eq!(table("a,b,c,d\nTRUE,1,16777217,NA\nfalse,3000000000,,x\n", "").text(), expected);
    assert_eq!(table("a,b\n007,1\n", "dtype: \"string\"").text(), "a string [\"007\"]\nb string [\"1\"]");
    assert_eq!(
        table("a,b\n300,1\nx,2\n", "dtype: \"uint8\"").text(),
        "a string [\"300\", \"x\"]\nb uint8 [1, 2]"
    );
    table("a,b\n1,300\n", "dtype: \"uint8\"").fails_with(&["line 2, column 2", "uint8"]);

    let late_surprise = format!("a,b\n16777217,01\n{}0.5,x\n", "1,2\n".repeat(1500));
    let code = r#"let t = load_table("t.csv"); [t.a.dtype, t.a[0].to_f(), t.a.len(), t.b[0].to_a()]"#;
    assert_eq!(with_file(late_surprise, code).text(), r#"["float64", 16777217.0, 1502, "01"]"#);
}

#[test]
fn a_file_that_threads_share_keeps_its_rows_in_order() {
    let padding = " ".repeat(100);
    let rows = |note: &str| (0..12_000).map(|row| format!("{row},{note}{padding}\r\n")).collect::<String>();
    let in_order = r#"assert(all(first == arange(12001))); "#;
    let code = format!(r#"let first = load("t.csv")[":, 0"]; {in_order} first.len()"#);
    assert_eq!(with_file(rows("1") + "12000,2", &code).text(), "12001");
    with_file(rows("1") + "12000,x", &code).fails_with(&["line 12001, column 2"]);

    let code = format!(r#"let t = load_table("t.csv"); let first = t.a; {in_order} t.b[[0, -2, -1]].to_a()"#);
    assert_eq!(with_file(format!("a,b\n{}12000,x", rows("01")), &code).text(), r#"["01", "01", "x"]"#);
    let with_line_breaks = rows(&format!("\"{padding}\n5,y\""));
    let output = with_file(format!("a,b\n{with_line_breaks}12000,x"), &code).text();
    assert!(output.ends_with(r#"\n5,y", "x"]"#), "{output}");
}

#[test]
fn a_file_that_threads_fetch_is_still_decoded() {
    let rows = format!("a,b\n{}", format!("0.25,{}\n", "x".repeat(100)).repeat(42_000));
    let code = r#"let t = load_table("t.csv"); [sum(t.a).eval(), t.b[-1].eval()]"#;
    for (last, text) in [(&b"1,e"[..], "e"), ("1,é".as_bytes(), "é"), (b"1,\xe9", "é")] {
        assert_eq!(
            with_file([rows.as_bytes(), last].concat(), code).text(),
            format!("[10501.0, \"{text}\"]")
        );
    }
    with_file(rows + "1,\0", code).fails_with(&["not text"]);
}

#[test]
fn iris_has_fishers_means_and_three_classes() {
    let code = r#"let species = classes(iris.species);
        assert_close(mean(iris.sepal_length), 5.8433, #{atol: 1e-4});
        [species.names, sum(one_hot(species.numbers, 3), 0).to_a(), species.numbers[50].to_i()]"#;
    let output = Sandbox::on(NATIVE)
        .eval(&format!("let iris = load_table({:?}); {code}", project_file("scripts/data/iris.csv")));
    assert_eq!(output.text(), r#"[["setosa", "versicolor", "virginica"], [50.0, 50.0, 50.0], 1]"#);

    let eval = |code| Sandbox::on(NATIVE).eval(code);
    assert_eq!(eval(r#"classes(["a", "c"], ["c", "b", "a"]).numbers.to_a()"#).text(), "[2, 0]");
    assert_eq!(eval("classes([10, 9, 10]).numbers.to_a()").text(), "[1, 0, 1]");
    eval(r#"classes(["a", "z"], ["a"])"#).fails_with(&["\"z\"", "names"]);
    eval("classes([1.0, nan])").fails_with(&["NaN"]);
}

#[test]
fn saved_tables_are_plain_and_load_again() {
    let sandbox = Sandbox::on(NATIVE);
    let code = r#"save("m.csv", constant([[0.1, -2.0], [nan, 1e20]]), #{columns: ["x", "y"]});
        save("t.TSV.gz", #{b: [true, false], n: [1, -2], a: ["=1+1", "x\ty"]}, #{columns: ["n", "a", "b"]});
        save("v.csv.gz", [1, 2]); load("v.csv.gz").to_a()"#;
    assert_eq!(sandbox.eval(code).text(), "[[1.0], [2.0]]");
    assert_eq!(sandbox.read("m.csv"), "x,y\n0.1,-2.0\nNaN,1e20\n");
    let mut text = String::new();
    let zipped = std::fs::File::open(sandbox.path("t.TSV.gz")).unwrap();
    flate2::read::GzDecoder::new(zipped).read_to_string(&mut text).unwrap();
    assert_eq!(text, "n\ta\tb\n1\t'=1+1\ttrue\n-2\t\"x\ty\"\tfalse\n");

    let round_trips = r##"
        let texts = ["", " ", "007", "NA", "true", "-x", "'=1", "'", "it's", "#tag", "a,b;c", "\"", "é\r\n1", "1,5", "1 2", "sep=,"];
        for file in ["t.csv", "t.tsv"] {
            for column in texts.map(|text| [text]) + [texts] {
                for table in [#{a: column}, #{"2020": column, "b c": column}] {
                    save(file, table);
                    let back = load_table(file);
                    assert(back.keys() == table.keys() && back.values().all(|t| t.to_a() == column), read_text(file));
                }
            }
        }"##;
    sandbox.eval(round_trips).text();

    sandbox.eval(r#"save("m.csv", #{a: [1], b: [1, 2]})"#).fails_with(&["`b` has 2 rows"]);
    sandbox.eval(r#"save("m.csv", zeros([1, 1, 1]))"#).fails_with(&["two axes"]);
    sandbox.eval(r#"save("m.npy", [1], #{columns: ["a"]})"#).fails_with(&["columns", ".csv"]);
    assert!(sandbox.read("m.csv").starts_with("x,y"));
}

#[test]
fn json_holds_plain_values_and_tensors() {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.eval(r#"save("t.json", #{w: constant([[0.1, nan]]), n: 3, s: "é\"", u: (), b: [true]})"#).text();
    assert_eq!(
        sandbox.read("t.json"),
        "{\"b\":[true],\"n\":3,\"s\":\"é\\\"\",\"u\":null,\"w\":[[0.1,null]]}\n"
    );
    assert_eq!(sandbox.eval(r#"let j = load("t.json"); [j.n, j.w, j.b]"#).text(), "[3, [[0.1, ()]], [true]]");

    let load = |text: &str, options: &str| {
        sandbox.write("u.JSON", text);
        sandbox.eval(&format!("let j = load(\"u.JSON\", #{{{options}}}); [type_of(j), j]"))
    };
    assert_eq!(load("[1, null]", "dtype: \"float32\"").text(), r#"["Tensor", [1.0, nan]]"#);
    assert_eq!(load(r#""\"99999999999999999999""#, "").status, 0);
    load("[\n99999999999999999999]", "").fails_with(&["u.JSON", "line 2", "int64"]);
    load("{\"b\": [1e30,\n-9223372036854775809],\n\"a\": 9223372036854775808}", "").fails_with(&["line 2"]);
    assert_eq!(load("[1e30, 9223372036854775807]", "").status, 0);
    load("[1,\n]", "").fails_with(&["u.JSON", "line 2"]);
    load(&"[".repeat(1000), "").fails_with(&["u.JSON"]);
    sandbox.eval(r#"save("t.json", [inf])"#).fails_with(&["inf"]);
    sandbox.eval(r#"save("t.json", [|| 1])"#).fails_with(&["closure"]);
}

#[test]
fn to_json_gives_valid_json_with_the_values_of_tensors() {
    let eval = |code| Sandbox::on(NATIVE).eval(code).text();
    let map = r#"#{a: nan, b: [-inf, 'c', "\x01", ()], t: #{u: constant([[0.1, nan]]) * 2}}.to_json()"#;
    assert_eq!(eval(map), r#"{"a":null,"b":[null,"c","\u0001",null],"t":{"u":[[0.2,null]]}}"#);
    assert_eq!(eval("to_json(arange(2))"), "[0,1]");
    assert_eq!(eval(r#"#{f: Fn("relu"), b: blob(1, 7)}.to_json()"#), r#"{"b":[7],"f":"relu"}"#);
}

#[test]
fn the_members_of_a_saved_map_share_one_draw() {
    let code = r#"let r = random_normal([9]);
        for name in ["t.csv", "t.json"] { save(name, #{a: r, b: -r}); }
        [load_table("t.csv"), load("t.json")].map(|t| all(constant(t.a) == -constant(t.b)).eval())"#;
    assert_eq!(Sandbox::on(NATIVE).eval(code).text(), "[true, true]");
}

#[test]
fn a_tilde_is_the_home_folder() {
    let sandbox = Sandbox::on(NATIVE);
    sandbox.eval(r#"save("~/t.csv", [1]); write_text("~t.txt", "x")"#).text();
    assert_eq!((sandbox.read("t.csv"), sandbox.read("~t.txt")), ("1\n".into(), "x".into()));
}

#[test]
fn json_lines_are_an_array_of_values() {
    let sandbox = Sandbox::on(NATIVE);
    let load = |name: &str, text: &str| {
        sandbox.write(name, text);
        sandbox.eval(&format!("print(to_json(load({name:?})))"))
    };
    let lines = "\u{feff}{\"a\": \"\\ud83d\\ude00\\n\"}\r\n\r\n[1, null]\r\n2";
    for name in ["t.jsonl", "T.NDJSON"] {
        assert_eq!(load(name, lines).text(), r#"[{"a":"😀\n"},[1,null],2]"#);
    }
    assert_eq!(load("t.jsonl", "\n").text(), "[]");
    load("t.json", lines).fails_with(&["line 3", r#"format: "jsonl""#]);
    load("t.jsonl", "{}\n{'a': 1}\n").fails_with(&["t.jsonl", "line 2"]);
    load("t.jsonl", "1\n[99999999999999999999]\n").fails_with(&["line 2", "int64"]);

    sandbox.eval(r#"save("t.jsonl", [#{loss: constant(0.5)}, "a\nb"])"#).text();
    assert_eq!(sandbox.read("t.jsonl"), "{\"loss\":0.5}\n\"a\\nb\"\n");
    sandbox.eval(r#"save("t.jsonl", #{a: 1})"#).fails_with(&["an array"]);
    sandbox.eval(r#"load_table("t.jsonl")"#).fails_with(&["`load` reads it"]);
}

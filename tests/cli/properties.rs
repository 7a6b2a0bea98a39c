//! Seeded abuse of every function and every parser. Any error will do, but no panic, abort or hang.

use crate::sandbox::{NATIVE, Sandbox, project_file};

struct Random(u64);

impl Random {
    /// `TENSORSH_SEED` tries other cases.
    fn new() -> Random {
        Random(std::env::var("TENSORSH_SEED").map_or(1, |seed| seed.parse().unwrap()))
    }

    fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % count
    }

    /// Most changes fall near the start, where headers are.
    fn damage(&mut self, original: &[u8]) -> Vec<u8> {
        const PIECES: [&[u8]; 14] = [
            b"\xff\xff\xff\x7f",
            b"\0\0\0\0",
            b"99999999999999999999",
            b"4294967296",
            b"-1",
            b"\"",
            b"\n",
            b",",
            b";",
            b"(",
            b"...",
            b":",
            b"\xff\xfe",
            "é".as_bytes(),
        ];
        let mut bytes = original.to_vec();
        for _ in 0..1 + self.below(3) {
            let reach = [24, 200, usize::MAX][self.below(3)].min(bytes.len());
            let at = self.below(reach + 1);
            let piece = PIECES[self.below(PIECES.len())];
            let end = |len: usize| bytes.len().min(at + len);
            let (range, new) = match self.below(8) {
                0 => (at..bytes.len(), Vec::new()),
                1 => (at..end(1 + self.below(8)), Vec::new()),
                2 => (at..at, piece.to_vec()),
                3 | 4 => (at..end(piece.len()), piece.to_vec()),
                5 => (at..end(1), vec![b'0' + self.below(10) as u8]),
                _ => (at..end(1), vec![self.below(256) as u8]),
            };
            bytes.splice(range, new);
        }
        bytes
    }

    /// Keeps every length, so that most copies still parse, and the changes reach what reads their fields.
    fn overwrite(&mut self, original: &[u8]) -> Vec<u8> {
        let mut bytes = original.to_vec();
        for _ in 0..1 + self.below(2) {
            let at = self.below(bytes.len());
            let nearby = bytes[at].wrapping_add(self.below(5) as u8).wrapping_sub(2);
            bytes[at] = [nearby, nearby, self.below(17) as u8, 0x7f, 0xff][self.below(5)];
        }
        bytes
    }
}

/// `name:option,option` for each function of the reference.
fn declared_functions(sandbox: &Sandbox) -> Vec<String> {
    let page = sandbox.run(&["--reference"]).text();
    let declared = |signature: &str| {
        let (name, rest) = signature.split_once('(').unwrap_or((signature, ""));
        let (params, options) = rest.split_once("#{").unwrap_or((rest, ""));
        let optional = params.split([' ', ',', ')']).filter_map(|param| param.strip_suffix('?'));
        let options = options.split([' ', ',', '}', ')']).filter(|option| !option.is_empty());
        format!("{name}:{}", optional.chain(options).chain(["name"]).collect::<Vec<_>>().join(","))
    };
    page.lines().filter_map(|line| line.strip_prefix("### `")?.split('`').next()).map(declared).collect()
}

#[test]
fn no_function_panics_on_odd_arguments() {
    let sandbox = Sandbox::on(NATIVE);
    let script = project_file("tests/scripts/misuse.rhai");
    let mut functions = declared_functions(&sandbox);
    // It would end the script, which no `try` can catch.
    functions.retain(|declared| !declared.starts_with("exit:"));
    let seed = Random::new().0.to_string();
    assert!(
        functions.len() > 200
            && functions.contains(&"optimizer.apply_gradients:global_step,clip_norm,accumulate,name".into())
    );
    let args: Vec<&str> =
        [&script, &seed, "600"].into_iter().chain(functions.iter().map(String::as_str)).collect();
    assert!(sandbox.run_capped(&args).text().ends_with(&format!("\n{} calls", 600 * functions.len())));
}

#[test]
fn no_reader_panics_on_a_damaged_file() {
    const COPIES: usize = 150;
    let sandbox = Sandbox::on(NATIVE);
    let mut random = Random::new();
    let written = r#"save("a.idx", eye(3, 3, #{dtype: "int16"})); save("a.csv.gz", eye(3)); save("a.json", #{a: [[1, 2.5]], b: "c"});
        write_text("a.csv", "Title\n\nx;y;\"z\"\r\n1,5;NA;\"a \"\"b\"\"\"\r\n# note\n2;3e2;c\n");
        write_text("a.tsv", "1\t2\n3\t4\n")"#;
    sandbox.eval(written).text();
    let folders =
        ["", "/foreign", "/stored"].map(|folder| project_file(&format!("tests/data{folder}")).into());
    let entries = folders
        .into_iter()
        .chain([sandbox.path("")])
        .flat_map(|folder: std::path::PathBuf| folder.read_dir().unwrap());
    let originals: Vec<_> =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    let mut names: Vec<&str> =
        originals.iter().map(|path| path.file_name().unwrap().to_str().unwrap()).collect();
    for (path, name) in originals.iter().zip(&names) {
        let bytes = std::fs::read(path).unwrap();
        (0..COPIES).for_each(|copy| sandbox.write(&format!("{copy}/{name}"), random.damage(&bytes)));
    }
    let code = format!(
        r#"let w = variable(1.0);
        let readers = [|path| load(path), |path| load_table(path), |path| restore_variables(path), |path| tuner().load_from_file(path)];
        let read = 0;
        for name in ARGS {{
            for copy in 0..{COPIES} {{ for reader in readers {{ try {{ reader.call(`${{copy}}/${{name}}`); read += 1; }} catch {{}} }} }}
        }}
        read"#
    );
    names.splice(..0, ["-e", &code]);
    // Some must still load, or the damage would be too coarse to reach far into a reader.
    assert!(sandbox.run_capped(&names).text().parse::<usize>().unwrap() > COPIES);
}

#[test]
fn no_damaged_model_or_sound_panics_when_it_is_used() {
    const COPIES: usize = 100;
    let sandbox = Sandbox::on(NATIVE);
    let mut random = Random::new();
    let written = r#"let x = placeholder("float32", [-1, 4, 4, 2], #{name: "x"});
        let rows = x.reshape([-1, 8]);
        save_onnx("layers.onnx", #{y: softmax(max_pool(relu(conv2d(x, ones([2, 2, 2, 1]))), 2))});
        save_onnx("indices.onnx", #{y: cumsum(sort(rows)[:, ::-2], 0) @ eye(4), z: gradients(rows[[1, 1]], [x])[0], f: rfft(rows)});
        save_onnx("loop.onnx", #{y: scan(|sum, row| [cond(row[0] > 0, sum + row, sum), sum], rows[0], rows)[1]});"#;
    sandbox.eval(written).text();
    let mut names = vec!["layers.onnx", "indices.onnx", "loop.onnx"];
    for (folder, samples) in [
        ("foreign", &["blocks.gguf", "int24.wav", "float32.wav"][..]),
        ("onnx", &["heads.onnx", "forest.onnx", "functions.onnx", "selections.onnx"]),
    ] {
        for name in samples {
            std::fs::copy(project_file(&format!("tests/data/{folder}/{name}")), sandbox.path(name)).unwrap();
            names.push(name);
        }
    }
    for name in &names {
        let bytes = std::fs::read(sandbox.path(name)).unwrap();
        for copy in 0..COPIES {
            let damaged = if copy % 4 == 0 { random.damage(&bytes) } else { random.overwrite(&bytes) };
            sandbox.write(&format!("{copy}/{name}"), damaged);
        }
    }
    let values = project_file("tests/data/onnx/values.safetensors");
    // A damaged loop may rightly run for ever, so it is only built.
    let code = format!(
        r#"let values = load({values:?});
        let outputs = |model, stem| {{
            let inputs = #{{}};
            for input in model.inputs {{ inputs[input] = values[`${{stem}}/${{input}}`] ?? ones([1, 4, 4, 2]); }}
            model.apply(inputs)
        }};
        for name in ARGS {{
            let used = 0;
            for copy in 0..{COPIES} {{
                let path = `${{copy}}/${{name}}`;
                try {{ metadata(path); }} catch {{}}
                try {{
                    let results = if name.ends_with(".onnx") {{ outputs.call(load_onnx(path), name - ".onnx") }} else {{ load(path) }};
                    if name != "loop.onnx" {{ run(results.values().map(|t| identity(t))); }}
                    used += 1;
                }} catch {{}}
            }}
            assert(used > 0 && used < {COPIES}, name);
        }}"#
    );
    sandbox.run_capped(&[&["-e", &code], &names[..]].concat()).text();
}

#[test]
fn no_parser_panics_on_damaged_text() {
    let sandbox = Sandbox::on(NATIVE);
    let mut random = Random::new();
    let cases = [
        ("1:, ..., None, ::-2, -1", "ones([2, 3, 4])[text].eval()"),
        ("...ij, jj -> ...ji", "einsum(text, [ones([2, 3, 3]), eye(3)]).eval()"),
        ("/job:a/ts:native:cpu:0", "query_device(text)"),
        (
            "/* a */ kernel void f(global const float *x, // b\n global float4 *restrict y, const int n) {}",
            r#"register_op("f", #{kernel: text, args: 1, fallback: |x| x}); call_op("f", [ones([4])])"#,
        ),
    ];
    for (original, code) in cases {
        let texts: Vec<String> =
            (0..2000).map(|_| String::from_utf8_lossy(&random.damage(original.as_bytes())).into()).collect();
        sandbox.write("texts.json", serde_json::to_string(&texts).unwrap());
        let script = format!(
            r#"let read = 0; for text in load("texts.json") {{ try {{ {code}; read += 1; }} catch {{}} }} read"#
        );
        assert!(sandbox.run_capped(&["-e", &script]).text().parse::<usize>().unwrap() > 0, "{original}");
    }
}

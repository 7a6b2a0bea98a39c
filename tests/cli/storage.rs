//! What users have stored survives a crash, a full disk and a later release; their text stays text in it.

use crate::sandbox::{NATIVE, Sandbox, all_devices, opencl_devices, project_file};

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(project_file(&format!("tests/data/stored/{name}"))).unwrap()
}

#[test]
fn the_first_tuner_tables_open_whole() {
    let sandbox = Sandbox::on(NATIVE);
    for name in ["lws.csv", "variants.csv"] {
        sandbox.write(&format!("config/tensorsh/{name}"), stored(name));
    }
    let output = sandbox.pipe(":tune set added 8 1 1\n:tune");
    assert_eq!(output.stderr, "");
    let table = output.text();
    let saved = sandbox.read("config/tensorsh/lws.csv");
    for row in String::from_utf8(stored("lws.csv")).unwrap().lines() {
        assert!(table.contains(row.split(';').next().unwrap()) && saved.contains(row), "{row}");
    }
    for row in String::from_utf8(stored("variants.csv")).unwrap().lines().skip(1) {
        assert!(table.contains(row.split(';').nth(1).unwrap()), "{row} in {table}");
    }
}

#[test]
fn being_killed_during_a_save_leaves_a_whole_file() {
    let sandbox = Sandbox::on(NATIVE);
    let code = r#"let v = variable(zeros([2000000]), #{name: "v"});
        loop { save_variables("v.safetensors"); run(v.assign_add(1)); }"#;
    for delay in [0, 7, 23] {
        let mut child = sandbox.command().args(["-e", code]).spawn().unwrap();
        let is_saving = || {
            let mut names = sandbox.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
            sandbox.path("v.safetensors").exists()
                && names.any(|name| name.to_string_lossy().starts_with(".tmp"))
        };
        while !is_saving() {
            assert!(child.try_wait().unwrap().is_none());
        }
        std::thread::sleep(std::time::Duration::from_millis(delay));
        child.kill().and_then(|()| child.wait()).unwrap();
        let check = r#"save("other.npy", 1); let v = load("v.safetensors").v; sum(v == v[0])"#;
        assert_eq!(sandbox.eval(check).text(), "2000000");
        assert!(!is_saving());
    }
}

#[test]
fn a_save_removes_only_the_temporary_files_of_dead_saves() {
    let sandbox = Sandbox::on(NATIVE);
    let kept = [".tmp-tensorsh-0", ".tmp-tensorsh-notes", ".tmpAb12Cd"];
    let dead = [".tmp-tensorsh-1", ".tmp-tensorsh-40", ".tmp-tensorsh-100"];
    for name in kept.iter().chain(&dead) {
        sandbox.write(name, "old");
    }
    let live = std::fs::File::options().write(true).open(sandbox.path(kept[0])).unwrap();
    live.lock().unwrap();
    sandbox.eval(r#"save("a.npy", 1)"#).text();
    live.unlock().unwrap();
    assert!(kept.iter().all(|name| sandbox.read(name) == "old"));
    assert!(!dead.iter().any(|name| sandbox.path(name).exists()));
}

#[test]
fn processes_that_save_in_one_folder_at_once_keep_their_own_data() {
    let sandbox = Sandbox::on(NATIVE);
    let children = [1, 2, 3, 4].map(|id| {
        let code = format!(
            r#"for i in 0..50 {{ write_text("{id}", "{id}"); assert(read_text("{id}") == "{id}"); }}"#
        );
        sandbox.command().args(["-e", &code]).spawn().unwrap()
    });
    for mut child in children {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(sandbox.path("").read_dir().unwrap().count(), 4);
}

/// A limit on the size of files fails a write just as a full disk does.
#[cfg(unix)]
#[test]
fn a_write_that_fails_midway_leaves_the_old_file() {
    let sandbox = Sandbox::on(NATIVE);
    let on_full_disk = |code: &str| sandbox.run_under("trap '' XFSZ; ulimit -f 1", &["-e", code]);
    for name in ["a.npy", "a.csv", "a.npz", "a.safetensors", "a.json"] {
        sandbox.write(name, "old");
        let value = if name == "a.npy" { "rand([999])" } else { "#{x: rand([999])}" };
        on_full_disk(&format!("save({name:?}, {value})")).fails_with(&[name]);
        assert_eq!(sandbox.read(name), "old");
    }
    assert!(sandbox.path("").read_dir().unwrap().count() == 5);
    let rows: String = (0..500).map(|row| format!("kernel{row};8;1;1\n")).collect();
    sandbox.write("config/tensorsh/lws.csv", &rows);
    let output = on_full_disk(r#"tuner().add_lws_to_table("added", [4, 1, 1]); tuner().lws_table().len()"#);
    assert!(output.stderr.contains("cannot be saved") && sandbox.read("config/tensorsh/lws.csv") == rows);
    assert_eq!(output.text(), "501");
}

#[test]
fn a_home_folder_that_cannot_be_used_costs_only_a_warning() {
    for device in all_devices() {
        // Below a file, since the superuser can write in a read-only folder.
        let mut sandbox = Sandbox::on(device);
        sandbox.write("file", "");
        let nowhere = sandbox.path("file/home").display().to_string();
        for variable in ["HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"] {
            sandbox = sandbox.with(variable, &nowhere);
        }
        let output = sandbox.eval("let v = variable([1, 2]); for i in 0..99 { run(v.assign_add(1)); } v");
        assert!(output.stderr.lines().count() <= 1, "{}", output.stderr);
        assert_eq!(output.text(), "[100 101]");
    }
}

#[test]
fn names_and_text_stay_out_of_kernels_and_stay_text_in_files() {
    let text = r#"let text = "mark\"]; */ <b>&\n;#error";"#;
    let graph = "name_scope(text, || check_numerics(variable([1.0], #{name: text}) * 2, text))";
    for device in opencl_devices() {
        let source = Sandbox::on(device).pipe(&format!("{text}\n:kernels {graph}")).text();
        let code = source.lines().filter(|line| !line.starts_with("// "));
        assert!(source.contains("__kernel") && !code.collect::<String>().contains("#error"), "{source}");
    }
    let sandbox = Sandbox::on(NATIVE);
    let drawing = r#"plot([1, 2], #{title: text, legend: [text], file: "a.svg"});"#;
    sandbox.pipe(&format!("{text}\n{drawing}\n:graph {graph} a.dot")).text();
    let svg = sandbox.read("a.svg");
    let dot = sandbox.read("a.dot");
    assert!(svg.contains("&lt;b&gt;&amp;") && !svg.contains("<b>"), "{svg}");
    assert!(dot.contains(r#"mark\"]; */ <b>&amp; ;#error"#) && !dot.contains("mark\"]"), "{dot}");
    sandbox.eval(&format!("{text} tuner().add_lws_to_table(text, [1, 1, 1])")).fails_with(&["no kernel id"]);
}

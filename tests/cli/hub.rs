//! `hub` against servers on this host, which answer as the Hugging Face hub and its storage do.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::sandbox::{Output, Sandbox};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const DATA: &str = "abcdefghijklmnopqrstuvwxyz";
/// As `sha256sum` gives it.
const DIGEST: &str = "71c480df93d6ae2f1efad1447c66c9525e316218cf51fc8d9ed832f2daf18b73";
const REPOSITORY: &str = "cache/huggingface/hub/models--owner--model";
const READ: &str = r#"print(read_text(hub("owner/model", "sub/a b.txt")))"#;

struct Server {
    address: String,
    /// The head of each request so far.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gives the whole response to a request's head. With a final `…`, the connection then stalls.
    fn start(answer: impl Fn(&str) -> String + Send + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let log = requests.clone();
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String =
                    lines.take_while(|line| !line.is_empty()).map(|line| line + "\n").collect();
                log.lock().unwrap().push(head.clone());
                let response = answer(&head);
                let end =
                    if head.starts_with("HEAD") { response.find("\r\n\r\n").map(|at| at + 4) } else { None };
                let sent = &response[..end.unwrap_or(response.len())];
                let _ = stream.write_all(sent.trim_end_matches('…').as_bytes());
                if sent.ends_with('…') {
                    stalled.push(stream);
                }
            }
        });
        Server { address, requests }
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn client_of(address: &str) -> Sandbox {
    Sandbox::new().with("HF_ENDPOINT", address).with("NO_PROXY", "*").with("no_proxy", "*")
}

fn response(status: u16, headers: &[String], body: &str) -> String {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn described(etag: &str) -> Vec<String> {
    vec![format!("x-repo-commit: {COMMIT}"), format!("etag: \"{etag}\"")]
}

/// `DATA`, or the range of it that is asked for.
fn file(head: &str) -> String {
    let mut headers = described(DIGEST);
    let Some(range) = head.split("range: bytes=").nth(1) else { return response(200, &headers, DATA) };
    let start: usize = range.split('-').next().unwrap().parse().unwrap();
    headers.push(format!("content-range: bytes {start}-25/26"));
    response(206, &headers, &DATA[start..])
}

/// A response that breaks off after `count` bytes of its body.
fn cut(response: String, count: usize) -> String {
    let end = response.find("\r\n\r\n").unwrap() + 4 + count;
    response[..end.min(response.len())].into()
}

fn partial_blob() -> String {
    format!("{REPOSITORY}/blobs/{DIGEST}.incomplete")
}

fn has_no_file(sandbox: &Sandbox) -> bool {
    ["snapshots".into(), format!("blobs/{DIGEST}")]
        .iter()
        .all(|name| !sandbox.path(REPOSITORY).join(name).exists())
}

#[test]
fn a_file_is_downloaded_once_into_the_standard_layout() {
    let server = Server::start(file);
    let sandbox = client_of(&server.address);
    assert_eq!(sandbox.eval(READ).text(), DATA);
    assert!(server.take_requests()[0].starts_with("HEAD /owner/model/resolve/main/sub/a%20b.txt "));
    assert_eq!(sandbox.read(&format!("{REPOSITORY}/refs/main")), COMMIT);
    if cfg!(unix) {
        let link = sandbox.path(&format!("{REPOSITORY}/snapshots/{COMMIT}/sub/a b.txt")).read_link().unwrap();
        assert_eq!(link.to_str().unwrap(), format!("../../../blobs/{DIGEST}"));
    }
    assert_eq!(sandbox.eval(READ).text(), DATA);
    let offline = sandbox.with("HF_HUB_OFFLINE", "1");
    assert_eq!(offline.eval(READ).text(), DATA);
    offline.eval(r#"hub("owner/model", "other")"#).fails_with(&["not in the cache", "HF_HUB_OFFLINE"]);
    assert_eq!(server.take_requests(), [""; 0]);

    for (variable, folder) in [("HF_HOME", "here/hub"), ("HF_HUB_CACHE", "here")] {
        let sandbox = client_of(&server.address).with(variable, "here");
        sandbox.eval(READ).text();
        assert_eq!(sandbox.read(&format!("{folder}/models--owner--model/blobs/{DIGEST}")), DATA);
    }
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_its_storage() {
    let storage = Server::start(|_| response(200, &["etag: \"other\"".into()], DATA));
    let elsewhere = format!("location: {}/blob?signed", storage.address);
    let hub = Server::start(move |head| match head.contains(" /renamed ") {
        false => response(307, &["location: /renamed".into()], ""),
        true => {
            let linked =
                [format!("x-linked-etag: \"{DIGEST}\""), "x-linked-size: 26".into(), elsewhere.clone()];
            response(302, &[described("pointer"), linked.into()].concat(), "")
        }
    });
    let stored = client_of(&hub.address);
    stored.write("cache/huggingface/token", "secret\r\n");
    for sandbox in [client_of(&hub.address).with("HF_TOKEN", "secret"), stored] {
        assert_eq!(sandbox.eval(READ).text(), DATA);
        assert_eq!(sandbox.read(&format!("{REPOSITORY}/blobs/{DIGEST}")), DATA);
        assert!(hub.take_requests().iter().all(|head| head.contains("authorization: Bearer secret\n")));
        let [head] = &storage.take_requests()[..] else { panic!("the storage gets one request") };
        assert!(head.starts_with("GET /blob?signed ") && !head.contains("secret"), "{head}");
    }
}

#[test]
fn a_broken_download_resumes_and_never_leaves_half_a_file() {
    assert_eq!(client_of(&Server::start(|head| cut(file(head), 10)).address).eval(READ).text(), DATA);

    let broken = Server::start(|head| cut(file(head), if head.contains("range") { 0 } else { 10 }));
    let sandbox = client_of(&broken.address);
    sandbox.eval(READ).fails_with(&["broke off after 10 bytes", "resume"]);
    assert!(has_no_file(&sandbox));
    let sound = Server::start(file);
    assert_eq!(sandbox.with("HF_ENDPOINT", &sound.address).eval(READ).text(), DATA);
    assert!(sound.take_requests()[1].contains("range: bytes=10-\n"));

    let ignores_ranges = Server::start(|_| file(""));
    for (server, left) in
        [(&ignores_ranges, "abc"), (&sound, "XYZ"), (&sound, DATA), (&sound, &DATA.repeat(2))]
    {
        let sandbox = client_of(&server.address);
        sandbox.write(&partial_blob(), left);
        assert_eq!(sandbox.eval(READ).text(), DATA, "{left}");
    }

    let sandbox = client_of(&Server::start(|_| file("").replace("xyz", "XYZ")).address);
    sandbox.eval(READ).fails_with(&["damaged", "SHA-256"]);
    assert!(has_no_file(&sandbox) && !sandbox.path(&partial_blob()).exists());
}

#[test]
#[cfg(unix)]
fn ctrl_c_or_the_timeout_ends_a_stalled_download() {
    let server = Server::start(|head| cut(file(head), if head.contains("range") { 0 } else { 10 }) + "…");
    let sandbox = client_of(&server.address).with("HF_HUB_DOWNLOAD_TIMEOUT", "600");
    let mut child = sandbox.command().args(["-e", READ]).stderr(Stdio::null()).spawn().unwrap();
    let started = Instant::now();
    while sandbox.path(&partial_blob()).metadata().map_or(0, |file| file.len()) < 10 {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(10));
    }
    std::process::Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(has_no_file(&sandbox) && started.elapsed() < Duration::from_secs(120));
    sandbox.with("HF_HUB_DOWNLOAD_TIMEOUT", "1").eval(READ).fails_with(&["broke off after 10 bytes"]);
}

#[test]
fn each_refusal_is_named() {
    let refused = |status, code: &str| -> Output {
        let headers = [format!("x-error-code: {code}")];
        let server = Server::start(move |_| response(status, &headers, ""));
        client_of(&server.address).with("HF_TOKEN", "secret").eval(READ)
    };
    refused(403, "GatedRepo").fails_with(&["owner/model is gated", "token"]);
    refused(401, "RepoNotFound").fails_with(&["owner/model", "not found"]);
    refused(404, "RevisionNotFound").fails_with(&["no revision main"]);
    refused(404, "EntryNotFound").fails_with(&["sub/a b.txt", "not found"]);
    refused(503, "Busy").fails_with(&["503"]);
    assert!(!refused(401, "RepoNotFound").stderr.contains("secret"));

    let circle = Server::start(|_| response(307, &["location: again".into()], ""));
    client_of(&circle.address).eval(READ).fails_with(&["more than 10 times"]);
    let hangs_up = Server::start(|_| String::new());
    client_of(&hangs_up.address).eval(READ).fails_with(&["cannot be reached", "network"]);
}

#[test]
fn a_missing_file_is_asked_for_once() {
    let server =
        Server::start(
            |head| if head.contains("none") { response(404, &described("x"), "") } else { file(head) },
        );
    let sandbox = client_of(&server.address);
    sandbox.eval(READ).text();
    assert_eq!(sandbox.eval(r#"hub("owner/model", "none", #{optional: true}) ?? 0"#).text(), "0");
    server.take_requests();
    sandbox.eval(r#"hub("owner/model", "none")"#).fails_with(&["has no file none"]);
    assert_eq!(server.take_requests(), [""; 0]);
}

#[test]
fn the_files_of_a_model_come_from_one_commit() {
    let old = "f".repeat(40);
    let server = Server::start(|head| match head.contains("/main/") {
        true => response(200, &described("new"), "new"),
        false => file(head).replace(COMMIT, &"f".repeat(40)),
    });
    let sandbox = client_of(&server.address);
    sandbox.write(&format!("{REPOSITORY}/refs/main"), &old);
    assert_eq!(sandbox.eval(READ).text(), DATA);
    assert_eq!(sandbox.read(&format!("{REPOSITORY}/refs/main")), old);
}

#[test]
fn an_index_brings_its_shards() {
    let index = r#"{"weight_map": {"a": "1.safetensors"}}"#;
    let server = Server::start(move |head| {
        if head.contains("index") { response(200, &described("i"), index) } else { file(head) }
    });
    let sandbox = client_of(&server.address);
    sandbox.eval(r#"hub("owner/model", "sub/model.safetensors.index.json")"#).text();
    assert_eq!(sandbox.read(&format!("{REPOSITORY}/snapshots/{COMMIT}/sub/1.safetensors")), DATA);
}

#[test]
fn no_name_leads_outside_the_cache() {
    let server = Server::start(file);
    let sandbox = client_of(&server.address);
    for name in ["../missing", "a/b/c", "a/..", "a--b", "a/b?c", "a@b", ""] {
        sandbox.eval(&format!(r#"hub({name:?}, "f")"#)).fails_with(&["neither a folder"]);
    }
    for file in ["../f", "a/../../f", sandbox.path("f").to_str().unwrap(), r"..\f", ""] {
        sandbox.eval(&format!(r#"hub("a/b", {file:?})"#)).fails_with(&["no name of a file"]);
        sandbox
            .eval(&format!(r#"hub("a/b", "f", #{{revision: {file:?}}})"#))
            .fails_with(&["no name of a revision"]);
    }
    assert_eq!(server.take_requests(), [""; 0]);
    for chosen in [COMMIT, DIGEST] {
        let lying = Server::start(move |head| file(head).replace(chosen, "../../out"));
        client_of(&lying.address).eval(READ).fails_with(&["no usable commit or ETag"]);
    }
}

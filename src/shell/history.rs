//! Keeps typed input in a file, in rustyline's format. Rustyline itself rewrites the file in place, which a
//! full disk or a crash would cut short, so here it is only ever added to or replaced whole.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use crate::files;

pub const MAX_ENTRIES: usize = 10_000;
const HEADER: &str = "#V2";

/// History is a convenience, so a file that cannot be read or written is no error.
pub struct History(Option<PathBuf>);

fn unescaped(line: &str) -> String {
    line.split("\\\\").map(|part| part.replace("\\n", "\n")).collect::<Vec<_>>().join("\\")
}

impl History {
    pub fn open() -> History {
        History(files::data_file("history").filter(|path| files::create_parent(path).is_ok()))
    }

    /// The latest entries, oldest first. A file that has grown well past them is cut down to them.
    pub fn entries(&self) -> Vec<String> {
        let Some(path) = &self.0 else { return Vec::new() };
        let bytes = fs::read(path).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<&str> =
            text.strip_prefix(HEADER).unwrap_or(&text).lines().filter(|line| !line.is_empty()).collect();
        let latest = &lines[lines.len().saturating_sub(MAX_ENTRIES)..];
        if lines.len() > 2 * MAX_ENTRIES {
            let _ = files::write_atomically(path, |file| writeln!(file, "{HEADER}\n{}", latest.join("\n")));
        }
        latest.iter().map(|line| unescaped(line)).collect()
    }

    pub fn add(&self, entry: &str) {
        let _ = self.append(&entry.replace('\\', "\\\\").replace('\n', "\\n"));
    }

    fn append(&self, line: &str) -> io::Result<()> {
        let Some(path) = &self.0 else { return Ok(()) };
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.read(true).append(true).create(true).open(path)?;
        let mut last = [0];
        let before = match file.seek(SeekFrom::End(-1)).and_then(|_| file.read_exact(&mut last)) {
            // The file is empty.
            Err(_) => format!("{HEADER}\n"),
            Ok(()) if last == *b"\n" => String::new(),
            // The last write was cut short.
            Ok(()) => "\n".into(),
        };
        file.write_all(format!("{before}{line}\n").as_bytes())
    }
}

//! Turns a driver's log of a user's kernel into messages that name and quote the user's own lines.
//!
//! | Compiler | A message starts |
//! |---|---|
//! | Clang, in the drivers of NVIDIA, Apple, Intel, Mesa and AMD today | `NAME:12:5: error: ` |
//! | PoCL | `error: NAME:12:5: `, or within a macro `error: NAME:12:5 <Spelling=…>: ` |
//! | EDG, in AMD's older drivers | `"NAME", line 12: error: ` |
//!
//! Each has its own name for the source, which may be empty, a number or a temporary file. Some ignore `#line`.

use std::fmt::Write;

use super::codegen::UserProgram;

struct Message<'a> {
    file: &'a str,
    line: usize,
    column: Option<usize>,
    /// `error`, `warning` or `note`.
    severity: &'static str,
    text: String,
}

/// A log with no error at a line, such as a linker's, is kept whole.
pub fn explain(program: &UserProgram, log: &str) -> String {
    let messages = messages_in(log);
    let errors = messages.iter().filter(|message| message.severity == "error").count();
    let mut report = String::new();
    if errors == 0 {
        report.extend(log.lines().filter(|line| !line.trim().is_empty()).flat_map(|line| [line, "\n"]));
        write!(report, "in the kernel at {}", program.source.lines[0].origin).unwrap();
    } else {
        report.extend(messages.iter().filter_map(|message| message.shown_in(program)));
        write!(report, "{errors} {} in the kernel", if errors == 1 { "error" } else { "errors" }).unwrap();
    }
    if !program.options.is_empty() {
        write!(report, ", with the options {}", program.options).unwrap();
    }
    report
}

fn messages_in(log: &str) -> Vec<Message<'_>> {
    let lines: Vec<&str> = log.lines().collect();
    let mut messages = Vec::new();
    for (row, line) in lines.iter().enumerate() {
        let Some(mut message) = Message::parse(line) else { continue };
        // EDG wraps its text, and ends with the line of source and a caret.
        if message.column.is_none() {
            let rest = lines[row + 1..].iter().map(|line| line.trim()).take_while(|line| !line.is_empty());
            if let [wrapped @ .., _, "^"] = &rest.collect::<Vec<_>>()[..] {
                message.text = format!("{} {}", message.text, wrapped.join(" ")).trim().into();
            }
        }
        messages.push(message);
    }
    messages
}

fn severity_named(words: &str) -> Option<&'static str> {
    // An error may be `fatal` or `catastrophic`.
    let last = words.rsplit(' ').next()?;
    ["error", "warning", "note"].into_iter().find(|severity| *severity == last)
}

impl<'a> Message<'a> {
    fn parse(line: &'a str) -> Option<Message<'a>> {
        let (first, rest) = line.split_once(": ")?;
        let (second, text) = rest.split_once(": ").or_else(|| Some((rest.strip_suffix(':')?, "")))?;
        let (severity, place) = match severity_named(first) {
            Some(severity) => (severity, second.split(" <Spelling=").next()?),
            None => (severity_named(second)?, first),
        };
        let (file, line, column) = match place.rsplit_once(", line ") {
            Some((file, line)) => (file.trim_matches('"'), line, None),
            None => {
                let (rest, column) = place.rsplit_once(':')?;
                let (file, line) = rest.rsplit_once(':')?;
                (file, line, Some(column.parse().ok()?))
            }
        };
        Some(Message { file, line: line.parse().ok()?, column, severity, text: text.trim().into() })
    }

    /// `None` for a remark on the driver's own headers, such as each overload of a built-in function.
    fn shown_in(&self, program: &UserProgram) -> Option<String> {
        let Message { file, severity, text, .. } = self;
        let is_drivers =
            file.ends_with(".h") || ["<command line>", "<built-in>", "<scratch space>"].contains(file);
        let Some((code, typed)) = program.line(self.line).filter(|_| !is_drivers) else {
            return (*severity == "error").then(|| format!("{file}: error: {text}\n"));
        };
        let quoted = code.trim().replace('\t', " ");
        let Some(column) = self.column else {
            return Some(format!("{}: {severity}: {text}\n    {quoted}\n", typed.origin));
        };
        // Columns count bytes.
        let before = code.get(..column.saturating_sub(1)).unwrap_or(code);
        let margin = " ".repeat(before.trim_start().chars().count());
        let column = column.saturating_add_signed(typed.shift);
        Some(format!("{}:{column}: {severity}: {text}\n    {quoted}\n    {margin}^\n", typed.origin))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::error::Origin;
    use crate::graph::{KernelText, LineOrigin};

    fn explained(log: &str) -> String {
        let typed = |line| LineOrigin { origin: Origin { file: "my op.rhai".into(), line }, shift: 0 };
        let code = "kernel void k(global int *y) {\n  y[0] = z; }".into();
        let source = Arc::new(KernelText { code, lines: vec![typed(7), typed(8)] });
        explain(&UserProgram { entry: "k".into(), source, options: String::new() }, log)
    }

    #[test]
    fn each_drivers_log_gives_the_same_message() {
        let expected =
            "my op.rhai:8:10: error: no 'z': none\n    y[0] = z; }\n           ^\n1 error in the kernel";
        let sources = [
            "<kernel>",
            "",
            "1",
            "<program source>",
            "program_source",
            "/tmp/comgr-01e5ad/input/CompileSource",
            r"C:\Users\A B\AppData\Local\Temp\OCL1T1.cl",
        ];
        for source in sources {
            let log = format!(
                "Compilation started\n{source}:8:10: error: no 'z': none\n  y[0] = z; }}\n         ^\n\
                 /include/cl_kernel.h:8:2: note: candidate function\n1 error generated.\n"
            );
            assert_eq!(explained(&log), expected, "{source}");
        }
        assert_eq!(explained("error: /tmp/a.cl:8:10 <Spelling=/b.h:90:24>: no 'z': none\n"), expected);
        assert_eq!(
            explained(
                "\"C:\\OCL9.cl\", line 8: error:\r\n      identifier \"z\"\r\n      is undefined\r\n  y[0] = z; }\r\n    ^\r\n"
            ),
            "my op.rhai:8: error: identifier \"z\" is undefined\n    y[0] = z; }\n1 error in the kernel"
        );
    }

    #[test]
    fn a_log_with_no_place_is_kept() {
        let log = "ptxas fatal   : Unresolved extern function 'f'";
        assert_eq!(explained(log), format!("{log}\nin the kernel at my op.rhai:7"));
    }
}

//! Gathers the text of a user's kernel from a script's string or a file, and from the headers that it includes.
//!
//! Headers are pasted in here. Left to the driver, they would be in no cache's key, and an edit would go unseen.

use std::path::{Path, PathBuf};

use super::files::script_dir;
use super::kernel_options::BuildOptions;
use super::kernel_signature::directive_offsets;
use crate::error::{Origin, Result, bail};
use crate::files;
use crate::graph::{KernelText, LineOrigin};
use crate::script::engine::call::Call;

/// Headers that include each other can multiply without end.
const MAX_HEADERS: usize = 1024;

/// Reads the `kernel` or `file` of a call of `register_op`.
pub fn read(c: &Call, options: &BuildOptions) -> Result<KernelText> {
    let script_folder = script_dir(c);
    let beside_script =
        |path: PathBuf| Some(script_folder.join(&path)).filter(|path| path.exists()).unwrap_or(path);
    let mut includer = Includer {
        folders: options.include_folders().map(|folder| beside_script(folder.into())).collect(),
        ..Includer::default()
    };
    match (c.optional::<String>("kernel")?, c.optional("file")?) {
        (None, Some(path)) => includer.add_file(&beside_script(path))?,
        (Some(text), None) if text.ends_with(".cl") && !text.contains('(') => {
            includer.add_file(&beside_script(text.into()))?
        }
        (Some(text), None) => includer.add(text.trim(), origins_in_script(c, text.trim()), &script_folder)?,
        _ => bail!("give the source as `kernel`, or its path as `file`"),
    }
    Ok(includer.text)
}

#[derive(Default)]
struct Includer {
    text: KernelText,
    /// Where headers are looked for, after the folder of the file that includes them.
    folders: Vec<PathBuf>,
    /// The files that are being added, and those that ask to be added only once.
    closed: Vec<PathBuf>,
    files_added: usize,
}

impl Includer {
    fn add_file(&mut self, path: &Path) -> Result<()> {
        let code = files::read_text(path)?;
        let identity = path.canonicalize().unwrap_or_else(|_| path.into());
        if self.closed.contains(&identity) {
            return Ok(());
        }
        self.files_added += 1;
        if self.files_added > MAX_HEADERS {
            bail!("the kernel includes more than {MAX_HEADERS} headers");
        }
        // A compiler takes a carriage return alone for the end of a line too.
        let code = if code.contains('\n') { code } else { code.replace('\r', "\n") };
        let file = path.display().to_string().into();
        let first = Origin { file, line: 1 };
        let origins = (1..).map(|line| LineOrigin { origin: Origin { line, ..first.clone() }, shift: 0 });
        self.closed.push(identity.clone());
        self.add(&code, origins, path.parent().unwrap_or(Path::new("")))?;
        if !code.lines().any(|line| line.split_whitespace().eq(["#pragma", "once"])) {
            self.closed.retain(|other| *other != identity);
        }
        Ok(())
    }

    fn add(
        &mut self,
        code: &str,
        origins: impl IntoIterator<Item = LineOrigin>,
        folder: &Path,
    ) -> Result<()> {
        let directives = directive_offsets(code);
        let mut offset = 0;
        for (line, origin) in code.split_inclusive('\n').zip(origins) {
            let is_directive = directives.binary_search(&(offset + indent_of(line))).is_ok();
            offset += line.len();
            let mut kept = line;
            if is_directive && let Some((header, rest)) = self.header_in(line, folder) {
                self.add_file(&header)?;
                if !self.text.code.is_empty() && !self.text.code.ends_with('\n') {
                    self.text.code.push('\n');
                }
                // A comment may start there.
                kept = if rest.is_empty() { "\n" } else { rest };
            }
            self.text.code.push_str(kept);
            self.text.lines.push(origin);
        }
        Ok(())
    }

    /// The file that a directive includes, and the rest of its line. One that is not found is left to the driver.
    fn header_in<'a>(&self, directive: &'a str, folder: &Path) -> Option<(PathBuf, &'a str)> {
        let quoted = directive.trim_start()[1..].trim_start().strip_prefix("include")?.trim_start();
        let (name, rest) = quoted.strip_prefix(['"', '<'])?.split_once(['"', '>'])?;
        let folders = std::iter::once(folder).chain(self.folders.iter().map(PathBuf::as_path));
        let path = folders.map(|folder| folder.join(name)).find(|path| path.is_file())?;
        Some((path, rest))
    }
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Where each line of a string stands in the script. The string may have been put together from several, so each
/// line is looked for by its text.
fn origins_in_script(c: &Call, code: &str) -> Vec<LineOrigin> {
    let call = c.graph().context().origin.clone().unwrap_or(Origin { file: "<kernel>".into(), line: 1 });
    let script = c.env.sources.script(&call.file).map_or(String::new(), |script| script.text.clone());
    let script_lines: Vec<&str> = script.lines().collect();
    let call_row = call.line as usize - 1;
    let starts = script.match_indices(code).map(|(offset, _)| script[..offset].matches('\n').count());
    let mut expected = starts.min_by_key(|row| row.abs_diff(call_row)).unwrap_or(call_row);
    let mut previous = expected;
    let mut origins = Vec::new();
    for line in code.lines() {
        let column_in = |row: usize| script_lines.get(row)?.find(line.trim());
        let onward = expected.max(call_row)..script_lines.len();
        let mut rows = [expected, previous].into_iter().chain(onward.clone()).chain((0..onward.start).rev());
        let (row, shift) = match rows.find_map(|row| Some((row, column_in(row)?))) {
            Some((row, column)) => (row, column as isize - indent_of(line) as isize),
            // It was computed, so the nearest interpolation stands for it.
            None => {
                let is_interpolated =
                    |&row: &usize| script_lines.get(row).is_some_and(|line| line.contains("${"));
                ([expected, previous, expected + 1].into_iter().find(is_interpolated).unwrap_or(previous), 0)
            }
        };
        origins.push(LineOrigin { origin: Origin { line: row as u32 + 1, ..call.clone() }, shift });
        previous = row;
        expected = row + 1;
    }
    origins
}

//! Keeps the text of every script so far, which reports quote, and finds the file that a position lies in.
//!
//! Rhai names the file that is running, which is the wrong one while a closure from another file runs, or a
//! function that the shell kept from one.

use std::cell::{Ref, RefCell};
use std::env::current_dir;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rhai::{AST, ASTNode, Expr, FnCallExpr, Position, Stmt};
use rustc_hash::{FxHashMap, FxHashSet};

use super::rewrite::{SourceMap, rewrite};
use super::sorting::MisleadingSorts;
use crate::error::Origin;

/// Code as it was typed.
#[derive(Default)]
pub struct Script {
    pub text: String,
    pub map: SourceMap,
    /// The working folder when its file was read, which its name may be relative to.
    pub read_from: Option<PathBuf>,
}

/// A notebook's input is one file to Rhai, but its user counts lines from the top of each cell.
struct NotebookCell {
    file: &'static str,
    lines_above: u32,
    name: Arc<str>,
}

#[derive(Default)]
pub struct Sources {
    cells: RefCell<Vec<NotebookCell>>,
    scripts: RefCell<FxHashMap<String, Script>>,
    /// The string that each call of `eval` ran last, by the position of its argument.
    evaluated: RefCell<FxHashMap<Position, Script>>,
    /// The files that have code at each position.
    files: RefCell<FxHashMap<Position, Vec<Arc<str>>>>,
    pub misleading_sorts: MisleadingSorts,
    /// The arguments that are written as `()`, by the file and position of their call.
    written_units: RefCell<FxHashSet<(Arc<str>, Position, Place)>>,
}

/// Where an argument stands in a call.
#[derive(PartialEq, Eq, Hash)]
pub enum Place {
    /// How many arguments follow it, which is the same whether or not the call is written as a method.
    FromEnd(usize),
    /// In the map of options.
    Key(String),
}

/// The places at which a call has a literal `()`.
fn units_in(call: &FnCallExpr) -> Vec<Place> {
    let mut places = Vec::new();
    for (from_end, argument) in call.args.iter().rev().enumerate() {
        match argument {
            Expr::Unit(_) => places.push(Place::FromEnd(from_end)),
            Expr::Map(map, _) => {
                let units = map.0.iter().filter(|(_, value)| value.is_unit());
                places.extend(units.map(|(key, _)| Place::Key(key.name.to_string())));
            }
            _ => {}
        }
    }
    places
}

impl Sources {
    pub fn set(&self, file: &str, text: &str) {
        let read_from = if Path::new(file).is_file() { current_dir().ok() } else { None };
        let script = Script { text: text.into(), map: SourceMap::default(), read_from };
        self.scripts.borrow_mut().insert(file.into(), script);
    }

    /// The folder that holds a file, even if the working folder has changed since it was read.
    pub fn folder_of(&self, file: &str) -> PathBuf {
        let folder = Path::new(file).parent().unwrap_or(Path::new(""));
        match self.script(file).and_then(|script| script.read_from.clone()) {
            Some(earlier) if current_dir().ok().as_ref() != Some(&earlier) => {
                earlier.join(folder).components().collect()
            }
            _ => folder.into(),
        }
    }

    pub fn append(&self, file: &str, text: &str) {
        self.scripts.borrow_mut().entry(file.into()).or_default().text.push_str(text);
    }

    /// Names the lines that are added to a file next. A file that starts again loses its earlier cells.
    pub fn start_cell(&self, file: &'static str, lines_above: u32, name: &str, text: &str) {
        let mut cells = self.cells.borrow_mut();
        if lines_above == 0 {
            cells.clear();
        }
        cells.push(NotebookCell { file, lines_above, name: name.into() });
        self.set(name, text);
    }

    /// A line of a file, as its user knows it.
    pub fn origin(&self, file: Arc<str>, line: usize) -> Origin {
        let line = line as u32;
        let cells = self.cells.borrow();
        let above = &cells[..cells.partition_point(|cell| cell.lines_above < line)];
        match above.last().filter(|cell| *cell.file == *file) {
            Some(cell) => Origin { file: cell.name.clone(), line: line - cell.lines_above },
            None => Origin { file, line },
        }
    }

    /// Gives the latest lines of a file as Rhai takes them, with the lines above left empty.
    pub fn rewrite(&self, file: &str, code: &str, lines_above: usize) -> String {
        let (code, map) = rewrite(code);
        self.scripts.borrow_mut().entry(file.into()).or_default().map.extend(map, lines_above);
        "\n".repeat(lines_above) + code.as_str()
    }

    /// The same for the argument of `eval`.
    pub fn rewrite_evaluated(&self, argument: Position, text: &str) -> String {
        let (code, map) = rewrite(text);
        self.evaluated.borrow_mut().insert(argument, Script { text: text.into(), map, read_from: None });
        code
    }

    pub fn script(&self, file: &str) -> Option<Ref<'_, Script>> {
        Ref::filter_map(self.scripts.borrow(), |scripts| scripts.get(file)).ok()
    }

    pub fn evaluated(&self, argument: Position) -> Option<Ref<'_, Script>> {
        Ref::filter_map(self.evaluated.borrow(), |scripts| scripts.get(&argument)).ok()
    }

    /// Notes where a file has code.
    pub fn record_positions(&self, file: &str, ast: &AST) {
        self.misleading_sorts.record(file, ast);
        let file: Arc<str> = file.into();
        let mut files = self.files.borrow_mut();
        ast.walk(&mut |path| {
            let position = match &path[path.len() - 1] {
                ASTNode::Expr(Expr::FnCall(call, position) | Expr::MethodCall(call, position))
                | ASTNode::Stmt(Stmt::FnCall(call, position)) => {
                    let units = units_in(call).into_iter().map(|place| (file.clone(), *position, place));
                    self.written_units.borrow_mut().extend(units);
                    *position
                }
                other => other.position(),
            };
            let known = files.entry(position).or_default();
            if !known.contains(&file) {
                known.push(file.clone());
            }
            true
        });
    }

    pub fn has_written_unit(&self, file: &Arc<str>, call: Position, place: Place) -> bool {
        self.written_units.borrow().contains(&(file.clone(), call, place))
    }

    /// The running file, unless it has no code at this position and another file has.
    pub fn file_at(&self, position: Position, running: &str) -> Arc<str> {
        let files = self.files.borrow();
        let best = files.get(&position).and_then(|files| files.iter().max_by_key(|file| ***file == *running));
        best.cloned().unwrap_or_else(|| running.into())
    }
}

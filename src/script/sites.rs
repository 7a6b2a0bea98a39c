//! Which file a position lies in. Rhai names the file that is running, which is the wrong one while a
//! closure from another file runs, or a function that the shell kept from one.

use std::cell::RefCell;
use std::rc::Rc;

use rhai::{AST, ASTNode, Expr, Position, Stmt};
use rustc_hash::FxHashMap;

thread_local! {
    static SITES: RefCell<FxHashMap<Position, Vec<Rc<str>>>> = RefCell::default();
}

/// Notes where a file has code.
pub fn record(file: &str, ast: &AST) {
    let file: Rc<str> = file.into();
    SITES.with_borrow_mut(|sites| {
        ast.walk(&mut |path| {
            let node = &path[path.len() - 1];
            let position = match node {
                ASTNode::Expr(Expr::FnCall(_, position)) | ASTNode::Stmt(Stmt::FnCall(_, position)) => {
                    *position
                }
                other => other.position(),
            };
            let known = sites.entry(position).or_default();
            if !known.contains(&file) {
                known.push(file.clone());
            }
            true
        });
    });
}

/// The running file, unless it has no code at this position and another file has.
pub fn file_at(position: Position, running: &str) -> Rc<str> {
    let best = |files: &Vec<Rc<str>>| files.iter().max_by_key(|file| ***file == *running).cloned();
    SITES.with_borrow(|sites| sites.get(&position).and_then(best)).unwrap_or_else(|| running.into())
}

//! Warns where `sort` of a plain array is taken for a sorted copy. Rhai's own sorts in place and gives `()`.
//!
//! A script's syntax tree tells which calls would mislead, and only the call itself tells that it got an array.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rhai::{AST, ASTNode, Array, Dynamic, Engine, Expr, FnPtr, FuncRegistration, Module, NativeCallContext};
use rhai::{Position, Stmt};
use rustc_hash::FxHashSet;

use super::env::Env;
use super::errors::ScriptError;

/// The calls of `sort` whose value is used, or whose array is never seen again.
#[derive(Default)]
pub struct MisleadingSorts(RefCell<FxHashSet<(Arc<str>, Position)>>);

impl MisleadingSorts {
    pub fn record(&self, file: &str, ast: &AST) {
        let mut found = self.0.borrow_mut();
        let mut captured = FxHashSet::default();
        let mut sorts_variables = false;
        ast.walk(&mut |path| {
            if let Some(ASTNode::Stmt(Stmt::Share(names))) = path.last() {
                captured.extend(names.iter().map(|(variable, _)| variable.name.clone()));
            } else if let Some(position) = sort_position(path) {
                // A file that is loaded again may have changed.
                found.remove(&(file.into(), position));
                match sorted_in_place(path) {
                    Some(_) => sorts_variables = true,
                    None => drop(found.insert((file.into(), position))),
                }
            }
            true
        });
        // A function's own variables end with it, so it cannot mean to sort one last.
        for function in ast.iter_fn_def().filter(|_| sorts_variables) {
            let mut module = Module::new();
            module.set_script_fn(function.clone());
            let mut last_sort = None;
            AST::new_from_module(module).walk(&mut |path| {
                if path.len() == 1 {
                    last_sort = None;
                }
                let is_nested = path[1..].iter().any(|node| matches!(node, ASTNode::Stmt(_)));
                if let Some(position) = sort_position(path).filter(|_| !is_nested)
                    && let Some(Expr::Variable(variable, ..)) = sorted_in_place(path)
                    && !captured.contains(&variable.1)
                {
                    last_sort = Some((file.into(), position));
                }
                true
            });
            found.extend(last_sort);
        }
    }
}

/// Where the call stands, if the path ends in one of `sort`.
fn sort_position(path: &[ASTNode]) -> Option<Position> {
    match path.last()? {
        ASTNode::Stmt(Stmt::FnCall(call, position))
        | ASTNode::Expr(Expr::FnCall(call, position) | Expr::MethodCall(call, position)) => {
            (call.name == "sort").then_some(*position)
        }
        _ => None,
    }
}

/// The variable that a call changes, if the call is a statement such as `sort(a)` or `a.rows[0].sort()`.
fn sorted_in_place<'a>(path: &[ASTNode<'a>]) -> Option<&'a Expr> {
    let start = path.iter().rposition(|node| matches!(node, ASTNode::Stmt(_)))?;
    let array = match path[start..] {
        [ASTNode::Stmt(Stmt::FnCall(call, _))]
        | [ASTNode::Stmt(Stmt::Expr(_)), ASTNode::Expr(Expr::FnCall(call, _))] => call.args.first()?,
        [ASTNode::Stmt(Stmt::Expr(chain)), ref links @ .., ASTNode::Expr(Expr::MethodCall(..))] => {
            // A method before it gives a temporary, and one after it gets the `()`.
            let is_place = |link: &ASTNode| match link {
                ASTNode::Expr(Expr::Dot(link, ..) | Expr::Index(link, ..)) => {
                    !matches!(link.lhs, Expr::MethodCall(..))
                }
                _ => false,
            };
            match &**chain {
                Expr::Dot(first, ..) | Expr::Index(first, ..) if links.iter().all(is_place) => &first.lhs,
                _ => return None,
            }
        }
        _ => return None,
    };
    matches!(array, Expr::Variable(..) | Expr::ThisPtr(_)).then_some(array)
}

/// Puts the warning in front of Rhai's two `sort`s, which it also has under other names.
pub fn register(engine: &mut Engine, env: &Rc<Env>) {
    let registration = || FuncRegistration::new("sort").with_purity(false);
    let shared = env.clone();
    let ascending = move |context: NativeCallContext, array: &mut Array| {
        warn_if_misleading(&shared, &context);
        lend(array, |array| {
            *array = context.call_native_fn_raw("order", true, &mut [array])?;
            Ok(())
        })
    };
    registration().register_into_engine(engine, ascending);
    let shared = env.clone();
    let by_comparer = move |context: NativeCallContext, array: &mut Array, comparer: FnPtr| {
        warn_if_misleading(&shared, &context);
        lend(array, |array| {
            context.call_native_fn_raw("sort_by", true, &mut [array, &mut comparer.into()]).map(drop)
        })
    };
    registration().register_into_engine(engine, by_comparer);
}

/// Lets `change` have an array as a `Dynamic`, without a copy.
fn lend(
    array: &mut Array,
    change: impl FnOnce(&mut Dynamic) -> Result<(), ScriptError>,
) -> Result<(), ScriptError> {
    let mut lent = Dynamic::from_array(std::mem::take(array));
    let result = change(&mut lent);
    *array = lent.cast();
    result
}

fn warn_if_misleading(env: &Env, context: &NativeCallContext) {
    let position = context.call_position();
    let file = env.sources.file_at(position, context.call_source().unwrap_or("<script>"));
    if env.sources.misleading_sorts.0.borrow().contains(&(file.clone(), position)) {
        let place = format!("{file}:{}", position.line().unwrap_or(0));
        let warning = format_args!(
            "{place}: `sort` sorts a plain array in place and gives (); \
             write order(array) for a sorted copy, or sort(constant(array)) for a tensor"
        );
        env.runtime.console.warn_once(&format!("sort at {place}"), warning);
    }
}

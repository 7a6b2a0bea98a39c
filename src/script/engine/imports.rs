//! Compiles script files, and resolves `import` relative to the file that holds it. A module is loaded once
//! in each run.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rhai::{AST, Engine, EvalAltResult, Module, ModuleResolver, Position, Scope};
use rustc_hash::FxHashMap;

use super::env::Env;
use super::errors::{ScriptError, to_script_error};
use super::syntax::CLOSURE_PREFIX;
use crate::error::{Error, invalid};
use crate::{examples, files};

#[derive(Clone)]
pub struct Importer {
    env: Rc<Env>,
    /// This run's modules, by canonical path. `None` marks one that is still loading.
    modules: Rc<RefCell<FxHashMap<PathBuf, Option<Rc<Module>>>>>,
    /// The last module that each file gave, kept for its closures.
    latest: Rc<RefCell<FxHashMap<PathBuf, Rc<Module>>>>,
}

/// Compiles a whole file's text, and keeps it for error reports.
pub fn compile(engine: &Engine, env: &Env, name: &str, text: &str) -> Result<AST, ScriptError> {
    env.sources.set(name, text);
    // A comment of the same length keeps every position as it is.
    let code = text.strip_prefix("#!").map_or_else(|| text.into(), |rest| format!("//{rest}"));
    let mut ast = env.parser.compile(engine, &env.sources.rewrite(name, &code, 0))?;
    ast.set_source(name);
    env.sources.record_positions(name, &ast);
    Ok(ast)
}

impl Importer {
    pub fn new(env: Rc<Env>) -> Importer {
        Importer { env, modules: Rc::default(), latest: Rc::default() }
    }

    /// Finds the closures that modules have returned. Rhai looks for their code in the calling file only.
    pub fn resolve_closures(&self, engine: &mut Engine) {
        let latest = self.latest.clone();
        #[allow(deprecated, reason = "Rhai marks it so only to say that it may change")]
        engine.on_missing_function(move |name, args, is_method, mut context| {
            if !name.starts_with(CLOSURE_PREFIX) {
                return Ok(None);
            }
            let arity = args.len() - usize::from(is_method);
            let defines_it = |module: &&Rc<Module>| module.get_script_fn(name, arity).is_some();
            let Some(module) = latest.borrow().values().find(defines_it).cloned() else { return Ok(None) };
            let mut frame = context.new_frame().with_new_caching_layer().with_namespace(module);
            frame.call_fn_raw(name, is_method, is_method, args).map(Some)
        });
    }

    /// Has later imports read their files again.
    pub fn clear_cache(&self) {
        self.modules.take();
    }

    fn load(&self, engine: &Engine, path: &Path, position: Position) -> Result<Rc<Module>, ScriptError> {
        let name = path.display().to_string();
        let text = files::read_text(path).map_err(|error| error_at(error, position))?;
        let module = compile(engine, &self.env, &name, &text)
            .and_then(|ast| Module::eval_ast_as_new(Scope::new(), &ast, engine));
        module.map(Rc::new).map_err(|error| EvalAltResult::ErrorInModule(name, error, position).into())
    }
}

fn error_at(error: Error, position: Position) -> ScriptError {
    let mut error = to_script_error(error);
    error.set_position(position);
    error
}

impl ModuleResolver for Importer {
    fn resolve(
        &self,
        engine: &Engine,
        importer: Option<&str>,
        name: &str,
        position: Position,
    ) -> Result<Rc<Module>, ScriptError> {
        let file = PathBuf::from(if name.ends_with(".rhai") { name.into() } else { format!("{name}.rhai") });
        let is_built_in = |path: &Path| examples::contents(path).is_some();
        let folder = self.env.sources.folder_of(importer.unwrap_or(""));
        let path = if is_built_in(&file) { file } else { folder.join(file) };
        let key = if is_built_in(&path) { Ok(path.clone()) } else { path.canonicalize() };
        let key = key.map_err(|error| {
            error_at(Error::file(&path, format!("cannot be imported: {error}")), position)
        })?;
        match self.modules.borrow().get(&key) {
            Some(Some(module)) => return Ok(module.clone()),
            Some(None) => {
                let error = invalid!("{} imports itself, perhaps through others", path.display());
                return Err(error_at(error, position));
            }
            None => {}
        }
        self.modules.borrow_mut().insert(key.clone(), None);
        let module = self.load(engine, &path, position);
        if let Ok(module) = &module {
            self.latest.borrow_mut().insert(key.clone(), module.clone());
            self.modules.borrow_mut().insert(key, Some(module.clone()));
        } else {
            self.modules.borrow_mut().remove(&key);
        }
        module
    }
}

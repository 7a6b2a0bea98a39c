//! The `Interpreter` runs scripts and typed input, and gives an `Outcome` or a `Failure`. It sets up Rhai's
//! engine, and keeps variables, functions and imports from one run to the next.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::rc::Rc;

use rhai::{AST, Dynamic, Engine, Expr, ModuleResolver, OptimizationLevel, Position, Scope, Stmt};
use rustc_hash::FxHashSet;

use super::bindings::{self, LIBRARY};
use super::engine::convert::{FromScript, describe, tensors_in};
use super::engine::display::{self, Described};
use super::engine::env::Env;
use super::engine::errors::{ScriptError, interrupted};
use super::engine::globals::{self, Answer};
use super::engine::imports::{Importer, compile};
use super::engine::limits::{self, StackGuard};
use super::engine::memory::{self, MemoryGuard};
use super::engine::report::{Failure, bytes_after, report};
use super::engine::rewrite::rewrite;
use super::engine::syntax::CLOSURE_PREFIX;
use super::engine::{columns, numbers, sorting};
use super::transcript::Transcript;
use crate::console::Table;
use crate::error::{Result, invalid};
use crate::evaluator::Registry;
use crate::files;
use crate::graph::Tensor;
use crate::runtime::Runtime;

/// Rhai counts lines in 16 bits.
const MAX_TYPED_LINES: usize = 60_000;

pub struct Interpreter {
    engine: Rc<RefCell<Engine>>,
    args: Vec<String>,
    scope: Scope<'static>,
    functions: AST,
    env: Rc<Env>,
    answer: Answer,
    importer: Importer,
    /// What typed input is called in reports, and how many lines of it came before.
    input_name: &'static str,
    typed_lines: usize,
    pub transcript: Transcript,
}

/// The value of some input.
pub struct Outcome(Dynamic);

impl Outcome {
    /// The tensor, or the array of tensors, that it is.
    pub fn tensors(&self) -> Vec<Tensor> {
        tensors_in(&self.0)
    }

    pub fn is_nothing(&self) -> bool {
        self.0.is_unit()
    }

    pub fn as_tensor(&self) -> Option<Tensor> {
        self.0.clone().try_cast()
    }

    pub fn describe(&self) -> String {
        describe(&self.0)
    }

    pub fn tensor(&self, runtime: &Runtime) -> Result<Tensor> {
        Tensor::from_script(&self.0, runtime)?.ok_or_else(|| invalid!("{} is no tensor", self.describe()))
    }
}

fn new_engine(env: &Rc<Env>, args: &[String], importer: Importer, answer: Answer) -> Engine {
    let mut engine = Engine::new();
    limits::apply(&mut engine);
    // Interning costs a loop that makes many strings a third of its time.
    engine.set_max_strings_interned(0);
    // The optimiser turns `a = a + t` into `a += t`, which means something else for an array or a variable.
    engine.set_optimization_level(OptimizationLevel::None);
    importer.resolve_closures(&mut engine);
    engine.set_module_resolver(importer);
    let console = env.runtime.console.clone();
    engine.on_print(move |text| console.print(text));
    let console = env.runtime.console.clone();
    engine.on_debug(move |text, _, _| console.print(text));
    stop_when_asked(&mut engine, env.clone());
    env.parser.extend(&mut engine);
    numbers::register(&mut engine, &env.runtime.console);
    sorting::register(&mut engine, env);
    bindings::register(&mut engine, env);
    globals::define(&mut engine, args, answer);
    engine
}

/// Stops a script at Ctrl-C, at a deferred error, and before the stack or the memory runs out.
fn stop_when_asked(engine: &mut Engine, env: Rc<Env>) {
    let stack = StackGuard::here();
    let memory = MemoryGuard::default();
    engine.on_progress(move |_| {
        if let Err(refusal) = memory.check_step() {
            return Some(refusal.into());
        }
        if stack.is_exhausted() {
            return Some(limits::too_deep().into());
        }
        (env.errors.has_deferred() || env.runtime.console.interrupt.is_raised()).then_some(Dynamic::UNIT)
    });
}

impl Interpreter {
    /// `args` is what scripts find in `ARGS`.
    pub fn new(runtime: Rc<Runtime>, args: &[String]) -> Interpreter {
        Interpreter::with_env(Rc::new(Env::new(runtime)), args)
    }

    fn with_env(env: Rc<Env>, args: &[String]) -> Interpreter {
        let importer = Importer::new(env.clone());
        let answer = Answer::default();
        let engine = Rc::new(RefCell::new(new_engine(&env, args, importer.clone(), answer.clone())));
        env.engine.replace(Rc::downgrade(&engine));
        Interpreter {
            engine,
            args: args.to_vec(),
            scope: Scope::new(),
            functions: AST::empty(),
            env,
            answer,
            importer,
            input_name: "<input>",
            typed_lines: 0,
            transcript: Transcript::default(),
        }
    }

    /// Has the input that follows count as a new file.
    pub fn start_input(&mut self, name: &'static str) {
        self.input_name = name;
        self.typed_lines = 0;
    }

    pub fn is_unfinished(&self, input: &str) -> bool {
        self.env.parser.is_unfinished(&self.engine.borrow(), input)
    }

    pub fn parses(&self, input: &str) -> bool {
        self.env.parser.compile(&self.engine.borrow(), &rewrite(input).0).is_ok()
    }

    pub fn run_file(&mut self, path: &Path) -> Result<Outcome, Failure> {
        self.run_text(&path.display().to_string(), &files::read_text(path)?)
    }

    pub fn run_text(&mut self, name: &str, text: &str) -> Result<Outcome, Failure> {
        let ast = compile(&self.engine.borrow(), &self.env, name, text);
        self.run(name, text, ast)
    }

    fn make_room_for(&mut self, input: &str) {
        if self.typed_lines + input.split('\n').count() > MAX_TYPED_LINES {
            self.env.sources.set(self.input_name, "");
            self.typed_lines = 0;
        }
    }

    /// Has reports call the input that follows by this name, and count its lines from 1.
    pub fn start_cell(&mut self, name: &str, text: &str) {
        self.make_room_for(text);
        self.env.sources.start_cell(self.input_name, self.typed_lines as u32, name, text);
    }

    /// Counts lines that were typed but are no code, so that later ones keep their numbers.
    pub fn skip_input(&mut self, input: &str) {
        self.make_room_for(input);
        self.env.sources.append(self.input_name, &format!("{input}\n"));
        self.typed_lines += input.split('\n').count();
    }

    /// All typed input counts as one file, so that a function's errors still find its line.
    pub fn run_input(&mut self, input: &str) -> Result<Outcome, Failure> {
        self.skip_input(input);
        let lines_above = self.typed_lines - input.split('\n').count();
        let code = self.env.sources.rewrite(self.input_name, input, lines_above);
        let ast = self.env.parser.compile(&self.engine.borrow(), &code);
        if let Ok(ast) = &ast {
            self.env.sources.record_positions(self.input_name, ast);
        }
        let outcome = self.run(self.input_name, &format!("{input}\n"), ast.map_err(Into::into))?;
        if !outcome.0.is_unit() {
            self.answer.replace(Some(outcome.0.flatten_clone().into_shared()));
            if !self.scope.contains("ans") {
                self.transcript.mark_as_answer();
            }
        }
        Ok(outcome)
    }

    /// Runs a file whose definitions give way to those that there are already.
    pub fn run_init_file(&mut self, path: &Path) -> Result<(), Failure> {
        let scope = std::mem::take(&mut self.scope);
        let functions = std::mem::take(&mut self.functions);
        let entries = std::mem::take(&mut self.transcript.entries);
        let result = self.run_file(path).map(drop);
        self.transcript.entries.extend(entries);
        self.scope.extend(scope.into_iter().map(|(name, value, _)| (name, value.is_read_only(), value)));
        self.functions.combine(functions);
        self.drop_shadowed();
        result
    }

    /// Rhai forgets the constants that functions see as `global::NAME`, so each run declares them again.
    fn redeclared_constants(&self) -> AST {
        let constants = self.scope.iter_raw().filter(|(_, is_constant, _)| *is_constant);
        let text: String = constants.map(|(name, ..)| format!("const {name} = {name};")).collect();
        self.env.parser.compile(&self.engine.borrow(), &text).unwrap_or_default()
    }

    /// `code` is what `ast` was made from, and the end of the source of that name.
    fn run(&mut self, name: &str, code: &str, ast: Result<AST, ScriptError>) -> Result<Outcome, Failure> {
        self.importer.clear_cache();
        let result = ast.and_then(|ast| {
            let mut ast = self.functions.merge(&self.redeclared_constants()).merge(&ast);
            ast.set_source(name);
            self.functions = ast.clone_functions_only();
            let engine = self.engine.clone();
            let mut stopped_at = Position::NONE;
            let result = self.guarded(|scope| {
                engine
                    .borrow()
                    .eval_ast_with_scope(scope, &ast)
                    .inspect_err(|error| stopped_at = error.position())
            });
            if self.transcript.is_started() {
                let offset = || {
                    bytes_after(stopped_at, name, &self.env).map_or(0, |rest| code.len().saturating_sub(rest))
                };
                self.transcript.add_code(
                    code,
                    &self.env.sources.folder_of(name),
                    result.is_err().then(offset),
                );
            }
            if result.is_ok() {
                self.keep_imports(&ast, name);
            }
            result
        });
        self.drop_shadowed();
        result.map(Outcome).map_err(|error| self.report(*error, name))
    }

    fn report(&self, error: rhai::EvalAltResult, file: &str) -> Failure {
        report(error, file, &self.env, LIBRARY, &self.scope)
    }

    /// Raises what Rhai left unraised, and keeps a bug from taking the user's variables with it.
    fn guarded<T>(
        &mut self,
        run: impl FnOnce(&mut Scope) -> Result<T, ScriptError>,
    ) -> Result<T, ScriptError> {
        memory::excuse_step();
        let result = catch_unwind(AssertUnwindSafe(|| run(&mut self.scope))).unwrap_or_else(|_| {
            self.env.runtime.graph.clear_context();
            Err("this is a bug in tensorsh; please report it with the message above".into())
        });
        let deferred = self.env.errors.take_deferred();
        if self.env.runtime.console.interrupt.take() {
            return Err(interrupted());
        }
        deferred.map_or(result, Err)
    }

    /// Rhai forgets imports when a run ends.
    fn keep_imports(&mut self, ast: &AST, name: &str) {
        for statement in ast.statements() {
            let Stmt::Import(import, position) = statement else { continue };
            let (Expr::StringConstant(path, _), alias) = &**import else { continue };
            let module = self.importer.resolve(&self.engine.borrow(), Some(name), path, *position);
            if let Ok(module) = module
                && !alias.is_empty()
            {
                self.engine.borrow_mut().register_static_module(alias.as_str(), module);
            }
        }
    }

    /// A repeated `let` would keep the old value, and its memory, alive.
    fn drop_shadowed(&mut self) {
        let mut seen = FxHashSet::default();
        let is_newest: Vec<bool> = self.scope.iter_raw().map(|(name, ..)| seen.insert(name)).collect();
        if is_newest.contains(&false) {
            let entries = std::mem::take(&mut self.scope).into_iter().zip(is_newest.into_iter().rev());
            let newest = entries.filter_map(|(entry, is_newest)| is_newest.then_some(entry));
            self.scope = newest.map(|(name, value, _)| (name, value.is_read_only(), value)).collect();
        }
    }

    /// Each variable's name and value, oldest first.
    pub fn variables(&self) -> Vec<(String, Outcome)> {
        self.scope.iter().map(|(name, _, value)| (name.into(), Outcome(value))).collect()
    }

    pub fn variable(&self, name: &str) -> Option<Outcome> {
        self.scope.get(name).map(|value| Outcome(value.flatten_clone()))
    }

    /// The names of the variables and functions that the user has defined.
    pub fn defined_names(&self) -> Vec<String> {
        let variables = self.scope.iter_raw().map(|(name, ..)| name);
        let functions = self.functions.iter_functions().map(|function| function.name);
        let named_functions = functions.filter(|name| !name.starts_with(CLOSURE_PREFIX));
        variables.chain(named_functions).chain(["ans"]).map(String::from).collect()
    }

    /// Forgets all variables, functions, imports and names.
    pub fn reset(&mut self) {
        let mut fresh = Interpreter::with_env(self.env.clone(), &self.args);
        if self.transcript.is_started() {
            fresh.transcript = Transcript::start(&self.env.runtime);
        }
        *self = Interpreter { input_name: self.input_name, typed_lines: self.typed_lines, ..fresh };
        self.env.runtime.graph.reset_names();
        self.env.clear_states();
    }

    /// The ops that an evaluator can run, users' own included.
    pub fn op_names(&self, registry: &Registry) -> Vec<&'static str> {
        bindings::op_names(&self.env, registry)
    }

    /// A tensor as `print` would show it, with its shape, dtype and device, if it has values to show.
    pub fn describe_tensor(&mut self, outcome: &Outcome) -> Result<Option<Described>, Failure> {
        let Some(tensor) = outcome.as_tensor() else { return Ok(None) };
        self.display(|runtime| display::described(runtime, &tensor))
    }

    /// The value as a table, if it is a map of columns.
    pub fn tabulate(&mut self, outcome: &Outcome) -> Result<Option<Table>, Failure> {
        self.display(|runtime| columns::tabulate(runtime, &outcome.0))
    }

    fn display<T>(&mut self, show: impl FnOnce(&Runtime) -> Result<T>) -> Result<T, Failure> {
        let runtime = self.env.runtime.clone();
        let shown = self.guarded(|_| show(&runtime).map_err(|error| error.to_string().into()));
        shown.map_err(|error| self.report(*error, self.input_name))
    }

    /// The value as `print` would show it, or `None` for `()`.
    pub fn show(&mut self, Outcome(value): Outcome) -> Result<Option<String>, Failure> {
        if value.is_unit() {
            return Ok(None);
        }
        let engine = self.engine.clone();
        let shown = self.guarded(|_| engine.borrow().eval_fn_call::<String>("to_string", None, (value,)));
        shown.map(Some).map_err(|error| self.report(*error, self.input_name))
    }
}

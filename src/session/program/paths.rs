//! The programs for the paths that runs of some fetches have taken. A run tries the latest first, and traces the
//! graph again only if no program's checks hold.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Execution, Invocation, Program, Progress, Values, can_speculate_on};
use crate::error::Result;
use crate::plan::Traced;
use crate::session::Session;

/// Each `cond` may double the number of paths. Past this many, the least recently used goes.
const MAX_PATHS: usize = 16;

/// The latest comes first.
#[derive(Default)]
pub struct Paths(RefCell<Vec<Rc<Program>>>);

impl Paths {
    /// `has_all` says whether a program's inputs can still be had, and `trace` traces the path that this run takes.
    pub fn run(
        &self,
        session: &Session,
        invocation: Invocation,
        has_all: impl Fn(&Program) -> bool,
        trace: impl FnOnce() -> Result<Traced>,
    ) -> Result<Values> {
        let mut progress = Progress::default();
        for position in 0.. {
            let Some(program) = self.0.borrow().get(position).cloned() else { break };
            if (position == 0 || program.agrees_with(&progress))
                && has_all(&program)
                && let Some(values) = program.run(session, invocation, &mut progress, false)?
            {
                self.0.borrow_mut()[..=position].rotate_right(1);
                return Ok(values);
            }
        }
        self.run_new(session, &trace()?, invocation, &mut progress)
    }

    /// Runs a trace that was just made, and adds its path.
    pub fn run_traced(&self, session: &Session, traced: &Traced, invocation: Invocation) -> Result<Values> {
        self.run_new(session, traced, invocation, &mut Progress::default())
    }

    fn run_new(
        &self,
        session: &Session,
        traced: &Traced,
        invocation: Invocation,
        progress: &mut Progress,
    ) -> Result<Values> {
        self.add(traced)?.run_trusted(session, invocation, progress)
    }

    pub fn add(&self, traced: &Traced) -> Result<Rc<Program>> {
        let program = Rc::new(Program::new(traced, &traced.decisions)?);
        if can_speculate_on(traced) {
            let mut programs = self.0.borrow_mut();
            programs.truncate(MAX_PATHS - 1);
            programs.insert(0, program.clone());
        }
        Ok(program)
    }

    pub fn latest(&self) -> Option<Rc<Program>> {
        self.0.borrow().first().cloned()
    }
}

impl Program {
    fn run(
        &self,
        session: &Session,
        invocation: Invocation,
        progress: &mut Progress,
        trusts_path: bool,
    ) -> Result<Option<Values>> {
        if !invocation.fed.is_empty() {
            invocation.fed.check_keys(&self.inputs(), &session.devices.resources.console)?;
        }
        Execution { session, program: self, invocation, values: FxHashMap::default(), progress }
            .run(trusts_path)
    }

    fn run_trusted(
        &self,
        session: &Session,
        invocation: Invocation,
        progress: &mut Progress,
    ) -> Result<Values> {
        self.compile_ahead(session, invocation)?;
        Ok(self.run(session, invocation, progress, true)?.expect("it makes no check"))
    }

    /// Runs a trace that was just made, and will not run again.
    pub fn run_once(session: &Session, traced: &Traced, invocation: Invocation) -> Result<Values> {
        Program::new(traced, &[])?.run_trusted(session, invocation, &mut Progress::default())
    }
}

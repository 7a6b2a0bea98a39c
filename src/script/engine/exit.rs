//! Makes `exit(status)` end the process. Rhai's own only ends the text that is running, with a value, as
//! `exit` of anything but an integer still does.

use std::rc::Rc;

use rhai::{Dynamic, Engine, EvalAltResult, Position};

use super::env::Env;
use super::errors::ScriptError;

/// What a run is terminated with.
#[derive(Clone, Copy)]
pub struct ExitStatus(pub u8);

pub fn register(engine: &mut Engine, env: &Rc<Env>) {
    let shared = env.clone();
    engine.register_fn("exit", move || exit(&shared, 0));
    let shared = env.clone();
    engine.register_fn("exit", move |status: i64| exit(&shared, status));
}

fn exit(env: &Env, status: i64) -> Result<(), ScriptError> {
    let status = u8::try_from(status).map_err(|_| format!("exit: a status is 0 to 255, not {status}"))?;
    let terminated =
        || EvalAltResult::ErrorTerminated(Dynamic::from(ExitStatus(status)), Position::NONE).into();
    // Rhai drops a comparer's error, and lets `catch` take one from an import.
    env.errors.defer(terminated());
    Err(terminated())
}

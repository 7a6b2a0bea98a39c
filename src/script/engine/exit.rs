//! Makes `exit(status)` end the process. Rhai's own only ends the text that is running, with a value, as
//! `exit` of anything but an integer still does.

use rhai::{Dynamic, EvalAltResult, Position};

use super::env::Env;
use crate::error::{Error, invalid};

/// What a run is terminated with.
#[derive(Clone, Copy)]
pub struct ExitStatus(pub u8);

/// The error that carries `exit` up to the front end.
pub fn exit(env: &Env, value: &Dynamic) -> Error {
    let Ok(status) = value.as_int() else {
        return env.errors.wrap(EvalAltResult::Exit(value.clone(), Position::NONE).into());
    };
    let Ok(status) = u8::try_from(status) else { return invalid!("a status is 0 to 255, not {status}") };
    let terminated =
        || EvalAltResult::ErrorTerminated(Dynamic::from(ExitStatus(status)), Position::NONE).into();
    // Rhai drops a comparer's error, and lets `catch` take one from an import.
    env.errors.defer(terminated());
    env.errors.wrap(terminated())
}

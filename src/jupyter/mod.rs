//! The Jupyter kernel, a front end that takes cells over ZeroMQ in version 5.3 of Jupyter's messaging protocol.
//!
//! `sockets` has a thread of its own, so heartbeats, interrupts and shutdowns are answered while a cell runs. It
//! hands the other requests to `kernel`, which runs them one at a time in a shell. The runtime's sink is `notebook`.

mod connection;
mod history;
mod install;
mod kernel;
mod message;
mod notebook;
mod outbox;
mod progress;
mod sockets;

use std::convert::Infallible;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc::channel;

use connection::Connection;
pub use install::install;
use kernel::Kernel;
use notebook::Notebook;
use outbox::Outbox;

use crate::console::Console;
use crate::error::Result;
use crate::runtime::Runtime;

/// Serves until a front end shuts the kernel down, which ends the process.
pub fn serve(connection_file: &Path, start: impl FnOnce(Console) -> Result<Runtime>) -> Result<Infallible> {
    let connection = Connection::read(connection_file)?;
    let (outbox, outgoing) = Outbox::new();
    let (request_sender, requests) = channel();
    let (answer_sender, answers) = channel();
    let notebook = Notebook::new(outbox.clone(), answers);
    let console = Console::new(notebook.clone());
    let interrupt = console.interrupt.clone();
    let runtime = Rc::new(start(console)?);

    // The kernel's specification asks for interrupts as messages, but some front ends send the signal anyway.
    let signalled = interrupt.clone();
    let _ = ctrlc::set_handler(move || _ = signalled.raise());
    let inbox = sockets::Inbox { requests: request_sender, answers: answer_sender, interrupt };
    sockets::open(connection, inbox, outbox.clone(), outgoing)?;
    Kernel::new(runtime, notebook, outbox, requests).serve()
}

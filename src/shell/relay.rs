//! Runs a program that has no terminal, as under a notebook, and passes what it prints on to the console.

use std::io::{self, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use encoding_rs::UTF_8;

use crate::console::Console;
use crate::error::{Error, Result, invalid};

const POLL_EVERY: Duration = Duration::from_millis(10);
/// A job that the program has left in the background keeps the pipe open, so its end is not awaited for long.
const LAST_OUTPUT_TIME: Duration = Duration::from_millis(500);
const CHUNK_BYTES: usize = 1 << 16;

/// An interrupt kills the program, and those that it has started.
pub fn run_relayed(mut command: Command, console: &Console) -> Result<ExitStatus> {
    let program = command.get_program().to_owned();
    let failure = |error| invalid!("{} cannot be run: {error}", program.display());
    // One pipe for both streams keeps their order.
    let (output, writer) = io::pipe().map_err(failure)?;
    command.stdin(Stdio::null()).stdout(writer.try_clone().map_err(failure)?).stderr(writer);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let (sender, texts) = sync_channel(1);
    thread::Builder::new().spawn(move || read_text(output, &sender)).map_err(failure)?;
    let mut child = command.spawn().map_err(failure)?;
    // It holds the pipe open.
    drop(command);

    let mut ended_at = None;
    loop {
        if console.interrupt.take() {
            kill(&mut child);
            return Err(Error::Interrupted);
        }
        let received = texts.recv_timeout(POLL_EVERY);
        let is_closed = received == Err(RecvTimeoutError::Disconnected);
        console.write(&received.unwrap_or_default());
        match child.try_wait().map_err(failure)? {
            Some(status)
                if is_closed || ended_at.get_or_insert_with(Instant::now).elapsed() > LAST_OUTPUT_TIME =>
            {
                return Ok(status);
            }
            None if is_closed => thread::sleep(POLL_EVERY),
            _ => {}
        }
    }
}

/// It reads on when nobody listens, so that a job in the background can still print.
fn read_text(mut output: impl Read, texts: &SyncSender<String>) {
    // A character may lie across two reads.
    let mut decoder = UTF_8.new_decoder();
    let mut bytes = vec![0; CHUNK_BYTES];
    while let Ok(len @ 1..) = output.read(&mut bytes) {
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(len).expect("a chunk is small"));
        let _ = decoder.decode_to_string(&bytes[..len], &mut text, false);
        let _ = texts.send(text);
    }
}

fn kill(child: &mut Child) {
    // SAFETY: it only sends a signal, to the group that was made for the child.
    #[cfg(unix)]
    unsafe {
        libc::killpg(child.id() as libc::pid_t, libc::SIGKILL)
    };
    let _ = child.kill();
    let _ = child.wait();
}

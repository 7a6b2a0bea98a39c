//! Standard input and output as files of data, which a script names as `-`.

use std::cell::Cell;
use std::io::{self, BufWriter, Write};

use super::{Console, Stream};
use crate::error::{Result, bail};

const CHUNK_BYTES: usize = 1 << 16;

#[derive(Default)]
pub struct Pipes {
    input: Cell<Input>,
    has_written_data: Cell<bool>,
}

#[derive(Clone, Copy, Default)]
enum Input {
    #[default]
    Unread,
    Script,
    Spent,
}

impl Console {
    /// Keeps a script that comes from standard input from reading the rest of itself as data.
    pub fn reserve_input_for_script(&self) {
        self.pipes.input.set(Input::Script);
    }

    /// All that is left of standard input.
    pub fn read_data(&self) -> Result<Vec<u8>> {
        match self.pipes.input.get() {
            Input::Unread => {}
            Input::Script => {
                bail!("it holds the script; to pipe in data, give the script as a file or with -e")
            }
            Input::Spent => bail!("it was read to its end already; keep the first result in a variable"),
        }
        let bytes = self.sink.read_data(&self.interrupt)?;
        self.pipes.input.set(Input::Spent);
        Ok(bytes)
    }

    /// Hands the data on as it is made, so that a reader which has seen enough ends the work early.
    pub fn write_data(
        &self,
        is_binary: bool,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        if is_binary && !self.sink.is_output_piped() {
            return Err(io::Error::other("binary data would go to the screen; send it to a file or a pipe"));
        }
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, DataWriter(self));
        let outcome = write(&mut writer).and_then(|()| writer.flush());
        // Dropping it whole would write the start of data that has failed.
        drop(writer.into_parts());
        outcome
    }

    /// Whether a program reads data from the results, which any other output would spoil.
    pub fn carries_data(&self) -> bool {
        self.pipes.has_written_data.get() && self.sink.is_output_piped()
    }
}

struct DataWriter<'a>(&'a Console);

impl Write for DataWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let console = self.0;
        console.interrupt.check().map_err(io::Error::other)?;
        console.pipes.has_written_data.set(true);
        if console.sink.is_output_piped() {
            console.sink.write_piped(bytes);
        } else {
            console.sink.write(Stream::Results, &String::from_utf8_lossy(bytes));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! Finds a file of a model on the Hugging Face hub, and downloads it once into the cache that Python's
//! `huggingface_hub` uses too.
//!
//! The `hf-hub` crate is not used, since it brings an asynchronous runtime and a far larger HTTP stack.

mod cache;
mod client;
mod download;
mod settings;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use cache::Repository;
use download::{Job, Report};
use settings::Settings;

use super::shards;
use crate::console::Console;
use crate::error::{Error, Result, bail, invalid};
use crate::files::{expand_home, stays_in_folder};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
const MEGABYTE: u64 = 1_000_000;

#[derive(Clone)]
pub struct Request {
    /// A model's name, or a folder.
    pub name: String,
    pub file: String,
    /// A branch, a tag or a commit.
    pub revision: String,
}

pub enum Lookup {
    Found(PathBuf),
    /// The model has no such file, or none that can be had offline. The error says which.
    Missing(Error),
}

/// An index of shards brings them along, so that `load` can take its path.
pub fn find(request: &Request, console: &Console) -> Result<Lookup> {
    let lookup = find_one(request, console)?;
    if let Lookup::Found(path) = &lookup
        && shards::has_index_name(path)
    {
        let subfolder = &request.file[..request.file.rfind('/').map_or(0, |slash| slash + 1)];
        for shard in shards::Index::read(path)?.files() {
            let request = Request { file: format!("{subfolder}{shard}"), ..request.clone() };
            if let Lookup::Missing(error) = find_one(&request, console)? {
                return Err(error);
            }
        }
    }
    Ok(lookup)
}

fn find_one(request: &Request, console: &Console) -> Result<Lookup> {
    let Request { name, file, revision } = request;
    for (what, path) in [("file", file), ("revision", revision)] {
        if !stays_in_folder(path) {
            bail!("{path:?} is no name of a {what}: it must be relative, with no `..`, `\\` or `:` in it");
        }
    }
    let folder = expand_home(name);
    if folder.is_dir() {
        return Ok(in_folder(&folder, file));
    }

    let settings = Settings::from_environment()?;
    let repository = Repository::named(&settings.cache, name)?;
    if let Some(commit) = repository.commit_of(revision) {
        let path = repository.snapshot_file(&commit, file);
        if path.is_file() {
            return Ok(Lookup::Found(path));
        }
        if repository.is_known_to_lack(&commit, file) {
            return Ok(Lookup::Missing(request.no_such_file()));
        }
    }
    if settings.is_offline {
        return Ok(Lookup::Missing(invalid!(
            "{file} of {name} is not in the cache, and HF_HUB_OFFLINE is set"
        )));
    }
    watch(Job { request: request.clone(), settings, repository }, console)
}

impl Request {
    fn no_such_file(&self) -> Error {
        invalid!("the model {} has no file {}", self.name, self.file)
    }
}

fn in_folder(folder: &Path, file: &str) -> Lookup {
    let path = folder.join(file);
    if path.is_file() {
        Lookup::Found(path)
    } else {
        Lookup::Missing(Error::file(folder, format!("it has no file {file}")))
    }
}

/// Runs a job on a thread of its own, since Ctrl-C must not wait for the network. The job stops when it finds
/// that nobody takes its reports.
fn watch(job: Job, console: &Console) -> Result<Lookup> {
    let message = format!("MB of {}", job.request.file);
    let (sender, reports) = channel();
    let worker = thread::Builder::new().spawn(move || job.run(&sender));
    let worker = worker.map_err(|error| invalid!("the download cannot start: {error}"))?;

    let mut bar = None;
    loop {
        console.interrupt.check()?;
        match reports.recv_timeout(REDRAW_EVERY) {
            Ok(Report { done, size: Some(size @ MEGABYTE..) }) => {
                if let Some(bar) = bar.get_or_insert_with(|| console.start_progress(Some(size / MEGABYTE))) {
                    bar.update(done / MEGABYTE, &message);
                }
            }
            Ok(_) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return worker.join().expect("a download does not panic"),
        }
    }
}

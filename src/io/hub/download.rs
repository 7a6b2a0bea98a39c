//! Brings one file from the hub into the cache. Its bytes get their name only when they are whole and checked,
//! and a later attempt goes on from those that have arrived.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::mpsc::Sender;

use sha2::{Digest, Sha256};

use super::cache::Repository;
use super::client::{Answer, Client, Remote, header};
use super::settings::Settings;
use super::{Lookup, Request};
use crate::error::{Error, Result, bail, invalid};
use crate::files::create_parent;

/// A connection that breaks is made again, as long as each brings some bytes.
const MAX_CONNECTIONS: usize = 5;
const CHUNK_BYTES: usize = 1 << 18;
const SHA_256_DIGITS: usize = 64;

pub struct Job {
    pub request: Request,
    pub settings: Settings,
    pub repository: Repository,
}

/// Progress, in bytes.
pub struct Report {
    pub done: u64,
    pub size: Option<u64>,
}

impl Job {
    pub fn run(&self, reports: &Sender<Report>) -> Result<Lookup> {
        let Request { name, file, revision } = &self.request;
        let client = Client::new(&self.settings, &self.request)?;
        let cached_commit = self.repository.commit_of(revision);
        let mut answer = client.describe(revision)?;
        // A model's files must come from one commit, so a branch that has moved is read where it was.
        if let Some(cached) = &cached_commit
            && let Answer::Present(Remote { commit, .. }) | Answer::Absent(Some(commit)) = &answer
            && commit != cached
        {
            answer = client.describe(cached)?;
        }
        match (answer, cached_commit) {
            (Answer::Present(remote), _) => self.fetch(&client, &remote, reports),
            (Answer::Absent(Some(commit)), _) | (Answer::Absent(None), Some(commit)) => {
                self.repository.note_lack(&commit, file);
                Ok(Lookup::Missing(self.request.no_such_file()))
            }
            (Answer::Absent(None), None) => Ok(Lookup::Missing(invalid!(
                "{name} is not a folder, and its {file} was not found at {}: the model or the file is missing",
                self.settings.endpoint
            ))),
            // What is cached of a model must work with no network.
            (Answer::Unreachable(error), Some(_)) => Ok(Lookup::Missing(error)),
            (Answer::Unreachable(error), None) => Err(error),
        }
    }

    fn fetch(&self, client: &Client, remote: &Remote, reports: &Sender<Report>) -> Result<Lookup> {
        let Request { file, revision, .. } = &self.request;
        let path = self.repository.snapshot_file(&remote.commit, file);
        let blob = self.repository.blob(&remote.etag);
        let _lock = self.repository.lock(&remote.etag)?;
        if !path.is_file() {
            if !blob.is_file() {
                let partial_path = blob.with_extension("incomplete");
                Partial::open(&partial_path, remote, reports)?.complete(client, file)?;
                fs::rename(&partial_path, &blob).map_err(|error| Error::file(&blob, error))?;
            }
            self.repository.link(&remote.etag, &remote.commit, file)?;
        }
        self.repository.set_commit(revision, &remote.commit)?;
        Ok(Lookup::Found(path))
    }
}

/// A blob that is still arriving.
struct Partial<'a> {
    path: &'a Path,
    remote: &'a Remote,
    reports: &'a Sender<Report>,
    file: File,
    len: u64,
    hash: Sha256,
}

/// Why a connection ended before the file did, if it did.
type Break = Option<String>;

impl<'a> Partial<'a> {
    fn open(path: &'a Path, remote: &'a Remote, reports: &'a Sender<Report>) -> Result<Partial<'a>> {
        create_parent(path)?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.map_err(|error| Error::file(path, error))?;
        let mut partial = Partial { path, remote, reports, file, len: 0, hash: Sha256::new() };
        let mut chunk = vec![0; CHUNK_BYTES];
        while let count @ 1.. = partial.file.read(&mut chunk).map_err(|error| Error::file(path, error))? {
            partial.count(&chunk[..count])?;
        }
        Ok(partial)
    }

    fn count(&mut self, bytes: &[u8]) -> Result<()> {
        self.hash.update(bytes);
        self.len += bytes.len() as u64;
        self.reports.send(Report { done: self.len, size: self.remote.size }).map_err(|_| Error::Interrupted)
    }

    fn on_disk(&self, outcome: io::Result<()>) -> Result<()> {
        outcome.map_err(|error| Error::file(self.path, error))
    }

    fn clear(&mut self) -> Result<()> {
        self.len = 0;
        self.hash = Sha256::new();
        self.on_disk(self.file.set_len(0).and_then(|()| (&self.file).rewind()))
    }

    fn is_sound(&self) -> bool {
        let digest: String = self.hash.clone().finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        let has_right_hash = self.remote.etag.len() != SHA_256_DIGITS || self.remote.etag == digest;
        has_right_hash && self.remote.size.is_none_or(|size| size == self.len)
    }

    fn complete(mut self, client: &Client, name: &str) -> Result<()> {
        let was_begun = self.len > 0;
        self.receive_rest(client, name)?;
        // The damage may be in what an earlier run left.
        if !self.is_sound() && was_begun {
            self.clear()?;
            self.receive_rest(client, name)?;
        }
        if !self.is_sound() {
            let _ = fs::remove_file(self.path);
            bail!("{name} arrived damaged: its size or SHA-256 checksum is not the one that the hub gives");
        }
        self.on_disk(self.file.sync_all())
    }

    fn receive_rest(&mut self, client: &Client, name: &str) -> Result<()> {
        let mut connections = 0;
        while self.remote.size.is_none_or(|size| self.len < size) {
            let len_before = self.len;
            let Some(cause) = self.receive(client)? else { break };
            connections += 1;
            if self.len <= len_before || connections == MAX_CONNECTIONS {
                bail!(
                    "the download of {name} broke off after {} bytes: {cause}; run it again to resume",
                    self.len
                );
            }
        }
        Ok(())
    }

    fn receive(&mut self, client: &Client) -> Result<Break> {
        // With no size, there is no telling whether any bytes are left to ask for.
        let start = if self.remote.size.is_some() { self.len } else { 0 };
        let response = client.get(self.remote, start)?;
        if response.status() != 206 {
            self.clear()?;
        } else if !header(&response, "content-range")
            .is_some_and(|range| range.starts_with(&format!("bytes {start}-")))
        {
            self.clear()?;
            return Ok(Some("the server sends another range than was asked for".into()));
        }
        // One byte more than is due shows that there are too many.
        let limit = self.remote.size.map_or(u64::MAX, |size| (size - self.len).saturating_add(1));
        let mut body = response.into_body().into_reader().take(limit);
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let bytes = match body.read(&mut chunk) {
                Ok(0) if self.remote.size > Some(self.len) => {
                    return Ok(Some("the server sent too little".into()));
                }
                Ok(0) => return Ok(None),
                Ok(count) => &chunk[..count],
                Err(error) => return Ok(Some(error.to_string())),
            };
            self.on_disk((&self.file).write_all(bytes))?;
            self.count(bytes)?;
        }
    }
}

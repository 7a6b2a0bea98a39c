//! Reads and writes checkpoints: safetensors files of variables, with the random state in the metadata.
//!
//! docs/files.md gives the format.

use std::path::Path;

use serde_json::{Value, json};

use super::safetensors::{self, Reader};
use super::source::Source;
use crate::array::Array;
use crate::error::{Result, bail, invalid};
use crate::files::write_atomically;
use crate::graph::{RandomState, Stream, StreamKind};

const VERSION: &str = "1";
const VERSION_KEY: &str = "tensorsh.checkpoint";
const UNTRAINED_KEY: &str = "tensorsh.untrained";
const SEED_KEY: &str = "tensorsh.seed";
const STREAMS_KEY: &str = "tensorsh.streams";
const RANK_KEY: &str = "tensorsh.rank";

const KINDS: [(StreamKind, &str); 3] =
    [(StreamKind::Seeded, "seeded"), (StreamKind::Initial, "initial"), (StreamKind::Derived, "derived")];

pub struct Checkpoint {
    pub variables: Reader,
    /// The names of the variables that are not trainable, such as an optimizer's.
    pub untrained: Vec<String>,
    /// A safetensors file from elsewhere has none.
    pub random: Option<RandomState>,
}

impl Checkpoint {
    pub fn write(
        path: &Path,
        variables: &[(String, Array)],
        untrained: &[&str],
        random: &RandomState,
    ) -> Result<()> {
        let streams: Vec<_> = random.streams.iter().map(stream_to_json).collect();
        let metadata = [
            (VERSION_KEY, VERSION.into()),
            (UNTRAINED_KEY, json!(untrained).to_string()),
            (SEED_KEY, json!([random.seed, random.derived]).to_string()),
            (STREAMS_KEY, json!(streams).to_string()),
            (RANK_KEY, random.rank.to_string()),
        ];
        let metadata = metadata.map(|(key, text)| (key.to_string(), text)).into();
        write_atomically(path, |file| safetensors::encode(file, variables, Some(metadata)))
    }

    /// Reads the header, and none of the variables yet.
    pub fn open(path: &Path) -> Result<Checkpoint> {
        let variables = Reader::new(Source::open(path)?)?;
        match variables.metadata(VERSION_KEY) {
            None => return Ok(Checkpoint { variables, untrained: Vec::new(), random: None }),
            Some(VERSION) => {}
            Some(other) => bail!(
                "it is a checkpoint of format {other}, and this tensorsh reads format {VERSION}; upgrade it"
            ),
        }
        let text = |key| variables.metadata(key).unwrap_or_default();
        let damaged = |key| invalid!("the checkpoint's metadata `{key}` is damaged");
        let untrained = serde_json::from_str(text(UNTRAINED_KEY)).map_err(|_| damaged(UNTRAINED_KEY))?;
        let (seed, derived) = serde_json::from_str(text(SEED_KEY)).map_err(|_| damaged(SEED_KEY))?;
        let rank = variables.metadata(RANK_KEY).unwrap_or("0").parse().map_err(|_| damaged(RANK_KEY))?;
        let streams = parse_streams(text(STREAMS_KEY)).ok_or_else(|| damaged(STREAMS_KEY))?;
        Ok(Checkpoint { variables, untrained, random: Some(RandomState { seed, derived, rank, streams }) })
    }
}

fn stream_to_json(stream: &Stream) -> Value {
    let name = KINDS.iter().find(|(kind, _)| *kind == stream.kind).map(|(_, name)| name);
    json!([name, stream.seed, stream.draws])
}

fn parse_streams(text: &str) -> Option<Vec<Stream>> {
    let rows: Vec<(String, u64, u64)> = serde_json::from_str(text).ok()?;
    let mut streams = Vec::new();
    for (name, seed, draws) in rows {
        let &(kind, _) = KINDS.iter().find(|(_, known)| *known == name)?;
        streams.push(Stream { kind, seed, draws });
    }
    Some(streams)
}

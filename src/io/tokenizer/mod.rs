//! A model's tokenizer and chat template.
//!
//! The `tokenizers` crate does the work, from a `tokenizer.json`. `folder` and `gguf` write that description
//! for the models that come without one.

mod description;
mod folder;
mod gguf;
mod stream;
mod template;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value};
pub use stream::Stream;
use tokenizers::{DecodeOptions, EncodeOptions};

use super::extension;
use crate::error::{Error, Result, bail, invalid};
use crate::machine;

/// The crate keeps tables as long as the largest id, so a lying one would take gigabytes.
const MAX_ID: u64 = 1 << 22;

/// What a model's files say of its tokenizer.
struct Parts {
    /// In the form of `tokenizer.json`.
    description: Value,
    /// The text of the tokens that have a role, under names such as `eos_token`.
    roles: BTreeMap<String, String>,
    chat_template: Option<String>,
}

pub struct Tokenizer {
    codec: tokenizers::Tokenizer,
    roles: BTreeMap<String, String>,
    pub chat_template: Option<String>,
}

fn from_library(error: tokenizers::Error) -> Error {
    invalid!("{error}")
}

impl Tokenizer {
    /// From a `tokenizer.json`, a GGUF file or a model's folder.
    pub fn open(path: &Path) -> Result<Tokenizer> {
        let parts = if extension(path) == "gguf" { gguf::read(path)? } else { folder::read(path)? };
        let codec = build(parts.description);
        // The description was a tree of many small blocks, and a model's weights are about to come in.
        machine::release_free_memory();
        Ok(Tokenizer {
            codec: codec.map_err(|error| Error::file(path, format!("not a usable tokenizer: {error}")))?,
            roles: parts.roles,
            chat_template: parts.chat_template,
        })
    }

    /// `adds_special` adds the tokens that the model expects around a text, such as one that begins it.
    pub fn encode(&self, text: &str, adds_special: bool) -> Result<Vec<u32>> {
        let options = if adds_special { EncodeOptions::default() } else { EncodeOptions::no_specials() };
        let encodings = self.codec.encode(text, &options).wait().map_err(from_library)?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }

    pub fn decode(&self, ids: &[u32], keeps_special: bool) -> Result<String> {
        if let Some(id) = ids.iter().find(|&&id| self.codec.id_to_token(id).is_none()) {
            bail!("no token has the id {id}; the vocabulary has {}", self.vocab_size());
        }
        let options = DecodeOptions::default().with_skip_special_tokens(!keeps_special);
        self.codec.decode(ids, &options).map_err(from_library)
    }

    pub fn vocab_size(&self) -> usize {
        self.codec.get_vocab_size(true)
    }

    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.codec.token_to_id(token)
    }

    /// The id of the token with a role such as `eos_token`.
    pub fn role_id(&self, role: &str) -> Option<u32> {
        self.token_id(self.roles.get(role)?)
    }

    /// Renders the chat template, which sees `variables` and the tokens that have a role.
    pub fn chat(&self, mut variables: Map<String, Value>) -> Result<String> {
        let Some(source) = &self.chat_template else {
            bail!(
                "the model has no chat template, in tokenizer_config.json, chat_template.jinja or its GGUF \
                 metadata; a base model only continues text"
            );
        };
        for (role, token) in &self.roles {
            variables.entry(role).or_insert(token.as_str().into());
        }
        template::render(source, variables)
    }
}

fn build(mut description: Value) -> tokenizers::Result<tokenizers::Tokenizer> {
    // `transformers` too ignores what a file stores of these, so that no text is cut in silence.
    if let Some(fields) = description.as_object_mut() {
        fields.insert("truncation".into(), Value::Null);
        fields.insert("padding".into(), Value::Null);
    }
    if let Some(id) = largest_id(&description).filter(|&id| id > MAX_ID) {
        return Err(format!("a token has the id {id}, past the limit of {MAX_ID}").into());
    }
    tokenizers::canonicalize_value(&mut description)?;
    let text = description.to_string();
    // As a tree, a large vocabulary takes tens of megabytes.
    drop(description);
    tokenizers::from_json(&text)
}

fn largest_id(description: &Value) -> Option<u64> {
    let in_vocab = description["model"]["vocab"].as_object().into_iter().flat_map(Map::values);
    let added = description["added_tokens"].as_array().into_iter().flatten().map(|token| &token["id"]);
    in_vocab.chain(added).filter_map(Value::as_u64).max()
}

//! Reads a tokenizer from the files that `transformers` saves in a model's folder.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde_json::{Map, Value};

use super::{Parts, description};
use crate::error::{Error, Result, bail, invalid};
use crate::io::{DataFile, extension, text_file};

/// GPT-2's one special token, which has every role unless a configuration says otherwise.
const END_OF_TEXT: &str = "<|endoftext|>";

/// `path` is the folder, or the `tokenizer.json` in it.
pub fn read(path: &Path) -> Result<Parts> {
    let is_folder = path.metadata().map_err(|error| Error::file(path, error))?.is_dir();
    if !is_folder && extension(path) != "json" {
        return Err(Error::file(path, "a tokenizer is a tokenizer.json, a .gguf file or a model's folder"));
    }
    let folder = if is_folder { path } else { path.parent().unwrap_or(Path::new("")) };
    let file = if is_folder { &folder.join("tokenizer.json") } else { path };

    let mut config = optional_object(&folder.join("special_tokens_map.json"))?;
    config.extend(optional_object(&folder.join("tokenizer_config.json"))?);
    let config = Value::Object(config);
    let mut roles = roles(&config);
    let mut description = if file.exists() {
        Value::Object(read_object(file)?)
    } else {
        from_vocabulary(folder, &config, &mut roles)?
    };
    add_configured_tokens(&mut description, &config, &roles);
    Ok(Parts { description, roles, chat_template: chat_template(folder, &config)? })
}

/// Unlike `io::json`, it takes huge integers: `model_max_length` is often 1e30 in digits.
fn read_object(path: &Path) -> Result<Map<String, Value>> {
    text_file::parse(&DataFile::at(path), None, |text| {
        serde_json::from_str(text).map_err(|error| invalid!("{error}"))
    })
}

fn optional_object(path: &Path) -> Result<Map<String, Value>> {
    if path.exists() { read_object(path) } else { Ok(Map::new()) }
}

/// A token is stored as its text, or as an object with that and its flags.
fn text_of(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

fn roles(config: &Value) -> BTreeMap<String, String> {
    let named = config.as_object().into_iter().flatten().filter(|(key, _)| key.ends_with("_token"));
    named.filter_map(|(role, token)| Some((role.clone(), text_of(token)?.into()))).collect()
}

/// The crate skips a first line such as `#version: 0.2`.
fn merges_in(text: &str) -> Result<Value> {
    if text.trim().is_empty() {
        bail!("the file is empty");
    }
    let lines = text.split(['\r', '\n']).map(|line| line.trim_matches([' ', '\t']));
    Ok(lines.filter(|line| !line.is_empty()).collect())
}

fn from_vocabulary(folder: &Path, config: &Value, roles: &mut BTreeMap<String, String>) -> Result<Value> {
    if !folder.join("vocab.json").exists() {
        return Err(Error::file(folder, "it holds neither tokenizer.json, nor vocab.json and merges.txt"));
    }
    let vocab = read_object(&folder.join("vocab.json"))?;
    let merges = text_file::parse(&DataFile::at(&folder.join("merges.txt")), None, merges_in)?;
    if vocab.contains_key(END_OF_TEXT) {
        for role in ["bos_token", "eos_token"] {
            roles.entry(role.into()).or_insert(END_OF_TEXT.into());
        }
    }
    let first = roles.get("bos_token").filter(|_| config["add_bos_token"] == true);
    let first_id = first.and_then(|token| vocab.get(token)?.as_u64());

    // These two files do not say how a text is cut into words.
    let pre_tokenizer = match config["tokenizer_class"].as_str().map(|class| class.trim_end_matches("Fast")) {
        None | Some("GPT2Tokenizer") => "gpt-2",
        Some("Qwen2Tokenizer") => "qwen2",
        Some(class) => return Err(Error::file(folder, format!("a {class} needs its tokenizer.json"))),
    };
    let mut description = description::byte_level_bpe(vocab.into(), merges, pre_tokenizer)?;
    description["post_processor"] = description::surrounded_by(first_id, None);
    if config["add_prefix_space"] == true {
        description["pre_tokenizer"]["pretokenizers"][0]["add_prefix_space"] = true.into();
    }
    let added = optional_object(&folder.join("added_tokens.json"))?;
    let unconfigured = added.iter().filter(|_| config.get("added_tokens_decoder").is_none());
    description["added_tokens"] = unconfigured
        .filter_map(|(text, id)| Some(description::added_token(id.as_u64()?, text, false)))
        .collect();
    Ok(description)
}

/// The configuration may name special tokens that the tokenizer's own file does not mark.
fn add_configured_tokens(description: &mut Value, config: &Value, roles: &BTreeMap<String, String>) {
    let mut tokens = Vec::new();
    for (id, stored) in config["added_tokens_decoder"].as_object().into_iter().flatten() {
        if let (Ok(id), Some(text), Some(flags)) = (id.parse(), text_of(stored), stored.as_object()) {
            let mut token = description::added_token(id, text, false);
            for (flag, value) in flags.iter().filter(|(_, value)| value.is_boolean()) {
                token[flag] = value.clone();
            }
            tokens.push(token);
        }
    }
    let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| config[key].as_array());
    let listed = lists.into_iter().flatten().flatten().filter_map(text_of);
    for text in roles.values().map(String::as_str).chain(listed) {
        let id = description["model"]["vocab"][text].as_u64();
        tokens.extend(id.map(|id| description::added_token(id, text, true)));
    }

    let Some(added) = description.get_mut("added_tokens").and_then(Value::as_array_mut) else { return };
    let mut known: HashSet<_> = added.iter().map(|token| token["id"].as_u64()).collect();
    added.extend(tokens.into_iter().filter(|token| known.insert(token["id"].as_u64())));
    added.sort_by_key(|token| token["id"].as_u64());
}

fn chat_template(folder: &Path, config: &Value) -> Result<Option<String>> {
    let file = folder.join("chat_template.jinja");
    if file.exists() {
        return text_file::parse(&DataFile::at(&file), None, |text| Ok(Some(text.into())));
    }
    let template = match &config["chat_template"] {
        Value::Array(named) => {
            named.iter().find(|each| each["name"] == "default").map(|each| &each["template"])
        }
        only => Some(only),
    };
    Ok(template.and_then(Value::as_str).map(String::from))
}

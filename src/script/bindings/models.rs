//! What a model from elsewhere needs beside its weights: its files from the hub, and its tokenizer.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use rhai::{Dynamic, Map};
use serde_json::Value;

use super::json::{Use, to_json};
use crate::array::Kind;
use crate::error::{Result, bail, invalid};
use crate::io::hub::{self, Lookup};
use crate::io::tokenizer::{Stream, Tokenizer};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{OneOrMore, describe, integer};
use crate::script::engine::declaration::{Function, plain};

pub type StreamHandle = Rc<RefCell<Stream>>;

/// Starts an example with a tokenizer of the tokens `a`, `b` and `ab`.
macro_rules! with_words {
    ($rest:literal) => {
        concat!(r#"save("vocab.json", #{a: 0, b: 1, ab: 2}); write_text("merges.txt", "a b"); "#, $rest)
    };
}

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("hub(name, file, #{revision, optional})",
        "The local path of a file of a model on the Hugging Face hub, which is downloaded once into the standard \
         cache. `name` may be a folder. An index of shards brings them along. With `optional`, a file that the \
         model lacks gives `()`.",
        r#"write_text("config.json", "{}"); load(hub(".", "config.json")).len() => 0"#,
        hub),
    plain("tokenizer(path)",
        "The tokenizer in a `tokenizer.json`, a GGUF file or a model's folder, which may hold only `vocab.json` \
         and `merges.txt`.",
        with_words!(r#"type_of(tokenizer(".")) => "Tokenizer""#),
        |c| Ok(Dynamic::from(Rc::new(Tokenizer::open(&c.get::<PathBuf>("path")?)?)))),
    plain("Tokenizer.encode(text, #{special})",
        "The ids of a text's tokens, as an array. `special: false` leaves out those that the model puts around \
         every text, which a chat template has written already.",
        with_words!(r#"tokenizer(".").encode("aab") => [0, 2]"#),
        encode),
    plain("Tokenizer.decode(ids, #{special})",
        "The text of an id, or of an array or vector of them. `special: false` leaves out special tokens.",
        with_words!(r#"tokenizer(".").decode([2, 0]) => "aba""#),
        |c| Ok(this(c)?.decode(&ids(c)?, c.get_or("special", true)?)?.into())),
    plain("Tokenizer.chat(messages, #{add_generation_prompt, variables})",
        "The prompt that the model's chat template makes of `[#{role, content}, …]`, ready for its answer unless \
         `add_generation_prompt` is false. `variables` is a map of others for the template, such as `tools`.",
        with_words!(r#"write_text("chat_template.jinja", "{{ messages[0].content }}:"); tokenizer(".").chat([#{role: "user", content: "ab"}]) => "ab:""#),
        chat),
    plain("Tokenizer.chat_template",
        "The text of the chat template, or `()`.",
        with_words!(r#"tokenizer(".").chat_template => ()"#),
        |c| Ok(this(c)?.chat_template.clone().map_or(Dynamic::UNIT, Dynamic::from))),
    plain("Tokenizer.token_id(token)",
        "The id of a token as the vocabulary spells it, or `()`.",
        with_words!(r#"tokenizer(".").token_id("ab") => 2"#),
        |c| Ok(optional_id(this(c)?.token_id(&c.get::<String>("token")?)))),
    plain("Tokenizer.bos_id",
        "The id of the token that begins a text, or `()`.",
        with_words!(r#"tokenizer(".").bos_id => ()"#),
        |c| Ok(optional_id(this(c)?.role_id("bos_token")))),
    plain("Tokenizer.eos_id",
        "The id of the token that ends a text, or `()`.",
        with_words!(r#"tokenizer(".").eos_id => ()"#),
        |c| Ok(optional_id(this(c)?.role_id("eos_token")))),
    plain("Tokenizer.vocab_size",
        "How many tokens there are.",
        with_words!(r#"tokenizer(".").vocab_size => 3"#),
        |c| Ok(integer(this(c)?.vocab_size()))),
    plain("Tokenizer.stream(#{special})",
        "A stream, which decodes ids as a model makes them. `special: false` leaves out special tokens.",
        with_words!(r#"type_of(tokenizer(".").stream()) => "Stream""#),
        |c| Ok(Dynamic::from(Rc::new(RefCell::new(Stream::new(this(c)?, c.get_or("special", true)?)))))),
    plain("Stream.push(ids)",
        "The text that an id, or several, completes. The first bytes of a character wait for the rest. An id \
         with no token gives nothing, since models pad their logits.",
        with_words!(r#"tokenizer(".").stream().push(2) => "ab""#),
        push),
    plain("Stream.finish()",
        "Ends the text, and gives U+FFFD if that leaves a character unfinished.",
        with_words!(r#"tokenizer(".").stream().finish() => """#),
        |c| Ok(c.get::<Dynamic>("self")?.cast::<StreamHandle>().borrow_mut().finish().into())),
];

fn hub(c: &Call) -> Result<Dynamic> {
    let revision = c.get_or("revision", "main".into())?;
    let request = hub::Request { name: c.get("name")?, file: c.get("file")?, revision };
    let is_optional = c.get_or("optional", false)?;
    match hub::find(&request, &c.runtime().console)? {
        Lookup::Found(path) => Ok(path.display().to_string().into()),
        Lookup::Missing(_) if is_optional => Ok(Dynamic::UNIT),
        Lookup::Missing(error) => Err(error),
    }
}

fn this(c: &Call) -> Result<Rc<Tokenizer>> {
    Ok(c.get::<Dynamic>("self")?.cast())
}

fn optional_id(id: Option<u32>) -> Dynamic {
    id.map_or(Dynamic::UNIT, |id| Dynamic::from_int(id.into()))
}

fn encode(c: &Call) -> Result<Dynamic> {
    let ids = this(c)?.encode(&c.get::<String>("text")?, c.get_or("special", true)?)?;
    Ok(ids.into_iter().map(i64::from).collect())
}

fn ids(c: &Call) -> Result<Vec<u32>> {
    let given: Dynamic = c.get("ids")?;
    let numbers: Vec<i128> = match c.read::<OneOrMore<i64>>(&given)? {
        Some(plain) => plain.0.into_iter().map(i128::from).collect(),
        None => {
            let array = c.evaluate("ids")?;
            if array.dtype().kind() != Kind::Int || array.dims().len() > 1 {
                bail!("`ids` must be an integer or a list of them, not {}", describe(&given));
            }
            array.scalars().map(|id| id.as_int()).collect()
        }
    };
    numbers
        .into_iter()
        .map(|id| u32::try_from(id).map_err(|_| invalid!("no token has the id {id}")))
        .collect()
}

fn push(c: &Call) -> Result<Dynamic> {
    let stream: StreamHandle = c.get::<Dynamic>("self")?.cast();
    let text: Result<String> = ids(c)?.into_iter().map(|id| stream.borrow_mut().push(id)).collect();
    text.map(Dynamic::from)
}

fn chat(c: &Call) -> Result<Dynamic> {
    let messages: Vec<Map> = c.get("messages")?;
    let is_whole = |message: &Map| {
        message.contains_key("role")
            && (message.contains_key("content") || message.contains_key("tool_calls"))
    };
    if let Some(place) = messages.iter().position(|message| !is_whole(message)) {
        bail!("message {place} needs a `role` and a `content`");
    }
    let mut variables = serde_json::Map::new();
    // Templates test these against `none`, which an undefined name is not.
    variables.insert("tools".into(), Value::Null);
    variables.insert("documents".into(), Value::Null);
    for (name, value) in c.get_or("variables", Map::new())? {
        variables.insert(name.into(), to_json(c.runtime(), &value, Use::File)?);
    }
    variables.insert("messages".into(), to_json(c.runtime(), &c.get("messages")?, Use::File)?);
    variables.insert("add_generation_prompt".into(), c.get_or("add_generation_prompt", true)?.into());
    this(c)?.chat(variables).map(Dynamic::from)
}

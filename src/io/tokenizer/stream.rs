//! Turns ids into text as they arrive, in whole characters.
//!
//! The crate's own stream decodes again all that it holds back, which takes quadratic time while each token
//! ends within a character. This one holds back bytes, and never more than three.

use std::rc::Rc;

use tokenizers::DecodeOptions;
use tokenizers::pipeline::Model;

use super::{Tokenizer, from_library};
use crate::error::Result;

pub struct Stream {
    tokenizer: Rc<Tokenizer>,
    options: DecodeOptions,
    /// The last id that was not skipped. A token's text may depend on it, as a first word loses its space.
    previous: Option<u32>,
    /// The first bytes of a character.
    unfinished: Vec<u8>,
}

impl Stream {
    pub fn new(tokenizer: Rc<Tokenizer>, keeps_special: bool) -> Stream {
        let options = DecodeOptions::default().with_skip_special_tokens(!keeps_special);
        Stream { tokenizer, options, previous: None, unfinished: Vec::new() }
    }

    /// The text that this id completes. One with no token gives none, since models pad their logits.
    pub fn push(&mut self, id: u32) -> Result<String> {
        if let [token] = &self.tokenizer.codec.decode_tokens(&[id], &self.options)[..] {
            let bytes = self.bytes_of(id, token)?;
            self.unfinished.extend(bytes);
            self.previous = Some(id);
        }
        let tail = self.unfinished.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_go_on = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let whole = self.unfinished.len() - if may_go_on { tail.len() } else { 0 };
        Ok(String::from_utf8_lossy(self.unfinished.drain(..whole).as_slice()).into())
    }

    /// Ends the text. A character that was left unfinished gives U+FFFD.
    pub fn finish(&mut self) -> String {
        self.previous = None;
        String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)).into()
    }

    fn bytes_of(&self, id: u32, token: &str) -> Result<Vec<u8>> {
        let codec = &self.tokenizer.codec;
        let decode = |ids: &[u32]| codec.decode(ids, &self.options).map_err(from_library);
        let alone = decode(&[id])?;
        if matches!(codec.get_model(), Model::BPE(bpe) if bpe.is_byte_level()) {
            let is_cut = alone.contains(char::REPLACEMENT_CHARACTER);
            let spelt: Option<Vec<u8>> = token.chars().map(byte_spelt_by).collect();
            return Ok(spelt.filter(|_| is_cut).unwrap_or(alone.into()));
        }
        if let Some(byte) = fallback_byte(token).filter(|_| alone != token) {
            return Ok(vec![byte]);
        }
        let Some(previous) = self.previous else { return Ok(alone.into()) };
        let both = decode(&[previous, id])?;
        Ok(both.strip_prefix(&decode(&[previous])?).unwrap_or(&alone).into())
    }
}

/// A byte-level vocabulary spells each visible byte as itself, and the others, in order, from U+0100 on.
fn byte_spelt_by(letter: char) -> Option<u8> {
    let mut invisible = (0..=32).chain(127..=160).chain([173]);
    u8::try_from(letter).ok().or_else(|| invisible.nth(letter as usize - 256))
}

/// SentencePiece has tokens such as `<0xE2>` for the bytes of a character that it lacks.
fn fallback_byte(token: &str) -> Option<u8> {
    u8::from_str_radix(token.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}

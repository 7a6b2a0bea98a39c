//! Counts a file's large messages before it is decoded. Two bytes can stand for one that takes hundreds in memory.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::error::{Result, bail};

const MAX_MESSAGES: usize = 1 << 21;
/// A graph within a graph is three messages deeper. prost allows 100 in all.
const MAX_DEPTH: usize = 30 * 3;

#[derive(Clone, Copy)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    /// It holds no further large messages.
    Leaf,
}

impl Message {
    /// The message that the field with this tag holds.
    fn field(self, tag: u32) -> Option<Message> {
        use Message::*;
        match (self, tag) {
            (Model, 7) | (Attribute, 6 | 11) => Some(Graph),
            (Model, 25) => Some(Function),
            (Graph, 1) | (Function, 7) => Some(Node),
            (Node, 5) | (Function, 11) => Some(Attribute),
            (Graph, 5 | 11..=13 | 15) | (Function, 12) | (Attribute, 5 | 10 | 22) => Some(Leaf),
            _ => None,
        }
    }
}

/// Damage is left for the decoder to describe.
pub fn check_limits(file: &[u8]) -> Result<()> {
    let mut count = 0;
    let mut path = vec![(Message::Model, file)];
    while let Some((message, rest)) = path.last_mut() {
        match next_message(*message, rest) {
            Some(inner) => {
                path.push(inner);
                count += 1;
            }
            None => drop(path.pop()),
        }
        if count > MAX_MESSAGES {
            bail!("it has more than {MAX_MESSAGES} nodes, attributes and tensors");
        }
        if path.len() > MAX_DEPTH {
            bail!("its graphs are nested more than {} deep", MAX_DEPTH / 3 - 1);
        }
    }
    Ok(())
}

fn next_message<'a>(outer: Message, rest: &mut &'a [u8]) -> Option<(Message, &'a [u8])> {
    while !rest.is_empty() && !matches!(outer, Message::Leaf) {
        let (tag, wire_type) = decode_key(rest).ok()?;
        if let (Some(inner), WireType::LengthDelimited) = (outer.field(tag), wire_type) {
            let len = usize::try_from(decode_varint(rest).ok()?).ok()?;
            return Some((inner, rest.split_off(..len)?));
        }
        skip_field(wire_type, tag, rest, DecodeContext::default()).ok()?;
    }
    None
}

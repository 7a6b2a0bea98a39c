//! The wire format: turns ZeroMQ frames into requests and messages into frames, and signs and checks them.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use chrono::{SecondsFormat, Utc};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use uuid::Uuid;
use zeromq::ZmqMessage;

pub const PROTOCOL_VERSION: &str = "5.3";
/// It stands between the routing prefix and the signature.
const DELIMITER: &[u8] = b"<IDS|MSG>";

/// A message from a front end, whose signature has been checked.
pub struct Request {
    /// The identities that lead a reply back to the sender.
    pub route: Vec<Bytes>,
    header: Bytes,
    pub kind: String,
    /// Null if it is not JSON, so that the sender still gets a reply.
    pub content: Value,
}

/// A message for front ends.
pub struct Message {
    /// The request that caused it.
    pub parent: Option<Arc<Request>>,
    pub kind: String,
    pub content: Value,
}

impl Message {
    pub fn new(parent: &Arc<Request>, kind: &str, content: Value) -> Message {
        Message { parent: Some(parent.clone()), kind: kind.into(), content }
    }

    pub fn reply(request: &Arc<Request>, content: Value) -> Message {
        Message::new(request, &request.kind.replace("_request", "_reply"), content)
    }

    pub fn status(parent: Option<&Arc<Request>>, state: &str) -> Message {
        Message { parent: parent.cloned(), kind: "status".into(), content: json!({"execution_state": state}) }
    }
}

pub struct Session {
    id: String,
    /// `None` if the key is empty, which turns signatures off.
    key: Option<Hmac<Sha256>>,
    /// The signatures so far. One that comes again is a replay.
    seen: Mutex<HashSet<Vec<u8>>>,
}

impl Session {
    pub fn new(key: &str) -> Session {
        let keyed = || Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
        Session { id: Uuid::new_v4().to_string(), key: (!key.is_empty()).then(keyed), seen: Mutex::default() }
    }

    fn mac_of(&self, parts: &[Bytes; 4]) -> Option<Hmac<Sha256>> {
        Some(parts.iter().fold(self.key.clone()?, |mac, part| mac.chain_update(part)))
    }

    /// `None` for a message that is malformed, wrongly signed or replayed.
    pub fn decode(&self, frames: ZmqMessage) -> Option<Request> {
        let frames = frames.into_vec();
        let (route, rest) = frames.split_at(frames.iter().position(|frame| frame == DELIMITER)?);
        let ([_, signature], rest) = rest.split_first_chunk()?;
        let parts @ [header, _, _, content] = rest.first_chunk()?;
        if let Some(mac) = self.mac_of(parts) {
            let signature = from_hex(signature)?;
            // It compares in constant time.
            mac.verify_slice(&signature).ok()?;
            if !self.seen.lock().ok()?.insert(signature) {
                return None;
            }
        }
        Some(Request {
            route: route.to_vec(),
            header: header.clone(),
            kind: serde_json::from_slice::<Value>(header).ok()?["msg_type"].as_str()?.into(),
            content: serde_json::from_slice(content).unwrap_or_default(),
        })
    }

    /// `prefix` is a route, or on IOPub a topic.
    pub fn encode(&self, prefix: &[Bytes], message: &Message) -> ZmqMessage {
        let header = json!({
            "msg_id": Uuid::new_v4().to_string(),
            "session": self.id,
            "username": "kernel",
            "date": Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true),
            "msg_type": message.kind,
            "version": PROTOCOL_VERSION,
        });
        let parent_header = message.parent.as_ref().map_or("{}".into(), |parent| parent.header.clone());
        let parts =
            [header.to_string().into(), parent_header, "{}".into(), message.content.to_string().into()];
        let signature = self.mac_of(&parts).map_or(String::new(), |mac| to_hex(&mac.finalize().into_bytes()));
        let frames = [prefix, &[DELIMITER.into(), signature.into()], &parts].concat();
        frames.try_into().expect("there are frames")
    }
}

fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn from_hex(digits: &[u8]) -> Option<Vec<u8>> {
    digits.chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}

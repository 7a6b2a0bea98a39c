//! All that the kernel sends goes through one queue, so that it leaves in order. Printed text is gathered there
//! into few messages, since Jupyter's server drops output that comes in too many.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::{Instant, timeout_at};

use super::message::{Message, Request};
use crate::console::Stream;

/// A script that prints faster than its text is sent waits here.
const QUEUE_LEN: usize = 1024;
const GATHER_TIME: Duration = Duration::from_millis(50);
const MAX_GATHERED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Channel {
    Shell,
    Control,
    Stdin,
    IoPub,
}

pub enum Item {
    Message(Channel, Message),
    Text(Arc<Request>, Stream, String),
    /// Ends the process, once all before it has been sent.
    Shutdown,
}

#[derive(Clone)]
pub struct Outbox(Sender<Item>);

/// The other end of the queue.
pub struct Outgoing {
    queue: Receiver<Item>,
    /// What ended the last gathering.
    held: Option<Item>,
}

/// The queue is open until the process ends, so no send fails.
impl Outbox {
    pub fn new() -> (Outbox, Outgoing) {
        let (sender, queue) = channel(QUEUE_LEN);
        (Outbox(sender), Outgoing { queue, held: None })
    }

    /// For the sockets' thread, which must not block.
    pub async fn post_async(&self, item: Item) {
        let _ = self.0.send(item).await;
    }

    pub fn post(&self, item: Item) {
        let _ = self.0.blocking_send(item);
    }

    pub fn publish(&self, message: Message) {
        self.post(Item::Message(Channel::IoPub, message));
    }
}

impl Outgoing {
    /// The next message, or `None` at a shutdown.
    pub async fn next(&mut self) -> Option<(Channel, Message)> {
        let item = match self.held.take() {
            Some(item) => item,
            None => self.queue.recv().await?,
        };
        match item {
            Item::Message(channel, message) => Some((channel, message)),
            Item::Text(parent, stream, text) => {
                Some((Channel::IoPub, self.gather(&parent, stream, text).await))
            }
            Item::Shutdown => None,
        }
    }

    /// Adds the text that soon follows on the same stream. A status message always stands between two cells' text.
    async fn gather(&mut self, parent: &Arc<Request>, stream: Stream, mut text: String) -> Message {
        let deadline = Instant::now() + GATHER_TIME;
        while self.held.is_none() && text.len() < MAX_GATHERED_BYTES && Instant::now() < deadline {
            match timeout_at(deadline, self.queue.recv()).await {
                Ok(Some(Item::Text(_, next_stream, more))) if next_stream == stream => text += &more,
                Ok(Some(other)) => self.held = Some(other),
                Ok(None) | Err(_) => break,
            }
        }
        let name = match stream {
            Stream::Results => "stdout",
            Stream::Messages => "stderr",
        };
        Message::new(parent, "stream", json!({"name": name, "text": text}))
    }
}

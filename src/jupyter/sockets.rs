//! The thread that owns the five sockets. It answers the heartbeat and the control channel itself, hands the
//! shell's requests and the user's answers to the kernel's thread, and sends what is in the outbox.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};
use zeromq::{
    PubSocket, RouterRecvHalf, RouterSendHalf, RouterSocket, Socket, SocketRecv, SocketSend, ZmqMessage,
};

use super::connection::Connection;
use super::kernel::{kernel_info, shutdown_reply};
use super::message::{Message, Request, Session};
use super::outbox::{Channel, Item, Outbox, Outgoing};
use crate::console::Interrupt;
use crate::error::{Result, invalid};
use crate::machine::exit_now;

/// How long a front end may take to connect one more of its sockets. ZeroMQ tries every 0.1 to 0.2 s.
const CONNECT_TIME: Duration = Duration::from_secs(2);
/// For a few bytes to cross a connection, since the crate tells neither of a subscription nor of a finished write.
const TRANSFER_TIME: Duration = Duration::from_millis(50);

/// The ways to the kernel's thread.
#[derive(Clone)]
pub struct Inbox {
    pub requests: Sender<Arc<Request>>,
    /// What the user types for `read_line`.
    pub answers: Sender<Result<String>>,
    pub interrupt: Interrupt,
}

/// What the thread's tasks share.
#[derive(Clone)]
struct Context {
    session: Arc<Session>,
    inbox: Inbox,
    outbox: Outbox,
}

struct Senders {
    shell: RouterSendHalf,
    control: RouterSendHalf,
    stdin: RouterSendHalf,
    iopub: PubSocket,
}

/// Binds the sockets, and starts the thread.
pub fn open(connection: Connection, inbox: Inbox, outbox: Outbox, outgoing: Outgoing) -> Result<()> {
    let cannot_start = |error| invalid!("the kernel cannot start: {error}");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let context = Context { session: Arc::new(connection.session), inbox, outbox };
    let senders = runtime.block_on(async {
        let (shell, requests) = bind::<RouterSocket>(&connection.shell).await?.split();
        let (control, commands) = bind::<RouterSocket>(&connection.control).await?.split();
        let (stdin, answers) = bind::<RouterSocket>(&connection.stdin).await?.split();
        tokio::spawn(echo(bind(&connection.heartbeat).await?));
        tokio::spawn(context.clone().forward_requests(requests));
        tokio::spawn(context.clone().serve_control(commands));
        tokio::spawn(context.clone().forward_answers(answers));
        #[cfg(unix)]
        tokio::spawn(context.clone().end_with_parent());
        Result::<_>::Ok(Senders { shell, control, stdin, iopub: bind(&connection.iopub).await? })
    })?;
    let work = move || {
        runtime.block_on(context.send_all(senders, outgoing));
        exit_now(0)
    };
    thread::Builder::new().spawn(work).map(drop).map_err(cannot_start)
}

async fn bind<S: Socket>(endpoint: &str) -> Result<S> {
    #[cfg(unix)]
    if let Some(path) = endpoint.strip_prefix("ipc://") {
        remove_stale_socket(path);
    }
    let mut socket = S::new();
    socket
        .bind(endpoint)
        .await
        .map_err(|error| invalid!("the kernel cannot listen at {endpoint}: {error}"))?;
    Ok(socket)
}

/// A kernel that has ended leaves its files behind, and the next one gets the same connection file.
#[cfg(unix)]
fn remove_stale_socket(path: &str) {
    use std::os::unix::{fs::FileTypeExt, net::UnixStream};

    let is_socket = std::fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err() {
        let _ = std::fs::remove_file(path);
    }
}

/// Tells whether the message was queued. One for a peer that has gone, or whose queue is full, is dropped.
async fn send(socket: &mut impl SocketSend, frames: ZmqMessage) -> bool {
    matches!(timeout(TRANSFER_TIME, socket.send(frames)).await, Ok(Ok(())))
}

async fn echo(mut heartbeat: RouterSocket) {
    while let Ok(ping) = heartbeat.recv().await {
        send(&mut heartbeat, ping).await;
    }
}

impl Context {
    /// The next message that is well formed and rightly signed.
    async fn receive(&self, socket: &mut RouterRecvHalf) -> Option<Arc<Request>> {
        loop {
            if let Some(request) = self.session.decode(socket.recv().await.ok()?) {
                return Some(Arc::new(request));
            }
        }
    }

    async fn forward_requests(self, mut shell: RouterRecvHalf) {
        while let Some(request) = self.receive(&mut shell).await {
            let _ = self.inbox.requests.send(request);
        }
    }

    async fn forward_answers(self, mut stdin: RouterRecvHalf) {
        while let Some(reply) = self.receive(&mut stdin).await {
            if reply.kind == "input_reply" {
                let line = reply.content["value"].as_str().map(String::from);
                let _ = self.inbox.answers.send(line.ok_or_else(|| invalid!("the answer is not text")));
            }
        }
    }

    async fn serve_control(self, mut control: RouterRecvHalf) {
        while let Some(request) = self.receive(&mut control).await {
            let content = match request.kind.as_str() {
                "kernel_info_request" => kernel_info(),
                "shutdown_request" => shutdown_reply(&request),
                "interrupt_request" => {
                    self.inbox.interrupt.raise();
                    json!({"status": "ok"})
                }
                _ => continue,
            };
            for (channel, message) in [
                (Channel::IoPub, Message::status(Some(&request), "busy")),
                (Channel::Control, Message::reply(&request, content)),
                (Channel::IoPub, Message::status(Some(&request), "idle")),
            ] {
                self.outbox.post_async(Item::Message(channel, message)).await;
            }
            if request.kind == "shutdown_request" {
                self.outbox.post_async(Item::Shutdown).await;
            }
        }
    }

    /// A kernel whose server was killed would otherwise hold its memory and its GPU for ever.
    #[cfg(unix)]
    async fn end_with_parent(self) {
        use std::os::unix::process::parent_id;

        let parent = parent_id();
        if std::env::var("JPY_PARENT_PID") == Ok(parent.to_string()) {
            while parent_id() == parent {
                sleep(Duration::from_secs(1)).await;
            }
            self.outbox.post_async(Item::Shutdown).await;
        }
    }

    /// Returns at a shutdown.
    async fn send_all(&self, mut senders: Senders, mut outgoing: Outgoing) {
        // What is published before a front end has subscribed is lost. It subscribes as soon as it has connected.
        let mut events = senders.iopub.monitor();
        let _ = timeout(CONNECT_TIME, events.recv()).await;
        sleep(TRANSFER_TIME).await;

        while let Some((channel, message)) = outgoing.next().await {
            let frames = match (channel, &message.parent) {
                (Channel::IoPub, _) | (_, None) => {
                    self.session.encode(&[message.kind.clone().into()], &message)
                }
                (_, Some(request)) => self.session.encode(&request.route, &message),
            };
            match channel {
                Channel::Shell => drop(send(&mut senders.shell, frames).await),
                Channel::Control => drop(send(&mut senders.control, frames).await),
                // It queues for each subscriber apart, so none waits for a slow one.
                Channel::IoPub => drop(senders.iopub.send(frames).await),
                Channel::Stdin => drop(tokio::spawn(self.clone().ask(senders.stdin.clone(), frames))),
            }
        }
        // A cell that stops cleans up after itself, as a download or a save does.
        self.inbox.interrupt.raise();
        sleep(2 * TRANSFER_TIME).await;
    }

    /// A question that was dropped would leave the cell waiting for ever.
    async fn ask(self, mut stdin: RouterSendHalf, question: ZmqMessage) {
        let deliver = async {
            while !send(&mut stdin, question.clone()).await {
                sleep(TRANSFER_TIME).await;
            }
        };
        if timeout(CONNECT_TIME, deliver).await.is_err() {
            let _ = self.inbox.answers.send(Err(invalid!("the front end is not listening for questions")));
        }
    }
}

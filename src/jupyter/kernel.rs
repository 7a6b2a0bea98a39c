//! Answers the requests of the shell channel, one at a time, through the shell that the prompt also uses.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::history::History;
use super::message::{Message, PROTOCOL_VERSION, Request};
use super::notebook::{Notebook, RunningCell};
use super::outbox::{Channel, Item, Outbox};
use crate::error::{Result, invalid};
use crate::runtime::Runtime;
use crate::script::Failure;
use crate::shell::{Completeness, Shell};

/// A cell can fail before the cells that were sent with it have arrived. A pause this long ends them.
const QUEUE_GAP: Duration = Duration::from_millis(100);

pub struct Kernel {
    runtime: Rc<Runtime>,
    shell: Shell,
    notebook: Notebook,
    outbox: Outbox,
    requests: Receiver<Arc<Request>>,
    /// The requests that were waiting when a cell failed. Their cells are not run.
    behind_failure: Vec<Arc<Request>>,
    history: History,
}

pub fn kernel_info() -> Value {
    let version = env!("CARGO_PKG_VERSION");
    json!({
        "status": "ok",
        "protocol_version": PROTOCOL_VERSION,
        "implementation": "tensorsh",
        "implementation_version": version,
        // Front ends cannot colour Rhai. These come nearest: CodeMirror's Rust loses its way at each `#{`.
        "language_info": {
            "name": "rhai",
            "version": version,
            "mimetype": "text/x-rhai",
            "file_extension": ".rhai",
            "pygments_lexer": "rust",
            "codemirror_mode": "javascript",
        },
        "banner": format!("tensorsh {version}. Type :help for help."),
        "help_links": [],
        "debugger": false,
    })
}

pub fn shutdown_reply(request: &Request) -> Value {
    json!({"status": "ok", "restart": request.content["restart"] == true})
}

impl Kernel {
    pub fn new(
        runtime: Rc<Runtime>,
        notebook: Notebook,
        outbox: Outbox,
        requests: Receiver<Arc<Request>>,
    ) -> Kernel {
        let shell = Shell::for_notebook(runtime.clone());
        Kernel {
            runtime,
            shell,
            notebook,
            outbox,
            requests,
            behind_failure: Vec::new(),
            history: History::default(),
        }
    }

    pub fn serve(mut self) -> ! {
        self.outbox.publish(Message::status(None, "starting"));
        loop {
            let request = self.requests.recv().expect("the sockets stay open until the process ends");
            self.handle(&request, false);
            for request in std::mem::take(&mut self.behind_failure) {
                self.handle(&request, true);
            }
        }
    }

    fn handle(&mut self, request: &Arc<Request>, skips_cells: bool) {
        // An interrupt that came while the kernel was idle is not meant for this request.
        self.runtime.console.interrupt.take();
        self.outbox.publish(Message::status(Some(request), "busy"));
        let content = &request.content;
        let reply = match request.kind.as_str() {
            "execute_request" if skips_cells => {
                Some(Ok(json!({"status": "aborted", "execution_count": self.history.count()})))
            }
            "execute_request" => Some(self.execute(request)),
            "complete_request" => Some(self.complete(content)),
            "inspect_request" => Some(self.inspect(content)),
            "is_complete_request" => Some(self.is_complete(content)),
            "history_request" => Some(Ok(json!({"status": "ok", "history": self.history.select(content)}))),
            "comm_info_request" => Some(Ok(json!({"status": "ok", "comms": {}}))),
            "kernel_info_request" => Some(Ok(kernel_info())),
            "shutdown_request" => Some(Ok(shutdown_reply(request))),
            "comm_open" => {
                let close = json!({"comm_id": content["comm_id"], "data": {}});
                self.outbox.publish(Message::new(request, "comm_close", close));
                None
            }
            _ => None,
        };
        if let Some(reply) = reply {
            let reply = reply.unwrap_or_else(|error| error_reply(&error.into()));
            self.outbox.post(Item::Message(Channel::Shell, Message::reply(request, reply)));
        }
        self.outbox.publish(Message::status(Some(request), "idle"));
        if request.kind == "shutdown_request" {
            self.outbox.post(Item::Shutdown);
        }
    }

    fn execute(&mut self, request: &Arc<Request>) -> Result<Value> {
        let code = code_of(&request.content)?;
        let flag = |name: &str, default: bool| request.content[name].as_bool().unwrap_or(default);
        let is_silent = flag("silent", false);
        let name = if !is_silent && flag("store_history", true) {
            self.history.add(code);
            format!("In[{}]", self.history.count())
        } else {
            "<cell>".into()
        };
        let count = self.history.count();
        let allows_stdin = flag("allow_stdin", true);
        self.notebook.start_cell(RunningCell { request: request.clone(), count, is_silent, allows_stdin });
        self.notebook.publish("execute_input", json!({"code": code, "execution_count": count}));

        let mut reply = match self.shell.run_cell(&name, code) {
            Ok(()) => self.ok_reply(request, json!([])),
            // A console leaves. A notebook ignores this, and so keeps its variables.
            Err(Failure::Exit(0)) => {
                self.ok_reply(request, json!([{"source": "ask_exit", "keepkernel": false}]))
            }
            Err(failure) => {
                if !is_silent && flag("stop_on_error", true) {
                    self.behind_failure
                        .extend(std::iter::from_fn(|| self.requests.recv_timeout(QUEUE_GAP).ok()));
                }
                self.notebook.publish("error", error_content(&failure));
                error_reply(&failure)
            }
        };
        reply["execution_count"] = count.into();
        Ok(reply)
    }

    fn ok_reply(&mut self, request: &Request, payload: Value) -> Value {
        let mut values = Map::new();
        for (name, expression) in request.content["user_expressions"].as_object().into_iter().flatten() {
            let value = match self.shell.text_of(expression.as_str().unwrap_or_default()) {
                Ok(text) => json!({"status": "ok", "data": {"text/plain": text}, "metadata": {}}),
                Err(failure) => error_reply(&failure),
            };
            values.insert(name.clone(), value);
        }
        json!({"status": "ok", "payload": payload, "user_expressions": values})
    }

    fn complete(&self, content: &Value) -> Result<Value> {
        let (before, _) = split_at_cursor(content)?;
        let (start, matches) = self.shell.complete(before);
        Ok(json!({
            "status": "ok",
            "matches": matches,
            "cursor_start": before[..start].chars().count(),
            "cursor_end": before.chars().count(),
            "metadata": {},
        }))
    }

    fn inspect(&self, content: &Value) -> Result<Value> {
        let (before, after) = split_at_cursor(content)?;
        let help = self.shell.explain(before, after);
        let data = help.as_ref().map_or(json!({}), |text| json!({"text/plain": text}));
        Ok(json!({"status": "ok", "found": help.is_some(), "data": data, "metadata": {}}))
    }

    fn is_complete(&self, content: &Value) -> Result<Value> {
        Ok(match self.shell.completeness(code_of(content)?) {
            Completeness::Complete => json!({"status": "complete"}),
            Completeness::Unfinished => json!({"status": "incomplete", "indent": ""}),
            Completeness::Invalid => json!({"status": "invalid"}),
        })
    }
}

fn code_of(content: &Value) -> Result<&str> {
    content["code"]
        .as_str()
        .ok_or_else(|| invalid!("the request's `code` is missing, or is not Unicode text"))
}

/// The protocol counts the cursor's position in code points.
fn split_at_cursor(content: &Value) -> Result<(&str, &str)> {
    let code = code_of(content)?;
    let at_cursor =
        content["cursor_pos"].as_u64().and_then(|cursor| code.char_indices().nth(cursor as usize));
    Ok(code.split_at(at_cursor.map_or(code.len(), |(offset, _)| offset)))
}

fn error_content(failure: &Failure) -> Value {
    let name = match failure {
        Failure::Error(_) => "Error",
        Failure::Interrupted => "Interrupted",
        Failure::Exit(_) => "Exit",
    };
    let report = failure.to_string();
    let lines: Vec<&str> = report.split('\n').collect();
    let message = lines[0].strip_prefix("error: ").unwrap_or(lines[0]);
    json!({"ename": name, "evalue": message, "traceback": lines})
}

fn error_reply(failure: &Failure) -> Value {
    let mut reply = error_content(failure);
    reply["status"] = "error".into();
    reply
}

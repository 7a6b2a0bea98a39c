//! Reads the connection file, in which a front end says where the kernel listens and how messages are signed.

use std::path::Path;

use serde_json::Value;

use super::message::Session;
use crate::error::{Error, Result, bail, invalid};
use crate::files;

const SIGNATURE_SCHEME: &str = "hmac-sha256";

/// The ZeroMQ endpoint of each socket, and the session that holds the key.
pub struct Connection {
    pub shell: String,
    pub control: String,
    pub stdin: String,
    pub iopub: String,
    pub heartbeat: String,
    pub session: Session,
}

impl Connection {
    pub fn read(path: &Path) -> Result<Connection> {
        Connection::parse(&files::read_text(path)?).map_err(|error| Error::file(path, error))
    }

    fn parse(json: &str) -> Result<Connection> {
        let file: Value = serde_json::from_str(json)
            .map_err(|error| invalid!("a connection file must be JSON: {error}"))?;
        let text = |name: &str| file[name].as_str().ok_or_else(|| invalid!("`{name}` must be a string"));
        let key = text("key")?;
        let scheme =
            file.get("signature_scheme").map_or(Ok(SIGNATURE_SCHEME), |_| text("signature_scheme"))?;
        if scheme != SIGNATURE_SCHEME && !key.is_empty() {
            bail!("the signature scheme `{scheme}` is not supported, only {SIGNATURE_SCHEME}");
        }
        if !file["curve_secretkey"].is_null() {
            bail!("CurveZMQ encryption is not supported; the ipc transport keeps messages off the network");
        }
        let prefix = match (text("transport")?, text("ip")?) {
            (_, "") => bail!("`ip` is empty"),
            ("tcp", "*") => "tcp://0.0.0.0:".into(),
            ("tcp", ip) => format!("tcp://{ip}:"),
            ("ipc", path) => format!("ipc://{path}-"),
            (transport, _) => bail!("the transport `{transport}` is not supported, only tcp and ipc"),
        };
        let endpoint = |name: &str| match file[name].as_u64() {
            Some(port @ 1..=65535) => Ok(format!("{prefix}{port}")),
            _ => Err(invalid!("`{name}` must be a number from 1 to 65535")),
        };
        Ok(Connection {
            shell: endpoint("shell_port")?,
            control: endpoint("control_port")?,
            stdin: endpoint("stdin_port")?,
            iopub: endpoint("iopub_port")?,
            heartbeat: endpoint("hb_port")?,
            session: Session::new(key),
        })
    }
}

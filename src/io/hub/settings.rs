//! The environment variables of `huggingface_hub` that are honoured here, with its defaults.

use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Result, invalid};
use crate::files::{self, expand_home};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Settings {
    pub cache: PathBuf,
    /// With no `/` at its end.
    pub endpoint: String,
    pub is_offline: bool,
    /// How long the hub may take to describe a file.
    pub answer_timeout: Duration,
    /// How long a download may stall.
    pub read_timeout: Duration,
    token_file: PathBuf,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn path_in(name: &str) -> Option<PathBuf> {
    variable(name).map(|path| expand_home(&path))
}

fn timeout_in(name: &str) -> Result<Duration> {
    let Some(text) = variable(name) else { return Ok(DEFAULT_TIMEOUT) };
    let seconds: u32 =
        text.trim().parse().map_err(|_| invalid!("{name} must be whole seconds, not {text:?}"))?;
    Ok(Duration::from_secs(seconds.into()))
}

impl Settings {
    pub fn from_environment() -> Result<Settings> {
        // It is `~/.cache` on every system, unlike our own cache.
        let caches = path_in("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
        let home = path_in("HF_HOME").or(caches.map(|caches| caches.join("huggingface")));
        let home = home.ok_or_else(|| invalid!("there is no home folder for the cache; set HF_HOME"))?;
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let offline = variable("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        Ok(Settings {
            cache: path_in("HF_HUB_CACHE").unwrap_or(home.join("hub")),
            endpoint: endpoint.trim_end_matches('/').into(),
            is_offline: matches!(offline.as_str(), "1" | "on" | "yes" | "true"),
            answer_timeout: timeout_in("HF_HUB_ETAG_TIMEOUT")?,
            read_timeout: timeout_in("HF_HUB_DOWNLOAD_TIMEOUT")?,
            token_file: path_in("HF_TOKEN_PATH").unwrap_or(home.join("token")),
        })
    }

    /// From `HF_TOKEN`, or else the one that `hf auth login` stored.
    pub fn token(&self) -> Result<Option<String>> {
        let text = match variable("HF_TOKEN") {
            Some(token) => token,
            None if self.token_file.exists() => files::read_text(&self.token_file)?,
            None => return Ok(None),
        };
        let token = text.trim();
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let file = self.token_file.display();
            return Err(invalid!("the token in HF_TOKEN or {file} must be one word of ASCII"));
        }
        Ok(Some(token.to_owned()).filter(|token| !token.is_empty()))
    }
}

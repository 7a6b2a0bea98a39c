//! Speaks the hub's HTTP. It follows redirects itself, since they carry a file's description, and so that the
//! token goes to the hub's own origin alone.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{self, Method, Uri};
use ureq::{Agent, Body};

use super::Request;
use super::cache::is_id;
use super::settings::Settings;
use crate::error::{Error, Result, bail, invalid};

const MAX_REDIRECTS: usize = 10;
const ESCAPED_IN_PART: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_PART.remove(b'/');

pub type Response = http::Response<Body>;

pub struct Client<'a> {
    agent: Agent,
    settings: &'a Settings,
    token: Option<String>,
    request: &'a Request,
}

/// A file as the hub has it now.
pub struct Remote {
    pub url: String,
    pub commit: String,
    /// For a large file, it is the SHA-256 of the bytes.
    pub etag: String,
    pub size: Option<u64>,
}

pub enum Answer {
    Present(Remote),
    /// With the commit that lacks the file, if the server names it.
    Absent(Option<String>),
    Unreachable(Error),
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, the host and the port.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

/// Where a redirect from `url` leads.
fn resolve(url: &str, location: &str) -> Option<String> {
    if location.starts_with("//") {
        Some(format!("{}:{location}", url.split_once(':')?.0))
    } else if location.starts_with('/') {
        Some(origin(url)? + location)
    } else if origin(location).is_some() {
        Some(location.into())
    } else {
        Some(format!("{}/{location}", url.split('?').next()?.rsplit_once('/')?.0))
    }
}

fn agent(settings: &Settings) -> Agent {
    let connect_timeout = Some(settings.answer_timeout.min(settings.read_timeout));
    let config = Agent::config_builder()
        .user_agent(concat!("tensorsh/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(connect_timeout)
        .timeout_connect(connect_timeout)
        .timeout_per_read(Some(settings.read_timeout));
    #[cfg(feature = "https")]
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc takes minutes to build")]
    let config = config.tls_config(
        ureq::tls::TlsConfig::builder()
            .root_certs(ureq::tls::RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
            .build(),
    );
    config.build().new_agent()
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings, request: &'a Request) -> Result<Client<'a>> {
        if origin(&settings.endpoint).is_none() {
            bail!(
                "HF_ENDPOINT must be an address such as https://huggingface.co, not {:?}",
                settings.endpoint
            );
        }
        Ok(Client { agent: agent(settings), settings, token: settings.token()?, request })
    }

    /// Asks for the file's description at a revision.
    pub fn describe(&self, revision: &str) -> Result<Answer> {
        let Request { name, file, .. } = self.request;
        let revision = utf8_percent_encode(revision, ESCAPED_IN_PART);
        let file = utf8_percent_encode(file, ESCAPED_IN_PATH);
        let url = format!("{}/{name}/resolve/{revision}/{file}", self.settings.endpoint);
        let responses = match self.follow(Method::HEAD, &url, 0) {
            Ok(responses) => responses,
            Err(error) => return Ok(Answer::Unreachable(error)),
        };
        let first = |name| responses.iter().find_map(|response| header(response, name));
        let last = responses.last().expect("there is at least one");
        let commit = first("x-repo-commit").filter(|commit| is_id(commit)).map(String::from);
        if last.status() == 404 && header(last, "x-error-code").is_none_or(|code| code == "EntryNotFound") {
            return Ok(Answer::Absent(commit));
        }
        if !last.status().is_success() && !last.status().is_redirection() {
            return Err(self.refusal(last));
        }
        let etag = first("x-linked-etag").or(header(last, "etag"));
        let etag =
            etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"')).filter(|etag| is_id(etag));
        let (Some(commit), Some(etag)) = (commit, etag) else {
            bail!(
                "{} does not answer as a hub does: it gives no usable commit or ETag",
                self.settings.endpoint
            );
        };
        let size =
            first("x-linked-size").or(header(last, "content-length")).and_then(|size| size.parse().ok());
        Ok(Answer::Present(Remote { url, commit, etag: etag.into(), size }))
    }

    /// Asks for the bytes from `start` on. A server may answer with all of them.
    pub fn get(&self, remote: &Remote, start: u64) -> Result<Response> {
        let response = self.follow(Method::GET, &remote.url, start)?.pop().expect("there is at least one");
        if response.status().is_success() { Ok(response) } else { Err(self.refusal(&response)) }
    }

    /// The responses along a chain of redirects.
    fn follow(&self, method: Method, url: &str, start: u64) -> Result<Vec<Response>> {
        let mut url = url.to_owned();
        let mut responses = Vec::new();
        while responses.len() <= MAX_REDIRECTS {
            let response = self.send(&method, &url, start).map_err(|error| {
                let Request { name, file, .. } = self.request;
                let host = origin(&url).unwrap_or_default();
                let cause = match error {
                    ureq::Error::TlsRequired => "this tensorsh was built without the feature `https`".into(),
                    ureq::Error::Io(error) => format!("{error}; check the network"),
                    other => format!("{other}; check the network"),
                };
                invalid!("{file} of {name} is not in the cache, and {host} cannot be reached: {cause}")
            })?;
            // The hub describes a large file as it redirects to the storage, which may refuse a HEAD.
            let is_described =
                ["x-linked-etag", "x-linked-size"].iter().all(|name| header(&response, name).is_some());
            let goes_on = response.status().is_redirection() && !(method == Method::HEAD && is_described);
            let next = header(&response, "location").and_then(|location| resolve(&url, location));
            responses.push(response);
            match next {
                _ if !goes_on => return Ok(responses),
                Some(next) if next.starts_with("https:") || !url.starts_with("https:") => url = next,
                _ => bail!("the hub redirects {} to no address, or to one without HTTPS", self.request.file),
            }
        }
        bail!("the hub redirects {} more than {MAX_REDIRECTS} times", self.request.file)
    }

    fn send(&self, method: &Method, url: &str, start: u64) -> Result<Response, ureq::Error> {
        let mut request =
            http::Request::builder().method(method).uri(url).header("accept-encoding", "identity");
        if let Some(token) = self.token.as_ref().filter(|_| origin(url) == origin(&self.settings.endpoint)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let timeout = (method == Method::HEAD).then_some(self.settings.answer_timeout);
        self.agent.run(self.agent.configure_request(request.body(())?).timeout_global(timeout).build())
    }

    fn refusal(&self, response: &Response) -> Error {
        let Request { name, file, revision } = self.request;
        let endpoint = &self.settings.endpoint;
        let advice = match self.token {
            Some(_) => "check that the token is valid and gives access to it",
            None => "set HF_TOKEN to a token that gives access to it",
        };
        match (header(response, "x-error-code"), response.status().as_u16()) {
            (Some("GatedRepo"), _) => {
                invalid!("the model {name} is gated: accept its terms at {endpoint}/{name}, and {advice}")
            }
            (Some("RevisionNotFound"), _) => invalid!("the model {name} has no revision {revision}"),
            (Some("RepoNotFound"), _) | (_, 401 | 403) => invalid!(
                "{name} is not a folder, and was not found at {endpoint} ({}); if it is a private or gated \
                 model, {advice}",
                response.status()
            ),
            _ => invalid!("{endpoint} answers {} for {file} of {name}", response.status()),
        }
    }
}

//! Files from the Hugging Face Hub, kept in the cache that its Python client uses too.
//!
//! The `hf-hub` crate either ignores the system's certificates (0.5) or needs an async runtime (1.0), and neither
//! version checks a download against its hash.

use std::env;
use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use sha2::Digest;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Body, RequestBuilder, typestate::WithoutBody};

use super::{Download, Progress};
use crate::error::{Error, Result, ensure, error};

const ATTEMPTS: u32 = 3;

pub struct Repository {
    id: String,
    revision: String,
    /// What `revision` stood for when it was first fetched. All files come from this commit.
    commit: OnceLock<String>,
    cache: PathBuf,
    endpoint: String,
    token: Option<String>,
    offline: bool,
    agent: ureq::Agent,
    progress: Option<Progress>,
}

/// Whether trying again may help.
enum Failure {
    Passing(Error),
    Final(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_name(part: &str) -> bool {
    !part.is_empty() && !part.starts_with('.') && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_hash(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    Some(response.headers().get(name)?.to_str().ok()?.trim_start_matches("W/").trim_matches('"'))
}

impl Repository {
    /// `None` if `name` cannot be an id.
    pub fn new(name: &str, progress: Option<Progress>) -> Option<Self> {
        let (id, revision) = name.split_once('@').unwrap_or((name, "main"));
        if id.split('/').count() > 2 || !id.split('/').all(is_name) || !is_name(revision) {
            return None;
        }
        let caches =
            || setting("XDG_CACHE_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cache")));
        let home =
            setting("HF_HOME").map(PathBuf::from).unwrap_or_else(|| caches().unwrap_or_default().join("huggingface"));
        let cache = setting("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from);
        let token = setting("HF_TOKEN").or_else(|| fs::read_to_string(home.join("token")).ok());
        let patience = setting("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok()).unwrap_or(60);
        let agent = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
            .user_agent(concat!("headwise/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(Duration::from_secs(20)))
            .timeout_recv_response(Some(Duration::from_secs(patience.into())));
        Some(Self {
            id: id.to_owned(),
            revision: revision.to_owned(),
            commit: OnceLock::new(),
            cache: cache.join(format!("models--{}", id.replace('/', "--"))),
            endpoint: setting("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: token.map(|token| token.trim().to_owned()),
            offline: setting("HF_HUB_OFFLINE")
                .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase())),
            agent: agent.build().into(),
            progress,
        })
    }

    /// The file's place in the cache, or `None` if the repository has no such file.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let commit = self.commit()?;
        let path = self.cache.join("snapshots").join(commit).join(file);
        let absent = self.cache.join(".no_exist").join(commit).join(file);
        if path.exists() {
            return Ok(Some(path));
        }
        if self.offline || absent.exists() {
            return Ok(None);
        }
        let Some(head) = self.retry(|| self.head(commit, file))? else {
            // Only saves a request next time, so a cache that is read-only is no obstacle.
            let _ = replace(&absent, |_| Ok(()));
            return Ok(None);
        };
        self.retry(|| self.download(commit, file, &head, &path))?;
        Ok(Some(path))
    }

    fn commit(&self) -> Result<&str> {
        if let Some(commit) = self.commit.get() {
            return Ok(commit);
        }
        let id = &self.id;
        let reference = self.cache.join("refs").join(&self.revision);
        let cached = fs::read_to_string(&reference).unwrap_or_else(|_| self.revision.clone());
        if is_hash(cached.trim(), 40) {
            return Ok(self.commit.get_or_init(|| cached.trim().to_owned()));
        }
        ensure!(!self.offline, Unavailable, "{id} is neither a folder nor in the cache, and HF_HUB_OFFLINE is set");
        let head = self.retry(|| self.head(&self.revision, "config.json"))?;
        let head = head.ok_or_else(|| error!(Unavailable, "{id} is neither a folder nor a model on the Hub (404)"))?;
        let commit = header(&head, "x-repo-commit").filter(|commit| is_hash(commit, 40));
        let commit = commit.ok_or_else(|| error!(Unavailable, "the Hub named no commit for {id}"))?;
        self.retry(|| {
            replace(&reference, |out| Ok(out.write_all(commit.as_bytes()).map_err(Error::io(&reference))?))
        })?;
        Ok(self.commit.get_or_init(|| commit.to_owned()))
    }

    fn retry<T>(&self, request: impl Fn() -> std::result::Result<T, Failure>) -> Result<T> {
        let mut attempt = 1;
        loop {
            match request() {
                Ok(value) => return Ok(value),
                Err(Failure::Passing(_)) if attempt < ATTEMPTS => {
                    std::thread::sleep(Duration::from_secs(attempt.into()))
                }
                Err(Failure::Passing(error) | Failure::Final(error)) => return Err(error),
            }
            attempt += 1;
        }
    }

    fn url(&self, revision: &str, file: &str) -> String {
        format!("{}/{}/resolve/{revision}/{file}", self.endpoint.trim_end_matches('/'), self.id)
    }

    fn failed(&self, file: &str, cause: impl std::fmt::Display) -> Failure {
        Failure::Passing(error!(Unavailable, "could not download {file} of {}: {cause}", self.id))
    }

    fn send(&self, file: &str, request: RequestBuilder<WithoutBody>) -> std::result::Result<Response<Body>, Failure> {
        let request = match &self.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        };
        let response = request.call().map_err(|error| self.failed(file, error))?;
        let (id, status) = (&self.id, response.status());
        match status.as_u16() {
            401 | 403 => Err(Failure::Final(error!(
                Unavailable,
                "{id} is not a folder, and the Hub answered {status}: check the name, or set HF_TOKEN if it is private or gated"
            ))),
            200..=399 | 404 => Ok(response),
            _ => Err(self.failed(file, format_args!("the Hub answered {status}"))),
        }
    }

    /// The Hub's own answer, which has the commit and the hash, rather than that of the store it redirects to.
    fn head(&self, revision: &str, file: &str) -> std::result::Result<Option<Response<Body>>, Failure> {
        let mut url = self.url(revision, file);
        for _ in 0..5 {
            let response = self.send(file, self.agent.head(&url).config().max_redirects(0).build())?;
            let described = header(&response, "x-repo-commit").is_some();
            // A renamed repository redirects within the Hub.
            match header(&response, "location").filter(|path| path.starts_with('/') && !described) {
                Some(path) => url = format!("{}{path}", self.endpoint.trim_end_matches('/')),
                None => return Ok((response.status() != 404).then_some(response)),
            }
        }
        Err(self.failed(file, "too many redirects"))
    }

    fn download(
        &self,
        commit: &str,
        file: &str,
        head: &Response<Body>,
        path: &Path,
    ) -> std::result::Result<(), Failure> {
        let response = self.send(file, self.agent.get(self.url(commit, file)))?;
        if response.status() != 200 {
            return Err(self.failed(file, response.status()));
        }
        let total = response.body().content_length();
        let expected = header(head, "x-linked-etag").or(header(head, "etag")).unwrap_or_default();
        // Large files go by their SHA-256, small ones by their git object id.
        let mut large = is_hash(expected, 64).then(sha2::Sha256::new);
        let mut small =
            total.filter(|_| is_hash(expected, 40)).map(|size| sha1::Sha1::new_with_prefix(format!("blob {size}\0")));
        let mut body = response.into_body().into_reader();
        replace(path, |out| {
            let mut chunk = vec![0; 1 << 18];
            let mut received = 0;
            while let size @ 1.. = body.read(&mut chunk).map_err(|error| self.failed(file, error))? {
                out.write_all(&chunk[..size]).map_err(Error::io(path))?;
                large.iter_mut().for_each(|hash| hash.update(&chunk[..size]));
                small.iter_mut().for_each(|hash| hash.update(&chunk[..size]));
                received += size as u64;
                crate::interrupt::check()?;
                self.progress.iter().for_each(|progress| progress(Download { file, received, total }));
            }
            let digest = large.map(|hash| hash.finalize().to_vec()).or(small.map(|hash| hash.finalize().to_vec()));
            match digest.map(|digest| digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>()) {
                Some(digest) if digest != expected => Err(self.failed(file, "it arrived damaged: its hash is wrong")),
                _ => Ok(()),
            }
        })
    }
}

/// Writes beside `path` and renames, so that other processes see the whole file or none.
fn replace(
    path: &Path,
    write: impl FnOnce(&mut fs::File) -> std::result::Result<(), Failure>,
) -> std::result::Result<(), Failure> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map_err(Error::io(folder))?;
    let mut partial =
        tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path)).map_err(Error::io(folder))?;
    write(partial.as_file_mut())?;
    partial.as_file().sync_all().map_err(Error::io(path))?;
    partial.persist(path).map_err(|error| Error::io(path)(error.error))?;
    Ok(())
}

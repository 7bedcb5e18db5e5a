//! Files from the Hugging Face Hub, kept in the cache that its Python client uses too.
//!
//! The `hf-hub` crate either ignores the system's certificates (0.5) or needs an async runtime (1.0), and neither
//! version checks a download against its hash.

use std::env;
use std::fs;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use sha2::Digest;
use ureq::Body;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};

use super::{Download, Progress};
use crate::error::{Error, Result, ensure, error};

const ATTEMPTS: u64 = 3;
const CHUNK_BYTES: usize = 1 << 18;
const REDIRECTS: usize = 8;
/// The longest `Retry-After` that is waited for, in seconds.
const MAX_PAUSE: u64 = 30;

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
    /// With the seconds that the server asked to be left alone.
    Passing(Error, Option<u64>),
    Final(Error),
}

type Attempt<T> = std::result::Result<T, Failure>;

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
        let patience = setting("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
        let patience = Some(Duration::from_secs(patience.unwrap_or(60).max(1).into()));
        let agent = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("headwise/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(Duration::from_secs(20)))
            .timeout_recv_response(patience)
            .timeout_per_read(patience);
        Some(Self {
            id: id.to_owned(),
            revision: revision.to_owned(),
            commit: OnceLock::new(),
            cache: cache.join(format!("models--{}", id.replace('/', "--"))),
            endpoint: setting("HF_ENDPOINT")
                .as_deref()
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .into(),
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
            offline: setting("HF_HUB_OFFLINE")
                .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase())),
            agent: agent.build().into(),
            progress,
        })
    }

    /// The file's place in the cache, or `None` if the repository has no such file.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let commit = self.commit()?;
        let snapshot = self.cache.join("snapshots").join(commit);
        let (path, absent) = (snapshot.join(file), self.cache.join(".no_exist").join(commit).join(file));
        if path.is_file() {
            return Ok(Some(path));
        }
        if absent.exists() || self.listing(commit).is_some_and(|files| !files.contains_key(file)) {
            return Ok(None);
        }
        // To take it for absent could change the results, as with modules.json.
        ensure!(
            !self.offline,
            Unavailable,
            "HF_HUB_OFFLINE is set, and the cache cannot tell whether {} has {file}; run once without it, or if {} is \
             complete, give that folder as the model",
            self.id,
            snapshot.display()
        );
        let Some(head) = self.retry(|| self.head(commit, file))? else {
            // Only saves a request next time, so a cache that is read-only is no obstacle.
            let _ = replace(&absent, |_| Ok(()));
            return Ok(None);
        };
        self.retry(|| self.download(commit, file, &head, &path))?;
        Ok(Some(path))
    }

    /// The commit's files, if the Python client has left a list of them.
    fn listing(&self, commit: &str) -> Option<serde_json::Map<String, serde_json::Value>> {
        let tree = fs::read(self.cache.join("trees").join(format!("{commit}.json"))).ok()?;
        serde_json::from_value(serde_json::from_slice::<serde_json::Value>(&tree).ok()?.get_mut("files")?.take()).ok()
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
        replace(&reference, |out| out.write_all(commit.as_bytes()))?;
        Ok(self.commit.get_or_init(|| commit.to_owned()))
    }

    fn retry<T>(&self, request: impl Fn() -> Attempt<T>) -> Result<T> {
        let mut attempt = 1;
        loop {
            match request() {
                Ok(value) => return Ok(value),
                Err(Failure::Passing(_, pause))
                    if attempt < ATTEMPTS && pause.is_none_or(|pause| pause <= MAX_PAUSE) =>
                {
                    std::thread::sleep(Duration::from_secs(pause.unwrap_or(attempt - 1)))
                }
                Err(Failure::Passing(error, _) | Failure::Final(error)) => return Err(error),
            }
            attempt += 1;
        }
    }

    fn unavailable(&self, file: &str, cause: impl std::fmt::Display) -> Error {
        error!(Unavailable, "could not download {file} of {}: {cause}", self.id)
    }

    fn failed(&self, file: &str, cause: impl std::fmt::Display) -> Failure {
        Failure::Passing(self.unavailable(file, cause), None)
    }

    /// Follows redirects itself, because ureq would hand the token to another port of the same host.
    fn request(&self, method: &Method, revision: &str, file: &str) -> Attempt<Response<Body>> {
        let mut url = format!("{}/{}/resolve/{revision}/{file}", self.endpoint, self.id);
        for _ in 0..REDIRECTS {
            let mut request = Request::builder().method(method).uri(&url);
            if let Some(token) = self.token.as_ref().filter(|_| origin(&url) == origin(&self.endpoint)) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let request = request.body(()).map_err(|error| self.unavailable(file, error))?;
            let response = self.agent.run(request).map_err(|error| self.failed(file, error))?;
            // The Hub's own answer has the commit and the hash; that of the store it redirects to does not.
            let described = method == Method::HEAD && header(&response, "x-repo-commit").is_some();
            match header(&response, "location").filter(|_| response.status().is_redirection() && !described) {
                Some(path) if path.starts_with('/') => url = format!("{}{path}", origin(&url)),
                Some(elsewhere) => url = elsewhere.to_owned(),
                None => return self.accepted(file, response),
            }
        }
        Err(self.unavailable(file, "too many redirects").into())
    }

    fn accepted(&self, file: &str, response: Response<Body>) -> Attempt<Response<Body>> {
        let (id, status) = (&self.id, response.status());
        match status.as_u16() {
            401 | 403 => Err(Failure::Final(error!(
                Unavailable,
                "{id} is not a folder, and the Hub answered {status}: check the name, or set HF_TOKEN if it is private or gated"
            ))),
            404 if matches!(header(&response, "x-error-code"), Some("RepoNotFound" | "RevisionNotFound")) => {
                Err(error!(Unavailable, "{id}@{} is neither a folder nor on the Hub (404)", self.revision).into())
            }
            200..=399 | 404 => Ok(response),
            _ => Err(Failure::Passing(
                self.unavailable(file, format_args!("the Hub answered {status}")),
                header(&response, "retry-after").and_then(|seconds| seconds.parse().ok()),
            )),
        }
    }

    /// `None` if there is no such file.
    fn head(&self, revision: &str, file: &str) -> Attempt<Option<Response<Body>>> {
        Ok(Some(self.request(&Method::HEAD, revision, file)?).filter(|response| response.status() != 404))
    }

    fn download(&self, commit: &str, file: &str, head: &Response<Body>, path: &Path) -> Attempt<()> {
        let response = self.request(&Method::GET, commit, file)?;
        if response.status() != 200 {
            return Err(self.failed(file, response.status()));
        }
        let total = response.body().content_length();
        let mut body = response.into_body().into_reader();
        // A nameless file vanishes however the process ends.
        let mut spool = tempfile::tempfile_in(folder_of(path)?).map_err(Error::io(path))?;
        let (mut chunk, mut received) = (vec![0; CHUNK_BYTES], 0);
        while let size @ 1.. = body.read(&mut chunk).map_err(|error| self.failed(file, error))? {
            spool.write_all(&chunk[..size]).map_err(Error::io(path))?;
            received += size as u64;
            crate::interrupt::check()?;
            self.progress.iter().for_each(|progress| progress(Download { file, received, total }));
        }
        // Large files go by their SHA-256, small ones by their git object id.
        let expected = header(head, "x-linked-etag").or(header(head, "etag")).unwrap_or_default();
        let found = if is_hash(expected, 64) {
            digest(sha2::Sha256::new(), &spool)
        } else if is_hash(expected, 40) {
            digest(sha1::Sha1::new_with_prefix(format!("blob {received}\0")), &spool)
        } else {
            Ok(expected.to_owned())
        };
        if !found.map_err(Error::io(path))?.eq_ignore_ascii_case(expected) {
            return Err(self.failed(file, "it arrived damaged: its hash is wrong"));
        }
        Ok(replace(path, |out| spool.rewind().and_then(|()| io::copy(&mut spool, out)).map(drop))?)
    }
}

/// The scheme, host and port.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(path, _)| &url[..path])
}

fn digest(mut hash: impl Digest, mut file: &fs::File) -> io::Result<String> {
    file.rewind()?;
    let mut chunk = vec![0; CHUNK_BYTES];
    while let size @ 1.. = file.read(&mut chunk)? {
        hash.update(&chunk[..size]);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Makes it if need be.
fn folder_of(path: &Path) -> Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map_err(Error::io(folder))?;
    Ok(folder)
}

/// Writes beside `path` and renames, so that other processes see the whole file or none.
fn replace(path: &Path, write: impl FnOnce(&mut fs::File) -> io::Result<()>) -> Result<()> {
    let folder = folder_of(path)?;
    let mut partial =
        tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path)).map_err(Error::io(folder))?;
    write(partial.as_file_mut()).and_then(|()| partial.as_file().sync_all()).map_err(Error::io(path))?;
    match partial.persist(path) {
        // Windows does not replace a file that another process, which was quicker, has open.
        Err(failure) if !path.is_file() => Err(Error::io(path)(failure.error)),
        _ => Ok(()),
    }
}

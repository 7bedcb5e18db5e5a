//! A Hub on loopback that serves `bert-embed`. As on the real one, weights come from a store on another port.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use sha2::Digest;

use crate::folder::weights;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Clone, Copy)]
pub enum Fault {
    /// A status line, and any headers after it.
    Answer(&'static str),
    CutOff,
    Damaged,
    /// Also leaves out the length.
    DamagedStream,
    /// Sends half, and waits for the client to hang up.
    Stalled,
}

#[derive(Clone)]
pub struct Request {
    /// Such as `GET config.json`.
    pub summary: String,
    pub to_store: bool,
    pub has_token: bool,
}

#[derive(Default)]
struct Shared {
    requests: Vec<Request>,
    /// For which summary, and how many more times.
    fault: Option<(&'static str, Fault, usize)>,
}

pub struct MockHub {
    pub endpoint: String,
    shared: Arc<Mutex<Shared>>,
}

impl MockHub {
    pub fn start() -> Self {
        let shared = Arc::default();
        let store = listen(&shared, None);
        Self { endpoint: listen(&shared, Some(store)), shared }
    }

    pub fn fail(&self, summary: &'static str, fault: Fault, times: usize) {
        self.shared.lock().unwrap().fault = Some((summary, fault, times));
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.lock().unwrap().requests.clone()
    }
}

/// Without a `store` to redirect to, this is the store.
fn listen(shared: &Arc<Mutex<Shared>>, store: Option<String>) -> String {
    let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::clone(shared));
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (shared, store) = (Arc::clone(&shared), store.clone());
            std::thread::spawn(move || respond(&stream, &shared, store.as_deref()));
        }
    });
    endpoint
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn respond(mut stream: &TcpStream, shared: &Mutex<Shared>, store: Option<&str>) -> std::io::Result<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let words: Vec<_> = lines.iter().take(1).flat_map(|line| line.split(' ')).collect();
    let [method, path, _] = words[..] else { return Ok(()) };
    let file = path.splitn(6, '/').last().unwrap();
    let (summary, large) = (format!("{method} {file}"), file.ends_with(".safetensors"));
    let mut head = |head: &str| write!(stream, "HTTP/1.1 {head}\r\nconnection: close\r\n\r\n");
    let mut shared = shared.lock().unwrap();
    let has_token = lines.iter().any(|line| line.eq_ignore_ascii_case("authorization: Bearer secret"));
    shared.requests.push(Request { summary: summary.clone(), to_store: store.is_none(), has_token });

    if let Some(rest) = path.strip_prefix("/owner/renamed/") {
        return head(&format!("307 Moved\r\nlocation: /owner/model/{rest}\r\ncontent-length: 0"));
    }
    let Ok(mut body) = std::fs::read(weights("bert-embed").join(file)) else {
        return head("404 Not Found\r\nx-error-code: EntryNotFound\r\ncontent-length: 0");
    };
    let described = format!("x-repo-commit: {COMMIT}\r\n");
    if let Some(store) = store.filter(|_| large) {
        let hash = hex(&sha2::Sha256::digest(&body));
        let onward = format!("x-linked-etag: \"{hash}\"\r\nlocation: {store}{path}\r\ncontent-length: 0");
        return head(&format!("302 Found\r\n{described}{onward}"));
    }
    let fault = shared.fault.as_mut().filter(|(target, _, times)| *target == summary && *times > 0);
    let fault = fault.map(|(_, fault, times)| {
        *times -= 1;
        *fault
    });
    drop(shared);

    let (size, object) = (body.len(), [format!("blob {}\0", body.len()).as_bytes(), &body].concat());
    let found = format!("200 OK\r\n{described}etag: \"{}\"", hex(&sha1::Sha1::digest(object)));
    match fault {
        Some(Fault::Answer(answer)) => return head(&format!("{answer}\r\ncontent-length: 0")),
        Some(Fault::DamagedStream) => head(&found)?,
        _ => head(&format!("{found}\r\ncontent-length: {size}"))?,
    }
    match fault {
        Some(Fault::CutOff | Fault::Stalled) => body.truncate(size / 2),
        Some(Fault::Damaged | Fault::DamagedStream) => body[size - 9] ^= 1,
        _ => {}
    }
    if method == "GET" {
        stream.write_all(&body)?;
    }
    if let Some(Fault::Stalled) = fault {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

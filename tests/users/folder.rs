//! A scratch copy of a tiny checkpoint, to change at will.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

pub fn weights(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("weights").join(name)
}

/// The names of all files under `folder`, with `/` between their parts.
pub fn files_under(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            names.extend(files_under(&entry.path()).iter().map(|inner| format!("{name}/{inner}")));
        } else {
            names.push(name);
        }
    }
    names.sort();
    names
}

#[track_caller]
pub fn assert_refused<T>(result: headwise::Result<T>, cause: &str) {
    let message = result.err().unwrap_or_else(|| panic!("accepted, despite {cause}")).to_string();
    assert!(message.contains(cause), "`{message}` does not name `{cause}`");
}

pub struct Folder(tempfile::TempDir);

impl AsRef<Path> for Folder {
    fn as_ref(&self) -> &Path {
        self.0.path()
    }
}

impl Folder {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn copy_of(model: &str) -> Self {
        let names = files_under(&weights(model)).into_iter().filter(|name| !name.starts_with("golden"));
        names.fold(Self::empty(), |copy, name| copy.with(&name, fs::read(weights(model).join(&name)).unwrap()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.as_ref().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn without(self, name: &str) -> Self {
        fs::remove_file(self.path(name)).unwrap();
        self
    }

    pub fn edit(self, name: &str, change: impl FnOnce(&mut Value)) -> Self {
        let mut value = if self.path(name).exists() { self.json(name) } else { json!({}) };
        change(&mut value);
        self.with(name, value.to_string())
    }

    pub fn set(self, name: &str, key: &str, value: impl Into<Value>) -> Self {
        self.edit(name, |settings| settings[key] = value.into())
    }
}

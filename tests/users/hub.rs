//! Downloads through the command, from a Hub that fails in every way.

use std::io::{BufRead, BufReader};
use std::process::Command;

use headwise::Embedder;

use crate::command::{assert_close, fails, headwise, interrupt, records, stderr, succeeds, vector};
use crate::folder::{Folder, files_under, weights};
use crate::mock_hub::{COMMIT, Fault, MockHub};

const GET_WEIGHTS: &str = "GET model.safetensors";

struct User {
    hub: MockHub,
    home: Folder,
}

impl User {
    fn new() -> Self {
        Self { hub: MockHub::start(), home: Folder::empty() }
    }

    fn run(&self, words: &str, id: &str) -> Command {
        let mut command = headwise(words, id);
        let inherited = std::env::vars_os().map(|(name, _)| name);
        for name in inherited.filter(|name| name.to_str().is_some_and(|name| name.starts_with("HF_"))) {
            command.env_remove(name);
        }
        command.env("HF_ENDPOINT", &self.hub.endpoint).env("HF_HOME", self.home.as_ref()).env("NO_PROXY", "127.0.0.1");
        command
    }

    /// Loads the model, and has no text to run it on.
    fn load(&self) -> Command {
        self.run("embed -", "owner/model")
    }

    fn offline(&self) -> Command {
        let mut command = self.load();
        command.env("HF_HUB_OFFLINE", "1");
        command
    }

    fn cached(&self, name: &str) -> std::path::PathBuf {
        self.home.path("hub/models--owner--model").join(name)
    }

    /// The snapshot's files, which must all be the model's own and whole.
    #[track_caller]
    fn snapshot(&self) -> Vec<String> {
        let folder = self.cached("snapshots").join(COMMIT);
        let files = files_under(&folder);
        for file in &files {
            let original = std::fs::read(weights("bert-embed").join(file)).ok();
            assert!(std::fs::read(folder.join(file)).ok() == original, "{file} is litter, or is damaged");
        }
        files
    }

    fn has_weights(&self) -> bool {
        self.snapshot().contains(&"model.safetensors".into())
    }
}

#[test]
fn a_downloaded_model_gives_the_folders_results_and_needs_the_hub_only_once() {
    let user = User::new();
    succeeds(&mut user.load());
    let requests = user.hub.requests().len();
    succeeds(&mut user.load());
    let output = succeeds(user.run("embed --json bees", "owner/model").env("HF_HUB_OFFLINE", "1"));
    let expected = Embedder::load(weights("bert-embed")).unwrap().embed(&["bees"]).unwrap();
    assert_close(&vector(&records(&output)[0]), &expected[0].vector);
    assert_eq!(user.hub.requests().len(), requests);
}

#[test]
fn the_token_follows_a_renaming_but_does_not_go_to_the_store() {
    let user = User::new();
    succeeds(user.run("embed -", "owner/renamed").env("HF_TOKEN", "secret"));
    let requests = user.hub.requests();
    assert!(requests.iter().any(|request| request.to_store));
    assert!(requests.iter().all(|request| request.has_token != request.to_store));
}

#[test]
fn a_download_that_fails_once_is_tried_again() {
    for fault in [Fault::CutOff, Fault::Damaged, Fault::Stalled, Fault::Answer("503 Busy")] {
        let user = User::new();
        user.hub.fail(GET_WEIGHTS, fault, 1);
        succeeds(user.load().env("HF_HUB_DOWNLOAD_TIMEOUT", "1"));
        assert!(user.has_weights());
    }
}

#[test]
fn a_download_that_keeps_failing_is_named_and_not_kept() {
    for (request, fault, cause) in [
        (GET_WEIGHTS, Fault::CutOff, "could not download model.safetensors of owner/model"),
        (GET_WEIGHTS, Fault::Damaged, "its hash is wrong"),
        ("GET vocab.txt", Fault::DamagedStream, "its hash is wrong"),
        ("HEAD modules.json", Fault::Answer("429 Too Many Requests\r\nretry-after: 0"), "429"),
        ("HEAD modules.json", Fault::Answer("429 Too Many Requests\r\nretry-after: 3600"), "429"),
        ("HEAD modules.json", Fault::Answer("404 Not Found\r\nx-error-code: RepoNotFound"), "404"),
    ] {
        let user = User::new();
        user.hub.fail(request, fault, usize::MAX);
        fails(&mut user.load(), 1, cause);
        assert!(!user.snapshot().iter().any(|file| request.ends_with(file)));
        user.hub.fail(request, fault, 0);
        succeeds(&mut user.load());
        assert!(user.has_weights() && user.snapshot().contains(&"modules.json".into()));
    }
}

#[test]
fn a_model_that_is_private_or_unknown_fails_at_once() {
    for (answer, cause) in [("401 Unauthorized", "HF_TOKEN"), ("403 Forbidden", "HF_TOKEN"), ("404 Not Found", "404")] {
        let user = User::new();
        user.hub.fail("HEAD config.json", Fault::Answer(answer), usize::MAX);
        fails(&mut user.load(), 1, cause);
        assert_eq!(
            user.hub.requests().iter().map(|request| &request.summary).collect::<Vec<_>>(),
            ["HEAD config.json"]
        );
        assert_eq!(files_under(user.home.as_ref()), [""; 0]);
    }
}

#[test]
fn offline_a_file_that_was_never_fetched_does_not_pass_for_absent() {
    let user = User::new();
    fails(&mut user.offline(), 1, "nor in the cache, and HF_HUB_OFFLINE is set");
    assert!(user.hub.requests().is_empty());

    succeeds(&mut user.load());
    std::fs::remove_file(user.cached("snapshots").join(COMMIT).join("modules.json")).unwrap();
    fails(&mut user.offline(), 1, "has modules.json");
}

#[test]
fn offline_the_python_clients_list_of_files_tells_what_is_absent() {
    let user = User::new();
    succeeds(&mut user.load());
    std::fs::remove_dir_all(user.cached(".no_exist")).unwrap();
    fails(&mut user.offline(), 1, "HF_HUB_OFFLINE");

    let files: serde_json::Value = user.snapshot().into_iter().map(|file| (file, serde_json::json!({}))).collect();
    let tree = format!("hub/models--owner--model/trees/{COMMIT}.json");
    let user = User { home: user.home.set(&tree, "files", files), ..user };
    succeeds(&mut user.offline());
}

#[test]
fn two_processes_fetch_one_model() {
    let user = User::new();
    for child in [(); 2].map(|()| user.load().spawn().unwrap()) {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
    }
    assert!(user.has_weights());
}

#[test]
fn an_interrupted_download_leaves_no_litter() {
    let user = User::new();
    user.hub.fail(GET_WEIGHTS, Fault::Stalled, 1);
    let mut child = user.load().spawn().unwrap();
    let mut notices = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(notices.any(|notice| notice.unwrap().contains("downloading model.safetensors")));
    interrupt(child);
    assert_eq!(user.snapshot(), ["config.json"]);
}

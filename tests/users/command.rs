//! Running the `headwise` command.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_headwise");

fn with_arguments(mut command: Command, words: &str, model: &Path) -> Command {
    command.args(words.split(' ')).arg("--model").arg(model);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// `words` are the subcommand and its options. Standard input is empty.
pub fn headwise(words: &str, model: impl AsRef<Path>) -> Command {
    with_arguments(Command::new(BINARY), words, model.as_ref())
}

/// As [`headwise`], in a shell that has run `setup`.
#[cfg(target_os = "linux")]
pub fn after(setup: &str, words: &str, model: impl AsRef<Path>) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"{setup} && exec "$@""#), "sh", BINARY]);
    with_arguments(shell, words, model.as_ref())
}

/// Ctrl-C, or where there are no signals, its like.
pub fn interrupt(mut child: std::process::Child) {
    if cfg!(unix) {
        let kill = format!("kill -INT {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        // A shell's background jobs ignore the signal.
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success());
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
pub fn succeeds(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, stderr(&output));
    output
}

#[track_caller]
pub fn fails(command: &mut Command, status: i32, cause: &str) {
    let output = command.output().unwrap();
    let message = stderr(&output);
    assert_eq!(output.status.code(), Some(status), "{message}");
    assert!(message.contains(cause) && !message.contains("panicked"), "`{message}` does not name `{cause}`");
}

pub fn records(output: &Output) -> Vec<Value> {
    str::from_utf8(&output.stdout).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32]) {
    let close = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-3);
    assert!(close, "{found:?} is not {expected:?}");
}

pub fn vector(record: &Value) -> Vec<f32> {
    serde_json::from_value(record["embedding"].clone()).unwrap()
}

//! Output files appear whole or not at all, and a closed pipe is no failure.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use headwise::Embedder;

use crate::command::{assert_close, fails, headwise, interrupt, stderr, succeeds};
use crate::folder::{Folder, files_under, weights};

fn array(folder: &Folder) -> (Vec<u64>, Vec<f32>) {
    let bytes = folder.read("out.npy");
    let file = npyz::NpyFile::new(&bytes[..]).unwrap();
    (file.shape().to_vec(), file.into_vec().unwrap())
}

#[track_caller]
fn assert_ends_quietly(mut child: Child) {
    drop(child.stdout.take());
    child.stdin.take().unwrap().write_all(b"The bees\n\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && !stderr(&output).contains("headwise: error"), "{}", stderr(&output));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    // An empty text is translated without the model.
    let mut translate = headwise("translate --to de --json", weights("t5"));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(!stderr(&succeeds(translate.arg("").stdout(writer))).contains("headwise:"));
}

#[test]
fn a_closed_pipe_still_leaves_the_file_that_was_asked_for() {
    let folder = Folder::empty().with("out.npy", "older");
    let mut embed = headwise("embed - --json --output out.npy", weights("bert-embed"));
    assert_ends_quietly(embed.current_dir(&folder).stdin(Stdio::piped()).spawn().unwrap());
    let expected = Embedder::load(weights("bert-embed")).unwrap().embed(&["The bees", ""]).unwrap();
    let (shape, values) = array(&folder);
    assert_eq!(shape, [2, 36]);
    assert_close(&values, &[&expected[0].vector[..], &expected[1].vector].concat());
    assert_eq!(files_under(folder.as_ref()), ["out.npy"]);
}

#[test]
fn no_input_gives_an_array_of_no_rows() {
    let folder = Folder::empty();
    succeeds(headwise("embed - --output out.npy", weights("bert-embed")).current_dir(&folder));
    assert_eq!(array(&folder), (vec![0, 36], Vec::new()));
}

#[test]
fn a_failure_leaves_the_existing_file() {
    let folder = Folder::empty().with("out", "older").with("bad.jsonl", "{");
    for (words, cause) in [
        ("embed -i bad.jsonl --output out", "line 1"),
        ("attention -i bad.jsonl --html out", "line 1"),
        ("embed -i out --output out", "is the input too"),
        ("embed text --output absent/out", "absent"),
        ("attention text --html .", "not a regular file"),
    ] {
        fails(headwise(words, weights("bert-embed")).current_dir(&folder), 1, cause);
        assert_eq!(folder.read("out"), b"older");
        assert_eq!(files_under(folder.as_ref()), ["bad.jsonl", "out"]);
    }
}

/// Each command that writes the file `out`, and the lines that it takes at a time.
const WRITERS: [(&str, usize); 2] = [("embed - --json --output out", 4096), ("attention - --json --html out", 1)];

/// Returns once the command has its first results, and waits for more input.
fn at_work(mut command: Command, folder: &Folder, lines: usize) -> Child {
    let mut child = command.current_dir(folder).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(&b"the\n".repeat(lines)).unwrap();
    assert_eq!(BufReader::new(child.stdout.as_mut().unwrap()).lines().take(lines).count(), lines);
    child
}

#[test]
fn an_interruption_leaves_the_existing_file_and_nothing_else() {
    for (words, lines) in WRITERS {
        let folder = Folder::empty().with("out", "older");
        interrupt(at_work(headwise(words, weights("bert-embed")), &folder, lines));
        assert_eq!(folder.read("out"), b"older");
        assert_eq!(files_under(folder.as_ref()), ["out"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_named_and_leaves_the_existing_file() {
    for (words, lines) in WRITERS {
        let folder = Folder::empty().with("out", "older");
        let child = at_work(crate::command::after("trap '' XFSZ", words, weights("bert-embed")), &folder, lines);
        // Only now, because lavapipe keeps GPU memory in a file.
        succeeds(Command::new("prlimit").args(["--fsize=100", "--pid", &child.id().to_string()]));
        let output = child.wait_with_output().unwrap();
        assert!(output.status.code() == Some(1) && stderr(&output).contains("out: File too large"), "{output:?}");
        assert_eq!(folder.read("out"), b"older");
        assert_eq!(files_under(folder.as_ref()), ["out"]);
    }
    let full = std::fs::File::create("/dev/full").unwrap();
    fails(headwise("translate --to de", weights("t5")).arg("").stdout(full), 1, "No space left");
}

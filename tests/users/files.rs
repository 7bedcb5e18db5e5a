//! Input files, in the ways that people save them.

#[path = "../../src/bin/headwise/input/lines.rs"]
mod lines;

use headwise::{Embedder, MAX_TEXT_BYTES};

use crate::command::{assert_close, fails, headwise, records, stderr, succeeds, vector};
use crate::folder::{Folder, weights};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

fn spellings(clean: &str) -> Vec<Vec<u8>> {
    let windows = clean.replace('\n', "\r\n");
    let texts = [clean, &windows, clean.trim_end(), windows.trim_end()];
    let encoded = |text: &str| {
        [text.into(), format!("\u{feff}{text}").into(), utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes)]
    };
    texts.into_iter().flat_map(encoded).collect()
}

fn texts(bytes: &[u8], json: bool) -> Vec<String> {
    let mut lines = lines::Lines::new(bytes, json);
    std::iter::from_fn(|| lines.text().unwrap()).collect()
}

#[test]
fn every_spelling_of_a_text_file_gives_the_same_lines() {
    for bytes in spellings("René 🍐\n\n  spaced \nstray\rreturn\u{2028}\u{c}\nlast\n") {
        assert_eq!(texts(&bytes, false), ["René 🍐", "", "  spaced ", "stray\rreturn\u{2028}\u{c}", "last"]);
    }
    assert_eq!(texts(b"\n\n", false), ["", ""]);
    assert_eq!(texts(b"\xef\xbb\xbf", false), [""; 0]);
}

#[test]
fn every_spelling_of_json_lines_gives_the_same_texts() {
    let clean = "{\"text\": \"Ren\\u00e9 \\ud83c\\udf50\"}\n\n {\"id\": [1], \"text\":\"a\\nb\"}\t\n{\"text\": \"\"}\n";
    for bytes in spellings(clean) {
        assert_eq!(texts(&bytes, true), ["René 🍐", "a\nb", ""]);
    }
}

#[test]
fn settings_may_have_a_byte_order_mark_and_windows_line_ends() {
    let clean = Folder::copy_of("bert-embed");
    let expected = Embedder::load(&clean).unwrap().embed(&["The bees"]).unwrap();
    for spelling in [1, 6, 15] {
        let names = ["config.json", "modules.json", "1_Pooling/config.json", "tokenizer_config.json", "vocab.txt"];
        let saved = names.iter().fold(Folder::copy_of("bert-embed"), |saved, name| {
            saved.with(name, &spellings(str::from_utf8(&clean.read(name)).unwrap())[spelling])
        });
        assert_eq!(Embedder::load(&saved).unwrap().embed(&["The bees"]).unwrap()[0].vector, expected[0].vector);
    }
}

#[test]
fn each_line_gets_its_result_and_a_cut_is_announced() {
    let long = "the bees ".repeat(40);
    let folder = Folder::empty().with("in.txt", utf16(&format!("René\r\n\r\n{long}"), u16::to_le_bytes));
    let output = succeeds(headwise("embed --json --input in.txt", weights("bert-embed")).current_dir(&folder));
    let expected = Embedder::load(weights("bert-embed")).unwrap().embed(&["René", "", &long]).unwrap();
    let records = records(&output);
    assert_eq!(records.iter().map(|record| record["truncated"] == true).collect::<Vec<_>>(), [false, false, true]);
    assert_eq!(records[2]["tokens"], 24);
    records.iter().zip(&expected).for_each(|(record, expected)| assert_close(&vector(record), &expected.vector));
    assert!(stderr(&output).contains("1 input(s) were longer"));
}

#[test]
fn a_bad_line_is_reported_with_its_number() {
    let too_long = format!("{{\"text\": \"a\"}}\n{{\"text\": \"{}\"}}", "a".repeat(MAX_TEXT_BYTES + 1));
    let cases: [(&str, &[u8], &str); 7] = [
        ("latin.txt", b"one\ntwo\ncaf\xe9\n", "latin.txt, line 3: this is not UTF-8"),
        ("unmarked.txt", b"o\0n\0e\0\n\0", "line 1: this is not UTF-8, nor UTF-16 with a byte-order mark"),
        ("mac.txt", b"one\rtwo\r", "line 1: the lines end in CR alone"),
        ("cut.jsonl", b"{\"text\": \"a\"}\n\n{\"text\": \"b", "line 3: EOF"),
        ("field.JSONL", b"{\"text\": \"a\"}\n{\"sentence\": \"b\"}\n", "line 2: missing field `text`"),
        ("null.jsonl", b"{\"text\": null}\n", "line 1: invalid type: null"),
        ("long.jsonl", too_long.as_bytes(), "line 2: a text has 8388609 bytes; the limit is 8388608"),
    ];
    for (name, bytes, cause) in cases {
        let folder = Folder::empty().with(name, bytes);
        fails(headwise(&format!("embed --input {name}"), weights("bert-embed")).current_dir(&folder), 1, cause);
    }
}

#[test]
fn a_line_that_the_model_cannot_take_is_reported_with_its_number() {
    let long = "the bees ".repeat(60);
    let folder = Folder::empty().with("in.jsonl", format!("\n{{\"text\": \"{long}\"}}\n"));
    for (command, model, cause) in [
        ("generate", "gpt2", "in.jsonl, line 2: an input has"),
        ("attention", "gpt2", "in.jsonl, line 2: an input has"),
        ("fill-mask", "bert-mask", "in.jsonl, line 2: there is no mask token"),
    ] {
        fails(headwise(&format!("{command} --input in.jsonl"), weights(model)).current_dir(&folder), 1, cause);
    }
}

#[test]
fn failures_exit_with_1_and_wrong_usage_with_2() {
    let folder = Folder::empty();
    for (words, model, status, cause) in [
        ("embed --input absent.txt", "bert-embed", 1, "absent.txt"),
        ("embed --input .", "bert-embed", 1, "is a folder"),
        ("embed text", "bert-embed/config.json", 1, "is a file"),
        ("tag text", "bert-embed", 1, "no head to tag"),
        ("embed", "bert-embed", 2, "required"),
        ("embed - --output out.npy --truncate-dim 99999999999999", "bert-embed", 2, "dimensions"),
        ("generate text --beams 0", "gpt2", 2, "beams"),
        ("translate text --to fr", "t5", 2, "en to de"),
    ] {
        fails(headwise(words, weights(model)).current_dir(&folder), status, cause);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_line_of_a_gigabyte_is_refused_within_two_of_memory() {
    let folder = Folder::empty();
    for name in ["huge.txt", "huge.jsonl"] {
        std::fs::File::create(folder.path(name)).unwrap().set_len(1 << 30).unwrap();
        let mut command =
            crate::command::after("ulimit -d 2000000", &format!("embed -i {name}"), weights("bert-embed"));
        fails(command.current_dir(&folder), 1, "line 1: the line is longer than the limit");
    }
}

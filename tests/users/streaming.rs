//! Pieces add up to the text, hold whole characters, and never show a stop string.

use headwise::{GenerateOptions, Generator, Message, Task};
use serde_json::{Value, json};

use crate::command::{headwise, records, stderr, succeeds};
use crate::folder::{Folder, weights};
use crate::long_text::new_tokens;

/// transformers continues this with these ids, of which the last is the end token.
const PROMPT: &str = "We walk to Zürich.";
const CONTINUATION: [u32; 10] = [17, 47, 76, 234, 137, 281, 284, 67, 8, 266];

/// The tiny Llama, with a tokenizer by which its continuation spells `tokens`.
fn speaking(tokens: &[&str], decoder: Value, clean_up: bool) -> Generator {
    let prompt = headwise::Model::load(weights("llama")).unwrap().tokenize(PROMPT, None).unwrap().ids;
    let vocabulary: Value = tokens.iter().copied().zip(CONTINUATION).chain([("?", 0)]).collect();
    let start = json!({"id": "start", "ids": prompt, "tokens": vec![""; prompt.len()]});
    let frame = json!([{"SpecialToken": {"id": "start", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
    let tokenizer = json!({
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"},
        "post_processor": {"type": "TemplateProcessing", "single": frame, "pair": frame, "special_tokens": {"start": start}},
        "decoder": decoder,
    });
    let folder = Folder::copy_of("llama").with("tokenizer.json", tokenizer.to_string());
    Generator::load(folder.set("tokenizer_config.json", "clean_up_tokenization_spaces", clean_up)).unwrap()
}

/// Checks that streaming and waiting agree.
fn pieces(model: &Generator, options: &GenerateOptions) -> Vec<String> {
    let mut stream = model.stream(Task::Generate, "", options).unwrap();
    let pieces: Vec<_> = (&mut stream).map(Result::unwrap).collect();
    assert_eq!(pieces.concat(), stream.finish().unwrap().text);
    assert_eq!(pieces.concat(), model.generate(&[""], options).unwrap()[0].text);
    pieces
}

#[test]
fn a_character_of_several_tokens_comes_whole() {
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
    let model = speaking(&["a", "ð", "Ł", "į", "Ĳ", "bÃ", "©"], bytes, false);
    assert_eq!(pieces(&model, &new_tokens(7)), ["a", "🍐", "bé"]);
    assert_eq!(pieces(&model, &new_tokens(3)), ["a", "\u{fffd}"]);
}

#[test]
fn byte_tokens_that_end_amid_a_character_take_nothing_back() {
    let bytes = json!({"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]});
    let model = speaking(&["a", "<0xC3>", "<0xA9>", "<0xC2>", "<0xA3>", "b"], bytes, false);
    assert_eq!(pieces(&model, &new_tokens(6)).concat(), "aé£b");
    assert_eq!(pieces(&model, &new_tokens(4)).concat(), "a\u{fffd}\u{fffd}\u{fffd}");
}

#[test]
fn spaces_are_cleaned_up_if_the_checkpoint_asks() {
    let tokens = ["It", " is", " n", "'t", " ", ".", " Ana", " '", "s", " 'x"];
    let text = |clean_up| pieces(&speaking(&tokens, json!({"type": "Fuse"}), clean_up), &new_tokens(10)).concat();
    assert_eq!(text(true), "It isn't. Ana's 'x");
    assert_eq!(text(false), "It is n't . Ana 's 'x");
}

#[test]
fn no_part_of_a_stop_string_is_shown() {
    let model = speaking(&["one ", "é", "n", " two é", "nd", "! three", " four"], json!({"type": "Fuse"}), false);
    let mut options = new_tokens(7);
    options.stop = vec!["four".into(), "énd!".into()];
    assert_eq!(pieces(&model, &options), ["one ", "én two "]);
    let stopped = model.generate(&[""], &options).unwrap().remove(0);
    assert_eq!((&stopped.ids[..], stopped.finish), (&CONTINUATION[..6], headwise::Finish::Stop));

    options.max_new_tokens = Some(5);
    assert_eq!(pieces(&model, &options).concat(), "one én two énd");
}

#[test]
fn the_chat_command_remembers_its_turns_and_announces_a_cut() {
    let long = "The children wait in the barn. ".repeat(8);
    let folder = Folder::empty().with("turns", format!("Rain.\r\nWho?\r\n{long}"));
    let mut chat = headwise("chat --json --truncate --max-new-tokens 4 --system Hi.", weights("llama"));
    let output = succeeds(chat.stdin(std::fs::File::open(folder.path("turns")).unwrap()));
    let replies = records(&output);

    let (llama, mut messages) = (Generator::load(weights("llama")).unwrap(), vec![Message::new("system", "Hi.")]);
    for (turn, reply) in ["Rain.", "Who?"].into_iter().zip(&replies) {
        messages.push(Message::new("user", turn));
        let expected = llama.chat(&messages, &new_tokens(4)).unwrap().finish().unwrap();
        assert_eq!((&reply["ids"], &reply["prompt_tokens"]), (&json!(expected.ids), &json!(expected.prompt_tokens)));
        messages.push(Message::new("assistant", expected.text));
    }
    assert!(replies[1]["cached_tokens"].as_u64() >= replies[0]["prompt_tokens"].as_u64());
    assert!(replies[2]["truncated"] == true && stderr(&output).contains("were cut"));
}

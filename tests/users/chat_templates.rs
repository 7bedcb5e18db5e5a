//! Chat templates are programs from strangers. A template shows what it computed by raising it.

use headwise::{GenerateOptions, Generator, Stream, Task};

use crate::folder::{Folder, assert_refused};

fn chat(template: &str) -> headwise::Result<Stream> {
    let folder = Folder::copy_of("llama").with("chat_template.jinja", template);
    Generator::load(folder)?.stream(Task::Chat, "Rain.", &GenerateOptions::default())
}

#[test]
fn a_template_that_never_ends_or_eats_memory_is_stopped() {
    for template in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% set n = namespace(s='ab') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% for a in range(99999) %}{{ 'x' * 9999999 }}{% endfor %}",
    ] {
        assert_refused(chat(template), "does not end");
    }
    assert_refused(chat("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}"), "recursion");
    assert_refused(chat("{{ 'x' * 9999999 }}"), "the limit is 8388608");
}

#[test]
fn a_template_reads_no_files() {
    assert_refused(chat("{% include 'config.json' %}"), "chat template");
}

#[test]
fn a_broken_template_is_named() {
    assert_refused(chat("{% for %}"), "the chat template is not valid");
}

#[test]
fn generation_tags_leave_only_their_contents() {
    let template = "{% set text %}<  {%- generation %}\n{{ messages[0].content }}{% endgeneration -%}  >{% endset %}\
                    {{ raise_exception(text) }}";
    assert_refused(chat(template), "<Rain.>");
}

#[test]
fn there_are_no_tools() {
    assert_refused(chat("{{ raise_exception('none' if tools is none and documents is none else 'some') }}"), ": none");
}

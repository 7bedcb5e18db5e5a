//! From an input file to its texts. Those of a clean text file must be the standard library's lines.

#![no_main]

#[path = "../../src/bin/headwise/input/lines.rs"]
mod lines;

fn texts(bytes: &[u8], json: bool) -> anyhow::Result<Vec<String>> {
    let mut lines = lines::Lines::new(bytes, json);
    std::iter::from_fn(|| lines.text().transpose()).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    drop(texts(bytes, true));
    if let (Ok(texts), Ok(clean)) = (texts(bytes, false), str::from_utf8(bytes)) {
        let clean = clean.strip_prefix('\u{feff}').unwrap_or(clean);
        let expected = clean.split_terminator('\n').map(|line| line.strip_suffix('\r').unwrap_or(line));
        assert_eq!(texts, expected.collect::<Vec<_>>());
    }
});

//! Large files stream.

use std::process::Command;
use std::time::{Duration, Instant};

/// Embeds so many lines, and returns the process's peak memory in kB.
fn peak_memory(lines: u64) -> u64 {
    let folder = tempfile::tempdir().unwrap();
    let (input, output) = (folder.path().join("texts.txt"), folder.path().join("vectors.npy"));
    std::fs::write(&input, "the children wait in the barn\n".repeat(lines as usize)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_headwise"));
    command.args(["embed", "--model", "weights/bert-embed", "--input"]).arg(input).arg("--output").arg(&output);
    let (started, mut child, mut peak) = (Instant::now(), command.spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak = line.map_or(peak, |line| line.trim_end_matches("kB").trim().parse().unwrap());
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(child.wait().unwrap().success() && output.metadata().unwrap().len() > lines * 36 * 4);
    println!("{lines} lines: {:.1?}, {peak} kB", started.elapsed());
    peak
}

#[test]
#[ignore = "embeds 360,000 lines"]
fn ten_times_the_lines_take_no_more_memory() {
    // Compiling the shaders takes more memory than the work, so a first run fills the driver's cache.
    peak_memory(30_000);
    let (few, many) = (peak_memory(30_000), peak_memory(300_000));
    assert!(few > 0 && many <= few + few / 10, "{few} kB grew to {many} kB");
}

//! Rebuilds the crate when a folder that `include_dir!` embeds changes.

fn main() {
    println!("cargo::rerun-if-changed=shaders");
    println!("cargo::rerun-if-changed=weights");
}

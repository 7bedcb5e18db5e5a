//! `headwise-bench`, for `cargo bench`.

fn main() -> std::process::ExitCode {
    headwise::harness::bench::main()
}

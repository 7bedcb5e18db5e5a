//! The kernel and model benchmark.

fn main() -> std::process::ExitCode {
    headwise::harness::bench::main()
}

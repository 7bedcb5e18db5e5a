"""Times the wheel against the Rust library. Run `python -m benches.python_overhead` in the checkout."""

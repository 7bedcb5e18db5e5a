"""Times headwise beside its peers. Run `python -m benches.peers --help` in the checkout."""

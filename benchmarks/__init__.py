"""Time gridscope beside its published peers. Run `python -m benchmarks --help`."""

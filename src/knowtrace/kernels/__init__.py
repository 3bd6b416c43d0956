"""The operations that dominate training time.

Each operation is a package. `reference.py` defines it in a few lines of torch, `cpu.py` is compiled by numba, and an
optional `cuda.py` by Triton. `bridge.dispatch` chooses among them, and the tests compare each with the reference.
"""

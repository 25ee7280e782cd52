"""Numba kernels: small functions over named arrays. Each also runs as plain Python, through `.py_func`."""

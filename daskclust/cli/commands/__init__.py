"""The commands, one to a module.

A command's module has a list of `EXAMPLES` and a function `run`, whose parameters are its flags and
whose docstring is its help. A parameter whose type is a dataclass stands for a group of flags.
To add a command, write such a module and list it in `daskclust.cli.COMMANDS`; `sql` is the
smallest to copy.

Help must not wait for NumPy, Dask and Numba. So a command imports whatever needs them inside its
functions.
"""

"""`python -m libkernels`.

`program` starts a command with the folder `hook` on its PYTHONPATH. Each Python process that follows from it
then runs `inside`, which enables our kernels and leaves a record of its times. `summary` adds up those
records, and `compare` sets such runs beside runs without us.
"""

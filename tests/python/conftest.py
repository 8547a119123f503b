import os

# NumPy's threads would only slow down the start of each process.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

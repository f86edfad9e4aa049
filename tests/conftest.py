import os

# The tests' tensors are tiny, and the tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")

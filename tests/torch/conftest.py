import os

# Ranks are forked, and could not use CUDA once this process had asked the driver for its GPUs.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

"""The CUDA back end: sources ship in the wheel, and NVRTC compiles them at first use."""

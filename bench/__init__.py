"""Times libkernels against PyTorch, Paddle and the machine's floor. docs/performance.md gives the method."""

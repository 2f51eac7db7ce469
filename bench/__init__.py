"""Times libkernels against its peers and the machine's floor. docs/use/performance.md gives the method."""

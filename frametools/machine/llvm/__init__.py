"""From the loop IR to code that the processor runs, by way of LLVM's assembly language."""

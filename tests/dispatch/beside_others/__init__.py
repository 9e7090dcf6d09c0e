"""Long loops beside real signals and threads: python -m tests.dispatch.beside_others BACKEND

Each check waits until it finds the loop inside its graph, which under `auto` and `llvm` means in machine
code. So none depends on how fast the machine is, and none passes by running as plain Python. Some never end
if they fail.
"""

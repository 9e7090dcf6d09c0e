"""Models of calls that the tracer can't follow as bytecode: builtins, constructors and the library."""

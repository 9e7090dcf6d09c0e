# Without llvmlite, this import skips the folder.
from tests.backends.llvm.conftest import some  # noqa: F401

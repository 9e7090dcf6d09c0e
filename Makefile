# Each target sets up what it needs. `make test PYTHON=python3.14` picks the interpreter,
# and `make test SLOW=1` runs the slow tests too.
PYTHON ?= python3
PYTEST_ARGS ?= -q

# Hundreds of tests start a Python, and with this set each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

# One environment per interpreter. The checksum tells two installations of one version apart.
NAME := $(shell "$(PYTHON)" -c 'import sys, zlib; sys.version_info >= (3, 11) and print("%d.%d%s-%08x" % \
	(*sys.version_info[:2], sys.abiflags, zlib.crc32(sys.base_prefix.encode())))')
ifeq ($(NAME),)
$(error "$(PYTHON)" is not Python 3.11 or later: name one with PYTHON=)
endif
VENV := .venv-$(NAME)
RUN := $(VENV)/bin/python
INSTALL := $(RUN) -m pip install --quiet --disable-pip-version-check --prefer-binary
# The usual editable install adds an import hook, which doubles the time that each Python takes to start.
INSTALL_PROJECT := $(INSTALL) --config-settings editable_mode=compat --editable
BUILD_INPUTS := pyproject.toml build_ffi.py $(wildcard cdefs/*.h cdefs/*/*.h)

.PHONY: test demo lint bench setup linters libraries lowest which clean
.PRECIOUS: $(VENV)/has-%

test: setup
	$(RUN) -m pytest $(if $(SLOW),,-m "not slow") $(PYTEST_ARGS)

demo: $(VENV)/has-numpy
	$(RUN) examples/training_loop.py

lint: linters
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy

bench: $(VENV)/has-bench
	$(RUN) benchmarks/run.py

setup: $(VENV)/has-test

linters: $(VENV)/has-lint

# The slow part of `setup`. It leaves the project out, so it can run beside another interpreter's `setup`.
libraries: $(VENV)/created
	$(RUN) -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; print(*project["dependencies"], *project["optional-dependencies"]["test"], sep="\n")' \
		>$(VENV)/libraries.txt
	$(INSTALL) --requirement $(VENV)/libraries.txt

# Makes `make test` use the oldest releases that pyproject.toml allows. The extra is named again so that
# pip also picks a pandas that accepts that NumPy.
lowest: setup
	$(INSTALL_PROJECT) ".[test]" \
		$(shell grep -oE '(cffi|llvmlite|numpy|pyelftools)>=[0-9.]+' pyproject.toml | sort -u | sed 's/>=/==/')

which: setup
	@echo $(abspath $(RUN))

clean:
	rm -rf .venv-* build dist *.egg-info

$(VENV)/created:
	"$(PYTHON)" -m venv --clear $(VENV)
	@touch $@

# The project, editable, with the extra of that name.
$(VENV)/has-%: $(VENV)/created $(BUILD_INPUTS)
	$(INSTALL_PROJECT) ".[$*]"
	@touch $@

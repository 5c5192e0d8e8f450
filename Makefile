# Every target first sets up .venv with what it needs.
# With PYTHON=/path/to/python it uses that environment instead, and installs nothing.

# Parallel test processes: one for each core, or fewer where a GPU has under 4 GiB for each.
JOBS ?= auto
# What to test, and more options for pytest, `ladderkit bench` or `ladderkit update`.
TESTS ?= tests book
ARGS ?=
# What to record or update, such as "03_tiled validation bench". Empty means everything.
CHAPTERS ?=
# The cards to rehearse, with _ for a space.
CARDS ?= T4 GTX_1660 RTX_4070 A100

ifdef PYTHON
INSTALL := @:
export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))
else
INSTALL := @python3 tools/install.py
PYTHON := .venv/bin/python
endif

# The tests start hundreds of Pythons. Without bytecode, as in many containers, each compiles anew.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 LADDERKIT_JOBS=1 \
	PYTHONDONTWRITEBYTECODE= $(PYTHON) -m pytest --nbval-lax --nbval-current-env -n $(JOBS) -ra
REHEARSED = book tests/ladder tests/sim/test_hardware.py
CUDA_FILES = $(wildcard kernels/*.cu kernels/*.cuh kernels/support/*.cu kernels/support/*.cuh kernels/beyond/*.cu kernels/steps/*.cu \
	kernels/bits/*.cu kernels/attention/*.cu kernels/attention/*.cuh)

.PHONY: help lab update progress author bench test test-gpu rehearse test-released book record check-recordings lint install install-dev

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1: /p' Makefile

lab: install ## open your own copy of the course, in my-course/, in JupyterLab
	$(PYTHON) -m ladderkit lab

update: install ## after `git pull`: take newer versions of chapters, and keep your answers
	$(PYTHON) -m ladderkit update $(CHAPTERS) $(ARGS)

progress: install ## show what you have solved
	$(PYTHON) -m ladderkit progress

author: install ## open book/ itself, to change the course
	$(PYTHON) -m ladderkit lab --in-place

bench: install ## time the ladder beside cuBLAS
	$(PYTHON) -m ladderkit bench $(ARGS)

# In the files' own order, which ends with the chapters, no process is left with a slow file.
test: install-dev ## run the tests and every chapter
	$(PYTEST) --dist loadscope --no-loadscope-reorder $(TESTS) $(ARGS)

test-gpu: install-dev ## the same on a GPU; fails without one
	LADDERKIT_BACKEND=gpu $(PYTEST) --dist loadgroup $(TESTS) $(ARGS)

rehearse: install-dev ## run the rungs' tests and the chapters on this GPU, as each of CARDS
	@failed=; for card in $(CARDS); do \
		echo "== Rehearsing $$card"; \
		LADDERKIT_BACKEND=gpu LADDERKIT_CARD=$$card \
			$(PYTEST) --dist loadgroup $(REHEARSED) $(ARGS) || failed="$$failed $$card"; \
	done; test -z "$$failed" || { echo "Failed as:$$failed"; exit 1; }

test-released: install-dev ## run the released chapters, which readers hold, on today's code
	$(PYTHON) tools/released.py
	$(PYTEST) --dist loadscope _build/released/book $(ARGS)

book: install-dev ## build the book in _build/html; warnings are errors
	$(PYTHON) tools/build_book.py

record: install-dev ## run the chapters on a GPU and store their outputs
	$(PYTHON) tools/record.py $(CHAPTERS)

check-recordings: install-dev ## name the chapters that show something out of date
	$(PYTHON) tools/stamps.py

lint: install-dev ## run ruff, mypy, import-linter and clang-format
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command as main; main()" --no-cache
	$(PYTHON) -c "import clang_format; clang_format.clang_format()" --dry-run --Werror $(CUDA_FILES)

install:
	$(INSTALL)

install-dev:
	$(INSTALL) --dev

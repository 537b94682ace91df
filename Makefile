# Each target does its own set-up, and repeats it only when the dependencies change.
PYTHON ?= python3
# onnxruntime and Ascend's compiler have no build for a later one.
.venv/bin/pip .venv-ascend/bin/pip: PYTHON = python$(shell cat .python-version)

.PHONY: demo test lint docs wheel bench sanitize ascend

demo: .venv-demo/installed
	.venv-demo/bin/opsmith demo

test: lint docs
	.venv/bin/pytest -n auto $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/mypy src/opsmith/__init__.py  # which its stub hides

# Builds the manual into build/site, and fails on a broken link or a misspelling.
docs: .venv/installed
	.venv/bin/codespell *.md docs examples src tests tools
	NO_MKDOCS_2_WARNING=1 .venv/bin/mkdocs build

# The wheel must work by itself: outside the checkout, and with the base dependencies only.
wheel: | .venv-demo/bin/pip
	rm -rf dist && .venv-demo/bin/pip wheel --quiet --no-deps --wheel-dir dist .
	cd "$$(mktemp -d)" && trap 'rm -r "$$PWD"' EXIT && $(PYTHON) -m venv . \
		&& bin/pip install --quiet "$(CURDIR)"/dist/*.whl && bin/opsmith demo \
		&& (cd lib/*/site-packages && ls opsmith/py.typed opsmith/*.pyi opsmith-*/licenses/LICENSE)

bench: .venv/installed
	.venv/bin/opsmith bench $(ARGS)

# The demo has an environment of its own, so that it does not wait for PyTorch to download.
.venv-demo/installed: pyproject.toml | .venv-demo/bin/pip
	.venv-demo/bin/pip install --quiet --editable .
	touch $@

# PyTorch's CUDA builds bring the Triton that they need. Its CPU builds bring none.
.venv/installed: pyproject.toml requirements-dev.txt | .venv/bin/pip
	.venv/bin/pip install --quiet --requirement requirements-dev.txt --editable .
	.venv/bin/python -c "import triton" 2>/dev/null || .venv/bin/pip install --quiet triton==3.9.0
	touch $@

# Lowers every operator for each chip that Ascend's Triton supports, and fails if one does not.
ascend: .venv/installed .venv-ascend/installed
	.venv/bin/opsmith build --ascend-python .venv-ascend/bin/python --output build/ascend \
		--target ascend910b --target ascend910_93 --target ascend950

# Ascend's compiler is a whole Triton of its own. Of its dependencies lowering needs only pybind11;
# among the rest is NVIDIA's Triton, whose files have the same names.
.venv-ascend/installed: | .venv-ascend/bin/pip
	.venv-ascend/bin/pip install --quiet --no-deps triton-ascend==3.6.0.post4 pybind11
	touch $@

.venv/bin/pip .venv-demo/bin/pip .venv-ascend/bin/pip: %/bin/pip:
	$(PYTHON) -m venv $*

# On a machine with a GPU. Without PyTorch's caching, each tensor is an allocation of its own.
sanitize: .venv/installed
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck --error-exitcode 1 \
		--kernel-name kns=opsmith .venv/bin/python tests/sanitized.py

PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find csrc -type f)
NATIVE_TESTS := $(shell find tests/cuda -name '*.h' -o -name '*.cpp' -o -name '*.cu*')
BUILD_LOG := build/extension.log

PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# This installs the package without the extension, which has a rule of its own below.
EDITABLE := LIT_BERT_NATIVE=0 $(PIP) --editable
WITH_TOOLS := PATH="$(CURDIR)/$(BIN):$$PATH"
SIDE_BY_SIDE := --no-print-directory --silent --jobs=2
# One worker per core. A worker takes neighboring tests, so few module fixtures are made twice.
PARALLEL := --numprocesses=auto --maxprocesses=8 --dist=worksteal

EXTRAS = $(shell $(BIN)/python -c "import tomllib; \
	print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies'], sep=',')")
NVCC = $(shell $(BIN)/python -c "import setup; print(setup.find_nvcc() or '')")

.PHONY: setup test test-cuda test-gpu test-real test-install lint format bench bench-gpu gpu-report \
	results demo clean

# The extension does not need torch, so it compiles while pip downloads.
setup:
	@$(MAKE) $(SIDE_BY_SIDE) .venv/.extras $(BUILD_LOG)

.venv/.tools: constraints.txt
	@echo "Creating .venv"
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) pip setuptools cmake ninja pybind11
	touch $@

.venv/.package: pyproject.toml .venv/.tools
	@echo "Installing the package"
	$(EDITABLE) .
	touch $@

.venv/.extras: pyproject.toml .venv/.tools
	@echo "Installing the package with all its extras"
	$(EDITABLE) ".[$(EXTRAS)]"
	touch $@ .venv/.package

# This is the only build of the extension. `make lint` looks for warnings in its log, and
# `make test-cuda` reads there how many registers each kernel uses. MAKEFLAGS is cleared because
# Ninja would try to share the two jobs of `setup`.
$(BUILD_LOG): $(NATIVE) CMakeLists.txt setup.py .venv/.tools
	@echo "Compiling the extension, which takes a few minutes if there is nvcc"
	mkdir -p build
	$(WITH_TOOLS) MAKEFLAGS= CUDAFLAGS="$$CUDAFLAGS -Xptxas=-v" python setup.py build_ext --inplace \
		--build-temp build/extension > $@.partial 2>&1 || { cat $@.partial; exit 1; }
	mv $@.partial $@

test: setup
	$(BIN)/pytest $(PARALLEL) $(ARGS)

# The tests use only the headers of CUTLASS, so it and its dependencies stay out of .venv.
build/cutlass: | setup
	$(PIP) --no-deps --no-compile --target $@ nvidia-cutlass==4.2.0.0

test-cuda: setup build/cutlass
	$(if $(NVCC),,$(error make test-cuda needs nvcc, in CUDA_HOME or on the PATH))
	$(BIN)/python -m tests.cuda.faults build/faulty
	$(WITH_TOOLS) cmake -G Ninja --log-level=WARNING -S tests/cuda/emulator -B build/emulator \
		-DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" \
		-Dpybind11_DIR="$$($(BIN)/pybind11-config --cmakedir)" \
		-DCUDAToolkit_NVCC_EXECUTABLE="$(NVCC)" -DFAULTY_CSRC="$(CURDIR)/build/faulty"
	$(WITH_TOOLS) cmake --build build/emulator
	$(BIN)/pytest $(PARALLEL) -m nvcc tests/cuda
	$(BIN)/pytest $(PARALLEL) tests/ops --gpu sm_75
	$(BIN)/pytest $(PARALLEL) tests/ops --gpu sm_80
	$(BIN)/python -m tests.cuda.sanitized $(PARALLEL) tests/ops --gpu sm_80_asan \
		--ignore tests/ops/test_registration.py

test-gpu: setup
	$(BIN)/pytest tests/ops --gpu cuda --ignore tests/ops/test_registration.py $(ARGS)
	$(BIN)/pytest tests/tasks/test_gpu.py tests/tasks/test_gpu_sharding.py $(ARGS)

test-real: setup
	$(BIN)/pytest -m real -rP $(ARGS)

test-install: setup
	$(BIN)/pytest -m install tests/install tests/gpu_report $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(NATIVE_TESTS)
	! grep --word-regexp --after-context=3 warning $(BUILD_LOG)

format: setup
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE) $(NATIVE_TESTS)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: setup
	$(BIN)/python -m benchmarks --device cuda $(ARGS)

# A GPU machine may have no network, so this target uses $(PYTHON) as it is, and installs nothing.
gpu-report:
	$(PYTHON) -m benchmarks.gpu_report $(ARGS)

results: setup
	$(WITH_TOOLS) python -m benchmarks.results $(ARGS)

DEMO := runs/demo

demo:
	@$(MAKE) $(SIDE_BY_SIDE) .venv/.package $(BUILD_LOG)
	rm -rf $(DEMO)
	$(BIN)/lit-bert fit -c task/pretrain -c size/tiny --model.lr 2e-3 \
		--data.train samples/corpus.txt --data.val samples/corpus_val.txt --data.batch_size 8 \
		--trainer.max_epochs 80 --trainer.check_val_every_n_epoch 10 \
		--trainer.default_root_dir $(DEMO)/pretrain
	$(BIN)/lit-bert fit -c task/classify --model.pretrained $(DEMO)/pretrain --model.lr 5e-4 \
		--data.train samples/reviews_train.tsv --data.val samples/reviews_val.tsv \
		--trainer.max_epochs 5 --trainer.default_root_dir $(DEMO)/reviews
	$(BIN)/lit-bert test --ckpt_path $(DEMO)/reviews/checkpoints/best.ckpt \
		--data.test samples/reviews_test.tsv
	$(BIN)/lit-bert predict --ckpt_path $(DEMO)/reviews/checkpoints/best.ckpt \
		--data.predict samples/reviews_new.txt --output $(DEMO)/predictions.jsonl
	@paste samples/reviews_new.txt $(DEMO)/predictions.jsonl

clean:
	rm -rf .venv build *.egg-info lit_bert/*.so

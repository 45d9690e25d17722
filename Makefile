PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find csrc -type f)
NATIVE_TESTS := $(shell find tests/cuda -name '*.h' -o -name '*.cpp' -o -name '*.cu*')
BUILD := $(NATIVE) CMakeLists.txt setup.py pyproject.toml constraints.txt
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

CMAKE = PATH="$(CURDIR)/$(BIN):$$PATH" cmake
CONFIGURE = $(CMAKE) -G Ninja --log-level=WARNING -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" \
	-Dpybind11_DIR="$$($(BIN)/pybind11-config --cmakedir)"
STRICT := -DCMAKE_BUILD_TYPE=Release -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
NVCC = $(shell $(BIN)/python -c "import setup; print(setup.find_nvcc() or '')")

.PHONY: setup test test-cuda test-gpu test-real test-install lint format bench bench-gpu results demo clean

setup: .venv/.extras

# Editable, so only a change to the extension or to the requirements calls for this again.
.venv/.package: $(BUILD)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/.extras: .venv/.package
	$(BIN)/python -c "import tomllib; \
		extras = tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']; \
		print(*sum(extras.values(), []), sep='\n')" > $@.txt
	$(PIP) --requirement $@.txt
	touch $@

test: setup
	$(BIN)/pytest $(ARGS)
	$(if $(ARGS),,$(if $(NVCC),$(MAKE) test-cuda,@echo "There is no nvcc, so make test-cuda is left out."))

# Only its headers are used, so it is kept out of the environment along with what it depends on.
build/cutlass: | setup
	$(PIP) --no-deps --target $@ nvidia-cutlass==4.2.0.0

test-cuda: setup build/cutlass
	$(if $(NVCC),,$(error make test-cuda needs nvcc, in CUDA_HOME or on the PATH))
	$(BIN)/python -m tests.cuda.faults build/faulty
	$(CONFIGURE) -S tests/cuda/emulator -B build/emulator \
		-DCUDAToolkit_NVCC_EXECUTABLE="$(NVCC)" -DFAULTY_CSRC="$(CURDIR)/build/faulty"
	$(CMAKE) --build build/emulator
	$(BIN)/pytest -m nvcc tests/cuda
	$(BIN)/pytest tests/ops --gpu sm_75
	$(BIN)/pytest tests/ops --gpu sm_80
	$(BIN)/python -m tests.cuda.sanitized tests/ops --gpu sm_80_asan --ignore tests/ops/test_registration.py

test-gpu: setup
	$(BIN)/pytest tests/ops --gpu cuda --ignore tests/ops/test_registration.py $(ARGS)
	$(BIN)/pytest tests/tasks/test_gpu.py $(ARGS)

test-real: setup
	$(BIN)/pytest -m real -rP $(ARGS)

test-install: setup
	$(BIN)/pytest -m install tests/install $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(NATIVE_TESTS)
	$(CONFIGURE) $(STRICT) -S . -B build/lint
	$(CMAKE) --build build/lint

format: setup
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE) $(NATIVE_TESTS)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: setup
	$(BIN)/python -m benchmarks --device cuda $(ARGS)

results: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" python -m benchmarks.results $(ARGS)

DEMO := runs/demo

demo: .venv/.package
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

# Each target installs what it lacks, and needs no network when nothing is lacking.
#
#   make run           a checked multiply and a short benchmark, on the best device
#   make test          the C++ and Python tests, with PyTorch, JAX and the others that they need
#   make gpu           build, test and run every benchmark on a GPU machine, each step within STEP_SECONDS
#   make test-install  a wheel, an sdist, pip from git and find_package, each in a clean environment
#   make test-vllm     the plug-in inside vLLM's own wheel, on the CPU, in build/vllm
#   make sanitize-gpu  the GPU's kernels under compute-sanitizer
#   make test-aarch64  the NEON kernels' tests, cross-compiled and run under qemu
#   make test-sycl     dpnp, and a stand-in for torch.xpu, on Intel's runtime for CPUs
#   make check-xe      the Intel GPU kernels, compiled with ocloc and checked for dpas and spills
#   make check-sm100   the Blackwell kernels' machine code, and SentryWard's proofs of their PTX
#   make check-sm120   the same for the kernels of RTX 50 and GB10
#   make refit         fit the cost model to the times in timings/
#   make lint          clang-format, ruff, actionlint, mypy and clang-tidy
#   make build         the library, the tests and the Python package, in build/release
#   make clean         remove build/ and .venv/

PYTHON ?= python3
JOBS ?= $(shell nproc)
STEP_SECONDS ?= 1800
BUILD := build/release
export CMAKE_GENERATOR ?= Ninja

# Expanded late, because the set-up may only just have made .venv.
python = $(shell test -x .venv/bin/python && echo $(CURDIR)/.venv/bin/python || \
                 $(PYTHON) -c 'import sys; print(sys.executable)')
in_environment = $(python) scripts/environment.py --package $(BUILD)/python --
install = $(PYTHON) scripts/install.py
configure = $(in_environment) cmake --preset release --log-level=WARNING \
            -DTILEMUL_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(python)
compile = $(in_environment) cmake --build $(BUILD) --parallel $(JOBS)
ctest = $(in_environment) ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
pytest = $(in_environment) python -m pytest -q
tilemul = $(in_environment) python -m tilemul

.PHONY: refit run test sanitize-gpu test-install test-vllm test-sycl test-aarch64 check-xe check-sm100 check-sm120 gpu lint build configure install-for-run install-for-test install-for-frameworks install-for-dpnp install-for-lint install-for-proofs clean
.NOTPARALLEL:

run: install-for-run
	$(configure) -DTILEMUL_BUILD_TESTS=OFF
	$(compile) --target tilemul_python
	$(in_environment) python examples/linear.py
	$(tilemul) bench

# PyTorch's threads would spin on the cores that the other worker needs.
test: install-for-frameworks build
	$(ctest)
	OMP_WAIT_POLICY=passive $(pytest) --numprocesses 2 --dist worksteal

test-install:
	@$(install) distributions
	PYTHON=$(PYTHON) tests/package/distributions.sh

test-vllm: install-for-frameworks configure
	$(compile) --target tilemul_python
	$(python) tests/vllm/install.py build/vllm
	$(in_environment) build/vllm/bin/python -m pytest -q tests/vllm

test-sycl: install-for-frameworks install-for-dpnp configure
	$(compile) --target tilemul_python
	OCL_ICD_FILENAMES=$(dir $(python))../lib/libintelocl.so $(pytest) tests/python/test_dpnp.py tests/python/test_torch_xpu.py

sanitize-gpu: build
	$(in_environment) tests/conformance/sanitize_gpu.sh $(BUILD)

test-aarch64:
	tests/unit/cpu/aarch64.sh

check-xe: configure
	$(compile) --target tilemul_xpu_programs
	$(python) scripts/check_xe.py --jobs $(JOBS) $(BUILD)/tests/xpu/tilemul_xpu_programs

check-sm100: install-for-frameworks install-for-proofs configure
	$(compile) --target tilemul_record_launches
	$(in_environment) python scripts/check_sm100.py --jobs $(JOBS) $(BUILD)/tests/simulator/tilemul_record_launches build/sm100

check-sm120: install-for-frameworks install-for-proofs configure
	$(compile) --target tilemul_record_launches tilemul_python
	$(in_environment) python scripts/check_sm120.py --jobs $(JOBS) $(BUILD)/tests/simulator/tilemul_record_launches build/sm120

# A step that fails does not keep the later ones from running. The time limit is there to end a kernel that hangs.
gpu: install-for-test
	timeout $(STEP_SECONDS) $(MAKE) build
	$(tilemul) info | grep '^cuda:' || { echo 'tilemul finds no GPU that it has kernels for'; exit 1; }
	status=0; \
	timeout $(STEP_SECONDS) $(ctest) || status=1; \
	timeout $(STEP_SECONDS) $(pytest) || status=1; \
	timeout $(STEP_SECONDS) $(tilemul) bench --suite all --json > $(BUILD)/bench.jsonl || status=1; \
	exit $$status

refit: configure
	$(compile) --target tilemul_python
	$(in_environment) python scripts/refit.py

lint: install-for-lint configure
	$(in_environment) scripts/lint.sh $(BUILD)

build: configure
	$(compile)

configure: install-for-test
	$(configure) -DTILEMUL_BUILD_TESTS=ON

install-for-run install-for-test install-for-frameworks install-for-dpnp install-for-lint install-for-proofs: install-for-%:
	@$(install) $*

clean:
	rm -rf build .venv

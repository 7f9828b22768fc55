# Targets that need an NVIDIA GPU. On a machine without Go they use the
# binaries that `make gpu-binaries` left in GPU_BIN on another.

GPU_BIN ?= out/gpu
GPU_PYTHON ?= python3
SANITIZER ?= compute-sanitizer

GPU_TEST = cd internal/device/cuda && $(1) $(abspath $(GPU_BIN))/cuda.test -gpu -test.timeout 5m
GPU_BUILD := $(if $(shell command -v go),gpu-binaries)

.PHONY: gpu-binaries test-gpu sanitize-gpu bench-gpu

gpu-binaries:
	CGO_ENABLED=0 go test -c -ldflags=-s -o $(GPU_BIN)/cuda.test ./internal/device/cuda
	CGO_ENABLED=0 go build -ldflags=-s -o $(GPU_BIN)/bench ./bench/gpu

test-gpu: $(GPU_BUILD)
	$(call GPU_TEST) -test.v

# Running out of memory on purpose would count as an error.
sanitize-gpu: $(GPU_BUILD)
	for tool in memcheck racecheck synccheck initcheck; do \
		($(call GPU_TEST,$(SANITIZER) --tool $$tool --error-exitcode 1) -test.short -test.skip TooLittle) || exit; \
	done

bench-gpu: $(GPU_BUILD)
	$(GPU_BIN)/bench -python $(GPU_PYTHON) $(BENCH_FLAGS)

# TORCH_CUDA_ARCH_LIST="9.0a;12.0f" make && build/demo
ARCHFLAGS ?= archflags
NVCC ?= nvcc
CUDA_HOME ?= /usr/local/cuda

.DELETE_ON_ERROR:
.DEFAULT_GOAL := build/demo

# Planned on every run, because the list may have changed. Only files that change are written.
build/plan.mk: FORCE
	$(ARCHFLAGS) plan demo.json --nvcc $(NVCC) --folder build --make
FORCE:
include build/plan.mk

$(demo_CUDA_OBJECTS): fill.cuh
$(demo_CUDA_OBJECTS):
	$(NVCC) -std=c++17 -O2 $(PLANNED_FLAGS) -c $< -o $@
	$(ARCHFLAGS) isolate $@

$(demo_HOST_OBJECTS):
	$(CXX) -std=c++17 -O2 $(PLANNED_FLAGS) -c $< -o $@

# Linking through nvcc would add an image for its default GPU.
build/demo: $(demo_OBJECTS)
	$(CXX) $^ -L$(CUDA_HOME)/lib64 -L$(CUDA_HOME)/lib -lcudart_static -ldl -lrt -pthread -o $@
	$(ARCHFLAGS) check build/plan.json $^ $@

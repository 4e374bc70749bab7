// Stands in for libcudart: one device, on which each call has ended by the time that it returns.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>
#include <utility>

#include "kernels.h"
#include "memory.h"

using namespace sim;

namespace {

struct Function {
  std::string name;
  int dynamic_shared = 48 * 1024;  // the most that it may be launched with
};

// By the address of the host's stub. Filled before main, by the constructors that nvcc writes.
std::map<const void*, Function>& functions() {
  static std::map<const void*, Function> table;
  return table;
}

thread_local cudaLaunchConfig_t pushed;  // by <<<...>>>

CUresult get_context(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(&settings);  // anything but null
  return CUDA_SUCCESS;
}

CUresult set_context(CUcontext) { return CUDA_SUCCESS; }

template <class T, class Value>
cudaError_t give(T* to, Value value) {
  *to = value;
  return cudaSuccess;
}

uint8_t* device_bytes(const void* address, size_t bytes) {
  return global_bytes(reinterpret_cast<uint64_t>(address), bytes);
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}
void __cudaInitModule() {}
void __cudaRegisterFunction(void**, const char* stub, char*, const char* name) {
  functions()[stub] = {name};
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                void** arguments) {
  const Function& function = functions()[stub];
  return guarded([&] {
    Launch launch = {config->gridDim, config->blockDim, 1, uint32_t(config->dynamicSmemBytes)};
    for (unsigned i = 0; i < config->numAttrs; ++i) {
      const cudaLaunchAttributeValue& value = config->attrs[i].val;
      if (config->attrs[i].id == cudaLaunchAttributeClusterDimension) {
        launch.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
      } else {
        require(config->attrs[i].id == cudaLaunchAttributeProgrammaticStreamSerialization,
                "an attribute of the launch is not modelled");
        launch.dependent = value.programmaticStreamSerializationAllowed;
      }
    }
    require(config->dynamicSmemBytes <= size_t(function.dynamic_shared),
            "the launch has more shared memory than cudaFuncSetAttribute allowed");
    try {
      run(program(function.name), launch, arguments);
    } catch (const Fault& fault) {
      fail("%s; in %s", fault.what(), function.name.c_str());
    }
  });
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t stream) {
  const cudaLaunchConfig_t config = {grid, block, shared, stream};
  return cudaLaunchKernelExC(&config, stub, arguments);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  return give(&pushed, cudaLaunchConfig_t{grid, block, shared, stream});
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                       cudaStream_t* stream) {
  *grid = pushed.gridDim, *block = pushed.blockDim, *shared = pushed.dynamicSmemBytes;
  return give(stream, pushed.stream);
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) { return give(kernel, stub); }

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  return guarded([&] {
    require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize,
            "this attribute of a function is not modelled");
    require(value <= settings.shared_memory, "this GPU has less shared memory");
    functions()[stub].dynamic_shared = value;
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  *attributes = {};
  return is_loaded(functions()[stub].name) ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

// Only sm90 asks, whose wgmma is not modelled either.
cudaError_t cudaOccupancyMaxActiveClusters(int*, const void*, const cudaLaunchConfig_t*) {
  return guarded([] { fail("the occupancy of clusters is not modelled"); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return give(value, settings.capability / 10);
    case cudaDevAttrComputeCapabilityMinor:
      return give(value, settings.capability % 10);
    case cudaDevAttrMultiProcessorCount:
      return give(value, settings.multiprocessors);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return give(value, settings.shared_memory);
    default:
      return guarded([&] { fail("attribute %d of the device is not modelled", attribute); });
  }
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  static const std::map<std::string_view, void*> kDriver = {
      {"cuCtxGetCurrent", reinterpret_cast<void*>(get_context)},
      {"cuCtxSetCurrent", reinterpret_cast<void*>(set_context)},
      {"cuTensorMapEncodeTiled", reinterpret_cast<void*>(cuTensorMapEncodeTiled)},
  };
  return guarded([&] {
    if (!kDriver.contains(name)) fail("the driver's %s is not modelled", name);
    if (status) *status = cudaDriverEntryPointSuccess;
    *function = kDriver.at(name);
  });
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  return guarded([&] { std::memset(device_bytes(to, bytes), byte, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  return guarded([&] {
    require(kind == cudaMemcpyDeviceToDevice, "only copies within the device are modelled");
    std::memmove(device_bytes(to, bytes), device_bytes(from, bytes), bytes);
  });
}

cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }
cudaError_t cudaGetDevice(int* device) { return give(device, 0); }
cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
cudaError_t cudaDeviceSynchronize() { return last_error; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorName(cudaError_t error) {
  return error == cudaSuccess ? "cudaSuccess" : "an error of the simulator";
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorLaunchFailure ? last_fault.c_str() : cudaGetErrorName(error);
}

}  // extern "C"

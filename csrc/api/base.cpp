#include <archflags/dispatch.h>

#include <string>
#include <string_view>
#include <vector>

#include "api/checks.h"
#include "api/device_scope.h"
#include "api/error.h"
#include "api/which.h"
#include "common/format.h"

using namespace nvfp4::api;

int32_t nvfp4_abi_version(void) { return NVFP4_ABI_VERSION; }

nvfp4_status nvfp4_table(int32_t gpu, const char** json) {
  return guarded([&] {
    require(json != nullptr, "json is null; pass the address of a pointer");
    require(gpu >= 0, "gpu is ", gpu, "; pass a capability such as 121 for 12.1, or 0");
    thread_local std::string text;
    text = archflags::table_json(gpu);
    *json = text.c_str();
  });
}

nvfp4_status nvfp4_driver_loads(int32_t device, const char* op, const char* variant,
                                int32_t* loads) {
  return guarded([&] {
    require(op && variant && loads, "op, variant and loads must not be null");
    for (const archflags::Row& row : archflags::table()) {
      if (!row.built() || std::string_view(op) != row.op) continue;
      if (std::string_view(variant) != row.variant) continue;
      const DeviceScope scope(device);
      cudaFuncAttributes attributes;
      const cudaError_t error = cudaFuncGetAttributes(&attributes, row.probe());
      *loads = error == cudaSuccess;
      if (error == cudaErrorNoKernelImageForDevice) {
        cudaGetLastError();
      } else {
        check_cuda(error, "loading ", op, ":", variant);
      }
      return;
    }
    fail(NVFP4_INVALID_ARGUMENT, op, ":", variant, " was not built; nvfp4_table lists what was");
  });
}

nvfp4_status nvfp4_which(const nvfp4_call* call, const char* op, const void* args, int32_t gpu,
                         const nvfp4_verdict** verdicts, int32_t* count) {
  return guarded([&] {
    require(call && op && verdicts && count, "call, op, verdicts and count must not be null");
    require(gpu >= 0, "gpu is ", gpu, "; pass a capability such as 121 for 12.1, or 0");
    const int capability = gpu ? gpu : DeviceScope(call->device).device().capability;
    const Question question = {op, args, capability, call->variant};
    thread_local std::optional<Verdicts> answer;
    thread_local std::vector<nvfp4_verdict> views;
    answer = which_matmul(question);
    if (!answer) answer = which_converter(question);
    require(answer.has_value(), "there is no op '", op, "'; nvfp4_table lists them");
    views.clear();
    for (const auto& [variant, reason] : *answer) {
      views.push_back({variant, reason.empty() ? nullptr : reason.c_str()});
    }
    *verdicts = views.data();
    *count = views.size();
  });
}

nvfp4_status nvfp4_scales_bytes(int64_t rows, int64_t cols, int32_t layout, size_t* bytes) {
  return guarded([&] {
    require(bytes != nullptr, "bytes is null; pass the address of a size_t");
    check_shape("the matrix", rows, cols);
    check_layout("the matrix", layout);
    *bytes = nvfp4::scales_bytes(layout, rows, cols);
  });
}

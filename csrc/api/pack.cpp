#include "archflags_nvfp4/pack.h"

#include "api/checks.h"
#include "api/device_scope.h"
#include "api/select.h"
#include "common/matmul.h"

using namespace nvfp4;
using namespace nvfp4::api;

namespace {

using Variant = MatmulVariant<Linear>;

template <class Use>
nvfp4_status with_packing(const nvfp4_call* call, const nvfp4_tensor* w, const Use& use) {
  return guarded([&] {
    require(call != nullptr, "call is null; pass the address of an nvfp4_call");
    check_tensor("w", w);
    const DeviceScope scope(call->device);
    const auto judge = [](const Variant& variant) {
      return Opinion{variant.packing ? nullptr
                                     : "it has no packed layout, so use the weight as it is"};
    };
    use(*select<Variant>("linear", scope.device(), *call, judge).packing);
  });
}

void move(Packing::Move how, const nvfp4_call& call, const nvfp4_tensor& w, void* packed) {
  if (w.rows == 0 || w.cols == 0) return;
  check_pointer("packed", packed, 16);
  check_cuda(how(w, static_cast<uint8_t*>(packed), static_cast<cudaStream_t>(call.stream)),
             "launching pack");
}

}  // namespace

nvfp4_status nvfp4_packed_bytes(const nvfp4_call* call, const nvfp4_tensor* w, size_t* bytes) {
  return with_packing(call, w, [&](const Packing& packing) {
    require(bytes != nullptr, "bytes is null; pass the address of a size_t");
    *bytes = packing.bytes(w->rows, w->cols);
  });
}

nvfp4_status nvfp4_pack(const nvfp4_call* call, const nvfp4_tensor* w, void* packed) {
  return with_packing(call, w,
                      [&](const Packing& packing) { move(packing.pack, *call, *w, packed); });
}

nvfp4_status nvfp4_unpack(const nvfp4_call* call, const void* packed, const nvfp4_tensor* w) {
  return with_packing(call, w, [&](const Packing& packing) {
    require(w->layout == NVFP4_LAYOUT_LINEAR, "w has swizzled scales; unpack writes only ",
            "NVFP4_LAYOUT_LINEAR");
    move(packing.unpack, *call, *w, const_cast<void*>(packed));
  });
}

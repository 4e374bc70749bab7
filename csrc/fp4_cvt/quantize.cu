#include "fp4_cvt/hardware_codec.cuh"
#include "quantize/quantize.cuh"
#include "quantize/search.cuh"

namespace ARCHFLAGS_NAMESPACE {
const ConvertVariant<Quantize> entry = {with_search<launch_quantize<HardwareCodec>>};
}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);

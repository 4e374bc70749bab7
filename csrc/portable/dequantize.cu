#include "quantize/dequantize.cuh"
#include "quantize/software_codec.cuh"

namespace ARCHFLAGS_NAMESPACE {
const ConvertVariant<Dequantize> entry = {launch_dequantize<SoftwareCodec>};
}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);

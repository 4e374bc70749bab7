#include "quantize/quantize.cuh"
#include "quantize/search.cuh"
#include "quantize/software_codec.cuh"

namespace ARCHFLAGS_NAMESPACE {
const ConvertVariant<Quantize> entry = {with_search<launch_quantize<SoftwareCodec>>};
}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);

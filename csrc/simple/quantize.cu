#include "quantize/search.cuh"
#include "simple/quantize.cuh"

namespace ARCHFLAGS_NAMESPACE {
const ConvertVariant<Quantize> entry = {with_search<launch<Quantize>>};
}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);

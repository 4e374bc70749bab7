#include "quantize/software_codec.cuh"
#include "quantize/tiles.cuh"

namespace ARCHFLAGS_NAMESPACE {
const ConvertVariant<SplitQuantize> entry = {launch_tiles<SoftwareCodec, SplitQuantize>};
}  // namespace ARCHFLAGS_NAMESPACE

ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);

#include <archflags/variant.h>

namespace ARCHFLAGS_NAMESPACE {
const int entry = 42;
}
ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);

// For the sources of a kernel variant. See docs/dispatch.md.
//
//   namespace ARCHFLAGS_NAMESPACE {
//   __global__ void kernel(...) { ... }
//   const MyEntry entry = {rejects, launch};
//   }
//   ARCHFLAGS_EXPORT_VARIANT(ARCHFLAGS_NAMESPACE::entry);
//
// What is in the namespace is this variant's own, so one file can be several variants.
#pragma once

#include "detail/export.h"

#ifndef ARCHFLAGS_NAMESPACE
#error "archflags: declare this file with archflags_add_kernel() or Source(op=..., variant=...)"
#endif

// Use it at global scope, in exactly one CUDA source of the variant. The empty kernel has the
// variant's images, so the driver can be asked whether they load.
#define ARCHFLAGS_EXPORT_VARIANT(...)                                      \
  namespace ARCHFLAGS_NAMESPACE {                                          \
  static __global__ void archflags_probe() {}                              \
  ARCHFLAGS_DETAIL_HIDDEN ::archflags::detail::Export archflags_export();  \
  ::archflags::detail::Export archflags_export() {                         \
    return ::archflags::detail::make_export(__VA_ARGS__, archflags_probe); \
  }                                                                        \
  }                                                                        \
  static_assert(true, "")

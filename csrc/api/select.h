// The one door from the API to the dispatch table.
#pragma once

#include <archflags/dispatch.h>

#include "api/error.h"
#include "common/device.h"

namespace nvfp4::api {

// What a variant says of a problem. Each member is a reason, or null.
struct Opinion {
  const char* rejects = nullptr;
  const char* defers = nullptr;
};

// The first variant of `op` that loads on the GPU, is enabled, and whose `judge(entry)` has no
// objection. If there is none, the first that only defers.
template <class Entry, class Judge>
archflags::Selection<Entry> choose(const char* op, int gpu, const char* forced,
                                   const Judge& judge) {
  const bool named = forced != nullptr && *forced != '\0';
  bool deferred = false;
  auto selection = archflags::select<Entry>(op, gpu, forced, [&](const Entry& entry) {
    const Opinion opinion = judge(entry);
    if (opinion.rejects || named) return opinion.rejects;
    deferred |= opinion.defers != nullptr;
    return opinion.defers;
  });
  if (selection || !deferred) return selection;
  return archflags::select<Entry>(op, gpu, forced,
                                  [&](const Entry& entry) { return judge(entry).rejects; });
}

template <class Entry, class Judge>
const Entry& select(const char* op, const Device& device, const nvfp4_call& call,
                    const Judge& judge) {
  const auto selection = choose<Entry>(op, device.capability, call.variant, judge);
  if (!selection) fail(NVFP4_NO_VARIANT, selection.error);
  return *selection.entry;
}

}  // namespace nvfp4::api

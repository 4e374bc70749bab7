// How asynchronous operations report to an mbarrier, which is named by its shared address.
#pragma once

#include "machine.h"

namespace sim {

// The end of the barrier's current phase: the stamp of what that phase will announce.
Event end_of_phase(Warp& warp, uint32_t barrier);

// Counts bytes as delivered. That tells of the phases that the warp had waited for, which must have
// ended first, but it publishes none of the warp's own accesses.
void complete_bytes(Warp& warp, uint32_t barrier, uint32_t bytes);

// An arrival that comes once the event `done` has happened, and publishes it.
void arrive_after(Warp& warp, uint32_t barrier, Event done);

}  // namespace sim

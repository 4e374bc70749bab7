#include "races.h"

#include <algorithm>

#include "fault.h"

namespace sim {
namespace {

const char* name_of(Use use) {
  return use == Use::kRead ? "read" : use == Use::kWrite ? "write" : "update";
}

}  // namespace

void Clock::add(Event event) {
  if (times_.size() <= event.agent) times_.resize(event.agent + 1);
  times_[event.agent] = std::max(times_[event.agent], event.time);
}

void Clock::add(const Clock& other) {
  if (times_.size() < other.times_.size()) times_.resize(other.times_.size());
  for (size_t i = 0; i < other.times_.size(); ++i) times_[i] = std::max(times_[i], other.times_[i]);
}

uint16_t History::bytes_within(uint32_t cell, uint32_t address, uint32_t size) {
  const uint32_t start = cell * kCell;
  const uint32_t first = std::max(address, start) - start;
  const uint32_t end = std::min(address + size - start, kCell);
  return (1u << end) - (1u << first);
}

inline void History::check(uint32_t cell, const Access& old, const Access& next,
                           const Knowledge& knowledge) const {
  if (old.use == next.use && old.use != Use::kWrite) return;
  if (!knowledge.seen.has(old.stamp)) {
    fail("race in %s near %#x: nothing orders this %s after the %s at line %d", name_, cell * kCell,
         name_of(next.use), name_of(old.use), old.line);
  }
  if (old.proxy == Proxy::kGeneric && next.proxy == Proxy::kAsync &&
      !knowledge.fenced.has(old.stamp)) {
    fail("race in %s near %#x: no proxy fence orders this %s after the %s at line %d", name_,
         cell * kCell, name_of(next.use), name_of(old.use), old.line);
  }
}

void History::touch(uint32_t address, uint32_t size, const Access& access,
                    const Knowledge& knowledge) {
  for (uint32_t cell = address / kCell; cell * kCell < address + size; ++cell) {
    const uint16_t bytes = bytes_within(cell, address, size);
    std::pmr::vector<Entry>& entries = cells_[cell];
    uint16_t recorded = bytes;
    size_t kept = 0;
    for (Entry entry : entries) {
      const Access& old = entry.access;
      if (entry.bytes & bytes) check(cell, old, access, knowledge);
      // Whatever is ordered after this access is also ordered after those that it replaces.
      const bool same_kind = old.stamp.agent == access.stamp.agent && old.use == access.use &&
                             old.proxy == access.proxy;
      if (same_kind && old.stamp.time == access.stamp.time) {
        recorded |= entry.bytes;
        continue;
      }
      if (same_kind || access.use == Use::kWrite) entry.bytes &= ~bytes;
      if (entry.bytes) entries[kept++] = entry;
    }
    if (kept == entries.size()) entries.emplace_back();
    entries[kept] = {access, recorded};
    entries.resize(kept + 1);
  }
}

void History::retire(uint32_t address, uint32_t size, const Clock& seen, const char* how) const {
  for (uint32_t cell = address / kCell; cell * kCell < address + size; ++cell) {
    for (const auto& [access, bytes] : cells_[cell]) {
      if (!(bytes & bytes_within(cell, address, size)) || seen.has(access.stamp)) continue;
      fail("race in %s near %#x: nothing orders %s after the %s at line %d", name_, cell * kCell,
           how, name_of(access.use), access.line);
    }
  }
}

}  // namespace sim

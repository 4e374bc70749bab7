// Finds races, whichever schedule happened to run.
//
// An agent is a source of events with a time of its own: a warp, one thread's groups of copies, a
// warp's tensor-core queue, or an mbarrier, whose time is its phase. A warp knows how far it has
// seen each agent get, and learns more only by synchronising. Data moves as soon as an instruction
// is issued, but the access is stamped with the event that will announce its completion. It is a
// race to conflict with an access whose stamp one has not seen.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <vector>

namespace sim {

using Agent = uint32_t;

struct Event {
  Agent agent;
  uint32_t time;  // from 1
};

class Clock {
 public:
  uint32_t operator[](Agent agent) const { return agent < times_.size() ? times_[agent] : 0; }
  bool has(Event event) const { return (*this)[event.agent] >= event.time; }
  void add(Event event);
  void add(const Clock& other);

 private:
  std::vector<uint32_t> times_;
};

struct Knowledge {
  Clock seen;
  Clock fenced;  // the part of `seen` that a proxy fence has followed

  void add(const Knowledge& other) {
    seen.add(other.seen);
    fenced.add(other.fenced);
  }
};

enum class Use : uint8_t { kRead, kWrite, kAtomic };

// TMA and the tensor cores reach memory by another path than loads and stores do.
enum class Proxy : uint8_t { kGeneric, kAsync };

struct Access {
  Event stamp;
  int line;
  Use use;
  Proxy proxy;
};

// The accesses to one memory that a later access could still race with.
class History {
 public:
  History(const char* name, uint32_t size)
      : name_(name), cells_((size + kCell - 1) / kCell, &arena_) {}

  // Checks the access against earlier ones, and records it.
  void touch(uint32_t address, uint32_t size, const Access& access, const Knowledge& knowledge);

  // The memory is given up, so every access to it must have been seen to end.
  void retire(uint32_t address, uint32_t size, const Clock& seen, const char* how) const;

 private:
  static constexpr uint32_t kCell = 16;

  struct Entry {
    Access access;
    uint16_t bytes;  // a bit for each in the cell
  };

  static uint16_t bytes_within(uint32_t cell, uint32_t address, uint32_t size);
  void check(uint32_t cell, const Access& old, const Access& next, const Knowledge&) const;

  const char* name_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::vector<std::pmr::vector<Entry>> cells_;
};

}  // namespace sim

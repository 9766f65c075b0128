// A bounded cache that drops what was used least recently.
#pragma once

#include <cstddef>
#include <list>
#include <optional>
#include <unordered_map>

#include "core/fork_safe_mutex.hpp"

namespace tilemul::runtime {

// Thread-safe. An Entry holds its key and a `value`. Callers hash and match keys themselves, so that looking
// one up copies and allocates nothing. No entry is made or destroyed under the lock: those that leave are
// moved to a list that was declared before it.
template <class Entry>
class RecentCache {
 public:
  explicit RecentCache(std::size_t capacity) : capacity_(capacity) {}

  template <class Matches>
  [[nodiscard]] std::optional<decltype(Entry::value)> find(std::size_t hash, const Matches& matches) {
    const std::lock_guard lock(mutex_);
    const auto found = locate(hash, matches);
    if (found == slots_.end()) return std::nullopt;
    slots_.splice(slots_.begin(), slots_, found);
    return found->entry.value;
  }

  // If another thread has put in the same key meanwhile, its entry stays.
  template <class Matches>
  void insert(std::size_t hash, const Matches& matches, Entry entry) {
    Slots outside;
    outside.push_back({hash, std::move(entry)});
    const std::lock_guard lock(mutex_);
    if (locate(hash, matches) != slots_.end()) return;
    index_.emplace(hash, outside.begin());
    slots_.splice(slots_.begin(), outside);
    if (slots_.size() <= capacity_) return;

    const auto oldest = std::prev(slots_.end());
    auto place = index_.equal_range(oldest->hash).first;
    while (place->second != oldest) ++place;
    index_.erase(place);
    outside.splice(outside.end(), slots_, oldest);
  }

  void clear() {
    Slots outside;
    const std::lock_guard lock(mutex_);
    index_.clear();
    outside.swap(slots_);
  }

 private:
  struct Slot {
    std::size_t hash;
    Entry entry;
  };
  using Slots = std::list<Slot>;

  template <class Matches>
  typename Slots::iterator locate(std::size_t hash, const Matches& matches) {
    for (auto [place, end] = index_.equal_range(hash); place != end; ++place) {
      if (matches(place->second->entry)) return place->second;
    }
    return slots_.end();
  }

  std::size_t capacity_;
  ForkSafeMutex mutex_;
  Slots slots_;  // Most recently used first.
  std::unordered_multimap<std::size_t, typename Slots::iterator> index_;
};

}  // namespace tilemul::runtime

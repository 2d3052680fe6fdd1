// Finding what a trace has seen before. Between two hops a kernel has run and emptied the processor's caches, so these
// tables are flat: a look-up in std::unordered_map, which follows pointers, costs more than all the rest of a hop.
#pragma once
#include <c10/util/ArrayRef.h>

#include <optional>
#include <utility>
#include <vector>

namespace opshell {

inline uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 32;
}

// Numbers its items from 0 as they are added. The caller keeps the items themselves.
class Index {
 public:
  template <class IsSame>
  std::optional<size_t> find(uint32_t hash, IsSame is_same) const {
    for (size_t at = hash; slot(at).number; at++)
      if (slot(at).hash == hash && is_same(slot(at).number - 1)) return slot(at).number - 1;
    return std::nullopt;
  }

  size_t add(uint32_t hash) {
    if (2 * ++count > slots.size())
      for (Slot old : std::exchange(slots, std::vector<Slot>(2 * slots.size())))
        if (old.number) place(old);
    place({hash, count});
    return count - 1;
  }

 private:
  struct Slot {
    uint32_t hash, number;
  };  // the number counts from 1, and is 0 in an empty slot
  std::vector<Slot> slots = std::vector<Slot>(64);
  uint32_t count = 0;

  const Slot& slot(size_t at) const { return slots[at & (slots.size() - 1)]; }

  void place(Slot item) {
    size_t at = item.hash;
    while (slot(at).number) at++;
    slots[at & (slots.size() - 1)] = item;
  }
};

// Rows of words, each kept once. Row 0 is the empty one.
struct DistinctWords {
  std::vector<int64_t> words, starts{0};
  Index index;

  DistinctWords() { add({}); }

  size_t add(c10::ArrayRef<int64_t> row) {
    uint64_t hash = 1;
    for (int64_t word : row) hash = mix(hash, word);
    auto is_same = [&](size_t at) {
      return row == c10::ArrayRef(words.data() + starts[at], words.data() + starts[at + 1]);
    };
    if (auto found = index.find(hash, is_same)) return *found;
    words.insert(words.end(), row.begin(), row.end());
    starts.push_back(words.size());
    return index.add(hash);
  }
};

}  // namespace opshell

// One thread's part of a trace: its running hops, its buffers, and its clock.
#pragma once
#include <ATen/core/boxing/OperatorKernel.h>

#include <chrono>
#include <map>
#include <mutex>

#include "index.h"
#include "python.h"
#include "values.h"

namespace opshell {

constexpr int32_t UNMATCHED = -1;  // the level of a hop that the filters leave out

// recording.py has the same layouts and flags.
struct Options {
  int64_t max_hops, depth, by_module, describes_running;
  int64_t cost_inside_ns, cost_outside_ns;  // see costs.py
};
struct Row {
  int32_t depth, site, arguments, results, location, error;
  int64_t start_ns, total_ns, self_ns;
};
struct Sums {
  int64_t site, location, calls, total_ns, self_ns;
};
// Python's answer for a site or a location is its number above three flags. A site's has its op's number on top.
enum SiteFlags { MATCHES = 1, HIDES_NEXT_HOP = 2, WAITS = 4 };
enum LocationFlags { IN_MODULE = 1, UNTRACED = 2 };
constexpr int NUMBER_SHIFT = 3, OP_SHIFT = 32;
static int32_t number_of(int64_t answer) { return static_cast<uint32_t>(answer) >> NUMBER_SHIFT; }
enum Part { ROWS, SUMS, WORDS, WORD_STARTS };

static int64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// The time that this thread has spent in tracers and handlers. A hop's time is the clock's, less this.
static thread_local int64_t hidden_ns = 0;

struct Hiding {
  int64_t since = now();
  int64_t kernel_time = since - hidden_ns;
  ~Hiding() { hidden_ns = now() - kernel_time; }
};

// A kernel that serves one key set of one op.
struct Site {
  const void* op;
  uint64_t keys;
  bool inferred;
  int64_t removals;  // how many ops had been removed; a new op may come to stand at an old one's address
  c10::intrusive_ptr<c10::OperatorKernel> functor;  // held, so that no other kernel can get its address
  const void* function;
  int64_t answer = 0;  // its number and its flags
  Sums sums{};

  uint64_t hash() const {
    return mix(mix(reinterpret_cast<uint64_t>(op), keys), reinterpret_cast<uint64_t>(functor.get()) + removals);
  }
  auto identity() const { return std::tie(op, keys, inferred, removals, functor, function); }
};

// A running hop.
struct Frame {
  Frame* parent;
  int64_t site, location;  // with their flags
  size_t site_index;       // in its lane
  int32_t level = UNMATCHED, arguments = 0, last_childs_error = 0;
  int64_t row = -1, start_ns = 0, kernel_start_ns = 0, inner_ns = 0;
  size_t words_start = 0, words_end = 0;
};

// The lock is for the thread that ends the trace, and Python is never asked under it.
struct Lane {
  struct Buffers {
    std::vector<Row> rows;
    std::vector<Site> sites;
    Index site_index;
    std::map<std::pair<int64_t, int64_t>, Sums> sums_by_location;
    DistinctWords values;
  };

  std::mutex lock;
  std::unique_ptr<Buffers> buffers = std::make_unique<Buffers>();  // null once the trace is over
  int64_t number = 0;
  Frame* top = nullptr;
  Words words;  // the arguments of the running hops, as a stack
  int64_t next_node = -1, last_location = NO_ANSWER;
  std::pair<const void*, uint64_t> last_node;

  c10::ArrayRef<int64_t> words_from(size_t start) const { return c10::ArrayRef(words).slice(start); }
  c10::ArrayRef<int64_t> arguments_of(const Frame& frame) const {
    return words_from(frame.words_start).slice(0, frame.words_end - frame.words_start);
  }
};

}  // namespace opshell

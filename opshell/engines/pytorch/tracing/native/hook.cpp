// The native hook. It notes each hop in buffers of the hop's thread, and recording.py is its Python side.
//
// Note [No registration]
// PyTorch's own fallback for the key PythonDispatcher hands every hop to the interpreter that the thread's state
// names. A trace poses as that interpreter. So it registers nothing, ops that are defined later are traced too, and
// autograd carries it to a device's thread with the rest of that state. The hook then calls the entry of the op's real
// table, which is private: this file is compiled with -fno-access-control.
#include <ATen/SequenceNumber.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <c10/core/TensorOptions.h>
#include <cxxabi.h>

#if __has_include(<torch/csrc/autograd/node.h>)
#include <torch/csrc/autograd/node.h>
#else
#include <torch/csrc/autograd/function.h>
#endif

#include <array>
#include <atomic>
#include <unordered_map>

#include "deadline.h"
#include "lane.h"

namespace opshell {

using c10::DispatchKeySet;
using c10::OperatorHandle;
using c10::impl::PythonDispatcherTLS;
using torch::jit::Stack;

constexpr auto HOOK_KEY = c10::DispatchKey::PythonDispatcher;
constexpr int64_t PROGRESS_EVERY = 1 << 14;

struct RemovalCounter final : c10::OpRegistrationListener {
  std::atomic<int64_t>& removals;
  explicit RemovalCounter(std::atomic<int64_t>& removals) : removals(removals) {}
  void onOperatorRegistered(const OperatorHandle&) override {}
  void onOperatorDeregistered(const OperatorHandle&) override { ++removals; }
};

// A trace is never freed, since a thread may outlive it and still name it. Its buffers are.
struct Trace {
  // See Note [No registration]. PyTorch calls just one of an interpreter's many virtual functions here, and they differ
  // between versions. So this is a hand-made table of virtual functions, with that one in every slot.
  using Function = void (*)(Trace*, const OperatorHandle&, DispatchKeySet, Stack*);
  static_assert(
      std::is_same_v<decltype(&c10::impl::PyInterpreterVTable::python_dispatcher),
                     void (c10::impl::PyInterpreterVTable::*)(const OperatorHandle&, DispatchKeySet, Stack*) const>);
  const Function* virtual_functions = table().data();
  c10::impl::PyInterpreter interpreter{reinterpret_cast<const c10::impl::PyInterpreterVTable*>(this)};

  Options options;
  PythonObject python;
  Trace* outer;  // the trace around this one, if any
  std::atomic<bool> is_over{false};
  std::atomic<int64_t> count{0}, passed_filters{0}, removals{0};
  std::optional<c10::RegistrationHandleRAII> listener;
  std::mutex lock;
  std::vector<std::unique_ptr<Lane>> lanes;

  static const std::array<Function, 256>& table() {
    static const auto functions = [] {
      std::array<Function, 256> all;
      all.fill(
          [](Trace* self, const OperatorHandle& op, DispatchKeySet keys, Stack* stack) { self->hop(op, keys, stack); });
      return all;
    }();
    return functions;
  }

  void hop(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
    keys = keys.remove(HOOK_KEY);
    if (!is_over) return record(op, keys, keys, stack);
    if (outer) return outer->hop(op, keys, stack);
    c10::impl::tls_set_dispatch_key_included(HOOK_KEY, false);  // this thread has outlived the trace
    op.redispatchBoxed(keys, stack);
  }

  void go_on(const OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
    if (outer) return outer->hop(op, keys, stack);
    op.operatorDef_->op.lookup(keys).callBoxed(op, keys.add(HOOK_KEY), stack);
  }

  // `shown` differs from `keys` for the hop after BackendSelect that factories.py describes.
  void record(const OperatorHandle& op, DispatchKeySet keys, DispatchKeySet shown, Stack* stack) {
    Frame frame;
    Lane* lane = begin(frame, op, shown, shown != keys, *stack);
    if (!lane) {
      c10::impl::DisablePythonDispatcher untraced;
      return op.redispatchBoxed(keys, stack);
    }
    try {
      if (frame.site & HIDES_NEXT_HOP)
        record(op, keys, selected_backend(op, *stack), stack);
      else
        go_on(op, keys, stack);
      if (frame.site & WAITS && !is_over)
        if (int64_t failure = python.ask("wait", number_of(frame.site)); failure > 0)
          throw std::runtime_error(reinterpret_cast<const char*>(failure));
    } catch (const std::exception& error) {
      end(*lane, frame, {}, &error);
      throw;
    } catch (...) {  // such as the end of a daemon thread
      std::lock_guard guard(lane->lock);
      pop(*lane, frame);
      throw;
    }
    end(*lane, frame, torch::jit::last(*stack, op.schema().returns().size()), nullptr);
  }

  Lane* begin(Frame& frame, const OperatorHandle& op, DispatchKeySet keys, bool inferred, const Stack& stack) {
    Hiding hiding;
    Lane& lane = this_lane();
    Frame* parent = frame.parent = lane.top;
    frame.location = parent ? parent->location : locate(lane);
    if (frame.location == NO_ANSWER || frame.location & UNTRACED) return nullptr;
    if (++count % PROGRESS_EVERY == 0) python.ask("progress", count.load());
    std::unique_lock guard(lane.lock);
    if (!find_site(frame, lane, guard, op, keys, inferred)) return nullptr;

    if (parent && parent->level != UNMATCHED)
      frame.level = parent->level + 1;
    else if (frame.site & MATCHES && frame.location & IN_MODULE)
      frame.level = 0;
    bool is_kept = passes_filters(frame) && ++passed_filters <= options.max_hops;

    frame.words_start = lane.words.size();
    if (is_kept || options.describes_running) {
      lane.words.push_back(frame.site >> OP_SHIFT);
      put_values(lane.words, torch::jit::last(stack, op.schema().arguments().size()));
    }
    frame.words_end = lane.words.size();
    frame.start_ns = hiding.since, frame.kernel_start_ns = hiding.kernel_time;
    if (is_kept) {
      bool same =
          parent && parent->arguments && lane.arguments_of(*parent) == lane.arguments_of(frame);  // a redispatch
      frame.arguments = same ? parent->arguments : lane.buffers->values.add(lane.arguments_of(frame));
      frame.row = lane.buffers->rows.size();
      lane.buffers->rows.push_back(row_of(frame));
    }
    lane.top = &frame;
    return &lane;
  }

  void end(Lane& lane, Frame& frame, c10::ArrayRef<c10::IValue> results, const std::exception* error) {
    Hiding hiding;
    int64_t total = std::max(hiding.kernel_time - frame.kernel_start_ns - options.cost_inside_ns, frame.inner_ns);
    hiding.kernel_time = frame.kernel_start_ns + total - options.cost_outside_ns;  // where the parent's clock goes on
    int32_t failure = error && !is_over ? describe(*error) : 0;
    if (frame.parent)
      frame.parent->inner_ns += total, frame.parent->last_childs_error = failure;
    else
      lane.next_node = at::sequence_number::peek();

    std::lock_guard guard(lane.lock);
    if (lane.buffers && passes_filters(frame) && frame.site & MATCHES) {
      int64_t site = number_of(frame.site), location = options.by_module ? number_of(frame.location) : 0;
      Sums& sums =
          location ? lane.buffers->sums_by_location[{site, location}] : lane.buffers->sites[frame.site_index].sums;
      sums.site = site, sums.location = location;
      sums.calls += 1, sums.total_ns += total;
      sums.self_ns += frame.level == options.depth - 1 ? total : total - frame.inner_ns;
    }
    if (lane.buffers && frame.row >= 0) {
      if (!results.empty()) lane.words.push_back(NO_ANSWER);  // in the place of the op, which only arguments need
      put_values(lane.words, results);
      Row& row = lane.buffers->rows[frame.row];
      row.results = lane.buffers->values.add(lane.words_from(frame.words_end));
      row.total_ns = total, row.self_ns = total - frame.inner_ns;
      row.error = failure ? 2 * failure + (failure != frame.last_childs_error) : 0;  // odd where it was raised
    }
    pop(lane, frame);
  }

  static void pop(Lane& lane, Frame& frame) {
    lane.words.resize(frame.words_start);
    lane.top = frame.parent;
  }

  bool passes_filters(const Frame& frame) const {
    return frame.level != UNMATCHED && (!options.depth || frame.level < options.depth);
  }

  static Row row_of(const Frame& frame) {
    return {frame.level, number_of(frame.site), frame.arguments, 0, number_of(frame.location), 0, frame.start_ns, 0, 0};
  }

  Lane& this_lane() {
    static thread_local std::pair<Trace*, Lane*> last;
    if (last.first == this) return *last.second;
    static thread_local std::unordered_map<Trace*, Lane*> known;
    Lane*& lane = known[this];
    if (!lane) {
      auto fresh = std::make_unique<Lane>();
      fresh->number = std::max<int64_t>(python.ask("add_thread", at::RecordFunction::currentThreadId()), 0);
      std::lock_guard guard(lock);
      lane = lanes.emplace_back(std::move(fresh)).get();
    }
    last = {this, lane};
    return *lane;
  }

  // The calls of one backward node share their location, unless a checkpoint runs modules inside it.
  int64_t locate(Lane& lane) {
    auto node = torch::autograd::get_current_node();
    bool is_shared = node && !c10::GradMode::is_enabled();
    auto identity = is_shared ? decltype(lane.last_node){node.get(), node->sequence_nr()} : decltype(lane.last_node){};
    if (!is_shared)
      lane.last_location = python.ask("locate", lane.next_node, node ? node->thread_id() : 0);
    else if (identity != lane.last_node)
      lane.last_location = python.ask("locate_node", node->sequence_nr(), node->thread_id());
    lane.last_node = identity;
    return lane.last_location;
  }

  // Python names a site when it is first seen, and again when another kernel has come to serve it.
  bool find_site(Frame& frame, Lane& lane, std::unique_lock<std::mutex>& guard, const OperatorHandle& op,
                 DispatchKeySet keys, bool inferred) {
    if (!lane.buffers) return false;
    auto& table = op.operatorDef_->op.dispatchTable_;
    auto& kernel = table[std::max(keys.getDispatchTableIndexForDispatchKeySet(), 0)].boxed_kernel_func_;
    Site site{op.operatorDef_, keys.raw_repr(), inferred, removals, kernel.functor_, (void*)kernel.boxed_kernel_func_};
    auto is_same = [&](size_t index) { return lane.buffers->sites[index].identity() == site.identity(); };
    auto found = lane.buffers->site_index.find(site.hash(), is_same);
    if (!found) {
      guard.unlock();
      auto name = c10::toString(op.operator_name());
      site.answer = python.ask("add_site", name.c_str(), site.keys, inferred, site.functor.get(), site.function);
      guard.lock();
      if (!lane.buffers || site.answer == NO_ANSWER) return false;
      found = lane.buffers->site_index.add(site.hash());
      lane.buffers->sites.push_back(std::move(site));
    }
    frame.site_index = *found, frame.site = lane.buffers->sites[*found].answer;
    return true;
  }

  static DispatchKeySet selected_backend(const OperatorHandle& op, const Stack& stack) {
    auto& schema = op.schema();
    auto argument = [&](const char* name) {
      return torch::jit::last(stack, schema.arguments().size())[*schema.argumentIndexWithName(name)];
    };
    return DispatchKeySet(c10::computeDispatchKey(argument("dtype").toOptional<c10::ScalarType>(),
                                                  argument("layout").toOptional<c10::Layout>(),
                                                  argument("device").toOptional<c10::Device>()));
  }

  int32_t describe(const std::exception& error) {
    auto* pytorchs = dynamic_cast<const c10::Error*>(&error);
    std::unique_ptr<char, decltype(&free)> kind(abi::__cxa_demangle(typeid(error).name(), nullptr, nullptr, nullptr),
                                                free);
    const char* message = pytorchs ? pytorchs->what_without_backtrace() : error.what();
    return std::max<int64_t>(python.ask("add_error", kind ? kind.get() : "", message), 0);
  }

  std::vector<Lane*> all_lanes() {
    std::lock_guard guard(lock);
    std::vector<Lane*> all;
    for (auto& lane : lanes) all.push_back(lane.get());
    return all;
  }

  template <class Items>
  void hand_over(const Lane& lane, Part part, const Items& items) {
    python.ask("take", lane.number, part, items.data(), items.size() * sizeof(typename Items::value_type));
  }
};

}  // namespace opshell

using namespace opshell;

extern "C" {

Trace* opshell_start(const Options* options, void* recording, unsigned long main_thread, Trace* outer) {
  auto* trace = new Trace;
  trace->options = *options, trace->python = {recording, main_thread}, trace->outer = outer;
  trace->listener =
      c10::Dispatcher::singleton().addRegistrationListener(std::make_unique<RemovalCounter>(trace->removals));
  return trace;
}

// Sends the calling thread's hops to the trace, and returns what `opshell_leave` needs.
void* opshell_enter(Trace* trace) {
  auto* previous = PythonDispatcherTLS::get_state();
  PythonDispatcherTLS::set_state(&trace->interpreter);
  return previous;
}

void opshell_leave(c10::impl::PyInterpreter* previous) { PythonDispatcherTLS::set_state(previous); }

void opshell_discount(int64_t nanoseconds) { hidden_ns += nanoseconds; }

int64_t opshell_count(Trace* trace) { return trace->count; }

int64_t opshell_passed_filters(Trace* trace) { return trace->passed_filters; }

// Ends the trace, hands each lane's buffers to Python, and frees them.
void opshell_stop(Trace* trace) {
  trace->is_over = true;
  trace->listener.reset();
  for (Lane* lane : trace->all_lanes()) {
    std::unique_lock guard(lane->lock);
    auto buffers = std::move(lane->buffers);
    guard.unlock();
    std::vector<Sums> sums;
    for (auto& site : buffers->sites) sums.push_back(site.sums);
    for (auto& [place, numbers] : buffers->sums_by_location) sums.push_back(numbers);
    trace->hand_over(*lane, ROWS, buffers->rows);
    trace->hand_over(*lane, SUMS, sums);
    trace->hand_over(*lane, WORDS, buffers->values.words);
    trace->hand_over(*lane, WORD_STARTS, buffers->values.starts);
  }
}

// Tells Python of the running hops, the innermost first. It is called as the process dies, maybe with a damaged heap
// and by a thread that holds its own lane's lock. So it allocates nothing, and waits for a lock only briefly.
void opshell_running(Trace* trace) {
  for (auto& lane : trace->lanes) {
    std::unique_lock guard(lane->lock, std::defer_lock);
    for (int tries = 0; tries < 100 && !guard.try_lock(); tries++) usleep(1000);
    for (Frame* frame = lane->top; frame; frame = frame->parent) {
      auto words = lane->arguments_of(*frame);
      trace->python.ask("add_running", lane->number, number_of(frame->site), number_of(frame->location),
                        now() - frame->start_ns, words.data(), words.size() * sizeof(int64_t));
    }
  }
}

deadline::Handler opshell_with_deadline(deadline::Handler report, unsigned seconds) {
  deadline::report = report, deadline::seconds = seconds;
  return deadline::on_signal;
}

static std::string name;  // the GIL guards it

const char* opshell_dtype_name(int dtype) {
  return (name = c10::getDtypeNames(static_cast<c10::ScalarType>(dtype)).first).c_str();
}

const char* opshell_device_name(int device) {
  return (name = c10::DeviceTypeName(static_cast<c10::DeviceType>(device), /*lower_case=*/true)).c_str();
}
}

// The aten ops that we take. Each translates a call into one of ours, or declines it where PyTorch would
// give another result or an error.
#pragma once

#include "adapters/common/call.hpp"
#include "adapters/common/counter.hpp"
#include "adapters/pytorch/original.hpp"

namespace kernels::pytorch {

using adapters::attr;
using adapters::AttrList;
using adapters::kAbsent;
using adapters::Views;
using Results = std::array<Tensor, kMostResults>;

// What the process asked for.
struct Settings {
  KernelsRuntime* runtime;
  bool allow_winograd;
  DTypeSet onednn_dtypes;  // those that PyTorch convolves with its own oneDNN on this CPU
  bool takes_small_calls;

  // Declines a call whose work is too little to gain a fifth, and returns whether it did not.
  bool repays(int64_t elements, int64_t least) const {
    return require(elements >= least || takes_small_calls, "too small to gain");
  }
};

// A call of one of our ops with PyTorch's thread count, switches and stream.
class Call {
 public:
  Call(const Settings& settings, const char* op, const Views& inputs, AttrList attrs);

  // That of the first output. `wanted` has a bit for each output that will be given.
  Ints output_shape(uint32_t wanted = 1) {
    call_.plan(wanted);
    return call_.output(0).shape;
  }
  void run(const Views& outputs);

 private:
  DLDevice device_;
  KernelsOptions options_;
  adapters::Call call_;
};

int thread_count();
extern const KernelsThreadPool kThreadPool;

// The dispatch keys for which an op is taken.
enum Devices { kCpu = 1, kCuda = 2, kBoth = kCpu | kCuda };

struct Op {
  const char* name;  // with its overload
  Signature signature;
  Results (*compute)(const Settings&, const Arguments&);
  Devices devices = kBoth;
  const char* counted_as = name;
};

inline constexpr std::array kDispatchKeys{"CPU", "CUDA"};

// An op's place in the dispatcher. It lives as long as the process, since unregistering would crash a thread
// that is in a call.
struct Entry {
  const Op* op;
  std::array<BoxedKernel, kDispatchKeys.size()> kernels;
  std::array<void*, kDispatchKeys.size()> originals{};
  adapters::Counter counter{};
};

// Computes a call on the stack, or hands it to PyTorch's kernel.
void serve(Entry& entry, size_t key, Word* stack, size_t result_count);

// A boxed kernel gets no context, so each op has a function of its own for each key.
template <const auto& kOps, size_t kIndex>
Entry entry_of{
    &kOps[kIndex],
    {[](Word* stack, uint64_t, uint64_t results) { serve(entry_of<kOps, kIndex>, 0, stack, results); },
     [](Word* stack, uint64_t, uint64_t results) { serve(entry_of<kOps, kIndex>, 1, stack, results); }}};

template <const auto& kOps>
std::vector<Entry*> entries_of() {
  return []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::vector<Entry*>{&entry_of<kOps, kIndex>...};
  }(std::make_index_sequence<std::size(kOps)>());
}

std::vector<Entry*> convolution_ops();
std::vector<Entry*> pooling_ops();
std::vector<Entry*> patch_ops();
std::vector<Entry*> norm_ops();
std::vector<Entry*> activation_ops();
std::vector<Entry*> resampling_ops();
std::vector<Entry*> product_ops();

}  // namespace kernels::pytorch

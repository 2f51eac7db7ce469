// Registers our kernels with PyTorch's dispatcher, and decides for each call who computes it.
// libkernels/torch/_adapter.py drives this module.
#include <utility>

#include "adapters/common/python_counts.hpp"
#include "adapters/pytorch/ops.hpp"

namespace kernels::pytorch {
namespace {

namespace nb = nanobind;

constexpr std::array kDispatchKeys{"CPU", "CUDA"};
constexpr size_t kMostOps = 32;

struct Entry {
  const Op* op = nullptr;
  std::array<void*, kDispatchKeys.size()> originals{};
  adapters::Counter counter;
};

// All of this lives as long as the process: unregistering would crash a thread that is in a call.
std::array<Entry, kMostOps> all_entries;
std::span<Entry> entries;
KernelsRuntime* runtime = nullptr;
DTypeSet onednn_dtypes;

struct alignas(4) Switches {
  std::array<bool, kDispatchKeys.size()> enabled;
  bool allow_winograd;
};
std::atomic<Switches> switches;

bool is_taken(const Op& op, size_t key) { return (op.devices >> key & 1U) != 0; }

bool compute(Entry& entry, const Arguments& arguments, bool allow_winograd, std::span<TensorHandle> results) {
  const adapters::Attempt attempt;
  Results computed = entry.op->compute({runtime, allow_winograd, onednn_dtypes}, arguments);
  if (attempt.objection() != nullptr) {
    entry.counter.count_decline(attempt.objection());
    return false;
  }
  for (size_t i = 0; i < results.size(); ++i) results[i] = computed[i].release();
  entry.counter.count_run();
  return true;
}

[[gnu::noinline]] void serve(Entry& entry, size_t key, Word* stack, size_t result_count) {
  std::array<TensorHandle, kMostResults> room{};
  const std::span results = std::span(room).first(result_count);
  {
    const Arguments arguments(stack, entry.op->signature.letters);
    const Switches now = switches.load();
    if (!now.enabled[key] || !compute(entry, arguments, now.allow_winograd, results)) {
      call_original(entry.originals[key], entry.op->signature, arguments, results);
    }
  }
  std::ranges::transform(results, stack, [](TensorHandle tensor) { return reinterpret_cast<Word>(tensor); });
}

// A boxed kernel gets no context, so each op has a function of its own for each key.
constexpr auto kBoxedKernels = []<size_t... Index>(std::index_sequence<Index...>) {
  return std::array<BoxedKernel, sizeof...(Index)>{[](Word* stack, uint64_t, uint64_t results) {
    serve(all_entries[Index % kMostOps], Index / kMostOps, stack, results);
  }...};
}(std::make_index_sequence<kMostOps * kDispatchKeys.size()>());

// Returns each op's name and signature, and the keys for which it is taken.
nb::list load(const nb::bytes& library, const nb::capsule& shared_runtime,
              const nb::list& onednn_dtype_names) {
  load_shim(library.c_str());
  runtime = static_cast<KernelsRuntime*>(shared_runtime.data());
  for (const DType dtype : kFloats.list()) {
    if (PySequence_Contains(onednn_dtype_names.ptr(), nb::str(name_of(dtype)).ptr()) == 1) {
      onednn_dtypes = onednn_dtypes | DTypeSet{dtype};
    }
  }
  nb::list ops;
  for (const std::span<const Op> family : {convolution_ops(), pooling_ops(), patch_ops(), norm_ops()}) {
    for (const Op& op : family) {
      all_entries.at(ops.size()).op = &op;
      nb::list keys;
      for (size_t key = 0; key < kDispatchKeys.size(); ++key) {
        if (is_taken(op, key)) keys.append(kDispatchKeys[key]);
      }
      ops.append(nb::make_tuple(op.name, op.signature.letters, keys));
    }
  }
  entries = std::span(all_entries).first(ops.size());
  return ops;
}

// Puts our kernel for the op with this index in the place of PyTorch's, which is in the namespace
// at::`space`. Returns false, and changes nothing, if there would be no way back to that kernel.
bool register_kernel(size_t index, bool cuda, const char* space) {
  const size_t key = cuda ? 1 : 0;
  Entry& entry = all_entries.at(index);
  const std::string_view name = entry.op->name;
  entry.originals[key] = find_original(space, name.substr(0, name.find('.')), entry.op->signature);
  if (entry.originals[key] == nullptr) return false;
  LibraryHandle library = nullptr;
  if (shim.library_init_impl("aten", kDispatchKeys[key], "libkernels", 0, &library) != 0 ||
      shim.library_impl(library, entry.op->name, kBoxedKernels[key * kMostOps + index], kTargetVersion) !=
          0) {
    throw Error(KERNELS_FAILED, "PyTorch refused to register our kernels");
  }
  return true;
}

nb::list counts() {
  nb::list rows;
  for (const Entry& entry : entries) adapters::append_counts(rows, entry.op->counted_as, entry.counter);
  return rows;
}

}  // namespace
}  // namespace kernels::pytorch

NB_MODULE(_pytorch, module) {
  using namespace kernels::pytorch;
  nanobind::set_leak_warnings(false);
  module.def("load", load);
  module.def("register_kernel", register_kernel);
  module.def("set_switches", [](bool cpu, bool cuda, bool allow_winograd) {
    switches = Switches{{cpu, cuda}, allow_winograd};
  });
  module.def("counts", counts);
}

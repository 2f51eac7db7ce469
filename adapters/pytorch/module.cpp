// Registers our kernels with PyTorch's dispatcher, and decides for each call who computes it.
// libkernels/torch/_adapter.py drives this module.
#include <utility>

#include "adapters/common/python_counts.hpp"
#include "adapters/pytorch/fingerprint.hpp"
#include "adapters/pytorch/ops.hpp"
#include "python/src/gil.hpp"

namespace kernels::pytorch {
namespace {

namespace nb = nanobind;

// It is never destroyed, like the entries.
std::vector<Entry*>& entries = *new std::vector<Entry*>();
KernelsRuntime* runtime = nullptr;
DTypeSet onednn_dtypes;

struct alignas(4) Switches {
  std::array<bool, kDispatchKeys.size()> enabled;
  bool allow_winograd;
};
std::atomic<Switches> switches;
std::atomic<bool> takes_small_calls;  // for the tests, which compare many small ones

bool is_taken(const Op& op, size_t key) { return (op.devices >> key & 1U) != 0; }

// Returns null, or if the call goes back to PyTorch, the total of its reason.
adapters::Counter::Total* compute(Entry& entry, const Arguments& arguments, bool allow_winograd,
                                  std::span<TensorHandle> results) {
  const adapters::Stopwatch watch;
  const adapters::Attempt attempt;
  Results computed =
      entry.op->compute({runtime, allow_winograd, onednn_dtypes, takes_small_calls}, arguments);
  if (attempt.objection() != nullptr) {
    adapters::Counter::Total& declined = entry.counter.declined(attempt.objection());
    declined.add(1, 0);
    return &declined;
  }
  for (size_t i = 0; i < results.size(); ++i) results[i] = computed[i].release();
  entry.counter.ran().add(1, watch.seconds());
  return nullptr;
}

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
  entries.clear();
  for (const std::vector<Entry*>& family : {convolution_ops(), pooling_ops(), patch_ops(), norm_ops(),
                                            activation_ops(), resampling_ops(), product_ops()}) {
    for (Entry* entry : family) {
      const Op& op = *entries.emplace_back(entry)->op;
      nb::list keys;
      for (size_t key = 0; key < kDispatchKeys.size(); ++key) {
        if (is_taken(op, key)) keys.append(kDispatchKeys[key]);
      }
      ops.append(nb::make_tuple(op.name, op.signature.letters, keys));
    }
  }
  return ops;
}

// Puts our kernel for the op with this index in the place of PyTorch's, which is in the namespace
// at::`space`. Returns false, and changes nothing, if there would be no way back to that kernel.
bool register_kernel(size_t index, bool cuda, const char* space) {
  const size_t key = cuda ? 1 : 0;
  Entry& entry = *entries.at(index);
  const std::string_view name = entry.op->name;
  entry.originals[key] = find_original(space, name.substr(0, name.find('.')), entry.op->signature);
  if (entry.originals[key] == nullptr) return false;
  LibraryHandle library = nullptr;
  if (shim.library_init_impl("aten", kDispatchKeys[key], "libkernels", 0, &library) != 0 ||
      shim.library_impl(library, entry.op->name, entry.kernels[key], kTargetVersion) != 0) {
    throw Error(KERNELS_FAILED, "PyTorch refused to register our kernels");
  }
  return true;
}

nb::list counts() {
  nb::list rows;
  for (const Entry* entry : entries) adapters::append_counts(rows, entry->op->counted_as, entry->counter);
  return rows;
}

uint64_t fingerprint_of(const nb::list& addresses, const nb::list& sizes) {
  std::vector<std::span<const std::byte>> blocks(addresses.size());
  for (size_t i = 0; i < blocks.size(); ++i)
    blocks[i] = {static_cast<const std::byte*>(PyLong_AsVoidPtr(addresses[i].ptr())),
                 nb::cast<size_t>(sizes[i])};
  const python::WithoutGil released;
  return fingerprint(blocks);
}

}  // namespace

void serve(Entry& entry, size_t key, Word* stack, size_t result_count) {
  std::array<TensorHandle, kMostResults> room{};
  {
    const Arguments arguments(stack, entry.op->signature.letters);
    const bool is_in_place = arguments.kind(0) == kWrittenTensor;
    const std::span results = std::span(room).first(is_in_place ? 0 : result_count);
    const Switches now = switches.load();
    const auto hand_back = [&] {
      call_original(entry.originals[key], entry.op->signature, arguments, results);
    };
    if (!now.enabled[key]) {
      hand_back();
    } else if (adapters::Counter::Total* declined = compute(entry, arguments, now.allow_winograd, results)) {
      const adapters::Stopwatch watch;
      hand_back();
      declined->add(0, watch.seconds());
    }
    if (is_in_place) shim.new_tensor_handle(arguments.handle(0), room.data());
  }
  std::ranges::transform(std::span(room).first(result_count), stack,
                         [](TensorHandle tensor) { return reinterpret_cast<Word>(tensor); });
}

}  // namespace kernels::pytorch

NB_MODULE(_pytorch, module) {
  using namespace kernels::pytorch;
  nanobind::set_leak_warnings(false);
  module.def("load", load);
  module.def("register_kernel", register_kernel);
  module.def("set_switches", [](bool cpu, bool cuda, bool allow_winograd) {
    switches = Switches{{cpu, cuda}, allow_winograd};
  });
  module.def("take_small_calls", [](bool takes) { takes_small_calls = takes; });
  module.def("counts", counts);
  module.def("timeline", kernels::adapters::timeline_as_tuple);
  module.def("winograd_share",
             [](const nanobind::str& reasons) { return kernels::adapters::winograd_share(reasons.c_str()); });
  module.def("fingerprint", fingerprint_of);
}

// The backend "boxed": a device whose handles are not addresses, so its memory is reached only through its
// own copies. It has a sound strided_copy, and one that writes past its output.
#include <cstring>
#include <kernels/plugin.hpp>

namespace {

using namespace kernels;
using namespace kernels::plugin;

using Box = std::vector<char>;

char* address(KernelsBuffer buffer) { return static_cast<Box*>(buffer.data)->data() + buffer.byte_offset; }

int64_t offset_of(const DLTensor& tensor, int64_t position) {
  int64_t offset = 0;
  for (int axis = tensor.ndim - 1; axis >= 0; position /= tensor.shape[axis--]) {
    offset += position % tensor.shape[axis] * tensor.strides[axis];
  }
  return offset * tensor.dtype.bits / 8;
}

template <bool kOverruns>
struct Copy {
  explicit Copy(const Problem&) {}
  void run(const Run& run) const {
    const DLTensor& x = run.problem().input(0);
    const DLTensor& out = run.problem().output(0);
    const size_t size = size_of(run.problem().dtype());
    char* to = address(run.raw().outputs[0]);
    for (int64_t i = 0; i < element_count(x); ++i) {
      std::memcpy(to + offset_of(out, i), address(run.raw().inputs[0]) + offset_of(x, i), size);
    }
    if (kOverruns) to[offset_of(out, element_count(out) - 1) + size] = 0;
  }
};

struct Declining {
  explicit Declining(const Problem&) { require(false, "it takes nothing"); }
  void run(const Run&) const {}
};

constexpr KernelsBackend boxed() {
  KernelsBackend result = backend("boxed", KERNELS_CLAIMS_DEVICE);
  result.device_type = kDLExtDev;
  result.allocate = [](int32_t, size_t bytes, void*, void** data, KernelsMessage* why) {
    return guarded(why, [&] { *data = new Box(bytes); });
  };
  result.deallocate = [](int32_t, void* data, void*) { delete static_cast<Box*>(data); };
  result.copy = [](int32_t, KernelsCopyKind kind, KernelsBuffer to, KernelsBuffer from, size_t bytes, void*,
                   KernelsMessage*) -> KernelsStatus {
    std::memcpy(kind == KERNELS_DEVICE_TO_HOST ? kernels_address(to) : address(to),
                kind == KERNELS_HOST_TO_DEVICE ? kernels_address(from) : address(from), bytes);
    return KERNELS_OK;
  };
  result.fill_zero = [](int32_t, KernelsBuffer to, size_t bytes, void*, KernelsMessage*) -> KernelsStatus {
    std::memset(address(to), 0, bytes);
    return KERNELS_OK;
  };
  result.synchronize = [](int32_t, void*, KernelsMessage*) -> KernelsStatus { return KERNELS_OK; };
  return result;
}

constexpr DTypeSet kDTypes{DType::int16, DType::float32};
constexpr std::array kKernels{
    kernel<Declining>("boxed.declines", "pool_avg", "boxed", Layout::NCHW, {DType::float32}),
    kernel<Copy<false>>("boxed.sound", "strided_copy", "boxed", Layout::ALL_LAYOUT, kDTypes, 1,
                        KERNELS_ANY_STRIDES),
    kernel<Copy<true>>("boxed.overrun", "strided_copy", "boxed", Layout::ALL_LAYOUT, kDTypes, 0,
                       KERNELS_ANY_STRIDES),
};
constexpr std::array kBackends{boxed()};
constexpr KernelsPlugin kPlugin = table("boxed", "1", kKernels, kBackends);

}  // namespace

const KernelsPlugin* kernels_plugin() { return &kPlugin; }

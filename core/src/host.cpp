#include "core/src/host.hpp"

#include <climits>
#include <cstring>

#include "core/src/huge_pages.hpp"
#include "core/src/log.hpp"

namespace kernels::core {
namespace {

constexpr size_t kHostAlignment = 64;

// Aligned by hand, with the distance to the block's start in the byte before: glibc's aligned allocation
// splits off fragments that keep a freed block from being used again.
KernelsStatus allocate(int32_t, size_t bytes, void*, void** data, KernelsMessage* why) {
  auto* block = static_cast<unsigned char*>(
      bytes < PTRDIFF_MAX ? ::operator new(bytes + kHostAlignment, std::nothrow) : nullptr);
  if (block == nullptr) return kernels_fail(why, KERNELS_OUT_OF_MEMORY, "out of memory");
  advise_huge_pages(block, bytes);
  const size_t distance = kHostAlignment - reinterpret_cast<uintptr_t>(block) % kHostAlignment;
  block[distance - 1] = static_cast<unsigned char>(distance);
  *data = block + distance;
  return KERNELS_OK;
}

void deallocate(int32_t, void* data, void*) {
  auto* aligned = static_cast<unsigned char*>(data);
  if (aligned != nullptr) ::operator delete(aligned - aligned[-1]);
}

KernelsStatus fill_zero(int32_t, KernelsBuffer to, size_t bytes, void*, KernelsMessage*) {
  std::memset(kernels_address(to), 0, bytes);
  return KERNELS_OK;
}

KernelsStatus run_zero_fill(const void* backend, const KernelsRun* run, KernelsMessage* why) {
  const plugin::Problem problem(*run->problem);
  const size_t bytes =
      static_cast<size_t>(plugin::element_count(problem.output(0))) * size_of(problem.dtype());
  return static_cast<const Backend*>(backend)->fill_zero(run->problem->device.device_id, run->outputs[0],
                                                         bytes, run->stream, why);
}

// The last `axes` axes of both views are one run of `bytes`.
struct Runs {
  int32_t axes = 0;
  int64_t bytes;
};

void copy_from_axis(int32_t axis, Runs runs, const DLTensor& x, const char* from, const DLTensor& out,
                    char* to) {
  if (axis == x.ndim - runs.axes) {
    std::memcpy(to, from, static_cast<size_t>(runs.bytes));
    return;
  }
  const int64_t element = x.dtype.bits / CHAR_BIT;
  for (int64_t i = 0; i < x.shape[axis]; ++i) {
    copy_from_axis(axis + 1, runs, x, from + i * x.strides[axis] * element, out,
                   to + i * out.strides[axis] * element);
  }
}

KernelsStatus run_host_copy(const void*, const KernelsRun* raw, KernelsMessage*) {
  const plugin::Run run(*raw);
  const DLTensor& x = run.problem().input(0);
  const DLTensor& out = run.problem().output(0);
  int32_t axis = x.ndim;
  int64_t count = 1;
  for (; axis > 0; count *= x.shape[--axis]) {
    if (x.shape[axis - 1] > 1 && (x.strides[axis - 1] != count || out.strides[axis - 1] != count)) break;
  }
  copy_from_axis(0, {x.ndim - axis, count * (x.dtype.bits / CHAR_BIT)}, x, run.input<char>(0), out,
                 run.output<char>(0));
  return KERNELS_OK;
}

constexpr Registration builtin(const char* name, const char* op, decltype(KernelsKernel::run) run) {
  return {{sizeof(KernelsKernel), name, op, "", KERNELS_ALL_LAYOUT, ~KernelsDTypeSet{1}, INT32_MIN, 0,
           nullptr, run, nullptr, 0},
          "core"};
}

}  // namespace

void use_host_memory(KernelsBackend& backend) {
  backend.allocate = allocate;
  backend.deallocate = deallocate;
  backend.fill_zero = fill_zero;
  if (backend.synchronize == nullptr) {
    backend.synchronize = [](int32_t, void*, KernelsMessage*) -> KernelsStatus { return KERNELS_OK; };
  }
}

const Backend& host_backend() {
  static const Backend backend = [] {
    Backend made{plugin::backend("host"), "core"};
    use_host_memory(made);
    return made;
  }();
  return backend;
}

const KernelsHost& default_host() {
  static constexpr KernelsHost kTable{
      .struct_size = sizeof(KernelsHost),
      .context = nullptr,
      .log = [](void*, KernelsLogLevel level, const char* text) { log(level, text == nullptr ? "" : text); },
      .allocate =
          [](void*, DLDevice device, size_t bytes, void*) {
            void* data = nullptr;
            KernelsMessage ignored;
            if (device.device_type == kDLCPU) allocate(0, bytes, nullptr, &data, &ignored);
            return data;
          },
      .deallocate = [](void*, DLDevice, void* data, void*) { deallocate(0, data, nullptr); },
      .share_filter =
          [](void*, const char*, size_t, KernelsPack, void*, const void**, KernelsMessage* why) {
            return kernels_fail(why, KERNELS_FAILED,
                                "share_filter is only for `prepare`, through the problem's host");
          }};
  return kTable;
}

const Registration& zero_fill_kernel() {
  static constexpr Registration kKernel = builtin("core.fill_zero", "fill_zero", run_zero_fill);
  return kKernel;
}

const Registration& host_copy_kernel() {
  static constexpr Registration kKernel = builtin("core.strided_copy", "strided_copy", run_host_copy);
  return kKernel;
}

}  // namespace kernels::core

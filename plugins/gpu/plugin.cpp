// The GPU plugin. Loading it touches neither the driver nor cuDNN: `probe` is the first to.
#include "cublas/library.hpp"
#include "cublas/product.hpp"
#include "cudnn/convolution.hpp"
#include "registrations.hpp"

namespace kernels::gpu {
namespace {

using plugin::guarded;

const KernelsHost* host = nullptr;

KernelsStatus probe(KernelsMessage* message) {
  const auto ask = [](KernelsMessage* answer) {
    return guarded(answer, [&] {
      const std::string devices = describe_devices();
      kernels_fail(answer, KERNELS_OK,
                   (devices + "; " + cudnn::describe_library() + cublas::describe_absence()).c_str());
    });
  };
  if (is_forked_child()) return ask(message);
  static KernelsMessage remembered;
  static const KernelsStatus status = ask(&remembered);
  *message = remembered;
  return status;
}

// For the two functions that have no status to return. A forked child owns nothing that it inherited.
template <class Release>
void release(const Release& action) {
  KernelsMessage why;
  if (!is_forked_child() && guarded(&why, action) != KERNELS_OK)
    host->log(host->context, KERNELS_LOG_WARNING, why.text);
}

constexpr KernelsBackend kBackend{
    .struct_size = sizeof(KernelsBackend),
    .name = "gpu",
    .device_type = kDLCUDA,
    .flags = KERNELS_CLAIMS_DEVICE | KERNELS_FLAT_ADDRESSES,
    .probe = probe,
    .allocate =
        [](int32_t device, size_t bytes, void* stream, void** data, KernelsMessage* why) {
          return guarded(why, [&] { *data = allocate({device, stream}, bytes); });
        },
    .deallocate = [](int32_t device, void* data,
                     void* stream) { release([&] { deallocate({device, stream}, data); }); },
    .copy =
        [](int32_t device, KernelsCopyKind kind, KernelsBuffer to, KernelsBuffer from, size_t bytes,
           void* stream, KernelsMessage* why) {
          return guarded(
              why, [&] { copy({device, stream}, kind, kernels_address(to), kernels_address(from), bytes); });
        },
    .fill_zero =
        [](int32_t device, KernelsBuffer to, size_t bytes, void* stream, KernelsMessage* why) {
          return guarded(why, [&] { fill_zero({device, stream}, kernels_address(to), bytes); });
        },
    .synchronize = [](int32_t device, void* stream,
                      KernelsMessage* why) { return guarded(why, [&] { synchronize({device, stream}); }); },
    .create_stream =
        [](int32_t device, void** stream, KernelsMessage* why) {
          return guarded(why, [&] { *stream = create_stream(device); });
        },
    .destroy_stream = [](int32_t device,
                         void* stream) { release([&] { destroy_stream({device, stream}); }); },
    .synchronize_device = [](int32_t device,
                             KernelsMessage* why) { return guarded(why, [&] { wait_for_device(device); }); },
};

std::vector<KernelsKernel> all_kernels() {
  Registrations all = own_kernels(kBackend.name);
  all.add_convolution<cudnn::Convolution, cudnn::Convolution>("gpu.cudnn", kCudnnPriority);
  all.add<cublas::Product>("gpu.cublas", {"matrix_product"});
  return all.kernels;
}

KernelsStatus start(const KernelsHost* given, KernelsMessage*) {
  host = given;
  return KERNELS_OK;
}

}  // namespace
}  // namespace kernels::gpu

const KernelsPlugin* kernels_plugin() {
  using namespace kernels::gpu;
  // Never destroyed, since the host may use it during exit.
  static const auto& kernels = *new std::vector(all_kernels());
  static const KernelsPlugin table =
      kernels::plugin::table("gpu", KERNELS_VERSION_TEXT, kernels, {&kBackend, 1}, {}, start);
  return &table;
}

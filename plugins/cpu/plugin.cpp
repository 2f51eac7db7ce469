// The registrations of the CPU backend. Priorities are negative, so that a user's kernel goes first by
// default.
#include <kernels/plugin.hpp>

#include "conv/dense/dense.hpp"
#include "conv/depthwise/depthwise.hpp"
#include "copy/kernels.hpp"
#include "elementwise/kernels.hpp"
#include "matmul/kernels.hpp"
#include "norm/kernels.hpp"
#include "patches/kernels.hpp"
#include "platform/cpu_quota.hpp"
#include "platform/default_threads.hpp"
#include "platform/fork.hpp"
#include "platform/kernel.hpp"
#include "platform/machine.hpp"
#include "pool/kernels.hpp"
#include "resample/kernels.hpp"
#include "softmax/kernels.hpp"

namespace kernels::cpu {
namespace {

using Passes = std::initializer_list<const char*>;

constexpr int32_t kUsualPriority = -10;
constexpr DTypeSet kAllDTypes = kFloats | kComplexes | kIntegers;

struct Options {
  int32_t priority = kUsualPriority;
  uint32_t flags = 0;
  DTypeSet dtypes = kCompiledFloats;
  uint32_t revision = 0;
};

struct Registrations {
  template <auto make>
  void add(const char* name, Passes passes, const Options& options = {}) {
    for (const char* pass : passes) {
      kernels.push_back(plugin::kernel<Made<make>>(name, pass, "cpu", Layout::ALL_LAYOUT, options.dtypes,
                                                   options.priority, options.flags | KERNELS_USES_THREAD_POOL,
                                                   options.revision));
    }
  }

  std::vector<KernelsKernel> kernels;
};

void add_convolutions(Registrations& all) {
  const Passes plain = {"conv_forward", "conv_forward_bias", "conv_input_grad"};
  const Passes fused = {"conv_input_grad_bias", "conv_forward_add_act", "conv_input_grad_add_act",
                        "conv_forward_program", "conv_input_grad_program"};
  const Passes filter_grads = {"conv_filter_grad", "conv_filter_grad_program"};
  const auto at = [](int32_t priority) {
    return Options{priority, KERNELS_ANY_FILTER_ORDER | KERNELS_DECLINES_ALIKE | KERNELS_OUTER_STRIDES};
  };
  for (const Passes& passes : {plain, fused, filter_grads}) {
    all.add<make_rowwise_conv>("cpu.rowwise", passes, at(-12));
    all.add<make_depthwise>("cpu.depthwise", passes, at(-15));
    all.add<make_winograd_conv>("cpu.winograd", passes, at(-30));
    all.add<make_unfolded_conv>("cpu.unfolded", passes, at(-33));
    all.add<make_grouped_conv>("cpu.grouped", passes, at(-40));
    all.add<make_thin_conv>("cpu.thin", passes, at(-50));
  }
  for (const Passes& passes : {plain, fused}) {
    all.add<make_pointwise_conv>("cpu.pointwise", passes, at(-35));
    all.add<make_tapwise_conv>("cpu.tapwise", passes, at(-38));
  }
  all.add<make_depthwise>("cpu.depthwise",
                          {"conv_backward", "conv_backward_program", "conv_transpose_backward"}, at(-15));
  all.add<make_direct_conv>("cpu.direct", plain, at(-60));
  all.add<make_direct_conv>("cpu.direct", filter_grads, at(-60));
  // A fused pass gives way to a main part of higher priority, so these outrank oneDNN's plain passes.
  all.add<make_direct_conv>("cpu.direct", fused, at(-52));
}

std::vector<KernelsKernel> all_kernels() {
  constexpr uint32_t kWithInt64Masks = 1;  // a revision
  Registrations all;
  add_convolutions(all);
  all.add<make_elementwise>("cpu.elementwise", {"elementwise"},
                            {.priority = -95, .flags = KERNELS_ANY_STRIDES});
  all.add<make_elementwise>("cpu.reduce", {"reduce", "reduce_program"}, {.flags = KERNELS_ANY_STRIDES});
  all.add<make_convert>("cpu.convert", {"convert"}, {.dtypes = kCompiledFloats | kIntegers});
  all.add<make_matrix_product>("cpu.matmul", {"matrix_product"});
  all.add<make_softmax>("cpu.softmax", {"softmax_forward", "softmax_backward"});
  all.add<make_axis_maps>("cpu.resample", {"resample", "resample_grad", "pad_fold"});
  all.add<make_pad_copy>("cpu.pad", {"pad_copy"}, {.dtypes = kAllDTypes});
  const Options on_views{.flags = KERNELS_OUTER_STRIDES};
  const Options with_masks{.flags = KERNELS_OUTER_STRIDES, .revision = kWithInt64Masks};
  all.add<make_layer_norm>("cpu.layer_norm", {"normalize", "normalize_grad"}, {.priority = -5});
  all.add<make_norm>("cpu.norm", {"normalize", "normalize_grad"}, on_views);
  all.add<make_pool>("cpu.pool", {"pool_max"}, with_masks);
  all.add<make_pool>("cpu.pool", {"pool_avg", "pool_avg_grad", "pool_lp", "pool_lp_grad"}, on_views);
  all.add<make_pool_spread>("cpu.pool_spread", {"pool_avg_grad"},
                            {.priority = -8, .flags = KERNELS_OUTER_STRIDES});
  all.add<make_pool_max_grad>("cpu.pool_max_grad", {"pool_max_grad"}, on_views);
  all.add<make_pool_mask_grad>("cpu.pool_mask_grad", {"pool_mask_grad"}, with_masks);
  all.add<make_index_scatter>("cpu.index_scatter", {"index_scatter"}, on_views);
  all.add<make_index_gather>("cpu.index_gather", {"index_gather"}, on_views);
  all.add<make_image_to_columns>("cpu.unfold", {"image_to_columns"},
                                 {.dtypes = kCompiledFloats | kComplexes});
  all.add<make_columns_to_image>("cpu.fold", {"columns_to_image"}, {.dtypes = kCompiledFloats | kComplexes});
  all.add<make_strided_copy>("cpu.strided_copy", {"strided_copy"},
                             {.flags = KERNELS_ANY_STRIDES, .dtypes = kAllDTypes});
  all.add<make_strided_scatter>("cpu.strided_scatter", {"strided_scatter"}, {.dtypes = kAllDTypes});
  return all.kernels;
}

KernelsStatus probe(KernelsMessage* message) {
  return plugin::guarded(message, [&] { kernels_fail(message, KERNELS_OK, name_of(machine().isa)); });
}

DefaultThreads default_threads;

KernelsStatus start(const KernelsHost* /*host*/, KernelsMessage* why) {
  return plugin::guarded(why, [] {
    default_threads = DefaultThreads(cpu_quota());
    make_fork_safe();
  });
}

constexpr std::array kBackends{[] {
  KernelsBackend backend = plugin::backend("cpu", KERNELS_CLAIMS_DEVICE | KERNELS_PREFERS_CHANNELS_LAST);
  backend.probe = probe;
  backend.default_threads = [] { return default_threads.get(); };
  backend.parallel_for = openmp_parallel_for;
  return backend;
}()};

}  // namespace
}  // namespace kernels::cpu

const KernelsPlugin* kernels_plugin() {
  using namespace kernels::cpu;
  // It is never destroyed, since a plan may outlive static destructors.
  static const auto* const registered = new std::vector(all_kernels());
  static const KernelsPlugin table =
      kernels::plugin::table("cpu", KERNELS_VERSION_TEXT, *registered, kBackends, {}, start);
  return &table;
}

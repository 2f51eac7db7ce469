// The backend "faulty": one sound kernel for index_gather, which shadows copies of it that have one fault
// each. It also defines an op, "twice", with a sound kernel and two faulty ones.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <kernels/plugin.hpp>
#include <thread>

namespace {

using namespace kernels;
using namespace kernels::plugin;

enum class Fault {
  none,
  declines,
  off_by_one,
  overrun,
  underrun,
  workspace_overrun,
  overread,
  unwritten,
  changed_input,
  reads_garbage,
  trusts_indices,
  race,
  throws,
  crash,
  hang
};

template <Fault kFault>
class Gather {
 public:
  explicit Gather(const Problem& problem)
      : count_(element_count(problem.output(0))),
        planes_(problem.output(0).shape[0] * problem.output(0).shape[1]),
        source_plane_(element_count(problem.input(0)) / planes_),
        wide_indices_(problem.input(1).dtype.bits == 64) {
    require(kFault != Fault::declines, "never runs");
  }

  size_t workspace_bytes() const { return count_ * sizeof(float); }

  void run(const Run& run) const {
    if (kFault == Fault::throws) throw std::runtime_error("the vendor library said \"no\"");
    if (kFault == Fault::crash) std::abort();
    if (kFault == Fault::hang) std::this_thread::sleep_for(std::chrono::hours(1));
    std::puts("what a plugin prints is no part of the report");

    const auto* source = run.input<float>(0);
    float* scratch = kFault == Fault::race ? shared_scratch_.data() : run.workspace<float>();
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t index = index_at(run, i);
      if (kFault == Fault::reads_garbage && index < 0) continue;
      scratch[i] = index < 0 ? 0 : source[i / (count_ / planes_) * source_plane_ + index];
    }
    if (kFault == Fault::race) std::this_thread::sleep_for(std::chrono::milliseconds(10));

    auto* out = run.output<float>(0);
    std::copy_n(scratch, kFault == Fault::unwritten ? count_ - 1 : count_, out);
    if (kFault == Fault::overrun) out[count_] = 0;
    if (kFault == Fault::underrun) out[-1] = 0;
    if (kFault == Fault::workspace_overrun) scratch[count_] = 0;
    if (kFault == Fault::changed_input) const_cast<float*>(source)[0] = 0;
    if (kFault == Fault::overread) {
      scratch[0] = *static_cast<const volatile float*>(source + planes_ * source_plane_);
    }
  }

 private:
  int64_t index_at(const Run& run, int64_t i) const {
    const int64_t index = wide_indices_ ? run.input<int64_t>(1)[i] : run.input<int32_t>(1)[i];
    if (index >= -1 && index < source_plane_) return kFault == Fault::off_by_one && index == 1 ? 0 : index;
    if (kFault == Fault::trusts_indices) return -1;
    throw Error(KERNELS_INVALID_ARGUMENT, "an index is outside the plane");
  }

  int64_t count_;
  int64_t planes_;
  int64_t source_plane_;
  bool wide_indices_;
  mutable std::vector<float> shared_scratch_ = std::vector<float>(count_);
};

template <Fault kFault>
constexpr KernelsKernel gather(const char* name) {
  return kernel<Gather<kFault>>(name, "index_gather", "faulty", Layout::NCHW, {DType::float32},
                                -static_cast<int>(kFault));
}

template <Fault kFault>
struct Twice {
  explicit Twice(const Problem&) {}
  void run(const Run& run) const {
    for (int64_t i = kFault == Fault::unwritten ? 1 : 0; i < element_count(run.problem().output(0)); ++i) {
      run.output<float>(0)[i] = (kFault == Fault::off_by_one ? 3 : 2) * run.input<float>(0)[i];
    }
  }
};

template <Fault kFault>
constexpr KernelsKernel twice(const char* name) {
  return kernel<Twice<kFault>>(name, "twice", "faulty", Layout::ALL_LAYOUT, {DType::float32},
                               -static_cast<int>(kFault));
}

void infer_twice(const Problem& problem, KernelsShape* outputs) {
  if (problem.input(0).ndim != problem.integer("rank")) {
    throw Error(KERNELS_INVALID_ARGUMENT, "x has another rank");
  }
  outputs[0].rank = problem.input(0).ndim;
  std::ranges::copy(shape_of(problem.input(0)), outputs[0].extents);
}

constexpr std::array kInputs{tensor_spec("x", "Any tensor.")};
constexpr std::array kOutputs{tensor_spec("out", "2 x")};
constexpr std::array kAttrs{
    attr_spec("rank", KERNELS_ATTR_INT, nullptr, "That of x, for the checker to guess.")};
constexpr KernelsSchema kTwice = schema("twice", "Doubles a tensor.", kInputs, kOutputs, kAttrs);
constexpr std::array kOps{op<infer_twice>(kTwice)};

constexpr std::array kKernels{
    gather<Fault::none>("sound"),
    gather<Fault::declines>("declines"),
    gather<Fault::off_by_one>("faulty.off_by_one"),
    gather<Fault::overrun>("faulty.overrun"),
    gather<Fault::underrun>("faulty.underrun"),
    gather<Fault::workspace_overrun>("faulty.workspace_overrun"),
    gather<Fault::overread>("faulty.overread"),
    gather<Fault::unwritten>("faulty.unwritten"),
    gather<Fault::changed_input>("faulty.changed_input"),
    gather<Fault::reads_garbage>("faulty.reads_garbage"),
    gather<Fault::trusts_indices>("faulty.trusts_indices"),
    gather<Fault::race>("faulty.race"),
    gather<Fault::throws>("faulty.it's-$odd"),
    gather<Fault::crash>("faulty.crash"),
    gather<Fault::hang>("hang"),
    twice<Fault::none>("twice.sound"),
    twice<Fault::off_by_one>("twice.off_by_one"),
    twice<Fault::unwritten>("twice.unwritten"),
};
constexpr std::array kBackends{backend("faulty")};
constexpr KernelsPlugin kPlugin = table("faulty", "1", kKernels, kBackends, kOps);

}  // namespace

const KernelsPlugin* kernels_plugin() { return &kPlugin; }

// What the two kinds of worker share, and the kernel that runs them.
#pragma once

#include <cmath>

#include "conv/depthwise/job.hpp"
#include "tile/summing_loop.hpp"

namespace kernels::cpu::depthwise {

// Gradients being summed. The microkernels add to recent(), which goes into compensated totals before its
// running sums grow long.
template <class Real>
class Gradients {
 public:
  Gradients(const Job& job, const Config<Real>& config, int64_t blocks, Arena& arena)
      : config_(config),
        size_(job.has_sums() ? blocks * job.weights_block() : 0),
        recent_(arena.take<Real>(size_)),
        unmasked_(arena.take<Real>(job.sums_taps ? size_ : 0)) {}

  void start(Real* totals) {
    totals_ = totals;
    additions_ = 0;
    is_checking_ = false;
    std::fill_n(totals_, size_, Real{0});
    std::fill_n(recent_, size_, Real{0});
  }

  // Starts again, for a walk with the masked microkernel that checks the NaNs of the last one. `lanes`
  // neighbouring totals are parts of one gradient.
  void start_checking(int64_t lanes) {
    std::copy_n(totals_, size_, unmasked_);
    start(totals_);
    is_checking_ = true;
    checked_ = 0;
    gradient_lanes_ = lanes;
  }

  // Whether such a walk has found each of those NaNs again. The earlier totals are then put back, and it can
  // end.
  bool has_confirmed_all() {
    const auto has_nan = [&](const Real* sums) {
      return std::any_of(sums + checked_, sums + checked_ + gradient_lanes_,
                         [](Real sum) { return std::isnan(sum); });
    };
    for (; is_checking_ && checked_ < size_; checked_ += gradient_lanes_) {
      if (has_nan(unmasked_) && !has_nan(recent_) && !has_nan(totals_)) return false;
    }
    if (is_checking_) std::copy_n(unmasked_, size_, totals_);
    return is_checking_;
  }

  Real* recent() const { return recent_; }

  // Notes that at most this many terms were added to a vector of recent().
  void count(int64_t additions) {
    additions_ += additions;
    if (additions_ >= kMostAdditions) settle();
  }

  // Returns whether a total is NaN, as it is where a missing term multiplied an infinity by zero.
  bool settle() {
    additions_ = 0;
    return config_.add_to_totals(recent_, totals_, size_);
  }

 private:
  static constexpr int64_t kMostAdditions = 64;

  const Config<Real>& config_;
  int64_t size_;
  Real* recent_;
  Real* unmasked_;  // the totals that are being checked
  Real* totals_ = nullptr;
  bool is_checking_ = false;
  int64_t checked_ = 0, gradient_lanes_ = 1;
  int64_t additions_ = 0;
};

// A worker's scratch starts with the sums of the epilogue. One that is made without a run only measures its
// scratch.
template <template <class> class Worker, class Real>
class DepthwiseKernel : public Kernel {
  using Plan = typename Worker<Real>::Plan;

 public:
  explicit DepthwiseKernel(const Plan& plan)
      : plan_(plan), config_(config<Real>(plan.source_form())), loop_(plan.job.threads, loop_shape()) {
    workspace_bytes = loop_.workspace_bytes();
    const Job& job = plan_.job;
    state_bytes = sizeof *this + job.source->state_bytes() + (job.partner ? job.partner->state_bytes() : 0) +
                  (job.result ? job.result->state_bytes() : 0);
    detail = plan_.describe() + ", threads: " + std::to_string(loop_.workers());
  }

  void run(const Run& run) const override {
    loop_.run(
        run.workspace(), [&](Arena arena) { return make_worker(&run, arena); },
        [&](int64_t chunk, Range vectors, Real* sums) {
          Worker<Real>::store(plan_, run, chunk, vectors, sums);
        });
    if (!plan_.job.result) return;
    std::byte* const first = loop_.scratch_of(0, run.workspace());
    plan_.job.result->close(run, first, loop_.scratch_of(1, run.workspace()) - first, loop_.workers());
  }

 private:
  Worker<Real> make_worker(const Run* run, Arena& arena) const {
    const std::optional<Epilogue>& result = plan_.job.result;
    auto* const sums = arena.take<std::byte>(result ? result->sums_bytes() : 0);
    if (result && run != nullptr) result->open(sums);
    return {plan_, config_, run, sums, arena};
  }

  typename SummingLoop<Real>::Shape loop_shape() const {
    Arena arena;
    make_worker(nullptr, arena);
    const Job& job = plan_.job;
    return {.chunks = plan_.chunks,
            .chunk_steps = plan_.chunk_tiles,
            .cost = job.cost(),
            .sums = job.has_sums() ? plan_.blocks * job.weight_vectors() : 0,
            .sum_width = job.lanes,
            .scratch_bytes = arena.bytes(),
            .row_bytes = plan_.strided_row_bytes(),
            .workspace_limit = job.workspace_limit};
  }

  Plan plan_;
  Config<Real> config_;
  SummingLoop<Real> loop_;
};

template <template <class> class Worker, class Plan>
KernelPtr make_kernel_of(const Plan& plan) {
  if (plan.job.real_bytes == sizeof(float)) return std::make_unique<DepthwiseKernel<Worker, float>>(plan);
  return std::make_unique<DepthwiseKernel<Worker, double>>(plan);
}

}  // namespace kernels::cpu::depthwise

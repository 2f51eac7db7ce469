// Our convolution kernels, as plugin.hpp takes them. None of their runs allocates or synchronises.
#pragma once

#include <functional>
#include <optional>

#include "common/partial_sums.hpp"
#include "conv/filter.hpp"
#include "conv/post_steps.hpp"
#include "sweep/plan.hpp"

namespace kernels::gpu {

// The memory of one run of a convolution pass, for kernels that wrap one another.
struct Operands {
  Queue queue;
  const void* first;  // the pass's inputs, in its order
  const void* second;
  const void* bias;
  const void* residual;
  void* result;
  void* workspace;
  void* spare_image = nullptr;  // Beside a residual, this is workspace of the result's size.

  static Operands of(const Run& run) {
    return {Queue::of(run), run.input(0),  run.input(1),   run.input(2),
            nullptr,        run.output(0), run.workspace()};
  }
};

// Makes a kernel of a class that is planned within a limit of workspace, and called with Operands.
template <class Convolution>
struct Plain : Convolution {
  explicit Plain(const Problem& problem) : Convolution(problem, problem.raw().workspace_limit) {}
  void run(const Run& run) const { (*this)(Operands::of(run)); }
};

// conv_forward and conv_input_grad, with or without bias, for any problem. It reuses inputs across pixels but
// not across channels, so it suits depthwise problems, and is the last resort for the others.
class DirectConvolution {
 public:
  DirectConvolution(const Problem& problem, size_t workspace_limit);
  // For a filter that each run brings in this order, whatever the problem's has.
  DirectConvolution(const Problem& problem, const FilterOrder& order);

  size_t workspace_bytes() const { return packed_ ? packed_->workspace_bytes() : 0; }
  bool keeps_filter() const { return packed_ && packed_->is_kept(); }
  std::string detail() const { return tiled_ ? "tiles" : ""; }
  void operator()(const Operands& operands) const { convolve(operands, Activation::identity); }
  // See Fused.
  void run_fused(const Operands& operands, const std::function<void()>& otherwise) const;

 private:
  void convolve(Operands operands, Activation activation) const;

  plugin::Convolution convolution_;
  FilterOrder order_;
  PostSteps steps_;
  bool backward_;
  bool narrow_;
  bool tiled_ = false;
  std::optional<PackedFilter> packed_;  // as [taps, channels], where lanes are channels
};

// conv_filter_grad, likewise.
class DirectFilterGrad {
 public:
  DirectFilterGrad(const Problem& problem, size_t workspace_limit);

  size_t workspace_bytes() const { return sums_->workspace_bytes(); }
  std::string detail() const { return tiled_ ? "tiles" : ""; }
  void operator()(const Operands& operands) const;

 private:
  void sum_row_tiles(const Operands& operands) const;

  plugin::Convolution convolution_;
  FilterOrder order_;
  std::optional<PartialSums> sums_;
  bool tiled_;
};

// One of the two above, for depthwise problems only.
template <class Direct>
struct Depthwise : Direct {
  Depthwise(const Problem& problem, size_t workspace_limit) : Direct(checked(problem), workspace_limit) {}

  static const Problem& checked(const Problem& problem) {
    const plugin::Convolution convolution(problem);
    require(convolution.group_in() == 1, "needs one input channel per group");
    require(convolution.groups > 1 || convolution.out_channels == 1, "needs several groups, or one channel");
    return problem;  // NOLINT(bugprone-return-const-ref-from-parameter): the constructor's own argument
  }
};

// The usual depthwise layers on register tiles. Where channels are last, the filter is packed.
bool has_depthwise_tiles(const plugin::Convolution& convolution, bool backward);
void convolve_tiles(const plugin::Convolution& convolution, bool backward, Activation activation,
                    const Operands& operands);
// Their filter gradient, whose first stage reads each tensor once. The plan is empty for other layers.
std::optional<PartialSums> plan_filter_grad_tiles(const plugin::Convolution& convolution,
                                                  size_t workspace_limit);
void sum_filter_grad_tiles(const plugin::Convolution& convolution, int64_t parts, const Operands& operands);

// out = activation(x + bias + residual), where out may be the memory of x or of the residual. As a kernel it
// is bias_add, add or activation.
class Epilogue {
 public:
  explicit Epilogue(const Problem& problem)
      : shape_(problem.output(0), problem.layout()), dtype_(problem.dtype()), steps_(problem) {}
  const PostSteps& steps() const { return steps_; }
  void run(const Run& run) const;
  void operator()(const Queue& queue, const void* x, const void* bias, const void* residual, void* out) const;

 private:
  ChannelShape shape_;
  DType dtype_;
  PostSteps steps_;
};

// A pass with a bias, a residual or an activation. The convolution's run_fused(operands, otherwise) does all
// of it in one kernel where it can. Otherwise it computes the sums, and one epilogue kernel follows.
template <class Convolution>
class Fused : public Convolution {
 public:
  explicit Fused(const Problem& problem)
      : Convolution(problem, problem.raw().workspace_limit - sums_bytes(problem)),
        epilogue_(problem),
        sums_bytes_(sums_bytes(problem)) {}

  size_t workspace_bytes() const { return sums_bytes_ + Convolution::workspace_bytes(); }

  void run(const Run& run) const {
    Operands whole = Operands::of(run);
    whole.residual = run.input(epilogue_.steps().residual);
    whole.workspace = run.workspace<char>() + sums_bytes_;
    if (whole.residual != nullptr) whole.spare_image = run.workspace();
    this->run_fused(whole, [&] {
      Operands sums = whole;
      sums.bias = sums.residual = nullptr;
      if (whole.spare_image != nullptr) sums.result = whole.spare_image;
      (*this)(sums);
      epilogue_(whole.queue, sums.result, whole.bias, whole.residual, whole.result);
    });
  }

 private:
  // The output may be the residual's memory, and then cannot hold the sums. They go to the workspace even if
  // it is not, so that both kinds of run use the same engine.
  static size_t sums_bytes(const Problem& problem) {
    if (!PostSteps(problem).has_residual()) return 0;
    const size_t bytes = workspace_part(plugin::element_count(problem.output(0)) * size_of(problem.dtype()));
    require(bytes <= problem.raw().workspace_limit, "needs workspace for the sums beside a residual");
    return bytes;
  }

  Epilogue epilogue_;
  size_t sums_bytes_;
};

struct BiasGrad : SweepPlan {
  explicit BiasGrad(const Problem& problem);
  void run(const Run& run) const;
};

}  // namespace kernels::gpu

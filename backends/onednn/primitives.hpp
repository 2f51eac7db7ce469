// One pass as oneDNN primitives for one thread count: the convolution, and the reorders around it.
#pragma once

#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>

#include "onednn/post_ops.hpp"
#include "platform/arena.hpp"

namespace kernels::cpu::onednn {

// oneDNN takes its thread count from the calling thread's OpenMP settings, both when it makes a primitive and
// when it runs one. This sets them, and puts them back.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ~ThreadScope();
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

 private:
  int threads_before_;
  int dynamic_before_;
};

class Primitives {
 public:
  // The batch runs in slices of `slice` images, a divisor of it. Declines if oneDNN has no fast
  // implementation.
  Primitives(const Layer& layer, const Translation& epilogue, int64_t slice, int threads);

  // Generates the code, which the first run otherwise does.
  void compile() const;
  // Packs a constant filter, unless it has oneDNN's format already.
  void keep_filter(const Problem& problem, const void* filter);

  void run(const Run& run) const;

  int threads() const { return threads_; }
  std::string implementation() const { return descriptor_.impl_info_str(); }
  size_t workspace_bytes() const;
  bool keeps_filter() const { return kept_filter_ != nullptr; }

 private:
  // A tensor as the caller has it, and as the convolution wants it.
  struct Operand {
    int argument;
    dnnl::memory::desc given;
    dnnl::memory::desc wanted;
    dnnl::reorder::primitive_desc reordering;  // empty if the two are the same
    mutable dnnl::reorder reorder;
    int64_t buffer_at = 0;
  };

  struct Context {
    dnnl::stream stream;
    std::byte* workspace;
  };

  void plan_reorder(Operand& operand, const dnnl::memory::desc& wanted, bool is_result);
  void reorder(const Operand& operand, const Context& context, const dnnl::memory& from,
               const dnnl::memory& to) const;
  dnnl::memory staged(const Operand& operand, const Context& context, const void* data) const;
  dnnl::memory fetch(const Operand& operand, const Context& context, const void* data) const;
  void deliver(const Operand& operand, const Context& context, const dnnl::memory& result, void* data) const;

  plugin::Direction direction_;
  bool has_bias_;
  std::optional<size_t> residual_input_;
  int64_t slices_;
  int threads_;
  dnnl::primitive_desc descriptor_;
  Operand in_, out_, filter_, residual_;
  Arena arena_;
  size_t scratchpad_bytes_ = 0;
  const void* kept_filter_ = nullptr;
  mutable std::once_flag compiled_;
  mutable dnnl::primitive convolution_;
};

}  // namespace kernels::cpu::onednn

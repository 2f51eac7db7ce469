// The pass pad_copy. A *row* is the innermost padded axis, and a *cell* is the bytes at one of its positions.
#include <cstring>
#include <kernels/passes.hpp>

#include "copy/kernels.hpp"

namespace kernels::cpu {
namespace {

class PadCopy final : public Kernel {
 public:
  explicit PadCopy(const Problem& problem) : element_bytes_(size_of(problem.dtype())) {
    const plugin::Padding padding(problem);
    border_ = padding.border;
    axes_ = padding.in_bytes(element_bytes_);
    axes_.resize(std::max<size_t>(axes_.size(), 2));
    const int64_t row_bytes = axes_[0].in * axes_[1].out();
    loop_ = {problem.threads(), plugin::element_count(problem.output(0)) * element_bytes_ / row_bytes,
             2.0 * row_bytes};
  }

  void run(const Run& run) const override {
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      // Cells of one usual element are moved without a call.
      if (axes_[0].in == 2) return copy_rows(run, begin, end, std::integral_constant<int64_t, 2>());
      if (axes_[0].in == 4) return copy_rows(run, begin, end, std::integral_constant<int64_t, 4>());
      copy_rows(run, begin, end, axes_[0].in);
    });
  }

 private:
  void fill(const void* constant, std::byte* to, int64_t bytes) const {
    if (constant == nullptr) return void(std::memset(to, 0, bytes));
    std::memcpy(to, constant, std::min(bytes, element_bytes_));
    for (int64_t done = element_bytes_; done < bytes; done *= 2)
      std::memcpy(to + done, to, std::min(done, bytes - done));
  }

  template <class Bytes>
  void copy_rows(const Run& run, int64_t begin, int64_t end, Bytes cell) const {
    const plugin::PaddedAxis<> along = axes_[1];
    const auto* const x = run.input<std::byte>(0);
    const void* const constant = run.input(1);
    std::array<int64_t, KERNELS_MAX_RANK + 1> index{};
    for (int64_t axis = 2, rest = begin; axis < std::ssize(axes_); rest /= axes_[axis++].out())
      index[axis] = rest % axes_[axis].out();
    std::byte* to = run.output<std::byte>(0) + begin * along.out() * cell;
    for (int64_t row = begin; row < end; ++row, to += along.out() * cell) {
      if (const int64_t source = next_source(index); source < 0) {
        fill(constant, to, along.out() * cell);
      } else if (const std::byte* from = x + source * along.in * cell; border_ == plugin::Border::constant) {
        fill(constant, to, along.before * cell);
        std::memcpy(to + along.before * cell, from, along.in * cell);
        fill(constant, to + (along.before + along.in) * cell, along.after * cell);
      } else {
        for (int64_t i = 0; i < along.before; ++i)
          std::memcpy(to + i * cell, from + along.source(i, border_) * cell, cell);
        std::memcpy(to + along.before * cell, from, along.in * cell);
        for (int64_t i = along.before + along.in; i < along.out(); ++i)
          std::memcpy(to + i * cell, from + along.source(i, border_) * cell, cell);
      }
    }
  }

  // The row of x that the row at this index copies, or -1 for the constant. It then moves the index on.
  int64_t next_source(std::span<int64_t> index) const {
    int64_t source = 0;
    for (size_t axis = axes_.size(); axis-- > 2 && source >= 0;) {
      const int64_t at = axes_[axis].source(index[axis], border_);
      source = at < 0 ? -1 : source * axes_[axis].in + at;
    }
    for (size_t axis = 2; axis < axes_.size() && ++index[axis] == axes_[axis].out(); ++axis) index[axis] = 0;
    return source;
  }

  int64_t element_bytes_;
  plugin::Border border_;
  std::vector<plugin::PaddedAxis<>> axes_;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_pad_copy(const Problem& problem) { return std::make_unique<PadCopy>(problem); }

}  // namespace kernels::cpu

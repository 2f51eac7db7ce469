// Resampling and padding. Each maps the positions of one tensor to those of another, one axis at a time.
#include <cstring>

#include "reference/passes.hpp"
#include "reference/tensors.hpp"

namespace kernels::reference {
namespace {

// Calls visit(input, output, weight) for each term of a plane, with positions in row-major order.
template <class Real, class Visit>
void for_each_term(const plugin::Resampling& resampling, const Visit& visit) {
  for (int64_t output = 0; output < resampling.out_plane(); ++output) {
    for (int corner = 0; corner < 8; ++corner) {
      int64_t input = 0, step = 1, rest = output;
      double weight = 1;
      bool is_term = true;
      for (size_t i = 3; i-- > 0;) {
        const auto axis = resampling.axis<Real>(i);
        const auto [first, share] = axis.taps(rest % axis.out);
        const bool is_next = (corner >> i & 1) != 0;
        is_term = is_term && (!is_next || share != 0);
        weight *= is_next ? share : 1.0 - share;
        input += (first + (is_next ? 1 : 0)) * step;
        step *= axis.in;
        rest /= axis.out;
      }
      if (is_term) visit(input, output, weight);
    }
  }
}

void resample_either_way(const Run& run, bool is_forward) {
  const plugin::Resampling resampling(run.problem());
  const Values given = read(input(run, 0));
  Result result(run, 0);
  // Adding to -0 keeps the sign of a zero that is copied.
  if (is_forward) std::ranges::fill(result.items, Sum(-0.0));
  const auto add = [&](int64_t in, int64_t out, double weight) {
    for (int64_t b = 0; b < given.batch; ++b) {
      for (int64_t c = 0; c < given.channels; ++c)
        result(b, c, is_forward ? out : in) += weight * given(b, c, is_forward ? in : out);
    }
  };
  resampling.dtype == DType::float64 ? for_each_term<double>(resampling, add)
                                     : for_each_term<float>(resampling, add);
  result.write();
}

// The row-major position of the input that a position of the padded tensor holds, or -1 for the constant.
int64_t source_of(const plugin::Padding& padding, int64_t position) {
  int64_t source = 0, step = 1;
  for (size_t i = padding.axes.size(); i-- > 0;) {
    const plugin::PaddedAxis<>& axis = padding.axes[i];
    const int64_t at = axis.source(position % axis.out(), padding.border);
    if (at < 0) return -1;
    source += at * step;
    step *= axis.in;
    position /= axis.out();
  }
  return source;
}

}  // namespace

void resample(const Run& run) { resample_either_way(run, true); }
void resample_grad(const Run& run) { resample_either_way(run, false); }

void pad_copy(const Run& run) {
  const plugin::Padding padding(run.problem());
  const Elements x = input(run, 0), out = output(run, 0);
  out.fill_zero();
  for (int64_t i = 0; i < std::ssize(out.items); ++i) {
    const int64_t source = source_of(padding, i);
    const void* from = source < 0 ? run.input(1) : x.items[source];
    if (from != nullptr) std::memcpy(out.items[i], from, size_of(out.dtype));
  }
}

void pad_fold(const Run& run) {
  const plugin::Padding padding(run.problem());
  const Values out_grad = read(input(run, 0));
  Result x_grad(run, 0);
  for_each_element(out_grad, [&](int64_t b, int64_t c, int64_t position) {
    x_grad(b, c, source_of(padding, position)) += out_grad(b, c, position);
  });
  x_grad.write();
}

}  // namespace kernels::reference

#include "common/partial_sums.hpp"

#include "common/traits.hpp"

namespace kernels::gpu {
namespace {

constexpr size_t kMostPartialBytes = size_t{128} << 20;  // which also keeps their indices narrow
constexpr int64_t kFewestTermsPerPart = 64;
constexpr int64_t kRowsPerThread = 32;

// Adds the rows r, r + kept, r + 2 * kept... into row r or, if one row is kept, into the output. No other
// thread reads the element that a thread writes.
template <class T>
struct FoldRows {
  using Index = int32_t;

  Index size;       // of all rows
  Index kept_size;  // of those that are kept
  Divisor<Index> channels;
  Index per_channel;
  Real<T>* partials;
  T* out;  // null until the last round

  GPU_INLINE void operator()(Index item) const {
    Real<T> values[kRowsPerThread];
    GPU_UNROLL
    for (int i = 0; i < kRowsPerThread; ++i) {
      const Index offset = item + i * kept_size;
      values[i] = offset < size ? partials[offset] : 0;
    }
    Real<T> sum = 0;
    GPU_UNROLL
    for (const Real<T> value : values) sum += value;
    if (out) {
      const Index channel = channels.take(item);
      out[channel * per_channel + item] = convert<T>(sum);
    } else {
      partials[item] = sum;
    }
  }
};

}  // namespace

PartialSums::PartialSums(DType dtype, int64_t channels, int64_t per_channel, int64_t threads_per_part,
                         int64_t terms, size_t workspace_limit)
    : dtype_(dtype),
      channels_(channels),
      per_channel_(per_channel),
      row_bytes_(channels * per_channel * std::max(size_of(dtype_), sizeof(float))) {
  const int64_t wanted =
      std::max(ceil_divide(kFullDevice, threads_per_part), ceil_divide(terms, kLongestFloatSum));
  const auto room = static_cast<int64_t>(std::min(workspace_limit, kMostPartialBytes) / row_bytes_);
  parts_ = std::max<int64_t>(std::min({wanted, terms / kFewestTermsPerPart, room}), 1);
}

void PartialSums::finish(const Queue& queue, void* partials, void* out) const {
  const int64_t row = channels_ * per_channel_;
  with_float(dtype_, [&](auto element) {
    using T = decltype(element);
    for (int64_t rows = parts_; rows > 1;) {
      const int64_t kept = ceil_divide(rows, kRowsPerThread);
      launch(queue, kept * row,
             FoldRows<T>{static_cast<int32_t>(rows * row), static_cast<int32_t>(kept * row),
                         Divisor<int32_t>(channels_), static_cast<int32_t>(per_channel_),
                         static_cast<Real<T>*>(partials), kept == 1 ? static_cast<T*>(out) : nullptr});
      rows = kept;
    }
  });
}

}  // namespace kernels::gpu

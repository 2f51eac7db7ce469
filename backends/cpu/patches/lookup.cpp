// Both passes for small planes, whose rows are too short to repay a copy each. A table names the source of
// each element of one plane's result.
#include <cstring>

#include "patches/kernels.hpp"
#include "patches/taps.hpp"

namespace kernels::cpu {
namespace {

constexpr int32_t kNoSource = -1;

template <size_t kBytes>
void look_up(const std::byte* from, std::byte* to, std::span<const int32_t> table, int64_t sources,
             int64_t planes) {
  static constexpr std::array<std::byte, kBytes> kZero{};
  for (; planes > 0; --planes, from += sources * kBytes) {
    for (const int32_t source : table)
      std::memcpy(std::exchange(to, to + kBytes), source == kNoSource ? kZero.data() : from + source * kBytes,
                  kBytes);
  }
}

class Lookup final : public Kernel {
 public:
  Lookup(const plugin::Patches& patches, std::vector<int32_t> table, int64_t sources, int threads)
      : table_(std::move(table)),
        sources_(sources),
        size_(static_cast<int64_t>(size_of(patches.dtype))),
        loop_(threads, patches.batch * patches.channels, tuning::kIndexCost * std::ssize(table_)) {
    state_bytes = table_.size() * sizeof(int32_t);
    detail = "a table of one plane";
  }

  void run(const Run& run) const override {
    const auto move = size_ == 2   ? look_up<2>
                      : size_ == 4 ? look_up<4>
                      : size_ == 8 ? look_up<8>
                                   : look_up<16>;
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      move(run.input<std::byte>(0) + begin * sources_ * size_,
           run.output<std::byte>(0) + begin * std::ssize(table_) * size_, table_, sources_, end - begin);
    });
  }

 private:
  std::vector<int32_t> table_;
  int64_t sources_, size_;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_patch_lookup(const plugin::Patches& patches, bool folds, int threads) {
  const WindowAxis down(patches.axes[1]), across(patches.axes[2]);
  const double elements = 1.0 * patches.taps() * patches.out_plane();
  if (across.out >= tuning::kLeastRowLength ||
      std::max<double>(elements, patches.in_plane()) > tuning::kMostLookedUpElements ||
      (!folds && patches.out_plane() >= tuning::kLeastRowLength * tuning::kLeastRowLength))
    return nullptr;
  const auto columns = static_cast<int64_t>(elements);
  std::vector<int32_t> table(folds ? patches.in_plane() : columns, kNoSource);
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t tap = column / patches.out_plane(), patch = column % patches.out_plane();
    const int64_t y = down.source(patch / across.out, tap / across.kernel),
                  x = across.source(patch % across.out, tap % across.kernel);
    if (y < 0 || x < 0) continue;
    const int64_t pixel = y * across.in + x;
    if (folds && table[pixel] != kNoSource) return nullptr;
    table[folds ? pixel : column] = static_cast<int32_t>(folds ? column : pixel);
  }
  return std::make_unique<Lookup>(patches, std::move(table), folds ? columns : patches.in_plane(), threads);
}

}  // namespace kernels::cpu

// image_to_columns. Each tap's matrix of patches is a strided view of the image, framed by zeros.
#include <cstring>

#include "copy/blocks.hpp"
#include "patches/kernels.hpp"
#include "patches/taps.hpp"

namespace kernels::cpu {
namespace {

class Unfold : public Kernel {
 public:
  Unfold(const plugin::Patches& patches, int threads)
      : down_(patches.axes[1]),
        across_(patches.axes[2]),
        planes_(patches.batch * patches.channels),
        size_(static_cast<int64_t>(size_of(patches.dtype))),
        copy_(row_copier(size_)),
        transpose_(transposer(size_)),
        shifts_(down_.stride == 1 && across_.stride == 1 && across_.in == across_.out) {
    if (across_.stride > 2 && across_.dilation == 1 && across_.kernel > 1) {
      transposed_ = across_.tap(0).inside.within(across_.tap(across_.kernel - 1).inside);
    }
    const int64_t row_bytes = across_.kernel * across_.out * size_;
    bands_ = Tiling::even(down_.out, kBandBytes / row_bytes);
    loop_ = ParallelLoop(threads, planes_ * bands_.count() * down_.kernel, 1.5 * row_bytes * bands_.size);
    state_bytes = down_.bytes() + across_.bytes();
    detail = shifts_ ? "shifted planes" : transposed_.empty() ? "rows" : "transposed patches";
  }

  void run(const Run& run) const override {
    const auto* image = run.input<std::byte>(0);
    auto* columns = run.output<std::byte>(0);
    const int64_t plane_bytes = down_.in * across_.in * size_;
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t i = item % down_.kernel;
        int64_t plane = item / down_.kernel;
        const Range band = bands_.take(plane);
        unfold_band(image + plane * plane_bytes, image + planes_ * plane_bytes, down_.tap(i), band,
                    columns + (plane * down_.kernel + i) * across_.kernel * matrix() * size_);
      }
    });
  }

 private:
  static constexpr int64_t kBandBytes = 128 << 10;

  int64_t matrix() const { return down_.out * across_.out; }

  // Writes a band of the matrices of one row of taps.
  void unfold_band(const std::byte* plane, const std::byte* image_end, const Tap& down, Range band,
                   std::byte* matrices) const {
    const int64_t width = across_.out;
    const Range rows = down.inside.within(band);
    const Step pitch{down_.step() * across_.in, width};
    const std::byte* from =
        rows.empty() ? plane : plane + (down.offset + rows.begin * down_.stride) * across_.in * size_;
    for (int64_t j = 0; j < across_.kernel; ++j) {
      std::byte* to = matrices + j * matrix() * size_;
      zero(to, {band.begin * width, rows.begin * width});
      if (!rows.empty()) copy_tap(from, to + rows.begin * width * size_, across_.tap(j), rows.size(), pitch);
      zero(to, {rows.end * width, band.end * width});
    }
    if (rows.empty() || transposed_.empty()) return;
    transpose_(
        from + (across_.tap(0).offset + transposed_.begin * across_.stride) * size_,
        matrices + (rows.begin * width + transposed_.begin) * size_,
        {transposed_.size(), across_.kernel, {across_.step(), matrix()}, rows.size(), pitch, image_end});
  }

  void copy_tap(const std::byte* from, std::byte* to, const Tap& tap, int64_t rows, Step pitch) const {
    const auto copy = [&](Range part) {
      if (part.empty()) return;
      Rows block{rows, part.size(), pitch, {across_.step(), 1}};
      // One long row; what it carries into the frame is zeroed below.
      if (shifts_) block = {1, (rows - 1) * pitch.to + part.size(), pitch, {1, 1}};
      copy_block(from + (tap.offset + part.begin * across_.stride) * size_, to + part.begin * size_, block);
    };
    if (transposed_.empty()) {
      copy(tap.inside);
    } else {
      copy({tap.inside.begin, transposed_.begin});
      copy({transposed_.end, tap.inside.end});
    }
    static constexpr std::array<std::byte, 16> kZero{};
    for (const Range frame : {Range{0, tap.inside.begin}, Range{tap.inside.end, across_.out}}) {
      if (frame.empty()) continue;
      copy_block(kZero.data(), to + frame.begin * size_, {rows, frame.size(), {0, pitch.to}, {0, 1}});
    }
  }

  // Goes down the columns of a narrow block.
  void copy_block(const std::byte* from, std::byte* to, const Rows& block) const {
    copy_(from, to, block.length < 4 ? Rows{block.length, block.count, block.step, block.pitch} : block);
  }

  void zero(std::byte* to, Range range) const {
    if (!range.empty()) std::memset(to + range.begin * size_, 0, range.size() * size_);
  }

  PatchAxis down_;
  PatchAxis across_;
  int64_t planes_;
  int64_t size_;
  MoveRows copy_;
  Transpose transpose_;
  bool shifts_;       // each matrix is the plane, moved
  Range transposed_;  // the patches of a row whose taps are all copied at once
  Tiling bands_;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_image_to_columns(const Problem& problem) {
  return std::make_unique<Unfold>(plugin::Patches(problem), problem.threads());
}

}  // namespace kernels::cpu

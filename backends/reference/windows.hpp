// Which inputs each output reads.
#pragma once

#include <kernels/passes.hpp>

namespace kernels::reference {

// Tap `tap` of output `out` reads input `in`.
struct Link {
  int64_t out;
  int64_t tap;
  int64_t in;
};

// The taps of a sliding window that do not fall in the padding.
class Links {
 public:
  explicit Links(const plugin::Geometry& geometry);

  // Calls visit(Link), with flat positions in the output plane, the kernel and the input plane.
  template <class Visit>
  void for_each(const Visit& visit) const {
    const plugin::Axis& height = axes_[1];
    const plugin::Axis& width = axes_[2];
    for (const Link& z : links_[0]) {
      for (const Link& h : links_[1]) {
        const Link row{(z.out * height.out + h.out) * width.out,
                       (z.tap * height.kernel + h.tap) * width.kernel, (z.in * height.in + h.in) * width.in};
        for (const Link& w : links_[2]) visit(Link{row.out + w.out, row.tap + w.tap, row.in + w.in});
      }
    }
  }

 private:
  std::array<plugin::Axis, 3> axes_;
  std::array<std::vector<Link>, 3> links_;
};

// The window of one pooled output.
struct Window {
  std::vector<int64_t> inputs;  // flat positions in the plane, in scan order
  double padded_size;           // the taps on the input or on its declared padding
};

// One window for each flat position of the output plane.
std::vector<Window> pooling_windows(const plugin::Run& run);

}  // namespace kernels::reference

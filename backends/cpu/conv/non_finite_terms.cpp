#include "conv/non_finite_terms.hpp"

#include <cmath>
#include <cstring>
#include <vector>

#include "tile/range.hpp"

#define HWY_TARGET_INCLUDE "conv/non_finite_terms.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

#ifndef KERNELS_CPU_NON_FINITE_TERMS
#define KERNELS_CPU_NON_FINITE_TERMS
namespace kernels::cpu {
namespace {

// The kinds of non-finite terms that a sum has, as bits. With both infinities it is NaN.
enum Terms : uint8_t { kNone = 0, kPlusInfinity = 1, kMinusInfinity = 2, kNan = 3 };

// The loops that depend on the dtype.
struct Loops {
  // The index of the first of `count` elements that is not finite and, if `open` is given, is not 0 there.
  int64_t (*find)(const void* data, int64_t first, int64_t count, const uint8_t* open);
  double (*read)(const void* data, int64_t index);
  // Adds the terms value * data[first + i * stride] to terms[i]. Returns whether all of those are now NaN.
  bool (*multiply)(double value, const void* data, int64_t first, int64_t stride, int64_t count,
                   uint8_t* terms);
  // Whether the elements are all positive or all negative.
  bool (*has_one_sign)(const void* data, int64_t count);
  // Overwrites data[first + i] where terms[i] is not kNone.
  void (*write)(const uint8_t* terms, void* data, int64_t first, int64_t count);
};

}  // namespace
}  // namespace kernels::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct TypedLoops {
  static auto load_bytes(const uint8_t* bytes, int64_t count) {
    const hn::Rebind<uint8_t, Tag<T>> narrow;
    return hn::PromoteTo(hn::RebindToUnsigned<Tag<T>>(), hn::LoadN(narrow, bytes, count));
  }
  static auto equals(hn::Vec<hn::RebindToUnsigned<Tag<T>>> bytes, uint8_t value) {
    return hn::RebindMask(Tag<T>(), hn::Eq(bytes, hn::Set(hn::RebindToUnsigned<Tag<T>>(), value)));
  }

  static int64_t find(const void* data, int64_t first, int64_t count, const uint8_t* open) {
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      auto wanted =
          hn::Not(hn::IsFinite(load_n(Tag<T>(), static_cast<const T*>(data) + first + i, count - i)));
      if (hn::AllFalse(Tag<T>(), wanted)) continue;
      if (open != nullptr) wanted = hn::AndNot(equals(load_bytes(open + i, count - i), 0), wanted);
      if (const intptr_t lane = hn::FindFirstTrue(Tag<T>(), wanted); lane >= 0) return i + lane;
    }
    return count;
  }

  static double read(const void* data, int64_t index) {
    return load_one(static_cast<const T*>(data) + index);
  }

  static bool multiply(double value, const void* data, int64_t first, int64_t stride, int64_t count,
                       uint8_t* terms) {
    const Tag<T> d;
    const hn::RebindToUnsigned<Tag<T>> wide;
    const hn::Rebind<uint8_t, Tag<T>> narrow;
    const auto unless = [&](auto mask, uint8_t bit) HWY_ATTR {
      return hn::IfThenZeroElse(hn::RebindMask(wide, mask), hn::Set(wide, bit));
    };
    bool are_all_nan = true;
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      const int64_t lanes = std::min(kLanes<T>, count - i);
      const T* partners = static_cast<const T*>(data) + first + i * stride;
      std::array<T, kLanes<T>> gathered;
      for (int64_t lane = 0; stride != 1 && lane < lanes; ++lane) gathered[lane] = partners[lane * stride];
      const auto products = hn::Mul(load_n(d, stride == 1 ? partners : gathered.data(), lanes),
                                    hn::Set(d, static_cast<Compute<T>>(value)));
      const auto kinds =
          hn::Or3(load_bytes(terms + i, lanes), unless(hn::Lt(products, hn::Zero(d)), kPlusInfinity),
                  unless(hn::Gt(products, hn::Zero(d)), kMinusInfinity));
      hn::StoreN(hn::TruncateTo(narrow, kinds), narrow, terms + i, lanes);
      are_all_nan = are_all_nan && hn::AllTrue(d, equals(kinds, kNan));  // idle lanes are 0 times an infinity
    }
    return are_all_nan;
  }

  static bool has_one_sign(const void* data, int64_t count) {
    const Tag<T> d;
    const auto sign = hn::Set(d, read(data, 0) > 0 ? 1 : -1);
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      const auto agrees =
          hn::Gt(hn::Mul(load_n(d, static_cast<const T*>(data) + i, count - i), sign), hn::Zero(d));
      if (!hn::AllFalse(d, hn::AndNot(agrees, hn::FirstN(d, count - i)))) return false;
    }
    return true;
  }

  static void write(const uint8_t* terms, void* data, int64_t first, int64_t count) {
    const Tag<T> d;
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      T* const place = static_cast<T*>(data) + first + i;
      const auto kinds = load_bytes(terms + i, count - i);
      auto values = hn::IfThenElse(equals(kinds, kNone), load_n(d, place, count - i), hn::Set(d, NAN));
      values = hn::IfThenElse(equals(kinds, kPlusInfinity), hn::Set(d, INFINITY), values);
      store_n(hn::IfThenElse(equals(kinds, kMinusInfinity), hn::Set(d, -INFINITY), values), d, place,
              count - i);
    }
  }
};

Loops term_loops(DType dtype) {
  return with_float_type(dtype, []<class T>(std::type_identity<T>) {
    using Own = TypedLoops<T>;
    return Loops{Own::find, Own::read, Own::multiply, Own::has_one_sign, Own::write};
  });
}

}  // namespace
}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {
namespace {

// Finds the non-finite terms that one of the two inputs brings. The other input is its partner. The results
// of one channel and one tap, with each of the partner's channels in that group, are a row.
class Search {
 public:
  Search(const Layer& layer, const Loops& loops, const Run& run, bool in_gradient)
      : layer_(layer),
        loops_(loops),
        in_gradient_(in_gradient),
        image_(in_gradient ? layer.out_image : layer.in_image),
        partner_image_(in_gradient ? layer.in_image : layer.out_image),
        data_(run.input(in_gradient ? 1 : 0)),
        partner_(run.input(in_gradient ? 0 : 1)),
        row_size_(partner_image_.channels / layer.groups),
        has_one_sign_(loops.has_one_sign(data_, image_.channels * volume(image_.extents)) &&
                      loops.has_one_sign(partner_, partner_image_.channels * volume(partner_image_.extents))),
        terms_(image_.channels * layer.taps() * row_size_),
        settled_(image_.channels * layer.taps()),
        open_(image_.channels, 1) {
    for (int64_t tap = 0; tap < layer.taps(); ++tap) {
      if (has_terms(tap)) continue;
      for (int64_t channel = 0; channel < image_.channels; ++channel)
        settled_[channel * layer.taps() + tap] = 1;
    }
    const double channel_cost = static_cast<double>(volume(image_.extents)) * size_of(layer.dtype);
    ParallelLoop(layer.threads, image_.channels, channel_cost + 4.0 * layer.taps() * row_size_)
        .run([&](int64_t begin, int64_t end, int /*worker*/) {
          image_.channel_stride == 1 ? search_pixels({begin, end}) : search_planes({begin, end});
        });
  }

  const uint8_t* row(int64_t channel, int64_t tap) const {
    return &terms_[(channel * layer_.taps() + tap) * row_size_];
  }

 private:
  bool has_terms(int64_t tap) const {
    for (size_t i = 3; i-- > 0; tap /= layer_.axes[i].kernel) {
      const WindowAxis axis(layer_.axes[i]);
      if (axis.outputs_on({0, axis.in}, tap % axis.kernel).empty()) return false;
    }
    return true;
  }

  // The partner's index on an axis, or a negative number if the tap joins this index to none.
  int64_t partner_of(const plugin::Axis& axis, int64_t index, int64_t tap) const {
    return WindowAxis(axis, !in_gradient_).source(index, tap);
  }

  void search_planes(Range channels) {
    const int64_t plane = image_.plane();
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      for (int64_t sample = 0; sample < layer_.batch; ++sample) {
        const int64_t first = image_.offset({sample}, channel);
        for (int64_t i = 0;
             open_[channel] != 0 && (i += loops_.find(data_, first + i, plane - i, nullptr)) < plane; ++i) {
          add_terms(sample * plane + i, channel);
        }
      }
    }
  }

  void search_pixels(Range channels) {
    int64_t open_channels = channels.size();
    for (int64_t pixel = 0; pixel < volume(image_.extents) && open_channels > 0; ++pixel) {
      for (int64_t i = channels.begin; (i += loops_.find(data_, pixel * image_.channels + i, channels.end - i,
                                                         open_.data() + i)) < channels.end;
           ++i) {
        add_terms(pixel, i);
        open_channels -= open_[i] == 0;
      }
    }
  }

  // Adds the terms of one element, whose pixel is counted through the batch.
  void add_terms(int64_t pixel, int64_t channel) {
    Dims at;
    for (size_t axis = kAxes; axis-- > 0; pixel /= image_.extents[axis])
      at[axis] = pixel % image_.extents[axis];
    const double value = loops_.read(data_, image_.offset(at, channel));
    const int64_t first_partner = channel / (image_.channels / layer_.groups) * row_size_;
    const auto& [depth, height, width] = layer_.axes;
    uint8_t* const settled = &settled_[channel * layer_.taps()];
    Dims other{at[kBatch]};
    for (int64_t z = 0; z < depth.kernel; ++z) {
      other[kDepth] = partner_of(depth, at[kDepth], z);
      for (int64_t y = 0; other[kDepth] >= 0 && y < height.kernel; ++y) {
        other[kHeight] = partner_of(height, at[kHeight], y);
        for (int64_t x = 0; other[kHeight] >= 0 && x < width.kernel; ++x) {
          const int64_t tap = (z * height.kernel + y) * width.kernel + x;
          if (settled[tap] != 0) continue;
          other[kWidth] = partner_of(width, at[kWidth], x);
          if (other[kWidth] >= 0)
            add_to_row(channel * layer_.taps() + tap, value, partner_image_.offset(other, first_partner));
        }
      }
    }
    open_[channel] = std::memchr(settled, 0, layer_.taps()) != nullptr;
  }

  void add_to_row(int64_t index, double value, int64_t first_partner) {
    uint8_t* const terms = &terms_[index * row_size_];
    if (std::isnan(value)) std::fill_n(terms, row_size_, kNan);
    settled_[index] =
        std::isnan(value) ||
        loops_.multiply(value, partner_, first_partner, partner_image_.channel_stride, row_size_, terms) ||
        has_one_sign_;
  }

  const Layer& layer_;
  const Loops& loops_;
  bool in_gradient_;
  ImageView image_, partner_image_;
  const void *data_, *partner_;
  int64_t row_size_;
  bool has_one_sign_;             // all terms have the same sign, so a row's first infinity settles it
  std::vector<uint8_t> terms_;    // for each result, by channel, tap and partner's channel
  std::vector<uint8_t> settled_;  // for each row, whether no further term can change it
  std::vector<uint8_t> open_;     // for each channel, whether it has a row that is not settled
};

}  // namespace

void add_non_finite_terms(const Layer& layer, const Run& run) {
  const Loops loops = KERNELS_DISPATCH(term_loops)(layer.dtype);
  const Search of_input(layer, loops, run, false), of_gradient(layer, loops, run, true);
  const int64_t size = layer.out_stride(), group_in = layer.group_in(), group_out = layer.group_out();
  const int64_t taps = layer.taps(), tap_stride = layer.tap_stride(), in_stride = layer.in_stride();
  const ParallelLoop loop(layer.threads, layer.out_channels, 16.0 * size);
  std::vector<uint8_t> merged(loop.workspace_bytes(size));
  loop.run([&](int64_t begin, int64_t end, int worker) {
    auto* const terms = ParallelLoop::workspace_of<uint8_t>(worker, merged.data(), size);
    for (int64_t out = begin; out < end; ++out) {
      const uint8_t* const own = of_gradient.row(out, 0);
      if (std::all_of(own, own + size, [](uint8_t kinds) { return kinds == kNan; })) {
        loops.write(own, run.output(0), out * size, size);
        continue;
      }
      const uint8_t* const others = of_input.row(out / group_out * group_in, 0) + out % group_out;
      for (int64_t in = 0; in < group_in; ++in) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          terms[in * in_stride + tap * tap_stride] =
              own[tap * group_in + in] | others[(in * taps + tap) * group_out];
        }
      }
      loops.write(terms, run.output(0), out * size, size);
    }
  });
}

}  // namespace kernels::cpu
#endif

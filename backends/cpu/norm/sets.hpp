// What lies between the sums and the map: a set's statistics or gradients, and its channels' entries in the
// map.
#pragma once

#include <cmath>

#include "norm/plan.hpp"
#include "platform/arena.hpp"

namespace kernels::cpu::norm {

// A chunk's tables: its map, and the totals of each part.
template <class Real>
class Tables {
 public:
  Tables(const Plan& plan, Arena& arena) : columns_(plan.most_columns()) {
    for (Real** table : {&map.centre, &map.gain, &map.offset, &map.inverse, &map.slope})
      *table = arena.take<Real>(columns_);
    totals_ = arena.take<double>(plan.parts * part_size());
  }

  NormTotals totals(int64_t part) const {
    double* first = totals_ + part * part_size();
    return {first, first + columns_, first + 2 * columns_};
  }
  // The elements in each of its columns.
  double& count(int64_t part) const { return totals_[part * part_size() + 3 * columns_]; }

  NormMap<Real> map;

 private:
  int64_t part_size() const { return 3 * columns_ + kCacheLine / sizeof(double); }

  int64_t columns_;
  double* totals_;
};

// A tensor with an entry for each channel or set. It has the compute type, or else x's.
template <class Real, bool kMayBeNarrow>
class Entries {
 public:
  Entries(const NormConfig<Real>& config, const void* data, const DLTensor* descriptor)
      : config_(config),
        data_(const_cast<void*>(data)),
        narrow_(data != nullptr && descriptor->dtype.bits == 16) {}

  explicit operator bool() const { return data_ != nullptr; }
  double get(int64_t i, double absent = 0) const {
    return data_ == nullptr          ? absent
           : kMayBeNarrow && narrow_ ? config_.read(data_, i)
                                     : static_cast<const Real*>(data_)[i];
  }
  // Does nothing to an absent tensor.
  void set(int64_t i, double value) const {
    if (kMayBeNarrow && narrow_) return config_.write(static_cast<Real>(value), data_, i);
    if (data_ != nullptr) static_cast<Real*>(data_)[i] = static_cast<Real>(value);
  }

 private:
  const NormConfig<Real>& config_;
  void* data_;
  bool narrow_;
};

// On small planes the work for each channel rivals that on the tensors. So kPlain leaves out the loops and
// tests that only parts, repeats and 16-bit entries need.
template <class Real, bool kPlain>
class Sets {
 public:
  Sets(const Plan& plan, const NormConfig<Real>& config, const plugin::Run& run)
      : plan_(plan),
        width_(plan.group_channels()),
        size_(static_cast<double>(plan.set_size())),
        inputs_(entries_of(config, run, true)),
        outputs_(entries_of(config, run, false)) {
    if (plan.gradient) return;
    momentum_ = run.real("momentum");
    if (run.problem().flag("unbiased_variance") && size_ > 1) correction_ = size_ / (size_ - 1);
  }

  // A gradient's sums are shifted by the saved means.
  void fill_shifts(const Chunk& chunk, Real* shifts) const {
    for (int64_t group = chunk.groups.begin; group < chunk.groups.end; ++group) {
      const auto mean = static_cast<Real>(inputs_[kMean].get(chunk.sample * plan_.groups + group));
      for_each_channel(chunk, group, [&](int64_t, int64_t column) { repeat(shifts, column, mean); });
    }
  }

  // A gradient adds to `shared`, which has two sums for each channel, if several samples have terms in them.
  [[gnu::flatten]] void finish(const Chunk& chunk, Range groups, const Tables<Real>& tables,
                               double* shared) const {
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      plan_.gradient ? finish_gradient(chunk, group, tables, shared) : finish_forward(chunk, group, tables);
    }
  }

  void set_parameter_gradients(int64_t channel, double of_scale, double of_bias) const {
    outputs_[kScale].set(channel, of_scale);
    outputs_[kBias].set(channel, of_bias);
  }

 private:
  using Values = Entries<Real, !kPlain>;
  // A group may have thousands of channels, and a sum over those needs digits to spare.
  using Total = std::conditional_t<std::is_same_v<Real, double>, long double, double>;

  // The places of the passes' tensors. A running statistic, or a parameter, and what is written for it share
  // one.
  static constexpr size_t kScale = 1, kBias = 2, kSavedMean = 1, kSavedVariance = 2, kMean = 3, kVariance = 4;

  static std::array<Values, 5> entries_of(const NormConfig<Real>& config, const plugin::Run& run,
                                          bool inputs) {
    const KernelsProblem& problem = run.problem().raw();
    const auto at = [&](size_t i) {
      const void* data = inputs ? run.input(i) : run.output(i);
      return Values(config, data, data == nullptr ? nullptr : (inputs ? problem.inputs : problem.outputs)[i]);
    };
    return {at(0), at(1), at(2), at(3), at(4)};
  }

  int64_t parts() const { return kPlain ? 1 : plan_.parts; }
  int64_t repeats() const { return kPlain ? 1 : plan_.repeats; }

  // Calls visit(channel, its first column).
  template <class Visit>
  void for_each_channel(const Chunk& chunk, int64_t group, const Visit& visit) const {
    for (int64_t i = 0; i < width_; ++i) visit(group * width_ + i, (group - chunk.groups.begin) * width_ + i);
  }

  void repeat(Real* table, int64_t column, double value) const {
    table[column] = static_cast<Real>(value);
    for (int64_t i = 1; i < repeats(); ++i) [[unlikely]]
      table[column + i * plan_.channels] = table[column];
  }

  // Calls visit(totals, column, count) for every part and repetition of some columns.
  template <class Visit>
  void for_each_total(const Tables<Real>& tables, Range columns, const Visit& visit) const {
    for (int64_t part = 0; part < parts() && (kPlain || tables.count(part) > 0); ++part) {
      for (int64_t i = 0; i < repeats(); ++i) {
        for (int64_t column = columns.begin; column < columns.end; ++column) {
          visit(tables.totals(part), column + i * plan_.channels, tables.count(part));
        }
      }
    }
  }

  // The mean is origin + rest, which one number could not hold accurately enough.
  struct Moments {
    double origin, rest, variance;
  };

  Moments moments_of(const Chunk& chunk, int64_t group, const Tables<Real>& tables) const {
    if (plan_.use_global_stats) return {inputs_[kMean].get(group), 0, inputs_[kVariance].get(group)};
    const int64_t count = plan_.summing.columns_per_group;
    const Range columns = Range{0, count}.moved((group - chunk.groups.begin) * count);
    const double origin = tables.totals(0).origin[columns.begin];
    if (parts() * repeats() * count == 1) {
      const double squares = tables.totals(0).second[columns.begin];
      return {origin, tables.totals(0).first[columns.begin], squares < 0 ? 0 : squares / size_};
    }
    const auto mean_of = [&](const NormTotals& totals, int64_t i) {
      return totals.origin[i] - origin + totals.first[i];
    };
    Total rest = 0, squares = 0;
    for_each_total(tables, columns,
                   [&](const NormTotals& totals, int64_t i, double n) { rest += n * mean_of(totals, i); });
    rest /= size_;
    for_each_total(tables, columns, [&](const NormTotals& totals, int64_t i, double n) {
      const double gap = mean_of(totals, i) - static_cast<double>(rest);
      squares += totals.second[i] + n * gap * gap;
    });
    return {origin, static_cast<double>(rest), squares < 0 ? 0 : static_cast<double>(squares / size_)};
  }

  void finish_forward(const Chunk& chunk, int64_t group, const Tables<Real>& tables) const {
    const auto [origin, rest, variance] = moments_of(chunk, group, tables);
    const double mean = origin + rest, inverse = 1 / std::sqrt(variance + plan_.epsilon);
    const auto centre = static_cast<Real>(mean);
    const double remainder = plan_.use_global_stats ? 0 : origin - centre + rest;
    for_each_channel(chunk, group, [&](int64_t channel, int64_t column) {
      const double gain = inverse * inputs_[kScale].get(channel, 1);
      repeat(tables.map.centre, column, centre);
      repeat(tables.map.gain, column, gain);
      repeat(tables.map.offset, column,
             inputs_[kBias].get(channel) - (remainder == 0 ? 0 : remainder * gain));
    });
    const int64_t set = chunk.sample * plan_.groups + group;
    outputs_[kSavedMean].set(set, mean);
    outputs_[kSavedVariance].set(set, plan_.inverse_deviation ? inverse : variance);
    update_running(kMean, set, mean);
    update_running(kVariance, set, variance * correction_);
  }

  void update_running(size_t tensor, int64_t channel, double now) const {
    if (!outputs_[tensor]) return;
    const double running = inputs_[tensor].get(channel);
    outputs_[tensor].set(channel,
                         plan_.use_global_stats ? running : momentum_ * running + (1 - momentum_) * now);
  }

  void finish_gradient(const Chunk& chunk, int64_t group, const Tables<Real>& tables, double* shared) const {
    const int64_t set = chunk.sample * plan_.groups + group;
    const double saved = inputs_[kVariance].get(set);
    const double inverse = plan_.inverse_deviation ? saved : 1 / std::sqrt(saved + plan_.epsilon);
    double by_mean = 0, by_variance = 0;
    for_each_channel(chunk, group, [&](int64_t channel, int64_t column) {
      double of_bias = 0, of_scale = 0;
      for_each_total(tables, {column, column + 1}, [&](const NormTotals& totals, int64_t i, double) {
        of_bias += totals.first[i];
        of_scale += totals.second[i];
      });
      of_scale *= inverse;
      by_mean += of_bias * inputs_[kScale].get(channel, 1);
      by_variance += of_scale * inputs_[kScale].get(channel, 1);
      if (shared == nullptr) return set_parameter_gradients(channel, of_scale, of_bias);
      shared[2 * channel] += of_scale;
      shared[2 * channel + 1] += of_bias;
    });
    // With constant statistics this is a forward map of y_grad. In a set of one, two terms cancel exactly.
    const bool constant = plan_.use_global_stats, cancels = size_ == 1 && !constant;
    const double centre = constant ? 0 : inputs_[kMean].get(set), factor = -inverse / size_;
    for_each_channel(chunk, group, [&](int64_t channel, int64_t column) {
      repeat(tables.map.centre, column, centre);
      repeat(tables.map.gain, column, cancels ? 0 : inverse * inputs_[kScale].get(channel, 1));
      repeat(tables.map.offset, column, constant || cancels ? 0 : factor * by_mean);
      repeat(tables.map.inverse, column, inverse);
      repeat(tables.map.slope, column, factor * by_variance);
    });
  }

  const Plan& plan_;
  int64_t width_;  // of a group
  double size_;    // of a set
  double momentum_ = 0;
  double correction_ = 1;
  std::array<Values, 5> inputs_, outputs_;
};

}  // namespace kernels::cpu::norm

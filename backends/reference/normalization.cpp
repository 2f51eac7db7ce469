#include "reference/passes.hpp"
#include "reference/tensors.hpp"

namespace kernels::reference {
namespace {

using Numbers = std::vector<double>;

class Sets : public plugin::Normalization {
 public:
  explicit Sets(const Run& run) : Normalization(run.problem()), run_(run) {}

  size_t count() const { return samples() * groups; }

  // Calls visit(element, its channel, its set), where elements count in row-major order.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (int64_t i = 0; i < batch * channels * plane; ++i) {
      const int64_t sample = across_batch ? 0 : i / plane / channels, channel = i / plane % channels;
      visit(i, channel, sample * groups + channel / group_channels());
    }
  }

  // Each set's mean of term(element, channel, set).
  template <class Term>
  Numbers means(const Term& term) const {
    std::vector<Sum> sums(count());
    for_each([&](int64_t i, int64_t channel, int64_t set) { sums[set] += term(i, channel, set); });
    Numbers result;
    for (const Sum& sum : sums) result.push_back(sum.value() / static_cast<double>(set_size()));
    return result;
  }

  // An absent input holds this value for each channel.
  Numbers numbers(size_t index, double absent = 0) const {
    return run_.problem().has_input(index) ? read(input(run_, index)).items : Numbers(channels, absent);
  }

  // Sets element i of an output, if that is wanted, to value(i).
  template <class Value>
  void write(size_t index, const Value& value) const {
    if (!run_.problem().has_output(index)) return;
    Result result(run_, index);
    for (size_t i = 0; i < result.items.size(); ++i) result.items[i] = value(i);
    result.write();
  }

  double inverse_of(double variance) const { return 1 / std::sqrt(variance + epsilon); }

 private:
  const Run& run_;
};

}  // namespace

void normalize(const Run& run) {
  const Sets sets(run);
  const Numbers x = sets.numbers(0), scale = sets.numbers(1, 1), bias = sets.numbers(2);
  const Numbers running_mean = sets.numbers(3), running_variance = sets.numbers(4);
  // The true mean is `mean` plus `rest`, which a double cannot hold with it.
  Numbers mean = running_mean, rest(sets.count()), variance = running_variance;
  const auto centred = [&](int64_t i, int64_t /*channel*/, int64_t set) {
    return x[i] - mean[set] - rest[set];
  };
  if (!sets.use_global_stats) {
    mean = sets.means([&](int64_t i, int64_t, int64_t) { return x[i]; });
    rest = sets.means(centred);
    variance = sets.means(
        [&](int64_t i, int64_t c, int64_t set) { return centred(i, c, set) * centred(i, c, set); });
  }

  Numbers y(x.size());
  sets.for_each([&](int64_t i, int64_t c, int64_t set) {
    y[i] = centred(i, c, set) * sets.inverse_of(variance[set]) * scale[c] + bias[c];
  });
  sets.write(0, [&](size_t i) { return y[i]; });
  sets.write(1, [&](size_t set) { return mean[set] + rest[set]; });
  sets.write(
      2, [&](size_t set) { return sets.inverse_deviation ? sets.inverse_of(variance[set]) : variance[set]; });

  const double momentum = run.real("momentum"), n = static_cast<double>(sets.set_size());
  const double correction = run.problem().flag("unbiased_variance") && n > 1 ? n / (n - 1) : 1;
  const auto updated = [&](double running, double now) {
    return sets.use_global_stats ? running : momentum * running + (1 - momentum) * now;
  };
  sets.write(3, [&](size_t c) { return updated(running_mean[c], mean[c] + rest[c]); });
  sets.write(4, [&](size_t c) { return updated(running_variance[c], variance[c] * correction); });
}

void normalize_grad(const Run& run) {
  const Sets sets(run);
  const Numbers x = sets.numbers(0), scale = sets.numbers(1, 1), mean = sets.numbers(3), dy = sets.numbers(5);
  Numbers inverse = sets.numbers(4);
  for (double& value : inverse) value = sets.inverse_deviation ? value : sets.inverse_of(value);
  const auto normalized = [&](int64_t i, int64_t set) { return (x[i] - mean[set]) * inverse[set]; };
  // How much of the gradient flows back through the mean, and through the variance.
  const Numbers by_mean = sets.means([&](int64_t i, int64_t c, int64_t) { return dy[i] * scale[c]; });
  const Numbers by_variance =
      sets.means([&](int64_t i, int64_t c, int64_t set) { return dy[i] * scale[c] * normalized(i, set); });

  Numbers x_grad(x.size());
  std::vector<Sum> scale_grad(sets.channels), bias_grad(sets.channels);
  sets.for_each([&](int64_t i, int64_t c, int64_t set) {
    const double through = sets.use_global_stats ? 0 : by_mean[set] + normalized(i, set) * by_variance[set];
    x_grad[i] = (dy[i] * scale[c] - through) * inverse[set];
    scale_grad[c] += dy[i] * normalized(i, set);
    bias_grad[c] += dy[i];
  });
  sets.write(0, [&](size_t i) { return x_grad[i]; });
  sets.write(1, [&](size_t c) { return scale_grad[c].value(); });
  sets.write(2, [&](size_t c) { return bias_grad[c].value(); });
}

}  // namespace kernels::reference

#include <cmath>
#include <limits>
#include "reference/passes.hpp"
#include "reference/tensors.hpp"
#include "reference/windows.hpp"

namespace kernels::reference {
namespace {

// Calls visit(b, c, o, window) for each pooled output.
template <class Visit>
void for_each_window(const Run& run, const Visit& visit) {
  const plugin::Pooling pooling(run.problem());
  const std::vector<Window> windows = pooling_windows(run);
  for (int64_t b = 0; b < pooling.batch; ++b) {
    for (int64_t c = 0; c < pooling.channels; ++c) {
      for (int64_t o = 0; o < pooling.out_plane(); ++o) visit(b, c, o, windows[o]);
    }
  }
}

bool beats(double challenger, double holder) {
  return std::isnan(challenger) ? !std::isnan(holder) : challenger > holder;
}

// The position of the first maximum, or -1 in a window with no input.
int64_t winner_of(const Values& x, int64_t b, int64_t c, const Window& window) {
  int64_t winner = -1;
  for (const int64_t i : window.inputs) {
    if (winner < 0 || beats(x(b, c, i), x(b, c, winner))) winner = i;
  }
  return winner;
}

double divisor(const Window& window, bool exclusive) {
  return exclusive ? static_cast<double>(window.inputs.size()) : window.padded_size;
}

}  // namespace

void pool_max(const Run& run) {
  const Values x = read(input(run, 0));
  if (run.problem().has_output(0)) {
    Result out(run, 0);
    for_each_window(run, [&](int64_t b, int64_t c, int64_t o, const Window& window) {
      const int64_t winner = winner_of(x, b, c, window);
      out(b, c, o) = winner < 0 ? -std::numeric_limits<double>::infinity() : x(b, c, winner);
    });
    out.write();
  }
  if (run.problem().has_output(1)) {
    Result mask(run, 1);
    for_each_window(run, [&](int64_t b, int64_t c, int64_t o, const Window& window) {
      mask(b, c, o) = static_cast<double>(winner_of(x, b, c, window));
    });
    mask.write();
  }
}

void pool_max_grad(const Run& run) {
  const Values x = read(input(run, 0));
  const Values out_grad = read(input(run, 2));
  Result x_grad(run, 0);
  for_each_window(run, [&](int64_t b, int64_t c, int64_t o, const Window& window) {
    const int64_t winner = winner_of(x, b, c, window);
    if (winner >= 0) x_grad(b, c, winner) += out_grad(b, c, o);
  });
  x_grad.write();
}

void pool_mask_grad(const Run& run) {
  Result x_grad(run, 0);
  const Grid<int64_t> mask = read_positions(input(run, 0), x_grad.plane);
  const Values out_grad = read(input(run, 1));
  for_each_element(mask, [&](int64_t b, int64_t c, int64_t o) {
    if (mask(b, c, o) >= 0) x_grad(b, c, mask(b, c, o)) += out_grad(b, c, o);
  });
  x_grad.write();
}

void pool_avg(const Run& run) {
  const bool exclusive = run.problem().flag("exclusive");
  const Values x = read(input(run, 0));
  Result out(run, 0);
  for_each_window(run, [&](int64_t b, int64_t c, int64_t o, const Window& window) {
    Sum sum;
    for (const int64_t i : window.inputs) sum += x(b, c, i);
    out(b, c, o) = window.inputs.empty() ? 0 : sum.value() / divisor(window, exclusive);
  });
  out.write();
}

void pool_avg_grad(const Run& run) {
  const bool exclusive = run.problem().flag("exclusive");
  const Values out_grad = read(input(run, 0));
  Result x_grad(run, 0);
  for_each_window(run, [&](int64_t b, int64_t c, int64_t o, const Window& window) {
    for (const int64_t i : window.inputs) x_grad(b, c, i) += out_grad(b, c, o) / divisor(window, exclusive);
  });
  x_grad.write();
}

void pool_lp(const Run& run) {
  const double p = run.problem().real("norm_type");
  const Values x = read(input(run, 0));
  Result out(run, 0);
  for_each_window(run, [&](int64_t b, int64_t c, int64_t o, const Window& window) {
    Sum sum;
    for (const int64_t i : window.inputs) sum += std::pow(x(b, c, i), p);
    out(b, c, o) = window.inputs.empty() ? 0 : std::pow(sum.value(), 1 / p);
  });
  out.write();
}

void pool_lp_grad(const Run& run) {
  const double p = run.problem().real("norm_type");
  const Values x = read(input(run, 0));
  const Values out = read(input(run, 1));
  const Values out_grad = read(input(run, 2));
  Result x_grad(run, 0);
  for_each_window(run, [&](int64_t b, int64_t c, int64_t o, const Window& window) {
    if (out(b, c, o) == 0 && p != 1) return;
    for (const int64_t i : window.inputs) {
      // With p = 1 the power is 1, even of 0 / 0.
      x_grad(b, c, i) += out_grad(b, c, o) * std::pow(x(b, c, i) / out(b, c, o), p - 1);
    }
  });
  x_grad.write();
}

}  // namespace kernels::reference

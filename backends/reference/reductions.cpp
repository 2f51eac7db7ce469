// The passes that sum along axes: reduce, softmax and the matrix product.
#include <limits>

#include "reference/elementwise.hpp"
#include "reference/passes.hpp"
#include "reference/tensors.hpp"

namespace kernels::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double larger(double a, double b) { return b > a || std::isnan(b) ? b : a; }

// Calls visit(line) with the row-major positions of each line along the problem's axis.
template <class Visit>
void for_each_line(const plugin::Problem& problem, const Visit& visit) {
  const std::span shape = plugin::shape_of(problem.input(0));
  const int64_t axis = problem.integer("axis"), extent = shape[axis];
  int64_t inner = 1;
  for (const int64_t later : shape.subspan(axis + 1)) inner *= later;
  for (int64_t number = 0; number < plugin::element_count(problem.input(0)) / extent; ++number) {
    std::vector<int64_t> line(extent);
    for (int64_t i = 0; i < extent; ++i) line[i] = (number / inner * extent + i) * inner + number % inner;
    visit(line);
  }
}

}  // namespace

void reduce(const Run& run) {
  const std::vector<double> x = program_results(run);
  const std::span shape = plugin::shape_of(run.problem().input(0)),
                  kept = plugin::shape_of(run.problem().output(0));
  const std::string_view reduction = run.problem().text("reduction");
  Result out(run, 0);
  if (reduction == "max") std::ranges::fill(out.items, Sum(-kInfinity));
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    int64_t target = 0, step = 1, rest = i;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis], step *= kept[axis])
      target += rest % shape[axis] % kept[axis] * step;
    Sum& total = out.items[target];
    if (reduction == "max") {
      total = larger(total.value(), x[i]);
    } else {
      total += x[i];
    }
  }
  const double terms = static_cast<double>(x.size()) / static_cast<double>(out.items.size());
  for (Sum& total : out.items) total = total.value() / (reduction == "mean" ? terms : 1);
  out.write();
}

void softmax_forward(const Run& run) {
  const Values x = read(input(run, 0));
  Result out(run, 0);
  for_each_line(run.problem(), [&](const std::vector<int64_t>& line) {
    double largest = -kInfinity;
    for (const int64_t i : line) largest = larger(largest, x.items[i]);
    Sum total;
    for (const int64_t i : line) total += std::exp(x.items[i] - largest);
    for (const int64_t i : line) out.items[i] = std::exp(x.items[i] - largest) / total.value();
  });
  out.write();
}

void softmax_backward(const Run& run) {
  const Values out = read(input(run, 0)), out_grad = read(input(run, 1));
  Result x_grad(run, 0);
  for_each_line(run.problem(), [&](const std::vector<int64_t>& line) {
    Sum total;
    for (const int64_t i : line) total += out.items[i] * out_grad.items[i];
    for (const int64_t i : line) x_grad.items[i] = out.items[i] * (out_grad.items[i] - total.value());
  });
  x_grad.write();
}

void matrix_product(const Run& run) {
  const plugin::MatrixProduct product(run.problem());
  const Values a = read(input(run, 0)), b = read(input(run, 1));
  Result out(run, 0);
  for_each_element(out, [&](int64_t i, int64_t row, int64_t column) {
    for (int64_t k = 0; k < product.k; ++k) {
      out(i, row, column) +=
          a.items[i * product.a.batch + row * product.a.by_row + k * product.a.by_column] *
          b.items[i * product.b.batch + k * product.b.by_row + column * product.b.by_column];
    }
  });
  out.write();
}

}  // namespace kernels::reference

// matmul and its gradient. Each result is lowered to one matrix_product, whose tensors have a single batch
// axis.
#include <algorithm>
#include <numeric>

#include "ops/axes.hpp"
#include "ops/reshaper.hpp"

namespace kernels::ops {
namespace {

Value transposed(const Value& matrices) {
  std::vector<size_t> order(matrices.rank());
  std::iota(order.begin(), order.end(), 0);
  std::iter_swap(order.end() - 2, order.end() - 1);
  return matrices.permuted(order);
}

int64_t rows_of(const Value& matrices) { return matrices.shape[matrices.rank() - 2]; }
int64_t columns_of(const Value& matrices) { return matrices.shape.back(); }
Shape batch_of(const Value& matrices) { return {matrices.shape.begin(), matrices.shape.end() - 2}; }

// Whether the elements of a column lie closer together than those of a row.
bool is_column_major(const Value& matrices) {
  const int64_t by_row = matrices.strides[matrices.rank() - 2];
  return rows_of(matrices) > 1 && columns_of(matrices) > 1 && by_row != 0 &&
         std::abs(by_row) < std::abs(matrices.strides.back());
}

// Input 0 or 1, or its gradient, as matrices that are multiplied as they stand. A vector is a row on the
// left, and a column on the right.
Value as_factor(const Call& call, size_t side, const Value& tensor) {
  if (tensor.rank() == 1)
    return *tensor.reshaped(side == 0 ? Shape{1, tensor.count()} : Shape{tensor.count(), 1});
  return call.flag(side == 0 ? "transpose_x" : "transpose_y") ? transposed(tensor) : tensor;
}

// The shape of the product as matrices, which has the axes that a vector drops from it.
Shape product_shape(const Call& call) {
  for (const size_t side : {0, 1}) {
    if (call.input(side).rank() == 0)
      refuse(call.describe_input(side), " has rank 0, but must be a vector or matrices");
  }
  const Value x = as_factor(call, 0, call.input(0)), y = as_factor(call, 1, call.input(1));
  const auto refuse_pair = [&](const std::string& why) {
    refuse(call.describe_input(0), call.flag("transpose_x") ? " transposed" : "", " cannot be multiplied by ",
           call.describe_input(1), call.flag("transpose_y") ? " transposed" : "", ": ", why);
  };
  if (columns_of(x) != rows_of(y)) refuse_pair(cat(columns_of(x), " columns meet ", rows_of(y), " rows"));
  const std::optional<Shape> batch = broadcast(batch_of(x), batch_of(y));
  if (!batch) refuse_pair("their leading axes cannot be broadcast together");
  return concat(*batch, {rows_of(x), columns_of(y)});
}

Shape result_shape(const Call& call) {
  Shape shape = product_shape(call);
  if (call.input(0).rank() == 1) shape.erase(shape.end() - 2);
  if (call.input(1).rank() == 1) shape.pop_back();
  return shape;
}

// An operand of the pass, [batch, rows, columns], from a view of one whose axes are not yet joined. The flag
// says that it is given transposed.
std::pair<MaybeValue, bool> pass_operand(Reshaper& reshaper, Value view, size_t batch_axes, Shape shape) {
  bool is_shared = true;
  for (size_t axis = 0; axis < batch_axes; ++axis)
    is_shared &= view.shape[axis] == 1 || view.strides[axis] == 0;
  if (is_shared) {
    std::fill_n(view.shape.begin(), batch_axes, 1);
    shape[0] = 1;
  }
  const Value matrices = *reshaper.input(view, shape);
  return is_column_major(matrices) ? std::pair(transposed(matrices), true) : std::pair(matrices, false);
}

// out = a b. Where `out` has fewer matrices than the product, it gets their sums.
void multiply(Value a, Value b, Value out, Lowering& lowering) {
  if (a.empty() || b.empty()) return lowering.fill_zero(out);
  if (is_column_major(out)) return multiply(transposed(b), transposed(a), transposed(out), lowering);
  const Shape batch = *broadcast(batch_of(a), batch_of(b));
  const size_t row = batch.size(), column = row + 1;
  for (Value* factor : {&a, &b})
    *factor = factor->expanded(concat(batch, {rows_of(*factor), columns_of(*factor)}));
  out = *out.reshaped(concat(Shape(row + 2 - out.rank(), 1), out.shape));

  // An axis that is summed joins the inner axis of the product.
  std::vector<size_t> kept, summed;
  for (size_t axis = 0; axis < batch.size(); ++axis)
    (out.shape[axis] == batch[axis] ? kept : summed).push_back(axis);
  a = a.permuted(concat(concat(kept, {row}), concat(summed, {column})));
  b = b.permuted(concat(concat(kept, summed), {row, column}));
  int64_t count = checked_product(batch_of(out)), m = rows_of(out);
  const int64_t n = columns_of(out), k = a.count() / count / m;

  Reshaper reshaper(lowering);
  const auto [right, transpose_b] = pass_operand(reshaper, b, kept.size(), {count, k, n});
  // Matrices that share their right factor are one tall matrix, if they lie so.
  const bool stacks = right->shape[0] == 1 && a.reshaped({count * m, k}) && out.reshaped({count * m, n});
  if (stacks) m *= std::exchange(count, 1);
  auto [left, transpose_a] = pass_operand(reshaper, a, stacks ? 0 : kept.size(), {count, m, k});
  if (right->shape[0] == 1) left = left->expanded({count, left->shape[1], left->shape[2]});
  lowering.emit("matrix_product", {left, right}, {reshaper.output(out, {count, m, n})},
                {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
  reshaper.finish();
}

void lower_matmul(const Call& call, Lowering& lowering) {
  multiply(as_factor(call, 0, call.input(0)), as_factor(call, 1, call.input(1)),
           *call.output(0).reshaped(product_shape(call)), lowering);
}

void lower_matmul_grad(const Call& call, Lowering& lowering) {
  const Value x = as_factor(call, 0, call.input(0)), y = as_factor(call, 1, call.input(1));
  const Value out_grad = *call.input(2).reshaped(product_shape(call));
  if (call.outputs[0]) multiply(out_grad, transposed(y), as_factor(call, 0, call.output(0)), lowering);
  if (call.outputs[1]) multiply(transposed(x), out_grad, as_factor(call, 1, call.output(1)), lowering);
}

void matmul_axis_rules(const Call& /*given*/, const Call& call, size_t /*output*/, AxisRules& rules) {
  const size_t batch_axes = product_shape(call).size() - 2;
  size_t next = rules.size();
  for (const size_t side : {1, 0}) {
    const Shape& own = call.input(side).shape;
    if (own.size() == 1) continue;
    const bool is_last = (side == 1) != call.flag(side == 0 ? "transpose_x" : "transpose_y");
    follow(rules[--next], side, own.size() - (is_last ? 1 : 2));
    for (size_t axis = 0, first = batch_axes + 2 - own.size(); axis + 2 < own.size(); ++axis) {
      if (own[axis] == call.output(0).shape[first + axis]) follow(rules[first + axis], side, axis);
    }
  }
}

// ---- The pass ----

Value pass_factor(const Call& call, size_t side) {
  return call.flag(side == 0 ? "transpose_a" : "transpose_b") ? transposed(call.input(side))
                                                              : call.input(side);
}

Results infer_matrix_product(Call& call) {
  if (call.input(0).rank() == 3 && call.input(1).rank() == 3) {
    const Value a = pass_factor(call, 0), b = pass_factor(call, 1);
    const std::optional<Shape> batch = broadcast(batch_of(a), batch_of(b));
    if (batch && columns_of(a) == rows_of(b))
      return {Result::row_major({batch->front(), rows_of(a), columns_of(b)})};
  }
  refuse(call.describe_input(0), " and ", call.describe_input(1),
         " must be [batch, m, k] and [batch, k, n], after any transposition");
}

// The left matrices are the filters of a 1x1 convolution, and each right one is a group of its input
// channels.
void lower_to_convolution(const Call& call, Lowering& lowering) {
  const Value a = pass_factor(call, 0), b = pass_factor(call, 1);
  const int64_t groups = a.shape[0] > 1 ? b.shape[0] : 1, samples = b.shape[0] / groups;
  const int64_t channels = a.shape[0] * rows_of(a), n = columns_of(b);
  Reshaper reshaper(lowering);
  lowering.emit("conv2d",
                {reshaper.input(b, {samples, groups * rows_of(b), 1, n}),
                 reshaper.input(a, {channels, columns_of(a), 1, 1})},
                {reshaper.output(call.outputs[0], {samples, channels, 1, n})}, {{"groups", groups}});
  reshaper.finish();
}

}  // namespace

void add_matmul_ops(OpTable& table) {
  const TensorSpecs factors{tensor_spec("x", "[..., m, k], or a vector [k]."),
                            tensor_spec("y", "[..., k, n], or a vector [k].")};
  const AttrSpecs attrs{attr_spec("transpose_x", KERNELS_ATTR_BOOL, "false", "x is [..., k, m]."),
                        attr_spec("transpose_y", KERNELS_ATTR_BOOL, "false", "y is [..., n, k].")};
  add_op(table, {.name = "matmul",
                 .doc = "The matrix product, with leading axes that are broadcast together.",
                 .inputs = {factors[0], tensor_spec("y", factors[1].doc, kFilter)},
                 .outputs = {tensor_spec("out", "[..., m, n], without the axis of a vector.")},
                 .attrs = attrs,
                 .infer = [](Call& call) { return Results{Result::row_major(result_shape(call))}; },
                 .lower = lower_matmul,
                 .needs = {{"matrix_product"}},
                 .may_use = {"strided_copy"},
                 .gradient = "matmul_grad",
                 .accuracy = KERNELS_ACCURACY_SUMS,
                 .meanings = {{"y", KERNELS_ROLE_DATA}},
                 .axes = matmul_axis_rules});
  add_op(table, {.name = "matmul_grad",
                 .doc = "The gradients of matmul.",
                 .inputs = concat(factors, {tensor_spec("out_grad", "The gradient of out.")}),
                 .outputs = {tensor_spec("x_grad", "The gradient of x."),
                             tensor_spec("y_grad", "The gradient of y.", 0, 1)},
                 .attrs = attrs,
                 .infer =
                     [](Call& call) {
                       const Shape &x = call.input(0).shape, &y = call.input(1).shape;
                       expect_shapes(call, {x, y, result_shape(call)});
                       return Results{Result::row_major(x), Result::row_major(y)};
                     },
                 .lower = lower_matmul_grad,
                 .needs = {{"matrix_product"}},
                 .may_use = {"strided_copy"},
                 .accuracy = KERNELS_ACCURACY_SUMS,
                 .meanings = {{"y", KERNELS_ROLE_DATA}, {"y_grad", KERNELS_ROLE_DATA}}});
  add_op(table,
         {.name = "matrix_product",
          .doc = "A batch of matrix products.",
          .inputs = {tensor_spec("a", "[batch, m, k], or [1, m, k] if all products share it."),
                     tensor_spec("b", "[batch, k, n], or [1, k, n].")},
          .outputs = {tensor_spec("out", "[batch, m, n]")},
          .attrs = {attr_spec("transpose_a", KERNELS_ATTR_BOOL, "false", "a is [batch, k, m]."),
                    attr_spec("transpose_b", KERNELS_ATTR_BOOL, "false", "b is [batch, n, k].")},
          .infer = infer_matrix_product,
          .lower = lower_to_convolution,
          .lower_empty = [](const Call& call, Lowering& lowering) { lowering.fill_zero(call.outputs[0]); },
          .needs = {{"conv2d"}},
          .may_use = {"strided_copy"},
          .pass = true,
          .accuracy = KERNELS_ACCURACY_SUMS,
          .meanings = {{"a", KERNELS_ROLE_DATA}, {"b", KERNELS_ROLE_DATA}}});
}

}  // namespace kernels::ops

// The ops that only move elements: concat, split, transpose, reshape and pixel_shuffle. Each is a copy
// between views.
#include <algorithm>
#include <numeric>

#include "ops/axes.hpp"
#include "ops/reshaper.hpp"

namespace kernels::ops {
namespace {

void emit_copy(const MaybeValue& from, const MaybeValue& to, Lowering& lowering) {
  lowering.emit("strided_copy", {from}, {to}, {});
}

size_t joined_axis(Call& call) {
  if (call.input(0).rank() == 0) refuse(call.describe_input(0), " has no axis");
  return read_axis(call, "axis");
}

// All axes but the attribute's are those of input 0.
void joining_axis_rules(const Call& /*given*/, const Call& call, size_t /*output*/, AxisRules& rules) {
  for (size_t axis = 0; axis < rules.size(); ++axis) {
    if (axis != static_cast<size_t>(call.attr("axis").integer)) {
      align(rules[axis], axis);
      for (size_t i = 0; i < call.inputs.size(); ++i)
        rules[axis].aligned_inputs |= call.inputs[i] ? 1U << i : 0;
    } else {
      rules[axis].held_axes = 1U << axis;
    }
  }
}

// ---- concat and split ----

Results infer_concat(Call& call) {
  const size_t axis = joined_axis(call);
  Shape shape = call.input(0).shape;
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    if (!call.inputs[i]) continue;
    Shape own = call.input(i).shape;
    const int64_t extent = own.size() == shape.size() ? std::exchange(own[axis], shape[axis]) : 0;
    if (own != shape)
      refuse(call.describe_input(i), " must match ", call.describe_input(0), " on all axes but ", axis);
    shape[axis] = checked_add(shape[axis], extent);
  }
  return {{shape}};
}

Value place_of_part(const Call& call, size_t input) {
  const auto axis = static_cast<size_t>(call.attr("axis").integer);
  int64_t first = 0;
  for (size_t i = 0; i < input; ++i) first += call.inputs[i] ? call.input(i).shape[axis] : 0;
  return call.output(0).narrowed(axis, first, call.input(input).shape[axis]);
}

void lower_concat(const Call& call, Lowering& lowering) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i]) emit_copy(call.inputs[i], place_of_part(call, i), lowering);
  }
}

// The extent of each part.
Shape read_sections(Call& call, size_t axis) {
  const Shape given = call.attr("sections").ints;
  const int64_t extent = call.input(0).shape[axis];
  const int64_t parts = call.is_scalar("sections") ? given[0] : std::ssize(given);
  if (parts < 1 || parts > KERNELS_MAX_TENSORS)
    refuse("sections asks for ", parts, " parts, but a call has 1 to ", int{KERNELS_MAX_TENSORS});
  Shape sections = call.is_scalar("sections") ? Shape(parts, extent / parts) : given;
  const auto open = std::ranges::find(sections, -1);
  if (open != sections.end()) *open = 0;
  const int64_t total = std::accumulate(sections.begin(), sections.end(), int64_t{0}, checked_add);
  if (open != sections.end()) *open = extent - total;
  if (std::ranges::min(sections) < 0 || (open == sections.end() && total != extent)) {
    refuse("axis ", axis, " of ", call.describe_input(0), " cannot be split into ",
           call.is_scalar("sections") ? cat(parts, " equal parts") : cat("the sections ", given));
  }
  call.set({"sections", sections});
  return sections;
}

Results infer_split(Call& call) {
  const size_t axis = joined_axis(call);
  Results results;
  for (const int64_t extent : read_sections(call, axis))
    results.emplace_back(Result{call.input(0).shape}).shape[axis] = extent;
  results.resize(KERNELS_MAX_TENSORS, {.lacks = "a section for it"});
  return results;
}

MaybeValue view_of_section(const Call& call, size_t output) {
  const int64_t* sections = call.attr("sections").ints.data();
  return call.input(0).narrowed(call.attr("axis").integer,
                                std::accumulate(sections, sections + output, int64_t{0}), sections[output]);
}

// Op::lower of an op whose outputs are always views of its input.
void lower_to_views(const Call& call, Lowering& lowering) {
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (call.outputs[i]) emit_copy(call.op->graph.view(call, i), call.outputs[i], lowering);
  }
}

// ---- transpose and reshape ----

std::vector<size_t> order_of(const Call& call) {
  return {call.attr("axis").ints.begin(), call.attr("axis").ints.end()};
}

Results infer_transpose(Call& call) {
  if (read_axes(call, "axis").size() != call.input(0).rank())
    refuse("axis ", call.attr("axis").ints, " must list each axis of ", call.describe_input(0), " once");
  return {Result::row_major(permute(call.input(0).shape, order_of(call)))};
}

Results infer_reshape(Call& call) {
  const Value& x = call.input(0);
  const Shape& given = call.attr("shape").ints;
  const auto expect = [&](bool holds, const char* why) {
    if (!holds) refuse(call.describe_input(0), " cannot take the shape ", given, ": ", why);
  };
  expect(given.size() <= KERNELS_MAX_RANK, "its rank is above 16");
  Shape shape = given;
  // As in Paddle, 0 copies an extent of x, unless x is empty and a 0 can be meant.
  for (size_t axis = 0; axis < shape.size() && !x.empty(); ++axis) {
    expect(shape[axis] != 0 || axis < x.rank(), "a 0 copies an extent of x, and x lacks that axis");
    if (shape[axis] == 0) shape[axis] = x.shape[axis];
  }
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  expect(std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }),
         "only one extent may be negative, and that -1");
  if (open != shape.end()) {
    expect(checked_product(shape) > 0, "beside an extent of 0, -1 could be any");
    *open = x.count() / checked_product(shape);
  }
  expect(checked_product(shape) == x.count(), "the numbers of elements differ");
  return {Result::row_major(shape)};
}

void reshape_axis_rules(const Call& /*given*/, const Call& call, size_t /*output*/, AxisRules& rules) {
  for (size_t axis = 0; axis < rules.size(); ++axis) {
    if (const int64_t extent = call.attr("shape").ints[axis]; extent > 0) fix(rules[axis], extent);
  }
}

void lower_reshape(const Call& call, Lowering& lowering) {
  if (const MaybeValue out = call.output(0).reshaped(call.input(0).shape))
    return emit_copy(call.inputs[0], out, lowering);
  emit_copy(Reshaper(lowering).input(call.inputs[0], call.output(0).shape), call.outputs[0], lowering);
}

// ---- pixel_shuffle ----

int64_t upscale_factor(const Call& call) {
  const int64_t factor = call.attr("upscale_factor").integer;
  if (factor < 1) refuse("upscale_factor is ", factor, ", but must be at least 1");
  if (call.input(0).rank() != 4)
    refuse(call.describe_input(0), " has rank ", call.input(0).rank(), ", but must have rank 4");
  return factor;
}

Results infer_pixel_shuffle(Call& call) {
  const int64_t factor = upscale_factor(call), area = checked_multiply(factor, factor);
  const Shape& x = call.input(0).shape;
  if (x[1] % area != 0)
    refuse("the channels of ", call.describe_input(0), " must be a multiple of ", area,
           ", the square of upscale_factor");
  return {{{x[0], x[1] / area, checked_multiply(x[2], factor), checked_multiply(x[3], factor)}}};
}

Results infer_pixel_shuffle_grad(Call& call) {
  const int64_t factor = upscale_factor(call);
  const Shape& out = call.input(0).shape;
  if (out[2] % factor != 0 || out[3] % factor != 0)
    refuse("the spatial extents of ", call.describe_input(0), " must be multiples of upscale_factor, ",
           factor);
  return {{{out[0], checked_multiply(out[1], checked_multiply(factor, factor)), out[2] / factor,
            out[3] / factor}}};
}

// The two sides of a shuffle, as views of the same shape.
std::pair<Value, Value> shuffled_views(const Call& call, const Value& deep, const Value& wide) {
  const int64_t factor = call.attr("upscale_factor").integer;
  const int64_t batch = wide.shape[0], channels = wide.shape[1], height = deep.shape[2],
                width = deep.shape[3];
  return {deep.reshaped({batch, channels, factor, factor, height, width})->permuted({0, 1, 4, 2, 5, 3}),
          *wide.reshaped({batch, channels, height, factor, width, factor})};
}

void add_copying_op(OpTable& table, Op op) {
  op.needs = {{"strided_copy"}};
  op.accuracy = KERNELS_ACCURACY_EXACT;
  add_op(table, std::move(op));
}

void add_concat_and_split(OpTable& table) {
  Op joined{.name = "concat",
            .doc = "Joins tensors along an axis.",
            .outputs = {tensor_spec("out", "Holds the inputs in order.")},
            .attrs = {attr_spec("axis", KERNELS_ATTR_INT, "0", "The axis along which they are joined.")},
            .infer = infer_concat,
            .lower = lower_concat,
            .axes = joining_axis_rules,
            .graph = {.place = place_of_part}};
  Op parted{
      .name = "split",
      .doc = "Cuts a tensor into parts along an axis.",
      .inputs = {tensor_spec("x", "Of rank 1 to 16.")},
      .attrs =
          {attr_spec(
               "sections", KERNELS_ATTR_INTS, nullptr,
               "The extent of each part, of which one may be -1; or one integer, the number of equal parts."),
           attr_spec("axis", KERNELS_ATTR_INT, "0", "The axis that is cut.")},
      .infer = infer_split,
      .lower = lower_to_views,
      .axes = joining_axis_rules,
      .graph = {.view = view_of_section}};
  for (size_t i = 0; i < KERNELS_MAX_TENSORS; ++i) {
    joined.inputs.push_back(tensor_spec(numbered_name("x", i), "A part.", i == 0 ? 0 : kOptional));
    joined.meanings.push_back({joined.inputs.back().name, KERNELS_ROLE_DATA});
    parted.outputs.push_back(tensor_spec(numbered_name("out", i), "A part; absent unless it has a section."));
    parted.meanings.push_back({parted.outputs.back().name, KERNELS_ROLE_RESULT});
  }
  add_copying_op(table, std::move(joined));
  add_copying_op(table, std::move(parted));
}

void add_pixel_shuffle(OpTable& table) {
  const AttrSpecs attrs{
      attr_spec("upscale_factor", KERNELS_ATTR_INT, "1", "r, by which the height and the width grow."),
      kAnyRankFormat};
  add_copying_op(table,
                 {.name = "pixel_shuffle",
                  .doc = "Spreads each r * r channels over a square of r by r pixels.",
                  .inputs = {tensor_spec("x", "[N, C * r * r, H, W]", kImage)},
                  .outputs = {tensor_spec("out", "[N, C, H * r, W * r]", kImage)},
                  .attrs = attrs,
                  .infer = infer_pixel_shuffle,
                  .lower =
                      [](const Call& call, Lowering& lowering) {
                        const auto [deep, wide] = shuffled_views(call, call.input(0), call.output(0));
                        emit_copy(deep, wide, lowering);
                      },
                  .gradient = "pixel_shuffle_grad",
                  .spatial_rank = 2,
                  .linear = true,
                  .axes =
                      [](const Call& /*given*/, const Call& call, size_t /*output*/, AxisRules& rules) {
                        const int64_t factor = upscale_factor(call);
                        align(rules[0], 0);
                        follow(rules[1], 0, 1, 1, 0, factor * factor);
                        for (const size_t axis : {2, 3}) follow(rules[axis], 0, axis, factor);
                      }});
  add_copying_op(table,
                 {.name = "pixel_shuffle_grad",
                  .doc = "The gradient of pixel_shuffle, which is its inverse.",
                  .inputs = {tensor_spec("out_grad", "The gradient of out.", kImage)},
                  .outputs = {tensor_spec("x_grad", "The gradient of x.", kImage)},
                  .attrs = attrs,
                  .infer = infer_pixel_shuffle_grad,
                  .lower =
                      [](const Call& call, Lowering& lowering) {
                        const auto [deep, wide] = shuffled_views(call, call.output(0), call.input(0));
                        emit_copy(wide, deep, lowering);
                      },
                  .spatial_rank = 2,
                  .axes =
                      [](const Call& /*given*/, const Call& call, size_t /*output*/, AxisRules& rules) {
                        const int64_t factor = upscale_factor(call);
                        align(rules[0], 0);
                        follow(rules[1], 0, 1, factor * factor);
                        for (const size_t axis : {2, 3}) follow(rules[axis], 0, axis, 1, 0, factor);
                      }});
}

}  // namespace

void add_rearranging_ops(OpTable& table) {
  add_concat_and_split(table);
  const auto x = tensor_spec("x", "Of rank 0 to 16.");
  add_copying_op(table,
                 {.name = "transpose",
                  .doc = "Copies x with its axes in another order.",
                  .inputs = {x},
                  .outputs = {tensor_spec("out", "Its axis i is axis[i] of x.")},
                  .attrs = {attr_spec("axis", KERNELS_ATTR_INTS, nullptr, "Each axis of x, once.")},
                  .infer = infer_transpose,
                  .lower = lower_to_views,
                  .linear = true,
                  .axes =
                      [](const Call& /*given*/, const Call& call, size_t /*output*/, AxisRules& rules) {
                        for (size_t axis = 0; axis < rules.size(); ++axis)
                          follow(rules[axis], 0, order_of(call)[axis]);
                      },
                  .graph = {.view = [](const Call& call, size_t /*output*/) -> MaybeValue {
                    return call.input(0).permuted(order_of(call));
                  }}});
  add_copying_op(table, {.name = "reshape",
                         .doc = "Copies the elements of x, in row-major order, into another shape.",
                         .inputs = {x},
                         .outputs = {tensor_spec("out", "Has as many elements as x.")},
                         .attrs = {attr_spec("shape", KERNELS_ATTR_INTS, nullptr,
                                             "The new extents. One may be -1, and 0 keeps the extent of x.")},
                         .infer = infer_reshape,
                         .lower = lower_reshape,
                         .linear = true,
                         .axes = reshape_axis_rules,
                         .graph = {.view = [](const Call& call, size_t /*output*/) {
                           return call.input(0).reshaped(call.output(0).shape);
                         }}});
  add_pixel_shuffle(table);
}

}  // namespace kernels::ops

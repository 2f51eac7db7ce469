// unfold and fold, each the gradient of the other, and their two passes.
#include "ops/axes.hpp"
#include "ops/window.hpp"

namespace kernels::ops {
namespace {

constexpr const char* kImageDoc = "[N, C, H, W]";
constexpr const char* kColumnsDoc = "[N, C * kh * kw, Oh * Ow]";

struct PatchShapes {
  Shape image;
  Shape columns;
};

PatchShapes shapes_from_image(const Value& image, const Axes& axes) {
  return {image_shape(image.shape[0], image.shape[1], column(axes, &Axis::in)),
          {image.shape[0], checked_multiply(image.shape[1], checked_product(column(axes, &Axis::kernel))),
           checked_product(column(axes, &Axis::out))}};
}

// From input 0, which holds the columns.
PatchShapes shapes_from_columns(const Call& call, const Axes& axes) {
  const Shape& columns = call.input(0).shape;
  if (columns.size() != 3) refuse(call.describe_input(0), " must have rank 3: ", kColumnsDoc);
  const int64_t taps = checked_product(column(axes, &Axis::kernel));
  if (columns[1] % taps != 0) {
    refuse(call.describe_input(0), ": the window's ", taps, " taps must divide ", columns[1]);
  }
  if (const int64_t patches = checked_product(column(axes, &Axis::out)); columns[2] != patches) {
    refuse_shape(call, 0, {columns[0], columns[1], patches},
                 cat(call.describe_input(0), " has ", columns[2], " patches, but the image has ", axes[0].out,
                     " x ", axes[1].out));
  }
  return {image_shape(columns[0], columns[1] / taps, column(axes, &Axis::in)), columns};
}

Axes resolve_axes(Call& call, const Shape& extents) {
  Axes axes = unpadded_axes(call, extents, per_axis(call, "kernel_sizes", 2, 1));
  const Shape paddings = padding_list(call, 2, [](size_t i) { return i % 2; });
  call.set({"paddings", paddings});
  for (size_t i = 0; i < 2; ++i) {
    axes[i].pad_before = paddings[i];
    axes[i].pad_after = paddings[i + 2];
  }
  count_windows(axes);
  call.pass_attrs = geometry_attrs(axes);
  return axes;
}

// Each gives the shapes of x and out.
std::vector<Shape> resolve_unfold(Call& call) {
  const Value& x = image_input(call, 0, 2);
  return {x.shape, shapes_from_image(x, resolve_axes(call, x.spatial())).columns};
}

std::vector<Shape> resolve_fold(Call& call) {
  const auto [image, columns] =
      shapes_from_columns(call, resolve_axes(call, per_axis(call, "output_sizes", 2, 1)));
  return {columns, image};
}

Axes read_axes(Call& call) {
  Axes axes = read_geometry(call, 2);
  if (!counts_match(axes)) refuse("output_size does not follow from input_size and the window");
  return axes;
}

struct PatchPass {
  const char* pass;
  const char* from;
  KernelsAccuracy accuracy;
};
constexpr PatchPass kToColumns{"image_to_columns", kImageDoc, KERNELS_ACCURACY_EXACT};
constexpr PatchPass kToImage{"columns_to_image", kColumnsDoc, KERNELS_ACCURACY_SUMS};

// Only the batch may change freely.
void patch_axis_rules(const Call& /*given*/, const Call& /*call*/, size_t /*output*/, AxisRules& rules) {
  for (KernelsAxisRule& rule : rules) hold(rule, 0, ~uint32_t{1});
  follow(rules[0], 0, 0);
}

void add_pair(OpTable& table, const std::string& name, const char* doc, const AttrSpecs& attrs,
              std::vector<Shape> (*resolve)(Call&), const PatchPass& forward, const PatchPass& backward) {
  const auto lower_to = [](const char* pass) {
    return [pass](const Call& call, Lowering& lowering) {
      lowering.emit(pass, {call.inputs.back()}, call.outputs, call.pass_attrs);
    };
  };
  add_op(table, {.name = name,
                 .doc = doc,
                 .inputs = {tensor_spec("x", forward.from)},
                 .outputs = {tensor_spec("out", backward.from)},
                 .attrs = attrs,
                 .infer = [=](Call& call) { return Results{{resolve(call)[1]}}; },
                 .lower = lower_to(forward.pass),
                 .needs = {{forward.pass}},
                 .gradient = name + "_grad",
                 .accuracy = forward.accuracy,
                 .spatial_rank = 2,
                 .linear = true,
                 .axes = patch_axis_rules});
  add_op(table,
         {.name = name + "_grad",
          .doc = cat("The gradient of ", name, "."),
          .inputs = {tensor_spec("x", forward.from, kShapeOnly), tensor_spec("out_grad", backward.from)},
          .outputs = {tensor_spec("x_grad", forward.from)},
          .attrs = attrs,
          .infer =
              [=](Call& call) {
                expect_shapes(call, resolve(call));
                return Results{{call.input(0).shape}};
              },
          .lower = lower_to(backward.pass),
          .needs = {{backward.pass}},
          .accuracy = backward.accuracy,
          .spatial_rank = 2});
}

}  // namespace

void add_patch_ops(OpTable& table) {
  const AttrSpecs attrs = {
      attr_spec("kernel_sizes", KERNELS_ATTR_INTS, nullptr, "The patch: [kh, kw]."), kStrides,
      attr_spec("paddings", KERNELS_ATTR_INTS, "0", "[top, left, bottom, right], or [h, w]."), kDilations};
  add_pair(table, "unfold", "Copies each patch of an image into a column.", attrs, resolve_unfold, kToColumns,
           kToImage);
  add_pair(table, "fold", "Sums columns of patches into an image.",
           concat({attr_spec("output_sizes", KERNELS_ATTR_INTS, nullptr, "The image: [H, W].")}, attrs),
           resolve_fold, kToImage, kToColumns);

  const auto image = tensor_spec("image", kImageDoc);
  const auto columns = tensor_spec("columns", kColumnsDoc);
  add_op(table, {.name = kToColumns.pass,
                 .doc = "Copies each patch into a column; padding gives zeros.",
                 .inputs = {image},
                 .outputs = {columns},
                 .attrs = geometry_attr_specs(),
                 .infer =
                     [](Call& call) {
                       const PatchShapes shapes = shapes_from_image(image_input(call, 0, 2), read_axes(call));
                       expect_shapes(call, {shapes.image});
                       return Results{{shapes.columns}};
                     },
                 .pass = true,
                 .direction = plugin::Direction::forward});
  add_op(table,
         {.name = kToImage.pass,
          .doc = "The adjoint of image_to_columns.",
          .inputs = {columns},
          .outputs = {image},
          .attrs = geometry_attr_specs(),
          .infer = [](Call& call) { return Results{{shapes_from_columns(call, read_axes(call)).image}}; },
          .pass = true,
          .direction = plugin::Direction::input_grad});
}

}  // namespace kernels::ops

// unpool, and the two passes that move values by index.
#include "ops/pool/pooling.hpp"
#include "ops/window_axes.hpp"

namespace kernels::ops {
namespace {

constexpr auto kIndices =
    tensor_spec("indices", "int32 or int64: flat positions in a plane; -1 is skipped.", kImage | kIndex);
constexpr auto kOutputSize =
    attr_spec("output_size", KERNELS_ATTR_INTS, nullptr, "The output's spatial extents.");
constexpr auto kScattered = tensor_spec("out", "[N, C, output_size...]", kImage);

Shape scattered_shape(Call& call, const Value& x) {
  return image_shape(x.shape[0], x.shape[1], per_axis(call, "output_size", x.rank() - 2, 1));
}

Results infer_scatter(Call& call, const Value& x) {
  expect_shapes(call, {x.shape, x.shape});
  return {{scattered_shape(call, x)}};
}

Results infer_gather(Call& call) {
  const Value& source = image_input(call, 0);
  const Value& indices = image_input(call, 1, source.rank() - 2);
  expect_shapes(call, {source.shape, image_shape(source.shape[0], source.shape[1], indices.spatial())});
  return {{indices.shape}};
}

void add_unpool(OpTable& table, const std::string& name, size_t spatial_rank) {
  AttrSpecs attrs = {kOutputSize, kDataFormat};
  for (const char* ignored : {"ksize", "strides", "padding", "paddings"}) {
    attrs.push_back(attr_spec(ignored, KERNELS_ATTR_INTS, "[]", "No effect."));
  }
  add_op(table, {.name = name,
                 .doc = "Puts each value at its index in a plane of zeros; of duplicates the last wins.",
                 .inputs = {kPoolInput, kIndices},
                 .outputs = {kScattered},
                 .attrs = attrs,
                 .infer = [=](Call& call) { return infer_scatter(call, image_input(call, 0, spatial_rank)); },
                 .lower =
                     [](const Call& call, Lowering& lowering) {
                       lowering.emit("index_scatter", call.inputs, call.outputs, {call.attr("output_size")});
                     },
                 .needs = {{"index_scatter"}},
                 .gradient = name + "_grad",
                 .accuracy = KERNELS_ACCURACY_EXACT,
                 .spatial_rank = spatial_rank,
                 .axes = std::bind_front(window_axis_rules, Placement::indices)});
  add_op(table, {.name = name + "_grad",
                 .doc = cat("The gradient of ", name, "."),
                 .inputs = {kShapeOfInput, kIndices, tensor_spec("out", kScattered.doc, kImage | kShapeOnly),
                            kPooledGrad},
                 .outputs = {kPoolInputGrad},
                 .attrs = attrs,
                 .infer =
                     [=](Call& call) {
                       const Value& x = image_input(call, 0, spatial_rank);
                       const Shape out = scattered_shape(call, x);
                       expect_shapes(call, {x.shape, x.shape, out, out});
                       return Results{{x.shape}};
                     },
                 .lower =
                     [](const Call& call, Lowering& lowering) {
                       lowering.emit("index_gather", {call.inputs[3], call.inputs[1]}, call.outputs, {});
                     },
                 .needs = {{"index_gather"}},
                 .accuracy = KERNELS_ACCURACY_EXACT,
                 .spatial_rank = spatial_rank,
                 .axes = std::bind_front(window_axis_rules, Placement::indices)});
}

}  // namespace

void add_unpool_ops(OpTable& table) {
  add_unpool(table, "unpool", 2);
  add_unpool(table, "unpool3d", 3);
  add_op(table, {.name = "index_scatter",
                 .doc = "Zeros, then out[indices] = values, plane by plane; the last wins.",
                 .inputs = {tensor_spec("values", "[N, C, spatial...]", kImage), kIndices},
                 .outputs = {kScattered},
                 .attrs = {kOutputSize},
                 .infer = [](Call& call) { return infer_scatter(call, image_input(call, 0)); },
                 .pass = true});
  add_op(table, {.name = "index_gather",
                 .doc = "out = source[indices], plane by plane.",
                 .inputs = {tensor_spec("source", "[N, C, spatial...]", kImage), kIndices},
                 .outputs = {tensor_spec("out", "Has the shape of indices.", kImage)},
                 .infer = infer_gather,
                 .pass = true});
}

}  // namespace kernels::ops

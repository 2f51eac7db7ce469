// Lookups, and calls that must be refused with their cause named and their outputs untouched.
#include <algorithm>
#include <cmath>
#include "operators/support.hpp"

namespace kernels::tests {
namespace {

struct BadCall {
  const char* cause;  // a part of the message
  const char* op;
  std::vector<Shape> inputs;
  Shape output;
  Attrs attrs = {};
};

Attrs slice(const Shape& axes, const Shape& strides) {
  return {{"axes", axes},
          {"starts", Shape(axes.size(), 0)},
          {"ends", Shape(axes.size(), 2)},
          {"strides", strides}};
}

std::vector<BadCall> bad_calls() {
  const Shape x{1, 2, 4, 4};
  const Shape filter{2, 2, 1, 1};
  const Shape pooled{1, 2, 3, 3};
  const Attrs max{{"pooling_type", "max"}};
  const Attrs two{{"kernel_size", 2}};
  return {
      {"y [3] cannot be broadcast with [1,2,4,4]", "multiply", {x, {3}}, x},
      {"out_grad [1,2,3,3]", "add_grad", {x, x, pooled}, x},
      {"alpha [3] must have shape [2]", "prelu", {x, {3}}, x},
      {"min must not exceed max", "clip", {x}, x, {{"min", 2}, {"max", 1}}},
      {"float128", "cast", {x}, x, {{"out_dtype", "float128"}}},
      {"x [1,2,4,4] has no axis 4", "sum", {x}, x, {{"dims", 4}}},
      {"repeats axis 3", "mean", {x}, x, {{"dims", {3, -1}}}},
      {"has no maximum", "max", {{2, 0}}, {2}, {{"dims", 1}}},
      {"has no axis -5", "softmax", {x}, x, {{"axis", -5}}},
      {"scale [2] must have shape [4]", "layer_norm", {x, {2}}, x, {{"begin_norm_axis", -1}}},
      {"4 columns meet 3 rows", "matmul", {x, {3, 4}}, x},
      {"leading axes", "matmul", {x, {3, 4, 4}}, x},
      {"rank 0", "matmul", {x, {}}, x},
      {"out_h is 0", "bilinear_interp", {x}, x},
      {"got both", "nearest_interp", {x}, x, {{"scale", 2}, {"out_h", 4}, {"out_w", 4}}},
      {"scale has 3 entries", "nearest_interp", {x}, x, {{"scale", {2.0, 2.0, 2.0}}}},
      {"into 0", "bilinear_interp", {x}, x, {{"scale", 0.2}}},
      {"finite", "bilinear_interp", {x}, x, {{"scale", kNaN}}},
      {"x1 [1,2,3,3] must match x0 [1,2,4,4]", "concat", {x, pooled}, x, {{"axis", 2}}},
      {"3 equal parts", "split", {x}, x, {{"sections", 3}, {"axis", 2}}},
      {"sections [5,-1]", "split", {x}, x, {{"sections", {5, -1}}, {"axis", 2}}},
      {"each axis", "transpose", {x}, x, {{"axis", {1, 0}}}},
      {"numbers of elements", "reshape", {x}, x, {{"shape", {5, -1}}}},
      {"multiple of 4", "pixel_shuffle", {x}, x, {{"upscale_factor", 2}}},
      {"needs 8", "pad", {x}, x, {{"paddings", {1, 1}}}},
      {"at least 5", "pad3d", {x}, x, {{"paddings", {4, 0, 0, 0}}, {"mode", "reflect"}}},
      {"wrap", "pad3d", {x}, x, {{"paddings", {1, 0, 0, 0}}, {"mode", "wrap"}}},
      {"stride", "conv2d", {x, filter}, x, {{"stride", 1}}},
      {"FULL", "conv2d", {x, filter}, x, {{"padding_algorithm", "FULL"}}},
      {"CHWN", "conv2d", {x, filter}, x, {{"data_format", "CHWN"}}},
      {"strides", "conv2d", {x, filter}, x, {{"strides", {1, 1, 1}}}},
      {"strides", "conv2d", {x, filter}, x, {{"strides", 0}}},
      {"strides", "conv2d", {x, filter}, x, {{"strides", "1"}}},
      {"paddings", "conv2d", {x, filter}, x, {{"paddings", {0, 0, 0}}}},
      {"paddings", "conv2d", {x, filter}, x, {{"paddings", -1}}},
      {"dilations", "conv2d", {x, filter}, x, {{"dilations", {1, 0}}}},
      {"groups", "conv2d", {x, filter}, x, {{"groups", 0}}},
      {"groups", "conv2d", {x, {3, 1, 1, 1}}, x, {{"groups", 2}}},
      {"rank", "conv2d", {{2, 4, 4}, filter}, x},
      {"rank", "conv3d", {x, filter}, x},
      {"filter", "conv2d", {x}, x},
      {"filter", "conv2d", {x, {2, 2, 0, 1}}, x},
      {"channels", "conv2d", {x, {2, 3, 1, 1}}, x},
      {"data_format", "conv2d", {{1, 4, 4, 2}, filter}, x},
      {"bias", "conv2d", {x, filter, {3}}, x},
      {"[1,2,3,3]", "conv2d", {x, filter}, pooled},
      {"window", "conv2d", {x, {2, 2, 5, 5}}, x},
      {"extent", "conv2d", {{1, 2, 0, 4}, filter}, x, {{"paddings", 2}}},
      {"overflow", "conv2d", {x, filter}, x, {{"paddings", INT64_MAX}}},
      {"overflow", "conv2d", {x, {2, 2, 3, 3}}, x, {{"dilations", INT64_MAX}}},
      {"out_grad", "conv2d_grad", {x, filter, pooled}, x},
      {"grad_input_grad", "conv2d_double_grad", {x, filter, x, pooled}, x},
      {"output_padding", "conv2d_transpose", {x, filter}, x, {{"output_padding", 1}}},
      {"output_size", "conv2d_transpose", {x, filter}, x, {{"output_size", 9}, {"strides", 2}}},
      {"overflow", "conv2d_transpose", {x, filter}, x, {{"strides", INT64_MAX}}},
      {"pooling_type", "pool2d", {x}, pooled, two},
      {"median", "pool2d", {x}, pooled, two + Attrs{{"pooling_type", "median"}}},
      {"kernel_size", "pool2d", {x}, pooled, max},
      {"kernel_size", "pool2d", {x}, pooled, max + Attrs{{"kernel_size", 0}}},
      {"padding", "pool2d", {x}, pooled, max + two + Attrs{{"paddings", 2}}},
      {"window", "pool2d", {x}, pooled, max + Attrs{{"kernel_size", 5}, {"strides", 2}}},
      {"norm_type", "lp_pool2d", {x}, pooled, two + Attrs{{"norm_type", 0}}},
      {"norm_type", "lp_pool2d", {x}, pooled, two + Attrs{{"norm_type", -HUGE_VAL}}},
      {"norm_type", "lp_pool2d", {x}, pooled, two + Attrs{{"norm_type", NAN}}},
      {"int32", "max_pool2d_with_index_grad", {x, pooled, pooled}, x, two},
      {"output_size", "fractional_max_pool2d", {x}, pooled, {{"output_size", 5}}},
      {"kernel_size", "fractional_max_pool2d", {x}, pooled, {{"output_size", 3}, {"kernel_size", 3}}},
      {"random_u", "fractional_max_pool2d", {x}, pooled, {{"output_size", 3}, {"random_u", 1.0}}},
      {"indices", "unpool", {pooled, pooled}, x, {{"output_size", 4}}},
      {"window", "unfold", {x}, {1, 50, 1}, {{"kernel_sizes", 5}}},
      {"output_sizes", "fold", {{1, 8, 9}}, x, {{"kernel_sizes", 2}}},
      {"[1,8,8]", "fold", {{1, 8, 8}}, x, {{"kernel_sizes", 2}, {"output_sizes", 4}}},
      {"stride", "strided_slice", {x}, x, slice({1}, {0})},
      {"axis", "strided_slice", {x}, x, slice({4}, {1})},
      {"axis", "strided_slice", {x}, x, slice({1, -3}, {1, 1})},
      {"entries", "strided_slice", {x}, x, slice({1, 2}, {1, 1, 1})},
      {"decrease_axis", "strided_slice_raw", {x}, x, slice({1}, {1}) + Attrs{{"decrease_axis", {1}}}},
  };
}

// `output` holds sevens.
void expect_refused(const std::string& cause, const Kernel& kernel, const Arguments& inputs,
                    const Tensor& output, const Attrs& attrs = {}) {
  const std::string message = refusal([&] { kernel.run(inputs, {output}, attrs); });
  INFO("\"" << message << "\" should mention " << cause);
  CHECK(message.find(cause) != std::string::npos);
  CHECK(fetch(output).numbers() == filled(output.shape(), 7).numbers());
}

void check_errors(const std::string& backend) {
  const Target target{backend};
  const auto sevens = [&](const Shape& shape, DType dtype = DType::float32) {
    return target.place(filled(shape, 7, dtype));
  };
  for (const BadCall& call : bad_calls()) {
    INFO(call.op << ", " << call.cause);
    std::vector<Tensor> inputs;
    inputs.reserve(call.inputs.size());
    for (const Shape& shape : call.inputs) inputs.push_back(sevens(shape));
    expect_refused(call.cause, runtime().find(call.op, backend), inputs, sevens(call.output), call.attrs);
  }

  const Kernel conv2d = runtime().find("conv2d", backend);
  const Shape shape{1, 2, 4, 4};
  const Tensor x = sevens(shape);
  const Tensor filter = sevens({2, 2, 1, 1});
  const Tensor out = sevens(shape);
  expect_refused("float64", conv2d, {x, sevens(filter.shape(), DType::float64)}, out);
  expect_refused("float16", conv2d, {x, filter}, sevens(shape, DType::float16));
  expect_refused("device", conv2d,
                 {x, Tensor(filter.data(), DType::float32, filter.shape(), {}, {kDLExtDev, 0})}, out);
  expect_refused("overlap", conv2d, {x, filter}, x);
  expect_refused("strides", conv2d, {x, filter}, out.view(shape, {32, 16, 2, 1}));
  expect_refused("strides", conv2d, {x, filter}, out.view(shape, {32, 0, 4, 1}));
  expect_refused("overflow", conv2d, {x.view({INT64_MAX / 2, 2, 4, 4}, {0, 0, 0, 0}), filter}, out);
}

void check_lookups(const std::string& backend) {
  for (const std::string& op : runtime().ops()) {
    DTypeSet expected = kFloats;
    if (op.starts_with("unfold") || op.starts_with("fold")) expected = kFloats | kComplexes;
    const std::string_view family = runtime().schema(op).family;
    if (family == "slice" || (family == "rearranging" && op != "pad3d_grad"))
      expected = kFloats | kComplexes | kIntegers;
    if (family == "cast") expected = kFloats | kIntegers;
    for (const Layout layout : {Layout::ALL_LAYOUT, Layout::NCHW, Layout::NHWC}) {
      INFO(op << " under " << name_of(layout));
      CHECK(runtime().dtypes(op, backend, layout) == expected.list());
      for (const DType dtype : expected.list()) CHECK_NOTHROW(runtime().find(op, backend, layout, dtype));
      const std::string message =
          refusal([&] { runtime().find(op, backend, layout, DType::uint32); }, KERNELS_NOT_FOUND);
      CHECK(message.find("uint32") != std::string::npos);
      CHECK(message.find("bfloat16") != std::string::npos);
    }
  }
}

TEST_ON_EVERY_BACKEND("Bad calls are refused", check_errors)

// A lookup needs no device.
TEST_CASE("Every op is found in every layout with its dtypes") {
  REQUIRE(!runtime().backends().empty());
  for (const BackendInfo& backend : runtime().backends()) {
    INFO(backend.name);
    check_lookups(backend.name);
  }
}

TEST_CASE("A plane too large for an int32 mask is refused") {
  const Tensor x(nullptr, DType::float32, {1, 1, 65536, 32769});
  const auto infer = [&] { runtime().op("max_pool2d_with_index").infer({x}, {{"kernel_size", 2}}); };
  CHECK(refusal(infer).find("int32") != std::string::npos);
}

}  // namespace
}  // namespace kernels::tests

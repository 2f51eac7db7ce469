// cast, and the pass `convert` that backends have for it.
#include <algorithm>

#include "ops/axes.hpp"

namespace kernels::ops {
namespace {

constexpr DTypeSet kRealDTypes = kFloats | kIntegers;

Results infer_cast(Call& call) {
  if (!kRealDTypes.contains(call.dtype)) refuse("x is ", call.dtype, ", but must be one of ", kRealDTypes);
  const std::vector<DType> dtypes = kRealDTypes.list();
  const auto is_named = [&](DType dtype) { return call.attr("out_dtype").text == name_of(dtype); };
  return {{call.input(0).shape, *std::ranges::find_if(dtypes, is_named)}};
}

void lower_cast(const Call& call, Lowering& lowering) {
  if (call.output(0).dtype == call.dtype) return lowering.emit("strided_copy", call.inputs, call.outputs, {});
  lowering.emit("convert", call.inputs, call.outputs, call.attrs);
}

}  // namespace

void add_cast_ops(OpTable& table) {
  Op pass{.name = "convert",
          .doc = "Converts each element to another dtype.",
          .inputs = {tensor_spec("x", "Of rank 0 to 16.", kImage)},
          .outputs = {tensor_spec("out", "Shaped like x.", kImage)},
          .attrs = {attr_spec("out_dtype", KERNELS_ATTR_STRING, nullptr, "The dtype of out.",
                              "bool|uint8|int8|int16|int32|int64|float16|bfloat16|float32|float64")},
          .infer = infer_cast,
          .rules = {dtypes_rule("out", kRealDTypes)},
          .accuracy = KERNELS_ACCURACY_EXACT,
          .axes = align_all_axes};
  Op op = pass;
  op.name = "cast";
  op.lower = lower_cast;
  op.needs = {{"convert"}};
  op.may_use = {"strided_copy"};
  pass.pass = true;
  add_op(table, std::move(op));
  add_op(table, std::move(pass));
}

}  // namespace kernels::ops

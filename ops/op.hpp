// What an op is: a schema, shape inference, and optionally a lowering to passes.
#pragma once

#include <deque>
#include <functional>
#include <kernels/plugin.hpp>

#include "ops/elementwise/program.hpp"
#include "ops/text.hpp"
#include "ops/value.hpp"

namespace kernels::ops {

struct Op;
struct Node;
struct Attachment;
class Rewriter;

// A call whose images are in N, C, spatial order. Its tensors and attributes are in schema order.
struct Call {
  const Op* op = nullptr;
  std::vector<MaybeValue> inputs;
  // Absent if not wanted. During inference, those that the caller gave, of which only the dtypes count.
  std::vector<MaybeValue> outputs;
  uint32_t wanted = 0;  // bit i: output i is to be computed
  DType dtype = DType::any;
  bool channels_last = false;  // how the caller wrote the shapes of images

  Attrs attrs;           // inference rewrites them in canonical form
  uint32_t scalars = 0;  // bit i: list attribute i was given as one integer
  Attrs pass_attrs;      // what inference has worked out for the lowering
  Programs programs;     // likewise, for the kernels

  const Value& input(size_t i) const { return *inputs[i]; }
  const Value& output(size_t i) const { return *outputs[i]; }
  bool has_attr(std::string_view name) const;
  const Attr& attr(std::string_view name) const;
  bool flag(std::string_view name) const { return attr(name).integer != 0; }
  bool is_scalar(std::string_view name) const;
  void set(Attr attr);

  // A shape or a tensor in the caller's axis order, and the way back.
  Shape as_written(const KernelsTensorSpec& spec, const Shape& shape) const;
  Value as_written(const KernelsTensorSpec& spec, Value tensor) const;
  Value as_bound(const KernelsTensorSpec& spec, Value tensor) const;
  // Where the caller wrote the channels of input 0.
  size_t channel_axis() const { return channels_last && input(0).rank() > 2 ? input(0).rank() - 1 : 1; }
  // "filter [64,3,3,3]".
  std::string describe_input(size_t i) const;
};

// What a lowering is written against.
class Lowering {
 public:
  virtual const Op& op(std::string_view name) const = 0;
  virtual void emit(std::string_view pass, std::vector<MaybeValue> inputs, std::vector<MaybeValue> outputs,
                    const Attrs& attrs) = 0;
  // A dense tensor in the workspace, with the shape and memory order of `like`, until the lowering returns.
  virtual Value temporary(const Value& like, DType dtype) = 0;
  // Emits what `preferred` does; or, if the backend has no willing kernel for that, what `fallback` does.
  virtual void either(const std::function<void()>& preferred, const std::function<void()>& fallback) = 0;

  void fill_zero(const MaybeValue& out) { emit("fill_zero", {out}, {out}, {}); }

 protected:
  ~Lowering() = default;
};

struct Result {
  Shape shape;
  DType dtype = DType::any;     // any: the call's
  const char* lacks = nullptr;  // why the call has no such output; it completes "there is no ... without"
  // How the runtime lays it out, if not in the memory order of the input that its spec names.
  std::optional<size_t> like = {};
  bool is_row_major = false;

  static Result row_major(Shape shape) { return {.shape = std::move(shape), .is_row_major = true}; }
};
using Results = std::vector<Result>;

using AxisRules = std::vector<KernelsAxisRule>;

// What a tensor means, where its name does not say. See meanings.hpp.
struct StatedMeaning {
  const char* name;
  KernelsRole role;
  const char* primal = nullptr;  // null: what the name says
  const char* updates = nullptr;
};

using TensorSpecs = std::vector<KernelsTensorSpec>;
using AttrSpecs = std::vector<KernelsAttrSpec>;
using Names = std::vector<std::string>;

// The positions [begin, end) of an axis.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

// What a graph may do with an op's calls, beyond running them. Its rules of rewriting are in network.hpp.
struct GraphTraits {
  bool is_program = false;          // its main program computes output 0 from the inputs as they are
  bool needs_equal_shapes = false;  // of such an op: it refuses to broadcast
  // An output as a view of input 0, if strides can say that.
  MaybeValue (*view)(const Call&, size_t output) = nullptr;
  // The view of output 0 that an input is copied to. Together, the inputs fill the output.
  Value (*place)(const Call&, size_t input) = nullptr;
  // The attributes of the call that computes some `results` along its band_axis(), from the `sources`
  // there that they read.
  Attrs (*band)(const Call&, Range results, Range sources) = nullptr;
  // Adds the node that also runs a program, whose op is `attached`. It gives an absent value if it cannot.
  int32_t (*attach)(const Node&, const Attachment&, Rewriter&) = nullptr;
  const Op* attached = nullptr;
  bool attaches_sums = false;  // its epilogue may have sums, which are then the last outputs
  bool is_transposed = false;  // of a convolution
};

struct Op {
  std::string name;
  std::string doc;
  TensorSpecs inputs;
  TensorSpecs outputs;
  AttrSpecs attrs = {};
  // Refuses a bad call, makes its attributes canonical, and gives the shape of every output.
  std::function<Results(Call&)> infer = nullptr;
  std::function<void(const Call&, Lowering&)> lower = nullptr;
  // What a pass does where an input is empty, if its outputs are then not all zeros.
  std::function<void(const Call&, Lowering&)> lower_empty = nullptr;
  // The lowering serves a dtype if all the passes of one of these lists do.
  std::vector<Names> needs = {};
  Names may_use = {};  // further passes that some calls are lowered to
  // Of a fused pass: the parts whose kernels it gives way to, if they have a higher priority.
  Names main_parts = {};
  std::string gradient = {};
  bool pass = false;
  bool sees_empty = false;
  std::vector<KernelsRule> rules = {};
  plugin::Direction direction = {};
  plugin::Reducer reducer = {};
  KernelsAccuracy accuracy = KERNELS_ACCURACY_UNSTATED;
  size_t spatial_rank = 0;
  bool linear = false;
  std::vector<StatedMeaning> meanings = {};
  // Improves the rules of an output's axes, in N, C, spatial order. They arrive as axes.hpp describes.
  // `given` is the call before inference, and `call` after it.
  std::function<void(const Call& given, const Call& call, size_t output, AxisRules&)> axes = nullptr;
  // What a call uses that kernels of revision 0 cannot know of, where no rule can say so. Null if nothing.
  const char* (*feature)(const Call&) = nullptr;
  GraphTraits graph = {};

  // Set by add_op() and describe_ops().
  KernelsSchema schema = {};
  std::vector<KernelsMeaning> input_meanings = {}, output_meanings = {};
  std::deque<std::string> primal_names = {};
  const char* random_attr = nullptr;
  std::vector<std::optional<Attr>> defaults = {};
  std::vector<const char*> run_time_attrs = {};
  // Plugins were once free to use its name, so one may still define an op in its place. No lowering emits it.
  bool yields_name = false;
};

// A deque, because schemas point into their ops.
using OpTable = std::deque<Op>;
void add_op(OpTable& table, Op op);

const OpTable& builtin_ops();
// Each of these runs once, so it is compiled for size.
[[gnu::cold]] void add_convolution_ops(OpTable& table);
[[gnu::cold]] void add_convolution_passes(OpTable& table);
[[gnu::cold]] void add_elementwise_ops(OpTable& table);
[[gnu::cold]] void add_elementwise_passes(OpTable& table);
[[gnu::cold]] void add_binary_ops(OpTable& table);
[[gnu::cold]] void add_cast_ops(OpTable& table);
[[gnu::cold]] void add_layer_norm_ops(OpTable& table);
[[gnu::cold]] void add_matmul_ops(OpTable& table);
[[gnu::cold]] void add_padding_ops(OpTable& table);
[[gnu::cold]] void add_rearranging_ops(OpTable& table);
[[gnu::cold]] void add_reduction_ops(OpTable& table);
[[gnu::cold]] void add_resampling_ops(OpTable& table);
[[gnu::cold]] void add_softmax_ops(OpTable& table);
[[gnu::cold]] void add_normalization_ops(OpTable& table);
[[gnu::cold]] void add_pooling_ops(OpTable& table);
[[gnu::cold]] void add_pooling_passes(OpTable& table);
[[gnu::cold]] void add_unpool_ops(OpTable& table);
[[gnu::cold]] void add_patch_ops(OpTable& table);
[[gnu::cold]] void add_slice_ops(OpTable& table);

// Shorthand for schemas.
using plugin::alias_rule;
using plugin::attr_spec;
using plugin::dtypes_rule;
using plugin::Reducer;
using plugin::tensor_spec;
inline constexpr uint32_t kOptional = KERNELS_TENSOR_OPTIONAL;
inline constexpr uint32_t kShapeOnly = KERNELS_TENSOR_SHAPE_ONLY;
inline constexpr uint32_t kImage = KERNELS_TENSOR_IMAGE;
inline constexpr uint32_t kFilter = KERNELS_TENSOR_FILTER;
inline constexpr uint32_t kIndex = KERNELS_TENSOR_INDEX;
inline constexpr auto kAnyRankFormat =
    attr_spec("data_format", KERNELS_ATTR_STRING, "NCHW", "The order of x's shape, at any rank.",
              "NCHW|NHWC|NCDHW|NDHWC|NCL|NLC|NCW|NWC|NC|AnyLayout");

// `prefix` and a number, as a name that lasts as long as the schemas that point to it.
const char* numbered_name(const char* prefix, size_t number);
// `prefix`0, `prefix`1 and so on.
Names numbered_names(const char* prefix, size_t count);

template <class T>
std::vector<T> concat(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The kind of an integer attribute that is left to its "auto" default.
inline constexpr KernelsAttrKind kAutomatic = 0;

// Starts a call: checks which inputs are present and their dtypes, matches the attributes to the schema,
// fills in defaults, and applies `data_format`.
Call bind(const Op& op, std::vector<MaybeValue> inputs, std::span<const KernelsAttr> attrs);

// Refuses an output, in N, C, spatial order, that cannot take its result.
void check_output(const Call& call, size_t index, const Result& result);

// The attribute of this name, as an axis of input 0 or a list of distinct ones. Both make it non-negative. An
// input of rank 0 counts as having one axis.
size_t read_axis(Call& call, const char* name);
Shape read_axes(Call& call, const char* name);

// Op::infer of an op whose inputs and output all have one shape.
Results same_shapes(Call& call);

// What refuse_shape throws. A graph learns from it what unknown extents have to be.
struct ShapeMismatch : Error {
  ShapeMismatch(const std::string& message, size_t index, Shape shape)
      : Error(KERNELS_INVALID_ARGUMENT, message), input(index), expected(std::move(shape)) {}

  size_t input;
  Shape expected;  // in the caller's axis order
};

// Refuses an input that would be right if it had the shape `expected`.
[[noreturn]] void refuse_shape(const Call& call, size_t input, const Shape& expected,
                               const std::string& message);
// Refuses a present input whose shape is not the one listed for it.
void expect_shapes(const Call& call, const std::vector<Shape>& shapes);

}  // namespace kernels::ops

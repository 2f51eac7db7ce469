// The input picks a valid call from the conformance generator, and then edits its C structs. Whatever the CPU
// backend accepts must agree with the reference, and whatever it refuses must be left as it was.
#include "fuzz_calls.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "conformance/backward_pool.hpp"
#include "conformance/case.hpp"
#include "conformance/numbers.hpp"

namespace kernels::testing {
namespace {

using conformance::Array;
using conformance::Bytes;

// Calls past these sizes are planned but not run.
constexpr double kMostElements = 1 << 14;
constexpr double kMostWork = 1 << 18;

constexpr std::array kTexts{"max",  "avg",   "lp",    "SAME", "VALID",     "EXPLICIT",
                            "NHWC", "ncdhw", "int64", "",     "\xff\n{}%s"};
constexpr std::array<double, 10> kReals{0.3, 1, 2, 3, -1, 0.5, 1e-300, 0.99999999999, INFINITY, NAN};

class Input {
 public:
  explicit Input(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }
  size_t below(size_t bound) {
    const size_t byte = empty() ? 0 : bytes_.front();
    bytes_ = bytes_.subspan(empty() ? 0 : 1);
    return byte % bound;
  }
  template <class Items>
  auto& pick(Items& items) {
    return items[below(std::size(items))];
  }
  // Mostly small; otherwise beside a power of two, of either sign.
  int64_t number() {
    const size_t first = below(256);
    if (first < 192) return static_cast<int64_t>(first % 12) - 2;
    const uint64_t value = (uint64_t{1} << (first - 192)) + below(3) - 1;
    return static_cast<int64_t>(below(4) == 0 ? 0 - value : value);
  }

 private:
  std::span<const uint8_t> bytes_;
};

struct Operand {
  bool present = false;
  bool has_data = true;
  DLDataType dtype = to_dlpack(DType::float32);
  DLDevice device = kHost;
  Shape shape;
  Shape strides;  // none: row-major
  uint64_t byte_offset = 0;
};

struct Draft {
  std::string op;
  std::vector<Operand> inputs;
  Attrs attrs;
  KernelsCall call{.struct_size = sizeof(KernelsCall)};
  KernelsOptions options{.struct_size = sizeof(KernelsOptions)};
  bool null_attr = false;
  std::vector<KernelsRunAttr> run_attrs;
  std::optional<size_t> aliased_input;  // a last call has this one as its first output
};

const Runtime& runtime() {
  static const Runtime instance;
  return instance;
}

const std::vector<std::string>& op_names() {
  static const std::vector<std::string> names = runtime().ops();
  return names;
}

Draft draw(Input& input) {
  Draft draft{.op = input.pick(op_names())};
  const std::vector<DType> dtypes = runtime().dtypes(draft.op, "cpu");
  const DType dtype = input.pick(dtypes);
  const size_t low = input.below(256);
  const auto drawn =
      conformance::generate_case(runtime(), {draft.op, dtype, low, static_cast<int64_t>(input.below(256))});
  draft.attrs = drawn.attrs;
  draft.inputs.resize(drawn.inputs.size());
  for (size_t i = 0; i < drawn.inputs.size(); ++i) {
    if (const auto& given = drawn.inputs[i]) {
      draft.inputs[i] = {true, true, to_dlpack(given->dtype), kHost, given->shape, given->strides};
    }
  }
  return draft;
}

void edit_list(Input& input, Shape& list) {
  const size_t how = input.below(8);
  if (how == 0 || list.empty()) return list.push_back(input.number());
  if (how == 1) return list.pop_back();
  const int64_t value = input.number();
  input.pick(list) = value;
}

void edit_operand(Input& input, Operand& operand) {
  switch (input.below(10)) {
    case 0:
      operand.present = !operand.present;
      break;
    case 1:
      operand.has_data = false;
      break;
    case 2:
      operand.dtype = to_dlpack(DType{static_cast<KernelsDType>(input.below(17))});
      break;
    case 3:
      operand.device = {static_cast<DLDeviceType>(input.below(16)), static_cast<int32_t>(input.below(2))};
      break;
    case 4:
      operand.byte_offset = input.below(32);
      break;
    case 5:
      operand.strides.clear();
      break;
    case 6:
    case 7:
      edit_list(input, operand.strides);
      break;
    default:
      edit_list(input, operand.shape);
  }
  if (!operand.strides.empty()) operand.strides.resize(operand.shape.size());
}

void edit_attr(Input& input, Draft& draft) {
  const KernelsSchema& schema = runtime().schema(draft.op);
  if (schema.num_attrs == 0) return;
  const KernelsAttrSpec& spec = schema.attrs[input.below(schema.num_attrs)];
  auto attr = std::find_if(draft.attrs.begin(), draft.attrs.end(),
                           [&](const Attr& given) { return given.name == spec.name; });
  if (attr == draft.attrs.end()) attr = draft.attrs.insert(attr, Attr(spec.name, 1));
  const size_t how = input.below(32);
  attr->kind = how == 0   ? static_cast<KernelsAttrKind>(input.below(7))
               : how == 1 ? KERNELS_ATTR_INT
                          : spec.kind;
  if (how == 2) attr->name = input.pick(kTexts);
  if (attr->kind == KERNELS_ATTR_INT || attr->kind == KERNELS_ATTR_BOOL) attr->integer = input.number();
  if (attr->kind == KERNELS_ATTR_INTS) edit_list(input, attr->ints);
  if (attr->kind == KERNELS_ATTR_FLOAT) attr->real = input.pick(kReals);
  if (attr->kind == KERNELS_ATTR_STRING) attr->text = input.pick(kTexts);
  if (how == 3) draft.attrs.erase(attr);
  draft.null_attr |= how == 4;
}

void edit(Input& input, Draft& draft) {
  switch (input.below(19)) {
    case 0:
      draft.op = input.pick(op_names());
      break;
    case 1:
      draft.call.wanted = static_cast<uint32_t>(input.below(9));
      break;
    case 2:
      draft.call.layout = static_cast<KernelsLayout>(input.below(4));
      break;
    case 3:
      draft.options.threads = static_cast<int32_t>(input.below(5)) - 1;
      break;
    case 4:
      draft.options.limit_workspace = 1, draft.options.workspace_limit = static_cast<size_t>(input.number());
      break;
    case 5:
    case 6:
    case 7:
    case 8:
      edit_operand(input, input.pick(draft.inputs));
      break;
    case 9:
      draft.options.lent_threads = static_cast<int32_t>(input.below(6)) - 1;
      break;
    case 10: {
      const char* name = input.below(4) == 0 ? input.pick(kTexts) : "random_u";
      draft.run_attrs.push_back({name, input.pick(kReals)});
      break;
    }
    case 11:
      draft.aliased_input = input.below(draft.inputs.size());
      break;
    default:
      edit_attr(input, draft);
  }
}

double element_count(const DLTensor& tensor) {
  double count = 1;
  for (const int64_t extent : std::span(tensor.shape, static_cast<size_t>(tensor.ndim))) {
    count *= static_cast<double>(extent);
  }
  return count;
}

// Points a checked descriptor at a block of just the size that it needs, so that AddressSanitizer sees any
// access outside it. The values are small integers, whose sums are exact. False if the block would be too
// large.
bool provide_data(DLTensor& tensor, bool is_index, int64_t seed, std::deque<Bytes>& blocks) {
  const Tensor view(tensor);
  int64_t below = 0;
  int64_t above = 0;
  for (size_t axis = 0; view.size() > 0 && axis < view.shape().size(); ++axis) {
    const int64_t reach = (view.shape()[axis] - 1) * view.strides()[axis];
    (reach < 0 ? below : above) += std::abs(reach);
  }
  if (static_cast<double>(below + above) > kMostElements * 4) return false;
  const int64_t size = below + above + 1;
  std::vector<double> values(static_cast<size_t>(size * (kComplexes.contains(view.dtype()) ? 2 : 1)));
  for (size_t i = 0; i < values.size(); ++i) {
    const int64_t noise = (static_cast<int64_t>(i * i) + seed) % 1009;
    values[i] =
        static_cast<double>(is_index ? noise % (seed % 7 + 2) - 1
                                     : noise % 2 + (view.dtype() == DType::bool_ ? 0 : noise % 3 / 2));
  }
  // Of the drawn offset, only its misalignment is kept.
  const size_t shift = tensor.byte_offset % size_of(view.dtype());
  const Bytes elements = Array(view.dtype(), {size}, values).bytes;
  Bytes& block = blocks.emplace_back(shift + elements.size());
  std::ranges::copy(elements, block.data() + shift);
  tensor.byte_offset = shift + static_cast<uint64_t>(below) * size_of(view.dtype());
  tensor.data = block.data();
  return true;
}

void compare(const std::string& op, const Array& found, const Array& expected) {
  if (conformance::is_same(found.bytes, expected.bytes)) return;
  const std::vector<double> a = found.numbers();
  const std::vector<double> b = expected.numbers();
  // No term is negative, so an element's error is relative to itself.
  const int digits =
      conformance::is_floating(found.dtype) ? conformance::precision_of(found.dtype).digits : 0;
  const double tolerance = digits == 0 ? 0 : std::max(std::ldexp(4.0, -digits), digits > 24 ? 1e-12 : 2e-5);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i])) ||
        std::abs(a[i] - b[i]) <= tolerance * std::abs(b[i]) + 1e-7)
      continue;
    throw std::logic_error(op + ": element " + std::to_string(i) + " is " + std::to_string(a[i]) +
                           ", but the reference's is " + std::to_string(b[i]));
  }
}

// False if the call is refused as invalid.
bool run_into(const char* backend, const Draft& draft, const Arguments& outputs) {
  KernelsCall call = draft.call;
  call.backend = backend;
  call.outputs = outputs.data();
  call.num_outputs = outputs.size();
  const RunOptions options{
      .thread_pool = draft.options.lent_threads > 0 ? &conformance::kBackwardPool : nullptr,
      .attrs = draft.run_attrs};
  const KernelsRunOptions run = options.raw();
  runtime().set_seed(1);
  const KernelsStatus status = kernels_call(runtime().get(), &call, &run);
  if (status != KERNELS_OK && status != KERNELS_INVALID_ARGUMENT)
    throw std::logic_error(kernels_last_error());
  return status == KERNELS_OK;
}

// Makes the call into outputs of its own. Gives nothing if it is refused.
std::optional<std::vector<Array>> run_on(const char* backend, const Draft& draft, const Plan& shapes) {
  std::vector<Array> arrays(runtime().schema(draft.op).num_outputs);
  std::vector<Tensor> tensors(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (shapes.output(i) == nullptr) continue;
    const Tensor like(*shapes.output(i));
    arrays[i] = Array(like.dtype(), like.shape());
    std::fill(arrays[i].bytes.begin(), arrays[i].bytes.end(), std::byte{0x7b});
    tensors[i] = arrays[i].tensor().view(like.shape(), like.strides());
  }
  const std::vector<Array> before = arrays;
  if (run_into(backend, draft, tensors)) return arrays;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!conformance::is_same(arrays[i].bytes, before[i].bytes)) {
      throw std::logic_error(std::string("wrote, then refused: ") + kernels_last_error());
    }
  }
  return std::nullopt;
}

// An output in an input's memory must be refused, unless it gets the result that it gets elsewhere:
// `expected`, which has these strides.
void run_in_place(const Draft& draft, const DLTensor& input, const Array& expected, const Shape& strides,
                  const std::deque<Bytes>& blocks) {
  const std::vector<Bytes> before(blocks.begin(), blocks.end());
  if (run_into("cpu", draft, {input})) {
    Array found(expected.dtype, expected.shape);
    runtime().copy(input, found.tensor().view(found.shape, strides));
    compare(draft.op, found, expected);
  } else if (!std::ranges::equal(before, blocks, conformance::is_same)) {
    throw std::logic_error(std::string("wrote to an input, then refused: ") + kernels_last_error());
  }
}

// A bound on the steps of the reference, which visits every tap of every window, padding included.
bool is_small(const Draft& draft, const std::vector<DLTensor>& inputs, const Plan& plan) {
  double largest = 0;
  for (const DLTensor& tensor : inputs) {
    largest = std::max(largest, tensor.ndim > 0 ? element_count(tensor) : 0);
  }
  for (size_t i = 0; i < KERNELS_MAX_TENSORS; ++i) {
    largest = std::max(largest, plan.output(i) ? element_count(*plan.output(i)) : 0);
  }
  double taps = 1;
  if (draft.op.find("conv") != std::string::npos) {
    taps = element_count(inputs[1]) / static_cast<double>(std::max<int64_t>(inputs[1].shape[0], 1));
  }
  for (const Attr& attr : draft.attrs) {
    if (!attr.name.starts_with("kernel_size")) continue;
    if (attr.kind == KERNELS_ATTR_INT || attr.ints.size() == 1) {
      taps *= std::pow(attr.kind == KERNELS_ATTR_INT ? attr.integer : attr.ints[0], 2);
    }
    for (const int64_t extent : attr.ints) taps *= std::max(std::abs(static_cast<double>(extent)), 1.0);
  }
  return largest <= kMostElements && largest * taps <= kMostWork && plan.workspace_bytes() < size_t{1} << 28U;
}

}  // namespace

bool fuzz_call(std::span<const uint8_t> bytes) {
  Input input(bytes);
  Draft draft = draw(input);
  while (!input.empty()) edit(input, draft);

  std::vector<DLTensor> tensors(draft.inputs.size());
  std::vector<const DLTensor*> inputs(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    Operand& given = draft.inputs[i];
    if (!given.present) continue;
    tensors[i] = {
        nullptr,          given.device,       static_cast<int32_t>(given.shape.size()),
        given.dtype,      given.shape.data(), given.strides.empty() ? nullptr : given.strides.data(),
        given.byte_offset};
    inputs[i] = &tensors[i];
  }
  std::vector<KernelsAttr> attrs(draft.attrs.size());
  std::transform(draft.attrs.begin(), draft.attrs.end(), attrs.begin(),
                 [](const Attr& attr) { return attr.raw(); });
  if (draft.null_attr && !attrs.empty()) attrs.back().text = nullptr, attrs.back().ints = nullptr;
  KernelsCall& call = draft.call;
  call.op = draft.op.c_str();
  call.backend = "cpu";
  call.inputs = inputs.data();
  call.num_inputs = inputs.size();
  call.attrs = attrs.data();
  call.num_attrs = attrs.size();
  call.options = &draft.options;

  KernelsPlan* prepared = nullptr;
  const KernelsStatus status = kernels_prepare_cached(runtime().get(), &call, &prepared);
  // The CPU backend's stated limits start at filters of 2^20 elements.
  const bool past_limits = std::any_of(tensors.begin(), tensors.end(), [](const DLTensor& tensor) {
    return element_count(tensor) >= 1 << 20;
  });
  const bool wrongly_declined =
      status == KERNELS_DECLINED && draft.options.limit_workspace == 0 && !past_limits;
  if (status == KERNELS_FAILED || wrongly_declined) throw std::logic_error(kernels_last_error());
  if (status != KERNELS_OK) return false;
  const Plan plan(nullptr, prepared);
  if (!is_small(draft, tensors, plan)) return false;

  const KernelsSchema& schema = runtime().schema(draft.op);
  std::deque<Bytes> blocks;
  bool complete = true;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    const auto seed = static_cast<int64_t>(bytes.size() + i);
    if (draft.inputs[i].has_data &&
        !provide_data(tensors[i], (schema.inputs[i].flags & KERNELS_TENSOR_INDEX) != 0, seed, blocks))
      return false;
    complete &= draft.inputs[i].has_data;
  }
  const auto found = run_on("cpu", draft, plan);
  // Backends differ in which inputs they read; and gradients may assume that `out` is what the forward op
  // wrote.
  const bool reads_out = draft.op.ends_with("d_grad") && schema.num_inputs == 3 &&
                         schema.inputs[1].name == std::string_view("out");
  if (!complete || reads_out) return found.has_value();

  draft.options.limit_workspace = 0;
  const auto expected = run_on("reference", draft, plan);
  if (found.has_value() != expected.has_value()) {
    throw std::logic_error(std::string("only one backend refuses: ") + kernels_last_error());
  }
  for (size_t i = 0; found && expected && i < found->size(); ++i) {
    compare(draft.op, (*found)[i], (*expected)[i]);
  }
  if (found && found->front() && draft.aliased_input && inputs[*draft.aliased_input] != nullptr) {
    run_in_place(draft, tensors[*draft.aliased_input], found->front(), Tensor(*plan.output(0)).strides(),
                 blocks);
  }
  return found.has_value();
}

}  // namespace kernels::testing

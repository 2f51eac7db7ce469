#include "conformance/case.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <sstream>

#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

const char* name_of(Fill fill) {
  constexpr std::array kNames{
      "reals",        "integers",         "poisoned",     "positives",     "negatives",      "sparse",
      "ties",         "extremes",         "lowest",       "subnormals",    "bits",           "forward out",
      "forward mask", "positions",        "statistics",   "wide range",    "wide positives", "impulses",
      "one value",    "large subnormals", "offset reals", "moderate reals"};
  return kNames.at(static_cast<size_t>(fill));
}

void print(std::ostream& out, const Operands& operands, bool are_inputs) {
  const char* separator = "";
  for (const auto& operand : operands) {
    if (!operand) continue;
    out << std::exchange(separator, ", ") << operand->name << ' ' << operand->dtype
        << to_text(operand->shape);
    if (operand->strides != dense_strides(operand->shape)) out << " strides " << to_text(operand->strides);
    if (are_inputs) out << " of " << (operand->has_data ? name_of(operand->fill) : "no data");
  }
}

void print(std::ostream& out, const Attr& attr) {
  out << ' ' << attr.name << '=';
  switch (attr.kind) {
    case KERNELS_ATTR_INTS:
      out << to_text(attr.ints);
      break;
    case KERNELS_ATTR_FLOATS:
      out << '[';
      for (const char* separator = ""; const double real : attr.reals())
        out << std::exchange(separator, ",") << real;
      out << ']';
      break;
    case KERNELS_ATTR_FLOAT:
      out << attr.real;
      break;
    case KERNELS_ATTR_BOOL:
      out << (attr.integer != 0 ? "true" : "false");
      break;
    case KERNELS_ATTR_STRING:
      out << attr.text;
      break;
    default:
      out << attr.integer;
  }
}

}  // namespace

Case::Case(const Runtime& runtime, CaseId identity)
    : id(std::move(identity)), schema(&runtime.schema(id.op)), forward(schema), family(family_of(*schema)) {
  // A plugin's ops may be each other's gradients.
  for (; family != nullptr && forward->gradient_of != nullptr; ++order)
    forward = &runtime.schema(forward->gradient_of);
}

Operand Case::input(size_t index, DType dtype, const Shape& shape, Fill fill) const {
  const KernelsMeaning& meaning = schema->input_meanings[index];
  return {.name = schema->inputs[index].name,
          .dtype = dtype,
          .shape = shape,
          .strides = dense_strides(shape),
          .fill = fill,
          .summed = !tolerance.data_selects || meaning.role != KERNELS_ROLE_DATA || meaning.is_gradient != 0,
          .has_data = (schema->inputs[index].flags & KERNELS_TENSOR_SHAPE_ONLY) == 0,
          .meaning = meaning};
}

Case case_of(const Runtime& runtime, const std::string& op, const std::vector<Tensor>& inputs,
             const Attrs& attrs, const Options& options) {
  Case chosen(runtime, {.op = op, .dtype = inputs.front().dtype(), .mode = {.strict = true}});
  chosen.attrs = chosen.forward_attrs = attrs;
  chosen.id.mode.allow_winograd = options.allow_winograd || options.kernel == "cpu.winograd";
  chosen.tolerance = chosen.family->tolerance(chosen);
  for (const Tensor& tensor : inputs) {
    std::optional<Operand>& input = chosen.inputs.emplace_back();
    if (!tensor) continue;
    input = chosen.input(chosen.inputs.size() - 1, tensor.dtype(), tensor.shape());
    input->strides = tensor.strides();
  }
  count_roundings(chosen);
  infer_outputs(runtime, options.outputs, chosen);
  const std::vector<Tensor> outputs =
      runtime.op(op).infer(descriptors(chosen.inputs, kHost), attrs, {.outputs = options.outputs});
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]) chosen.outputs[i]->strides = outputs[i].strides();
  }
  chosen.options = options;
  chosen.options.outputs.clear();
  return chosen;
}

void count_roundings(Case& drawn) {
  if (!drawn.tolerance.is_convolution) return;
  drawn.tolerance.more_roundings = drawn.tolerance.has_activation;
  for (const std::optional<Operand>& input : drawn.inputs) {
    drawn.tolerance.more_roundings +=
        input &&
        ((input->has_role(KERNELS_ROLE_BIAS) && drawn.order == 0) || input->has_role(KERNELS_ROLE_RESIDUAL) ||
         (input->has_role(KERNELS_ROLE_FILTER) && input->meaning.is_gradient != 0));
  }
}

int64_t Operand::size() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

bool Operand::is_broadcast() const { return std::ranges::count(strides, 0) > 0; }

std::vector<int64_t> Operand::offsets() const {
  if (size() == 0) return {};
  std::vector<int64_t> all(size());
  int64_t known = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    for (int64_t i = known; i < known * shape[axis]; ++i) all[i] = all[i - known] + strides[axis];
    known *= shape[axis];
  }
  return all;
}

std::string to_text(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : ",") + std::to_string(extent);
  return '[' + text + ']';
}

std::string describe(const Case& drawn) {
  std::ostringstream out;
  out << drawn.id.op << '(';
  print(out, drawn.inputs, true);
  out << ") -> (";
  print(out, drawn.outputs, false);
  out << ')';
  for (const Attr& attr : drawn.attrs) print(out, attr);
  out << "; threads=" << drawn.options.threads;
  if (drawn.layout != Layout::ALL_LAYOUT) out << ", looked up under " << drawn.layout;
  if (drawn.options.constant_filter) out << ", constant filter";
  if (drawn.options.allow_winograd) out << ", Winograd allowed";
  constexpr std::array kDamage{"", ", some indices -1", ", an index outside the plane", ", scrambled mask"};
  out << kDamage.at(static_cast<size_t>(drawn.damage));
  if (drawn.outliers) out << "; then " << describe(drawn, *drawn.outliers);
  return out.str();
}

std::string describe(const Case& drawn, const Outliers& outliers) {
  return drawn.inputs[outliers.input]->name +
         (outliers.huge ? " has huge values" : " has NaNs or infinities");
}

bool has_input(const KernelsSchema& schema, KernelsRole role) {
  return std::ranges::count(std::span(schema.input_meanings, schema.num_inputs), role,
                            &KernelsMeaning::role) > 0;
}

bool has_output(const KernelsSchema& schema, KernelsRole role) {
  return std::ranges::count(std::span(schema.output_meanings, schema.num_outputs), role,
                            &KernelsMeaning::role) > 0;
}

const KernelsAttrSpec* find_attr(const KernelsSchema& schema, std::string_view name) {
  const std::span attrs(schema.attrs, schema.num_attrs);
  const auto found = std::ranges::find(attrs, name, &KernelsAttrSpec::name);
  return found == attrs.end() ? nullptr : &*found;
}

Attr attr_of(const Case& drawn, const char* name) {
  const auto given = std::ranges::find(drawn.attrs, name, &Attr::name);
  if (given != drawn.attrs.end()) return *given;
  const KernelsAttrSpec* spec = find_attr(*drawn.schema, name);
  return {name, spec != nullptr && spec->default_value != nullptr ? spec->default_value : ""};
}

const Operand* find_operand(const Operands& operands, const std::string& name) {
  for (const auto& operand : operands) {
    if (operand && operand->name == name) return &*operand;
  }
  return nullptr;
}

void infer_outputs(const Runtime& runtime, const std::vector<std::string>& names, Case& drawn) {
  for (const Tensor& out :
       runtime.op(drawn.id.op).infer(descriptors(drawn.inputs, kHost), drawn.attrs, {.outputs = names})) {
    const size_t index = drawn.outputs.size();
    std::optional<Operand>& output = drawn.outputs.emplace_back();
    if (!out) continue;
    output = {drawn.schema->outputs[index].name, out.dtype(), out.shape(), dense_strides(out.shape())};
    output->meaning = drawn.schema->output_meanings[index];
  }
}

std::vector<KernelsRule> rules_of(const KernelsSchema& schema, KernelsRuleKind kind) {
  std::vector<KernelsRule> rules(schema.rules, schema.rules + schema.num_rules);
  std::erase_if(rules, [&](const KernelsRule& rule) { return rule.kind != kind; });
  return rules;
}

bool is_run_time(const KernelsSchema& schema, const std::string& attr) {
  return std::ranges::any_of(rules_of(schema, KERNELS_RULE_RUN_TIME),
                             [&](const KernelsRule& rule) { return attr == rule.name; });
}

std::vector<Tensor> descriptors(const Operands& operands, DLDevice device) {
  std::vector<Tensor> tensors;
  for (const auto& operand : operands) {
    tensors.push_back(operand ? Tensor(nullptr, operand->dtype, operand->shape, operand->strides, device)
                              : Tensor());
  }
  return tensors;
}

}  // namespace kernels::conformance

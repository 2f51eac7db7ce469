#include "conformance/case.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <sstream>

namespace kernels::conformance {
namespace {

const char* name_of(Fill fill) {
  constexpr std::array kNames{
      "reals",        "integers",         "poisoned",    "positives",  "negatives",      "sparse",
      "ties",         "extremes",         "lowest",      "subnormals", "bits",           "forward out",
      "forward mask", "positions",        "statistics",  "wide range", "wide positives", "impulses",
      "one value",    "large subnormals", "offset reals"};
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

std::string forward_op_of(const std::string& op) {
  for (const std::string_view suffix : {"_double_grad", "_grad"}) {
    if (op.ends_with(suffix)) return op.substr(0, op.size() - suffix.size());
  }
  return op;
}

const Operand* find_operand(const Operands& operands, const std::string& name) {
  for (const auto& operand : operands) {
    if (operand && operand->name == name) return &*operand;
  }
  return nullptr;
}

void infer_outputs(const Runtime& runtime, const std::vector<std::string>& names, Case& drawn) {
  const KernelsSchema& schema = runtime.schema(drawn.id.op);
  for (const Tensor& out :
       runtime.op(drawn.id.op).infer(descriptors(drawn.inputs, kHost), drawn.attrs, {.outputs = names})) {
    const char* name = schema.outputs[drawn.outputs.size()].name;
    std::optional<Operand>& output = drawn.outputs.emplace_back();
    if (out) output = {name, out.dtype(), out.shape(), dense_strides(out.shape())};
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

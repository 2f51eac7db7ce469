#include "ops/meanings.hpp"

#include <algorithm>

namespace kernels::ops {
namespace {

constexpr std::array<std::pair<std::string_view, KernelsRole>, 20> kUsualRoles{{
    {"x", KERNELS_ROLE_DATA},
    {"input", KERNELS_ROLE_DATA},
    {"out", KERNELS_ROLE_RESULT},
    {"output", KERNELS_ROLE_RESULT},
    {"y", KERNELS_ROLE_RESULT},
    {"filter", KERNELS_ROLE_FILTER},
    {"bias", KERNELS_ROLE_BIAS},
    {"scale", KERNELS_ROLE_SCALE},
    {"residual", KERNELS_ROLE_RESIDUAL},
    {"residual_data", KERNELS_ROLE_RESIDUAL},
    {"mask", KERNELS_ROLE_MASK},
    {"indices", KERNELS_ROLE_INDICES},
    {"saved_mean", KERNELS_ROLE_MEAN},
    {"saved_variance", KERNELS_ROLE_VARIANCE},
    {"mean", KERNELS_ROLE_MEAN},
    {"variance", KERNELS_ROLE_VARIANCE},
    {"mean_out", KERNELS_ROLE_RUNNING_MEAN},
    {"variance_out", KERNELS_ROLE_RUNNING_VARIANCE},
    {"sum0", KERNELS_ROLE_SUM},
    {"sum1", KERNELS_ROLE_SUM},
}};

// The name of the tensor whose gradient has this name, or else the name itself.
std::string_view undifferentiated(std::string_view name) {
  constexpr std::string_view kPrefix = "grad_", kSuffix = "_grad";
  if (name.starts_with(kPrefix) && name.ends_with(kSuffix) && name.size() > kPrefix.size() + kSuffix.size())
    return name.substr(kPrefix.size());
  return name.ends_with(kSuffix) ? name.substr(0, name.size() - kSuffix.size()) : name;
}

KernelsRole usual_role(std::string_view name) {
  const auto found = std::ranges::find(kUsualRoles, undifferentiated(undifferentiated(name)),
                                       &decltype(kUsualRoles)::value_type::first);
  return found == kUsualRoles.end() ? KERNELS_ROLE_OTHER : found->second;
}

bool has_tensor(const Op& op, std::string_view name) {
  return std::ranges::count(op.inputs, name, &KernelsTensorSpec::name) > 0 ||
         std::ranges::count(op.outputs, name, &KernelsTensorSpec::name) > 0;
}

// `differentiated` is the op whose gradient `op` is, or null.
KernelsMeaning meaning_of(Op& op, const Op* differentiated, std::string_view name, bool is_input) {
  // The names in a plugin's op need not mean what they do in ours.
  KernelsMeaning meaning{op.schema.family != nullptr ? usual_role(name) : KERNELS_ROLE_OTHER};
  const bool is_saved = is_input && differentiated != nullptr && has_tensor(*differentiated, name);
  const std::string_view primal = is_saved ? name : undifferentiated(name);
  meaning.is_gradient = primal != name;
  meaning.primal = op.primal_names.emplace_back(primal).c_str();
  const auto stated = std::ranges::find(op.meanings, name, &StatedMeaning::name);
  if (stated == op.meanings.end()) return meaning;
  return {stated->role, meaning.is_gradient, stated->primal != nullptr ? stated->primal : meaning.primal,
          is_input ? nullptr : stated->updates};
}

}  // namespace

void describe_ops(OpTable& table) {
  for (Op& op : table) {
    const auto found = std::ranges::find(table, op.name, &Op::gradient);
    const Op* differentiated = found == table.end() ? nullptr : &*found;
    for (const KernelsTensorSpec& spec : op.inputs)
      op.input_meanings.push_back(meaning_of(op, differentiated, spec.name, true));
    for (const KernelsTensorSpec& spec : op.outputs)
      op.output_meanings.push_back(meaning_of(op, differentiated, spec.name, false));
    op.schema.gradient_of = differentiated == nullptr ? nullptr : differentiated->name.c_str();
    op.schema.input_meanings = op.input_meanings.data();
    op.schema.output_meanings = op.output_meanings.data();
  }
}

const Value* input_with(const Call& call, KernelsRole role, bool is_gradient) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const KernelsMeaning& meaning = call.op->input_meanings[i];
    if (call.inputs[i] && meaning.role == role && (meaning.is_gradient != 0) == is_gradient)
      return &call.input(i);
  }
  return nullptr;
}

}  // namespace kernels::ops

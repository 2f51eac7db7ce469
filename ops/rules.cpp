#include "ops/rules.hpp"

#include <algorithm>
#include <cstring>

#include "ops/attributes.hpp"

namespace kernels::ops {
namespace {

bool is_named(const char* name, const char* other) {
  return other != nullptr && *name == *other && std::strcmp(name, other) == 0;
}

template <class Spec>
const Spec* find_spec(const std::vector<Spec>& specs, const char* name) {
  const auto found = std::ranges::find_if(specs, [&](const Spec& spec) { return is_named(spec.name, name); });
  return found == specs.end() ? nullptr : &*found;
}

bool is_run_time(const KernelsRule& rule) {
  return rule.kind == KERNELS_RULE_RUN_TIME || rule.kind == KERNELS_RULE_RANDOM;
}

void check_rule(const Op& op, const KernelsRule& rule) {
  const std::string name = quote(rule.name == nullptr ? "" : rule.name);
  const KernelsTensorSpec* output = find_spec(op.outputs, rule.name);
  const KernelsTensorSpec* tensor = output != nullptr ? output : find_spec(op.inputs, rule.name);
  const KernelsAttrSpec* attr = find_spec(op.attrs, rule.name);
  const auto need = [&](bool holds, const char* what) {
    if (!holds) refuse("the rule on ", name, " needs ", what);
  };
  switch (rule.kind) {
    case KERNELS_RULE_DTYPES:
      need(tensor != nullptr, "a tensor of that name");
      return need(rule.dtypes != 0, "a dtype");
    case KERNELS_RULE_MAY_ALIAS:
      need(output != nullptr, "an output of that name");
      return need(find_spec(op.inputs, rule.other) != nullptr, "the name of an input in `other`");
    case KERNELS_RULE_ADDED:
      return need(tensor != nullptr && (tensor->flags & kOptional) != 0, "an optional tensor of that name");
    case KERNELS_RULE_RANDOM:
      need(op.random_attr == nullptr || is_named(op.random_attr, rule.name), "the only random attribute");
      [[fallthrough]];
    case KERNELS_RULE_RUN_TIME:
      return need(attr != nullptr && attr->kind == KERNELS_ATTR_FLOAT, "a float attribute of that name");
    default:
      refuse("the rule on ", name, " has the unknown kind ", rule.kind);
  }
}

// The call's tensor of this name, if it has one.
const Value* find_tensor(const TensorSpecs& specs, const std::vector<MaybeValue>& tensors, const char* name) {
  const KernelsTensorSpec* spec = find_spec(specs, name);
  return spec == nullptr || !tensors[spec - specs.data()] ? nullptr : &*tensors[spec - specs.data()];
}

DTypeSet dtypes_as_of(const Op& op, const KernelsTensorSpec& spec, uint32_t revision) {
  DTypeSet dtypes;
  for (const KernelsRule& rule : op.rules) {
    if (rule.kind == KERNELS_RULE_DTYPES && rule.since_revision <= revision &&
        is_named(spec.name, rule.name)) {
      dtypes.bits |= rule.dtypes;
    }
  }
  return dtypes;
}

DTypeSet with_calls_dtype(const Call& call, DTypeSet dtypes) {
  return dtypes.bits == 0 || dtypes.contains(DType::any) ? dtypes | DTypeSet{call.dtype} : dtypes;
}

// What a rule lets this call do that a kernel of that revision may not expect, or nothing.
std::string feature_of(const Call& call, const KernelsRule& rule, uint32_t revision) {
  const Op& op = *call.op;
  if (is_run_time(rule)) return cat("the run-time attribute ", rule.name);
  for (const auto& [specs, tensors] :
       {std::tie(op.inputs, call.inputs), std::tie(op.outputs, call.outputs)}) {
    const Value* tensor = find_tensor(specs, tensors, rule.name);
    if (tensor == nullptr) continue;
    if (rule.kind == KERNELS_RULE_ADDED) return cat("the tensor ", rule.name);
    if (rule.kind == KERNELS_RULE_MAY_ALIAS && find_tensor(op.inputs, call.inputs, rule.other) != nullptr) {
      return cat(rule.name, " in the memory of ", rule.other);
    }
    const DTypeSet known = with_calls_dtype(call, dtypes_as_of(op, *find_spec(specs, rule.name), revision));
    if (rule.kind == KERNELS_RULE_DTYPES && !known.contains(tensor->dtype)) {
      return cat(rule.name, " in ", tensor->dtype);
    }
  }
  return {};
}

}  // namespace

void read_rules(Op& op) {
  // ABI 1.0 implies these rules.
  for (const KernelsTensorSpec& input : op.inputs) {
    if ((input.flags & kIndex) != 0 && own_dtypes(op, input).bits == 0) {
      op.rules.push_back(plugin::dtypes_rule(input.name, {DType::int32, DType::int64}));
    }
  }
  if (const KernelsAttrSpec* attr = find_spec(op.attrs, "random_u")) {
    if (attr->kind != KERNELS_ATTR_FLOAT) refuse("random_u must be a float");
    op.rules.insert(op.rules.end(), {plugin::run_time_rule(attr->name), plugin::random_rule(attr->name)});
  }
  for (const KernelsRule& rule : op.rules) {
    check_rule(op, rule);
    if (is_run_time(rule) && run_time_attr(op, rule.name) == nullptr) op.run_time_attrs.push_back(rule.name);
    if (rule.kind == KERNELS_RULE_RANDOM) op.random_attr = run_time_attr(op, rule.name);
  }
}

DTypeSet own_dtypes(const Op& op, const KernelsTensorSpec& spec) {
  return dtypes_as_of(op, spec, UINT32_MAX);
}

DTypeSet allowed_dtypes(const Call& call, const KernelsTensorSpec& spec) {
  return with_calls_dtype(call, own_dtypes(*call.op, spec));
}

bool may_alias(const Op& op, size_t output, size_t input) {
  return std::ranges::any_of(op.rules, [&](const KernelsRule& rule) {
    return rule.kind == KERNELS_RULE_MAY_ALIAS && is_named(op.outputs[output].name, rule.name) &&
           is_named(op.inputs[input].name, rule.other);
  });
}

const char* run_time_attr(const Op& op, const char* name) {
  const auto found =
      std::ranges::find_if(op.run_time_attrs, [&](const char* own) { return is_named(own, name); });
  return found == op.run_time_attrs.end() ? nullptr : *found;
}

std::string feature_newer_than(const Call& call, uint32_t revision) {
  if (const char* what = revision == 0 && call.op->feature ? call.op->feature(call) : nullptr) return what;
  for (size_t i = 0; i < call.attrs.size(); ++i) {
    const KernelsAttrSpec& spec = call.op->attrs[i];
    if (spec.since_revision <= revision) continue;
    const std::optional<Attr>& fallback = call.op->defaults[i];
    // Any run may give a run-time attribute another value.
    const bool is_default =
        fallback && same_value(*fallback, call.attrs[i]) && run_time_attr(*call.op, spec.name) == nullptr;
    if (!is_default) return cat("the attribute ", spec.name);
  }
  for (const KernelsRule& rule : call.op->rules) {
    if (rule.since_revision <= revision) continue;
    if (std::string what = feature_of(call, rule, revision); !what.empty()) return what;
  }
  return {};
}

}  // namespace kernels::ops

// Run-time attributes: floats that are no part of a plan, and that each run may give anew.
#pragma once

#include "core/src/context.hpp"

namespace kernels::core {

// Refuses a value that the attribute cannot have. The name is the schema's own copy.
void check_run_attr(const ops::Op& op, const KernelsRunAttr& attr);

// The run-time attributes among those of a call that has been planned, under the schema's own names.
std::vector<KernelsRunAttr> run_attrs_of(const ops::Op& op, std::span<const KernelsAttr> attrs);

// All of a bound call's run-time attributes. It sets them to 0 in the call, as planning sees them.
std::vector<KernelsRunAttr> take_run_attrs(ops::Call& call);

// The values of one run.
class RunAttrs {
 public:
  RunAttrs(const ops::Op& op, std::span<const KernelsRunAttr> planned);

  // Refuses a name that is not one of the op's run-time attributes.
  void set(std::span<const KernelsRunAttr> given);
  // Points `run` to the values. A random attribute that is 0 is drawn from the runtime's generator.
  void give_to(KernelsRun& run, Context& context);

 private:
  const ops::Op& op_;
  std::array<KernelsRunAttr, KERNELS_MAX_ATTRS> values_;
  size_t count_;
};

}  // namespace kernels::core

#include "core/src/run_attrs.hpp"

#include <algorithm>
#include <cmath>

#include "core/src/status.hpp"
#include "ops/rules.hpp"

namespace kernels::core {

void check_run_attr(const ops::Op& op, const KernelsRunAttr& attr) {
  if (attr.name == op.random_attr && !(attr.value >= 0 && attr.value < 1)) {
    refuse(attr.name, " is ", attr.value, "; it must lie in [0, 1)");
  }
}

std::vector<KernelsRunAttr> run_attrs_of(const ops::Op& op, std::span<const KernelsAttr> attrs) {
  std::vector<KernelsRunAttr> found;
  for (const KernelsAttr& attr : attrs) {
    const char* name = attr.kind == KERNELS_ATTR_FLOAT ? ops::run_time_attr(op, attr.name) : nullptr;
    if (name == nullptr) continue;
    in_context([&] { return op.name; },
               [&] { check_run_attr(op, found.emplace_back(KernelsRunAttr{name, attr.real})); });
  }
  return found;
}

std::vector<KernelsRunAttr> take_run_attrs(ops::Call& call) {
  std::vector<KernelsRunAttr> taken;
  for (const char* name : call.op->run_time_attrs) {
    check_run_attr(*call.op, taken.emplace_back(KernelsRunAttr{name, call.attr(name).real}));
    call.set({name, 0.0});
  }
  return taken;
}

RunAttrs::RunAttrs(const ops::Op& op, std::span<const KernelsRunAttr> planned)
    : op_(op), count_(planned.size()) {
  std::ranges::copy(planned, values_.begin());
}

void RunAttrs::set(std::span<const KernelsRunAttr> given) {
  for (const KernelsRunAttr& attr : given) {
    const char* name = ops::run_time_attr(op_, &required(attr.name, "the name of a run-time attribute"));
    if (name == nullptr) {
      const ops::Names known(op_.run_time_attrs.begin(), op_.run_time_attrs.end());
      refuse(quote(attr.name),
             " is not a run-time attribute; the op has: ", known.empty() ? "none" : ops::join(known));
    }
    check_run_attr(op_, {name, attr.value});
    std::ranges::find(std::span(values_).first(count_), name, &KernelsRunAttr::name)->value = attr.value;
  }
}

void RunAttrs::give_to(KernelsRun& run, Context& context) {
  run.attrs = values_.data();
  run.num_attrs = count_;
  for (KernelsRunAttr& attr : std::span(values_).first(count_)) {
    if (attr.name != op_.random_attr) continue;
    if (attr.value != 0) {
      run.random_u = std::clamp(static_cast<float>(attr.value), std::numeric_limits<float>::min(),
                                std::nextafter(1.0F, 0.0F));
    } else {
      // A gradient follows what the forward op has saved, and must not move the generator.
      run.drew_random_u = op_.schema.gradient_of == nullptr ? 1 : 0;
      run.random_u = run.drew_random_u != 0 ? context.draw_u() : 0;
    }
    attr.value = run.random_u;
  }
}

}  // namespace kernels::core

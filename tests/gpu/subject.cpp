#include "gpu/subject.hpp"

#include <catch2/catch_test_macros.hpp>

namespace kernels::gpu {

using namespace conformance;

Subject open_subject_with_cudnn() {
  Subject subject = open_subject();
  const std::string found = subject.runtime.probe(subject.backend).message;
  if (found.find("without cuDNN") != std::string::npos) SKIP(found);
  return subject;
}

void check_suites(const Subject& subject, Selection selection, const std::function<void(Case&)>& adjust) {
  selection.backend = subject.backend;
  selection.mode.strict = true;
  const std::vector<Suite> suites = plan_suites(subject.runtime, selection);
  REQUIRE(!suites.empty());
  for (const Suite& suite : suites) {
    Tally tally;
    while (const std::optional<CaseId> id = suite.next(tally)) {
      Case drawn = draw_case(subject.runtime, *id);
      adjust(drawn);
      const Verdict verdict = check_case(subject.runtime, suite.backend, suite.kernel, drawn);
      tally.add(verdict.outcome);
      if (verdict.outcome == Outcome::declined && !suite.kernel.empty()) continue;
      INFO(describe(drawn) << " by " << verdict.kernels << ": " << verdict.message);
      CHECK(verdict.outcome == Outcome::passed);
    }
    INFO(suite.name());
    CHECK(tally.passed > 0);
  }
}

void align(Case& drawn) {
  for (Operands* operands : {&drawn.inputs, &drawn.outputs}) {
    for (auto& operand : *operands) {
      if (operand) operand->misalignment = 0;
    }
  }
}

void check_call(const Subject& subject, const std::string& op, DType dtype, Layout layout,
                const std::vector<Input>& inputs, const Attrs& attrs, const Options& options) {
  Case call{.id = {.op = op, .dtype = dtype, .mode = {.strict = true}},
            .attrs = attrs,
            .options = options,
            .forward_attrs = attrs};
  const KernelsSchema& schema = subject.runtime.schema(op);
  for (const Input& input : inputs) {
    const DType type = input.dtype == DType::any ? dtype : input.dtype;
    call.inputs.emplace_back(Operand{schema.inputs[call.inputs.size()].name, type, input.shape,
                                     dense_strides(input.shape, layout), 0, input.fill});
  }
  if (op.find("max_pool") != std::string::npos && !op.ends_with("_grad")) call.accuracy = Accuracy::values;
  if (op.find("_norm") != std::string::npos) call.accuracy = Accuracy::normalized;
  for (const Tensor& out : subject.runtime.op(op).infer(descriptors(call.inputs, kHost), attrs, options)) {
    const char* name = schema.outputs[call.outputs.size()].name;
    call.outputs.emplace_back();
    if (out) call.outputs.back() = Operand{name, out.dtype(), out.shape(), out.strides()};
  }
  call.options.outputs.clear();
  const Verdict verdict = check_case(subject.runtime, subject.backend, "", call);
  INFO(describe(call) << " by " << verdict.kernels << ": " << verdict.message);
  CHECK(verdict.outcome == Outcome::passed);
}

Shape result_shape(const Subject& subject, const std::string& op, const std::vector<Shape>& inputs,
                   const Attrs& attrs) {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const Shape& shape : inputs) tensors.emplace_back(nullptr, DType::float32, shape);
  return subject.runtime.op(op, "reference").infer(tensors, attrs)[0].shape();
}

}  // namespace kernels::gpu

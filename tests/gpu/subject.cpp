#include "gpu/subject.hpp"

#include <catch2/catch_test_macros.hpp>

#include "conformance/networks.hpp"

namespace kernels::gpu {

using namespace conformance;

Subject open_subject_with_cudnn() {
  Subject subject = open_subject();
  const std::string found = subject.runtime.probe(subject.backend).message;
  if (found.find("without cuDNN") != std::string::npos) SKIP(found);
  return subject;
}

void check_suites(const Subject& subject, Selection selection, const std::function<void(Case&)>& adjust,
                  std::string_view idle_kernel) {
  selection.backend = subject.backend;
  selection.mode.strict = true;
  const std::vector<Suite> suites = plan_suites(subject.runtime, selection);
  REQUIRE(!suites.empty());
  for (const Suite& suite : suites) {
    Tally tally;
    while (const std::optional<CaseId> id = suite.next(tally)) {
      if (id->op == kNetworks) {
        const Verdict verdict = check(subject.runtime, suite, *id, [](const std::string&) {});
        tally.add(verdict.outcome);
        INFO(verdict.message << '\n' << verdict.kernels);
        CHECK(verdict.outcome != Outcome::failed);
        continue;
      }
      Case drawn = generate_case(subject.runtime, *id);
      adjust(drawn);
      const Verdict verdict = check_case(subject.runtime, suite.backend, suite.kernel, drawn);
      tally.add(verdict.outcome);
      if (verdict.outcome == Outcome::declined && !suite.kernel.empty()) continue;
      INFO(describe(drawn) << " by " << verdict.kernels << ": " << verdict.message);
      CHECK(verdict.outcome == Outcome::passed);
    }
    INFO(suite.name());
    CHECK((tally.passed > 0) == (idle_kernel.empty() || suite.kernel != idle_kernel));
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
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const Input& input : inputs)
    tensors.emplace_back(nullptr, input.dtype == DType::any ? dtype : input.dtype, input.shape,
                         dense_strides(input.shape, layout));
  Case call = case_of(subject.runtime, op, tensors, attrs, options);
  for (size_t i = 0; i < inputs.size(); ++i) call.inputs[i]->fill = inputs[i].fill;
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

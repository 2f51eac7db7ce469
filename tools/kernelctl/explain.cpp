// kernelctl explain: shows how a call is planned.
#include "call.hpp"
#include "report.hpp"

namespace kernelctl {

void explain(const kernels::Runtime& runtime, const Query& query) {
  auto [inputs, attrs, is_channels_last] = parse_call(runtime, query);
  const kernels::Kernel kernel = runtime.op(query.op, query.backend);
  // Planning reads a constant filter.
  for (size_t i = 0; query.options.constant_filter && i < inputs.size(); ++i) {
    if (inputs[i] && (kernel.schema().inputs[i].flags & KERNELS_TENSOR_FILTER) != 0)
      inputs[i] = filled(runtime, inputs[i], inputs[i].device());
  }
  Report report;
  report.json = {{"op", query.op}, {"outputs", Json::array()}, {"steps", Json::array()}};

  std::vector<Row> rows = {{"OUTPUT", "DTYPE", "SHAPE", "STRIDES"}};
  const std::vector<kernels::Tensor> outputs = kernel.infer(inputs, attrs, query.options);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) continue;
    const Json output = {{"name", kernel.schema().outputs[i].name},
                         {"dtype", name_of(outputs[i].dtype())},
                         {"shape", outputs[i].shape()},
                         {"strides", outputs[i].strides()}};
    report.json["outputs"].push_back(output);
    rows.push_back({output["name"], output["dtype"], output["shape"].dump(), output["strides"].dump()});
  }
  report.table(rows);

  constexpr std::array kOutcomes{"lowered", "chosen", "declined", "not tried", "packs"};
  rows = {{"OP", "OUTCOME", "KERNEL", "PRIORITY", "LAYOUT", "DETAIL"}};
  for (const kernels::Explanation& step : kernel.explain(inputs, attrs, query.options)) {
    const char* outcome = kOutcomes.at(static_cast<size_t>(step.outcome));
    report.json["steps"].push_back({{"depth", step.depth},
                                    {"op", step.op},
                                    {"outcome", outcome},
                                    {"kernel", step.kernel},
                                    {"priority", step.priority},
                                    {"layout", name_of(step.layout)},
                                    {"detail", step.detail},
                                    {"workspace_bytes", step.workspace_bytes}});
    rows.push_back({std::string(2 * static_cast<size_t>(step.depth), ' ') + step.op, outcome});
    if (step.kernel.empty()) continue;
    rows.back().insert(rows.back().end(),
                       {step.kernel, std::to_string(step.priority), name_of(step.layout), step.detail});
  }
  report.table(rows);

  try {
    const size_t workspace = kernel.prepare(inputs, attrs, query.options).workspace_bytes();
    report.json["workspace_bytes"] = workspace;
    report.line("");
    report.line("Workspace: " + std::to_string(workspace) + " bytes");
  } catch (const kernels::Error&) {
    report.print(query.json);  // the candidates' reasons belong with the failure
    throw;
  }
  report.print(query.json);
}

}  // namespace kernelctl

// kernelctl explain: builds a call from words such as 8,3,224,224 and strides=2, and shows how it is planned.
#include <algorithm>
#include <charconv>

#include "queries.hpp"
#include "report.hpp"

namespace kernelctl {
namespace {

using kernels::Error;
using kernels::Shape;

std::string in_quotes(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Reads "2", "2,2", "2x2", "[2, 2]" or "(2, 2)".
std::optional<Shape> parse_list(std::string text) {
  std::replace(text.begin(), text.end(), 'x', ',');
  std::replace(text.begin(), text.end(), '(', '[');
  std::replace(text.begin(), text.end(), ')', ']');
  const Json list = Json::parse(text.starts_with('[') ? text : '[' + text + ']', nullptr, false);
  const auto is_int64 = [](const Json& item) {
    return item.is_number_unsigned() ? item.get<int64_t>() >= 0 : item.is_number_integer();
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_int64)) return std::nullopt;
  return list.get<Shape>();
}

// Text that is no value of the schema's kind goes on as it reads, so that the runtime says what is wrong with
// it.
kernels::Attr parse_attr(const KernelsSchema& schema, const std::string& name, const std::string& text) {
  const std::span specs(schema.attrs, schema.num_attrs);
  const auto spec = std::find_if(specs.begin(), specs.end(),
                                 [&](const KernelsAttrSpec& each) { return name == each.name; });
  if (spec != specs.end() && spec->kind == KERNELS_ATTR_STRING) return {name, text};
  if (text == "true" || text == "True" || text == "false" || text == "False") return {name, text.size() == 4};
  if (const std::optional<Shape> list = parse_list(text)) {
    if (list->size() == 1 && text.find_first_of("[(") == std::string::npos) return {name, list->front()};
    return {name, *list};
  }
  double real = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), real);
  if (error == std::errc() && end == text.data() + text.size()) return {name, real};
  return {name, text};
}

kernels::Tensor parse_tensor(const kernels::Runtime& runtime, const Query& query,
                             const KernelsTensorSpec& spec, const std::string& text,
                             bool written_channels_last) {
  if (text == "-" || text == "none" || text == "None") return {};
  const size_t bracket = text.find('[');
  const bool typed = bracket != std::string::npos && bracket > 0;
  const std::optional<Shape> shape = parse_list(typed ? text.substr(bracket) : text);
  if (!shape) {
    throw Error(KERNELS_INVALID_ARGUMENT, std::string("cannot read ") + spec.name + " from " +
                                              in_quotes(text) +
                                              ": write a shape as 8,3,224,224 or float32[8,3,224,224]");
  }
  const std::string usual = (spec.flags & KERNELS_TENSOR_INDEX) != 0 ? "int32" : query.dtype;
  const bool reorder = (spec.flags & KERNELS_TENSOR_IMAGE) != 0 && !written_channels_last;
  return {nullptr, kernels::parse_dtype(typed ? text.substr(0, bracket) : usual), *shape,
          dense_strides(*shape, reorder ? query.parsed_layout() : kernels::Layout::NCHW),
          query.backend.empty() ? kernels::kHost : runtime.device(query.backend)};
}

struct Call {
  std::vector<kernels::Tensor> inputs;
  kernels::Attrs attrs;
};

Call parse_call(const kernels::Runtime& runtime, const Query& query) {
  const KernelsSchema& schema = runtime.schema(query.op);
  const std::span specs(schema.inputs, schema.num_inputs);
  Call call;
  Row shapes(specs.size(), "-");
  size_t next = 0;
  bool channels_last = false;
  for (const std::string& word : query.arguments) {
    if (word.starts_with("--")) {
      throw Error(KERNELS_INVALID_ARGUMENT,
                  "unknown option " + in_quotes(word) + "; attributes are written name=value");
    }
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    const auto input =
        std::find_if(specs.begin(), specs.end(), [&](const auto& spec) { return name == spec.name; });
    if (equals == std::string::npos) {
      if (next == shapes.size()) {
        throw Error(KERNELS_INVALID_ARGUMENT,
                    query.op + ": too many shapes; attributes are written name=value");
      }
      shapes[next++] = word;
    } else if (input != specs.end()) {
      shapes[static_cast<size_t>(input - specs.begin())] = word.substr(equals + 1);
    } else {
      call.attrs.push_back(parse_attr(schema, name, word.substr(equals + 1)));
      channels_last |= name == "data_format" && (word.ends_with('C') || word.ends_with('c'));
    }
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    call.inputs.push_back(parse_tensor(runtime, query, specs[i], shapes[i], channels_last));
  }
  return call;
}

}  // namespace

void explain(const kernels::Runtime& runtime, const Query& query) {
  const auto [inputs, attrs] = parse_call(runtime, query);
  const kernels::Kernel kernel = runtime.op(query.op, query.backend);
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
  } catch (const Error&) {
    report.print(query.json);  // the candidates' reasons belong with the failure
    throw;
  }
  report.print(query.json);
}

}  // namespace kernelctl

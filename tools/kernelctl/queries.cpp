#include "queries.hpp"

#include <fnmatch.h>
#include <strings.h>

#include <algorithm>

#include "report.hpp"

namespace kernelctl {
namespace {

using kernels::Runtime;

bool selected(const Query& query, const std::string& backend) {
  return query.backend.empty() || strcasecmp(query.backend.c_str(), backend.c_str()) == 0;
}

bool is_listed(const Query& query, const std::string& name) {
  return fnmatch(('*' + query.part + '*').c_str(), name.c_str(), FNM_CASEFOLD) == 0;
}

void check_backend(const Runtime& runtime, const Query& query) {
  if (!query.backend.empty()) runtime.device(query.backend);
}

// {"cpu": ["float32", ...], ...}, for the selected backends that have the op.
Json dtypes_by_backend(const Runtime& runtime, const Query& query, const std::string& op) {
  Json found = Json::object();
  for (const kernels::BackendInfo& backend : runtime.backends()) {
    if (!selected(query, backend.name)) continue;
    const Row names = names_of(runtime.dtypes(op, backend.name, query.parsed_layout()));
    if (!names.empty()) found[backend.name] = names;
  }
  return found;
}

Json add_kernels(Report& report, const Runtime& runtime, const Query& query) {
  Json found = Json::array();
  std::vector<Row> rows = {{"OP", "BACKEND", "KERNEL", "PRIORITY", "LAYOUT", "DTYPES"}};
  std::vector<kernels::KernelInfo> all = runtime.kernels(query.op);
  std::stable_sort(all.begin(), all.end(), [](const auto& a, const auto& b) {
    return std::tie(a.op, a.backend, b.priority) < std::tie(b.op, b.backend, a.priority);
  });
  for (const kernels::KernelInfo& kernel : all) {
    if (!selected(query, kernel.backend) || !(is_listed(query, kernel.op) || is_listed(query, kernel.name)))
      continue;
    const Row names = names_of(kernel.dtypes.list());
    found.push_back({{"op", kernel.op},
                     {"backend", kernel.backend},
                     {"kernel", kernel.name},
                     {"plugin", kernel.plugin},
                     {"priority", kernel.priority},
                     {"layout", name_of(kernel.layout)},
                     {"dtypes", names}});
    rows.push_back({kernel.op, kernel.backend, kernel.name, std::to_string(kernel.priority),
                    name_of(kernel.layout), join(names)});
  }
  report.table(rows);
  return found;
}

Json add_tensors(Report& report, const char* heading, std::span<const KernelsTensorSpec> specs,
                 const char* if_optional) {
  Json found = Json::array();
  std::vector<Row> rows = {{heading, "NOTE", "MEANING"}};
  for (const KernelsTensorSpec& spec : specs) {
    const bool optional = (spec.flags & KERNELS_TENSOR_OPTIONAL) != 0;
    const bool shape_only = (spec.flags & KERNELS_TENSOR_SHAPE_ONLY) != 0;
    found.push_back(
        {{"name", spec.name}, {"optional", optional}, {"shape_only", shape_only}, {"doc", spec.doc}});
    rows.push_back({spec.name, optional ? if_optional : shape_only ? "shape only" : "", spec.doc});
  }
  report.table(rows);
  return found;
}

Json add_attrs(Report& report, std::span<const KernelsAttrSpec> specs) {
  constexpr std::array kKinds{"", "int", "ints", "float", "bool", "string", "floats"};
  const auto or_null = [](const char* text) { return text == nullptr ? Json() : Json(text); };
  Json found = Json::array();
  std::vector<Row> rows = {{"ATTRIBUTE", "KIND", "DEFAULT", "MEANING"}};
  for (const KernelsAttrSpec& spec : specs) {
    const char* kind = kKinds.at(static_cast<size_t>(spec.kind));
    found.push_back({{"name", spec.name},
                     {"kind", kind},
                     {"default", or_null(spec.default_value)},
                     {"choices", or_null(spec.choices)},
                     {"doc", spec.doc}});
    rows.push_back(
        {spec.name, kind, spec.default_value == nullptr ? "(required)" : spec.default_value,
         spec.doc + (spec.choices == nullptr ? "" : std::string(" One of ") + spec.choices + ".")});
  }
  report.table(rows);
  return found;
}

Json add_rules(Report& report, std::span<const KernelsRule> rules) {
  constexpr std::array kKinds{"", "dtypes", "may_alias", "added", "run_time", "random"};
  Json found = Json::array();
  std::vector<Row> rows = {{"RULE ON", "SINCE REVISION", "MEANING"}};
  for (const KernelsRule& rule : rules) {
    Json entry{{"kind", kKinds.at(static_cast<size_t>(rule.kind))},
               {"name", rule.name},
               {"since_revision", rule.since_revision}};
    std::string meaning = "Each run may give its own value.";
    if (rule.kind == KERNELS_RULE_ADDED) {
      meaning = "Was added to the op.";
    } else if (rule.kind == KERNELS_RULE_RANDOM) {
      meaning = "If it is 0, each run of a forward op draws a value in (0, 1).";
    } else if (rule.kind == KERNELS_RULE_DTYPES) {
      const kernels::DTypeSet dtypes(rule.dtypes);
      Row names = names_of(dtypes.list());
      Row words = names;
      if (dtypes.contains(kernels::DType::any)) {
        names.emplace_back("any");
        words.emplace_back("of the call's dtype");
      }
      entry["dtypes"] = names;
      meaning = "May be " + join(words, " or ") + ".";
    } else if (rule.kind == KERNELS_RULE_MAY_ALIAS) {
      entry["other"] = rule.other;
      meaning = std::string("May be the very memory of ") + rule.other + ".";
    }
    found.push_back(entry);
    rows.push_back({rule.name, std::to_string(rule.since_revision), meaning});
  }
  report.table(rows);
  return found;
}

void add_dtypes(Report& report, const Json& by_backend) {
  std::vector<Row> rows = {{"BACKEND", "DTYPES"}};
  for (const auto& [backend, names] : by_backend.items()) rows.push_back({backend, join(names)});
  report.table(rows);
}

void list_ops(Report& report, const Runtime& runtime, const Query& query) {
  report.json = Json::array();
  std::vector<Row> rows = {{"OP", "BACKENDS", "DTYPES"}};
  for (const std::string& op : query.passes ? runtime.passes() : runtime.ops()) {
    const Json by_backend = dtypes_by_backend(runtime, query, op);
    if (!is_listed(query, op) || (by_backend.empty() && !query.backend.empty())) continue;
    report.json.push_back({{"op", op}, {"dtypes", by_backend}});
    Row backends;
    for (const auto& item : by_backend.items()) backends.push_back(item.key());
    rows.push_back(
        {op, join(backends), join(names_of(runtime.dtypes(op, query.backend, query.parsed_layout())))});
  }
  report.table(rows);
}

}  // namespace

void list(const Runtime& runtime, const Query& query) {
  check_backend(runtime, query);
  Report report;
  if (query.kernels) {
    report.json = add_kernels(report, runtime, query);
  } else {
    list_ops(report, runtime, query);
  }
  if (report.json.empty() && !query.part.empty()) runtime.schema(query.part);  // for the runtime's hint
  report.print(query.json);
}

void dtypes(const Runtime& runtime, const Query& query) {
  const Row names = names_of(runtime.dtypes(query.op, query.backend, query.parsed_layout()));
  Report report;
  report.json = {
      {"op", query.op}, {"dtypes", names}, {"backends", dtypes_by_backend(runtime, query, query.op)}};
  add_dtypes(report, report.json["backends"]);
  if (names.empty()) report.line("No kernel is registered.");
  report.print(query.json);
}

void describe(const Runtime& runtime, const Query& query) {
  const KernelsSchema& schema = runtime.schema(query.op);
  check_backend(runtime, query);
  Report report;
  report.line(query.op + ": " + schema.doc);
  if (schema.gradient != nullptr) report.line(std::string("Its gradient is ") + schema.gradient + ".");
  const bool is_pass = (schema.flags & KERNELS_OP_PASS) != 0;
  const bool sees_empty = (schema.flags & KERNELS_OP_SEES_EMPTY) != 0;
  if (is_pass) report.line("It is a pass, which ops are lowered to.");
  if (sees_empty) report.line("Its kernels also get calls with empty inputs.");
  report.json = {{"op", schema.name},
                 {"doc", schema.doc},
                 {"pass", is_pass},
                 {"sees_empty", sees_empty},
                 {"gradient", schema.gradient == nullptr ? Json() : Json(schema.gradient)}};
  report.json["inputs"] = add_tensors(report, "INPUT", {schema.inputs, schema.num_inputs}, "optional");
  report.json["outputs"] = add_tensors(report, "OUTPUT", {schema.outputs, schema.num_outputs}, "on request");
  report.json["attributes"] = add_attrs(report, {schema.attrs, schema.num_attrs});
  report.json["rules"] = add_rules(report, {schema.rules, schema.num_rules});
  report.json["dtypes"] = dtypes_by_backend(runtime, query, query.op);
  add_dtypes(report, report.json["dtypes"]);
  report.json["kernels"] = add_kernels(report, runtime, query);
  report.print(query.json);
}

void plugins(const Runtime& runtime, const Query& query) {
  check_backend(runtime, query);
  Report report;
  report.json = {{"plugins", Json::array()}, {"backends", Json::array()}};
  std::vector<Row> rows = {{"PLUGIN", "VERSION", "FILE", "STATE"}};
  for (const kernels::PluginInfo& plugin : runtime.plugins()) {
    report.json["plugins"].push_back({{"name", plugin.name},
                                      {"version", plugin.version},
                                      {"path", plugin.path},
                                      {"loaded", plugin.loaded},
                                      {"reason", plugin.refusal}});
    rows.push_back(
        {plugin.name, plugin.version, plugin.path, plugin.loaded ? "loaded" : "refused: " + plugin.refusal});
  }
  if (rows.size() == 1) {
    report.line("No plugin is in kernels/plugins/ beside libkernels.so, or in KERNELS_PLUGIN_PATH.");
  }
  report.table(rows);

  rows = {{"BACKEND", "PLUGIN", "STATE"}};
  for (const kernels::BackendInfo& backend : runtime.backends()) {
    if (!selected(query, backend.name)) continue;
    const auto [available, message] = runtime.probe(backend.name);
    report.json["backends"].push_back({{"name", backend.name},
                                       {"plugin", backend.plugin},
                                       {"device_type", backend.device_type},
                                       {"available", available},
                                       {"message", message}});
    rows.push_back({backend.name, backend.plugin,
                    (available ? "ready" : "unavailable") + (message.empty() ? "" : ": " + message)});
  }
  report.table(rows);
  report.print(query.json);
}

}  // namespace kernelctl

#include "conformance/suite.hpp"

#include <fnmatch.h>
#include <strings.h>

#include <algorithm>
#include <map>
#include <set>
#include "conformance/backward_pool.hpp"
#include "conformance/networks.hpp"
#include "conformance/plugin_tables.hpp"
#include "conformance/random.hpp"

namespace kernels::conformance {
namespace {

// A suite gives up after this many failures, or once it has been declined so often for each case accepted.
constexpr int64_t kMostFailures = 3;
constexpr int64_t kFirstDeclines = 2000;
constexpr int64_t kDeclinesPerCase = 300;

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

// What the registrations of some kernels serve.
struct Coverage {
  std::set<std::pair<std::string, DType>> keys;
  std::set<std::string> passes;
  std::set<std::string> kernels;
};

Suite suite_of(const Selection& selection, const std::string& backend, const std::string& kernel,
               const Coverage& coverage) {
  Suite suite{
      backend,         kernel, {}, selection.cases * std::ssize(coverage.passes), selection.index.has_value(),
      coverage.kernels};
  // Shuffled, so that a short suite is not all of its first ops. A kernel's cases are not its op's again.
  Random random(kernel + ' ' + std::to_string(selection.seed));
  const int64_t index = selection.index.value_or(kernel.empty() ? 0 : random.between(1, 999) * 1000);
  // Naming this kernel allows Winograd's algorithm, as the option does.
  Mode mode = selection.mode;
  mode.allow_winograd |= kernel == "cpu.winograd";
  for (const auto& [op, dtype] : coverage.keys) {
    suite.starts.insert(suite.starts.begin() + random.between(0, std::ssize(suite.starts)),
                        {op, dtype, selection.seed, index, mode});
  }
  return suite;
}

// Small networks, if some kernel under test serves one of the ops that most of them have.
void add_networks(const Runtime& runtime, const Selection& selection, const std::string& backend,
                  std::vector<Suite>& suites) {
  Coverage coverage{{{kNetworks, DType::float32}}, {kNetworks}};
  for (const char* op : {"conv2d", "pool2d", "batch_norm", "add"}) {
    for (const KernelInfo& kernel : runtime.kernels(op)) {
      const bool is_tested =
          kernel.backend == backend && (selection.plugin.empty() || kernel.plugin == selection.plugin);
      if (is_tested && kernel.dtypes.contains(DType::float32)) coverage.kernels.insert(kernel.name);
    }
  }
  if (matches(selection.ops, kNetworks) && selection.kernels.empty() && !coverage.kernels.empty() &&
      (selection.dtype == DType::any || selection.dtype == DType::float32))
    suites.push_back(suite_of(selection, backend, "", coverage));
}

// The reference runs what the backend lacks, so that the borders are checked too.
Verdict check_networks(const Runtime& runtime, const Suite& suite, const CaseId& id) {
  Random random(std::to_string(id.seed) + ' ' + std::to_string(id.index));
  const NetworkSpec spec{.seed = random.bits(), .has_non_finite = random.percent(20)};
  const bool lends = random.percent(50);
  return check_network(runtime, spec,
                       {.backends = {suite.backend, "reference"},
                        .threads = random.pick({1, 2, 3}),
                        .lent_threads = lends ? 3 : 0,
                        .thread_pool = lends ? &kBackwardPool : nullptr,
                        .skipped_stages = KERNELS_STAGE_PLACE,
                        .cache_bytes = random.pick<size_t>({0, 8 << 10})},
                       suite.tested);
}

void add_suites(const Runtime& runtime, const Selection& selection, const std::string& backend,
                std::vector<Suite>& suites) {
  std::map<std::string, Coverage> by_kernel;
  const std::vector<std::string> lowered = lowered_ops(runtime, selection.plugin);
  for (const std::string& op : runtime.ops()) {
    if (!matches(selection.ops, op)) continue;
    Coverage of_op{{}, {op}};
    std::vector<DType> dtypes = runtime.dtypes(op, backend);
    if (selection.dtype != DType::any)
      std::erase_if(dtypes, [&](DType dtype) { return dtype != selection.dtype; });
    // The plugin's lowering is under test even where all the kernels are another's.
    const bool tests_lowering = std::ranges::count(lowered, op) > 0;
    if (tests_lowering) {
      for (const DType dtype : dtypes) of_op.keys.emplace(op, dtype);
    }
    for (const KernelInfo& kernel : runtime.kernels(op)) {
      if (kernel.backend != backend || (!selection.plugin.empty() && kernel.plugin != selection.plugin)) {
        continue;
      }
      for (const DType dtype : dtypes) {
        if (!kernel.dtypes.contains(dtype)) continue;
        of_op.keys.emplace(op, dtype);
        if (!tests_lowering) of_op.kernels.insert(kernel.name);
        by_kernel[kernel.name].kernels = {kernel.name};
        by_kernel[kernel.name].keys.emplace(op, dtype);
        by_kernel[kernel.name].passes.insert(kernel.op);
      }
    }
    if (!of_op.keys.empty() && selection.kernels.empty()) {
      suites.push_back(suite_of(selection, backend, "", of_op));
    }
  }
  if (selection.index && selection.kernels.empty()) return;
  for (const auto& [kernel, coverage] : by_kernel) {
    if (selection.kernels.empty() || kernel == selection.kernels || matches(selection.kernels, kernel)) {
      suites.push_back(suite_of(selection, backend, kernel, coverage));
    }
  }
}

}  // namespace

std::optional<CaseId> Suite::next(const Tally& tally) const {
  const int64_t accepted = tally.passed + tally.failed;
  // Drawing a network takes far longer than drawing a call.
  const int64_t patience =
      starts.front().op == kNetworks ? 4 * wanted : kFirstDeclines + kDeclinesPerCase * accepted;
  const bool over = replays ? tally.drawn() >= std::ssize(starts)
                            : accepted >= wanted || tally.failed >= kMostFailures ||
                                  tally.declined + tally.idle >= patience;
  if (over || tally.abandoned) return std::nullopt;
  CaseId id = starts[tally.drawn() % starts.size()];
  id.index += tally.drawn() / std::ssize(starts);
  return id;
}

std::vector<Suite> plan_suites(const Runtime& runtime, const Selection& selection) {
  runtime.find("conv2d", "reference");
  // An unknown name gets the runtime's hint.
  if (selection.ops.find_first_of("*?[") == std::string::npos && selection.ops != kNetworks)
    runtime.schema(selection.ops);
  if (!selection.backend.empty()) {
    const Availability named = runtime.probe(selection.backend);
    if (!named.available) throw Error(KERNELS_UNAVAILABLE, named.message);
  }
  std::vector<Suite> suites;
  for (const BackendInfo& backend : runtime.backends()) {
    const bool chosen = selection.backend.empty()
                            ? backend.name != "reference" || !selection.plugin.empty()
                            : strcasecmp(backend.name.c_str(), selection.backend.c_str()) == 0;
    if (!chosen) continue;
    add_suites(runtime, selection, backend.name, suites);
    add_networks(runtime, selection, backend.name, suites);
  }
  return suites;
}

Verdict check(const Runtime& runtime, const Suite& suite, const CaseId& id,
              const std::function<void(const std::string& call)>& announce) {
  try {
    if (id.op == kNetworks) {
      announce("a small network");
      return check_networks(runtime, suite, id);
    }
    announce("shape inference of " + id.op);
    const Case drawn = generate_case(runtime, id);
    announce(describe(drawn));
    return check_case(runtime, suite.backend, suite.kernel, drawn, suite.tested);
  } catch (const Error& error) {
    if (error.status() == KERNELS_DECLINED) return {Outcome::declined, error.what()};
    return {Outcome::failed, std::string("error: ") + error.what()};
  }
}

std::vector<std::string> replay_arguments(const Suite& suite, const CaseId& id) {
  std::vector<std::string> arguments{"--backend", suite.backend,           "--op",   id.op,
                                     "--dtype",   name_of(id.dtype),       "--seed", std::to_string(id.seed),
                                     "--case",    std::to_string(id.index)};
  if (!suite.kernel.empty()) arguments.insert(arguments.end(), {"--kernel", suite.kernel});
  if (id.mode.large) arguments.emplace_back("--large");
  if (id.mode.strict) arguments.emplace_back("--strict");
  if (id.mode.corners) arguments.emplace_back("--corners");
  if (id.mode.allow_winograd) arguments.emplace_back("--allow-winograd");
  if (id.mode.no_gradients) arguments.emplace_back("--no-gradients");
  return arguments;
}

}  // namespace kernels::conformance

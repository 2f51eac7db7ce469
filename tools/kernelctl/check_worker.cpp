// The child process of `kernelctl check`: the only one that runs a plugin's code.
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include "check_request.hpp"
#include "conformance/dirty_memory.hpp"

namespace kernelctl {
namespace {

using namespace kernels::conformance;
using nlohmann::json;

void send(int descriptor, const json& event) {
  dprintf(descriptor, "%s\n", event.dump(-1, ' ', false, json::error_handler_t::replace).c_str());
}

// Returns the name that the plugin gives itself.
std::string load(const kernels::Runtime& runtime, const std::string& path) {
  runtime.load_plugin(std::filesystem::absolute(path));
  for (const kernels::PluginInfo& plugin : runtime.plugins()) {
    std::error_code ignored;
    if (plugin.loaded && std::filesystem::equivalent(plugin.path, path, ignored)) return plugin.name;
  }
  throw kernels::Error(KERNELS_BAD_PLUGIN, path + " is not among the loaded plugins");
}

std::vector<Suite> announce_suites(const kernels::Runtime& runtime, const Selection& selection,
                                   int descriptor) {
  std::vector<Suite> suites;
  json listed = json::array();
  std::map<std::string, std::string> skipped;
  for (const kernels::PluginInfo& plugin : runtime.plugins()) {
    if (!plugin.loaded) skipped[plugin.path] = plugin.refusal;
  }
  for (const Suite& suite : plan_suites(runtime, selection)) {
    const kernels::Availability availability = runtime.probe(suite.backend);
    if (availability.available) {
      suites.push_back(suite);
      listed.push_back({{"backend", suite.backend}, {suite.kernel.empty() ? "op" : "kernel", suite.name()}});
    } else {
      skipped[suite.backend] = availability.message;
    }
  }
  send(descriptor, {{"event", "suites"}, {"suites", listed}, {"skipped", skipped}});
  return suites;
}

}  // namespace

void run_check_worker(const CheckRequest& request, std::vector<Tally> tallies, int descriptor) try {
  // Cases ask for more threads than there are cores, where OpenMP's spinning takes longer than the work.
  setenv("OMP_WAIT_POLICY", "passive", 0);
  std::optional<DirtyMemory> dirty;
  if (request.selection.mode.corners) {
    const kernels::Runtime source;
    if (!request.plugin_path.empty()) load(source, request.plugin_path);
    dirty.emplace(source);
  }
  const kernels::Runtime runtime({.allocator = dirty ? dirty->allocator() : nullptr});
  Selection selection = request.selection;
  if (!request.plugin_path.empty()) selection.plugin = load(runtime, request.plugin_path);
  const std::vector<Suite> suites = announce_suites(runtime, selection, descriptor);
  tallies.resize(suites.size());
  for (size_t i = 0; i < suites.size(); ++i) {
    while (const std::optional<CaseId> id = suites[i].next(tallies[i])) {
      const json replay = replay_arguments(suites[i], *id);
      const auto announce = [&](const std::string& call) {
        send(descriptor, {{"event", "case"}, {"suite", i}, {"call", call}, {"replay", replay}});
      };
      const Verdict verdict = check(runtime, suites[i], *id, announce);
      send(descriptor, {{"event", "verdict"},
                        {"outcome", verdict.outcome},
                        {"message", verdict.message},
                        {"kernels", verdict.kernels},
                        {"gradient_checked", verdict.gradient_checked},
                        {"gradient_unchecked", verdict.gradient_unchecked}});
      // A device may stay in error after a failure, and would then fail every later case of this process.
      if (verdict.outcome == Outcome::failed && runtime.device(suites[i].backend).device_type != kDLCPU)
        return send(descriptor, {{"event", "restart"}});
      tallies[i].add(verdict.outcome);
    }
  }
  send(descriptor, {{"event", "done"}});
} catch (const std::exception& error) {
  send(descriptor, {{"event", "error"}, {"message", error.what()}});
}

}  // namespace kernelctl

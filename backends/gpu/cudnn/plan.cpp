#include "cudnn/plan.hpp"

#include "cudnn/errata.hpp"

namespace kernels::gpu::cudnn {
namespace {

// Engine configurations, best first.
std::vector<Descriptor> suggest(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
  heuristics.finalize("asking for engines");

  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> raw(
      heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0));
  if (raw.empty()) return {};
  for (cudnnBackendDescriptor_t& slot : raw) {
    configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).keep(heuristics);
    slot = configurations.back().raw();
  }
  // The first count was only a bound.
  const size_t count =
      heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw.data(), raw.size());
  while (configurations.size() > count) configurations.pop_back();
  return configurations;
}

// An engine's notes of one kind, of which cuDNN knows `kinds`.
template <class Note>
std::vector<Note> notes_of(const Descriptor& engine, cudnnBackendAttributeName_t name,
                           cudnnBackendAttributeType_t type, Note kinds) {
  std::vector<Note> notes(kinds);
  notes.resize(std::min(engine.get(name, type, notes.data(), notes.size()), notes.size()));
  return notes;
}

struct Engine {
  std::string name;
  bool keeps_nan;  // Without cuDNN's note of this, the engine's ReLU may turn a NaN into 0.
};

// Describes the configuration's engine, unless the request rules it out.
std::optional<Engine> admit(const Descriptor& configuration, const Request& request) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.raw();
  configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &raw, 1);
  const int64_t index = engine.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  if (has_erratum(request.graph, index)) return {};
  const auto behaviour = notes_of(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                  CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  const bool compiles = std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
  if (compiles && !request.may_compile) return {};

  const auto notes = notes_of(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                              CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto arithmetic = describe_arithmetic(notes, request.graph.convolution.dtype, request.allowed);
  if (!arithmetic) return {};
  std::string name = "engine " + std::to_string(index) + *arithmetic;
  if (compiles) name += ", compiled";
  if (std::ranges::count(request.failed_engines, name) > 0) return {};
  return Engine{name, std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP) > 0};
}

// Runs one step of the search. If cuDNN refuses it, for any reason but a lack of memory, the search goes on.
template <class Step>
void attempt(std::string& refusal, const Step& step) {
  try {
    step();
  } catch (const Error& error) {
    if (error.status() == KERNELS_OUT_OF_MEMORY) throw;
    refusal = error.what();
  }
}

// If there is no plan, `refusal` has the last reason that cuDNN gave, or is left as it was.
std::optional<Plan> search(Session& session, const Request& request, std::string& refusal) {
  const Session::Planning planning(session);
  std::optional<Descriptor> graph;
  attempt(refusal, [&] { graph = describe(session, request.graph); });
  if (!graph) return {};

  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    // A fused fallback engine is far slower than a good plain one and a pass of our own.
    if (mode == CUDNN_HEUR_MODE_FALLBACK && request.graph.fusion) break;
    std::vector<Descriptor> configurations;
    attempt(refusal, [&] { configurations = suggest(*graph, mode); });
    for (const Descriptor& configuration : configurations) {
      std::optional<Plan> found;
      bool loses_nan = false;
      attempt(refusal, [&] {
        const std::optional<Engine> engine = admit(configuration, request);
        if (!engine) return;
        loses_nan = request.graph.fusion && request.graph.fusion->relu && !engine->keeps_nan;
        if (loses_nan) return;
        Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        session.attach(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
        plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration).finalize("making a plan");
        const auto bytes = static_cast<size_t>(plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
        if (bytes <= request.workspace_limit) found = Plan{plan, bytes, engine->name};
      });
      // The engines that follow are slower than a good plain one and a pass of our own.
      if (loses_nan) return {};
      if (found) return found;
    }
  }
  return {};
}

}  // namespace

Plan make_plan(Session& session, const Request& request) {
  std::string refusal = "cuDNN has no engine with the precision, determinism and workspace asked for";
  if (const std::optional<Plan> plan = search(session, request, refusal)) return *plan;
  throw Error(KERNELS_DECLINED, refusal);
}

std::optional<Plan> try_plan(Session& session, const Request& request) {
  std::string refusal;
  return search(session, request, refusal);
}

}  // namespace kernels::gpu::cudnn

#include "core/graph/model.hpp"

#include <algorithm>
#include <chrono>

#include "core/graph/editor.hpp"
#include "core/graph/flows.hpp"
#include "core/src/locks.hpp"

namespace kernels::graph {
namespace {

constexpr size_t kUsualPlanLimit = size_t{32} << 20U;
// What an operation and its inferred call hold on the heap, rounded up from convolution's.
constexpr size_t kOperationBytes = 4096;

// Puts the nodes of each share together, so that a chain finds them in one piece.
void sort_shares(std::vector<std::shared_ptr<Node>>& nodes) {
  const auto share_of = [](const auto& node) { return node->share; };
  for (auto first = nodes.begin(); first != nodes.end();) {
    const auto end = std::ranges::find(first, nodes.end(), 0, share_of);
    std::ranges::stable_sort(first, end, {}, share_of);
    first = end == nodes.end() ? end : end + 1;
  }
}

void rewrite(Network& network, const Targets& targets) {
  Editor editor(network, targets);
  if (targets.runs(KERNELS_STAGE_SIMPLIFY)) simplify(editor);
  const Site& first = targets.sites[0];
  if (targets.runs(KERNELS_STAGE_SCHEDULE) && first.device == kHostDevice && first.team.threads().count > 1)
    ops::share_channels(editor, first.team.threads().count);
  if (targets.runs(KERNELS_STAGE_FUSE)) fuse(editor);
  sort_shares(network.nodes);
}

// Networks repeat their blocks, and planning each only once makes a new size much cheaper.
void sign_nodes(Network& network, const Constants& constants) {
  std::map<std::pair<const ops::Op*, std::string>, int32_t> signatures;
  for (const auto& node : network.nodes) {
    if (node->late) continue;
    std::string text = cat(node->wanted(), " ", constants.filter_signature(*node));
    for (const Attr& attr : node->attrs) {
      text += cat(" ", attr.name, " ", attr.kind, " ", attr.integer, " ", attr.real, " ", attr.text.size(),
                  " ", attr.text, " ", attr.ints.size());
      for (const int64_t entry : attr.ints) text += cat(" ", entry);
    }
    node->signature =
        signatures.try_emplace({node->op, std::move(text)}, signatures.size() + 1).first->second;
  }
}

Shape key_of(const Arguments& arguments) {
  Shape key;
  const auto add = [&](const Argument& argument) {
    key.insert(key.end(), {std::ssize(argument.view.shape), static_cast<int64_t>(argument.device),
                           argument.is_unaligned ? 1 : 0});
    for (const Shape* list : {&argument.view.shape, &argument.view.strides})
      key.insert(key.end(), list->begin(), list->end());
  };
  std::ranges::for_each(arguments.inputs, add);
  for (const std::optional<Argument>& output : arguments.outputs)
    output ? add(*output) : key.push_back(kAbsent);
  return key;
}

size_t bytes_of(const Blueprint& blueprint) {
  size_t bytes = blueprint.operations.size() * kOperationBytes;
  for (const Routine& routine : blueprint.routines) {
    for (const auto& step : routine.draft.steps) bytes += step->bytes();
  }
  for (const Stage& stage : blueprint.stages) {
    for (const std::vector<Launch>& part : stage.parts) {
      for (const Launch& launch : part)
        bytes += sizeof launch + launch.operands.capacity() * sizeof(Launch::Operand);
    }
  }
  return bytes;
}

}  // namespace

Model::Model(const KernelsRuntime& runtime, Network network, const KernelsCompileOptions& options,
             const Model* sibling)
    : targets_(runtime, options),
      network_(std::move(network)),
      plan_limit_(options.plan_bytes != 0 ? options.plan_bytes : kUsualPlanLimit),
      arenas_(sibling != nullptr ? sibling->arenas_ : std::make_shared<Arenas>()) {
  const auto is_same = [](const Site& a, const Site& b) { return a.backend == b.backend; };
  if (sibling != nullptr &&
      (sibling->targets_.context != targets_.context ||
       !std::ranges::equal(sibling->targets_.sites, targets_.sites, is_same) ||
       !core::same_device(sibling->targets_.devices.back().id, targets_.devices.back().id)))
    refuse("models can share arenas only if they have the same runtime, backends and device");
  for (const Site& site : targets_.sites) site.team.pool_for_planning(targets_.options.thread_pool);
  rewrite(network_, targets_);
  constants_.emplace(network_, targets_);
  sign_nodes(network_, *constants_);
  for (const auto& node : network_.nodes) {
    first_site(compiled(), *node, {});
    node->example = nullptr;
  }
  targets_.options.thread_pool = nullptr;
}

Blueprint Model::make_blueprint(const Arguments& arguments, const Occasion& occasion,
                                Verdicts& verdicts) const {
  for (;;) {
    Blueprint blueprint = lay_out(compiled(), arguments, place(compiled(), arguments, verdicts), verdicts);
    const Flows flows(compiled(), blueprint, verdicts);
    schedule(targets_, flows, blueprint);
    if (!prepare_launches(compiled(), flows, occasion, blueprint, verdicts)) continue;
    allocate(targets_, blueprint);
    return blueprint;
  }
}

std::shared_ptr<const Blueprint> Model::blueprint_for(const Arguments& arguments,
                                                      const KernelsThreadPool* pool) const {
  Shape key = key_of(arguments);
  {
    const std::lock_guard lock(core::locks().cache);
    if (const auto found = index_.find(key); found != index_.end()) {
      recent_.splice(recent_.begin(), recent_, found->second);
      return found->second->blueprint;
    }
  }
  Verdicts verdicts;
  auto blueprint = std::make_shared<const Blueprint>(make_blueprint(arguments, {.pool = pool}, verdicts));
  // What leaves the list is destroyed after the lock is released, since that runs plugins' code.
  std::list<Recent> outside{{std::move(key), blueprint, bytes_of(*blueprint)}};
  const std::lock_guard lock(core::locks().cache);
  // Another thread may have planned the same size meanwhile.
  if (!index_.emplace(outside.front().key, outside.begin()).second) return blueprint;
  plan_bytes_ += outside.front().bytes;
  recent_.splice(recent_.begin(), outside);
  while (plan_bytes_ > plan_limit_ && recent_.size() > 1) {
    plan_bytes_ -= recent_.back().bytes;
    index_.erase(recent_.back().key);
    outside.splice(outside.end(), recent_, std::prev(recent_.end()));
  }
  return blueprint;
}

void Model::run(Tensors inputs, Tensors outputs, const KernelsRunOptions& options) const {
  const std::shared_ptr<const Blueprint> blueprint =
      blueprint_for(read_arguments(inputs, outputs), options.thread_pool);
  if (!targets_.context->tracing()) return run(*blueprint, inputs, outputs, options, nullptr);
  const auto start = std::chrono::steady_clock::now();
  const auto trace = [&](KernelsStatus status) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    ops::Names shapes;
    for (const DLTensor* input : inputs)
      shapes.push_back(describe(from_dlpack(input->dtype), {input->shape, input->shape + input->ndim}));
    targets_.context->trace({sizeof(KernelsTrace), "graph", targets_.sites[0].backend->name,
                             cat("graph(", ops::join(shapes), ")").c_str(),
                             cat(blueprint->operations.size(), " steps").c_str(), elapsed.count(), status});
  };
  try {
    run(*blueprint, inputs, outputs, options, nullptr);
  } catch (const Error& error) {
    trace(error.status());
    throw;
  }
  trace(KERNELS_OK);
}

void Model::run(const Blueprint& blueprint, Tensors inputs, Tensors outputs, const KernelsRunOptions& options,
                double* seconds) const {
  if (options.workspace.data != nullptr || options.num_attrs != 0)
    refuse("a model has its own workspace, and takes no run-time attributes");
  for (size_t site = 0; site < targets_.listed; ++site)
    targets_.sites[site].team.pool_for_run(options.thread_pool);
  for (size_t i = 0; i < outputs.size(); ++i)
    check_output(i, ops::read_tensor(*outputs[i], "an output"), blueprint.outputs[i].view);
  check_memory(compiled(), inputs, outputs);

  const Arenas::Lease arenas(*arenas_, targets_, blueprint.arena_bytes, options.stream);
  std::vector<KernelsBuffer> buffers;
  buffers.reserve(blueprint.buffers.size());
  for (const Buffer& buffer : blueprint.buffers) {
    const auto index = static_cast<size_t>(buffer.offset);
    if (buffer.kind == Buffer::Kind::constant) {
      buffers.push_back({const_cast<void*>(buffer.data), 0});
    } else if (buffer.kind == Buffer::Kind::argument) {
      const DLTensor& tensor = *(index < inputs.size() ? inputs[index] : outputs[index - inputs.size()]);
      buffers.push_back({tensor.data, tensor.byte_offset});
    } else {
      buffers.push_back(
          {arenas.starts[buffer.device].data, arenas.starts[buffer.device].byte_offset + index});
    }
  }
  execute(compiled(), blueprint, buffers, options, seconds);
}

KernelsModelMemory Model::memory() const {
  KernelsModelMemory memory{.constant_bytes = constants_->bytes(), .arena_bytes = arenas_->idle_bytes()};
  const std::lock_guard lock(core::locks().cache);
  memory.plan_bytes = plan_bytes_;
  memory.sizes = recent_.size();
  return memory;
}

}  // namespace kernels::graph

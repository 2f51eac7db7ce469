// A compiled graph. What it computes never changes; it only remembers the plans of recent sizes, and keeps
// arenas.
#pragma once

#include "core/graph/arenas.hpp"
#include "core/graph/blueprint.hpp"

namespace kernels::graph {

using Tensors = std::span<const DLTensor* const>;

class Model {
 public:
  // Runs the stages that do not depend on the size. It shares the arenas of `sibling`, unless that is null.
  Model(const KernelsRuntime& runtime, Network network, const KernelsCompileOptions& options,
        const Model* sibling);

  Compiled compiled() const { return {network_, targets_, *constants_}; }
  // Checks a run's tensors, but not their data. Without `outputs` they are as the model lays them out.
  Arguments read_arguments(Tensors inputs, std::optional<Tensors> outputs) const;
  // Runs the other stages.
  Blueprint make_blueprint(const Arguments& arguments, const Occasion& occasion, Verdicts& verdicts) const;
  // The same, unless the size is a recent one.
  std::shared_ptr<const Blueprint> blueprint_for(const Arguments& arguments,
                                                 const KernelsThreadPool* pool) const;

  void run(Tensors inputs, Tensors outputs, const KernelsRunOptions& options) const;
  // `seconds` is execute's.
  void run(const Blueprint& blueprint, Tensors inputs, Tensors outputs, const KernelsRunOptions& options,
           double* seconds) const;
  KernelsModelMemory memory() const;

 private:
  struct Recent {
    Shape key;
    std::shared_ptr<const Blueprint> blueprint;
    size_t bytes;
  };

  Targets targets_;
  Network network_;
  std::optional<Constants> constants_;
  size_t plan_limit_;
  // These three are under the cache lock.
  mutable std::list<Recent> recent_;  // most recently used first
  mutable std::map<Shape, std::list<Recent>::iterator> index_;
  mutable size_t plan_bytes_ = 0;
  std::shared_ptr<Arenas> arenas_;
};

// Refuses tensors that lack data, and outputs that overlap another tensor.
void check_memory(const Compiled& model, Tensors inputs, Tensors outputs);

// Shows how a model runs these inputs. With `runs` it also runs them, and adds the times. `outputs`
// may be empty.
void report(const Model& model, Tensors inputs, Tensors outputs, const KernelsRunOptions& options,
            std::optional<int32_t> runs, const std::function<void(const KernelsReport&)>& visit);

}  // namespace kernels::graph

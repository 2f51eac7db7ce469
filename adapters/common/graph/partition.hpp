// Some of a host's nodes, compiled into one model.
#pragma once

#include <map>

#include "adapters/common/graph/choice.hpp"
#include "adapters/common/graph/tally.hpp"

namespace kernels::adapters {

// A run was refused. The host's adapter turns it into the error that its own kernel would raise.
struct RunFailure : Error {
  RunFailure(KernelsStatus status, const std::string& message, std::string host_op)
      : Error(status, message), op(std::move(host_op)) {}

  std::string op;  // of the host's node that refused its inputs, if one did
};

class Partition {
 public:
  // It copies or packs the constants, so the host may free its own afterwards. It shares the working memory
  // of `sibling`, unless that is null.
  Partition(const HostGraph& graph, const Claim& claim, const GraphSettings& settings, Tally& tally,
            const Partition* sibling);
  ~Partition();
  Partition(const Partition&) = delete;
  Partition& operator=(const Partition&) = delete;

  // The values that a run reads, each once.
  const std::vector<ValueId>& inputs() const { return inputs_; }

  // Gives the host's memory for one of the claim's outputs, which is dense and row-major.
  using Allocate = std::function<void*(size_t output, DType dtype, std::span<const int64_t> shape)>;
  // Several threads may call it at once. `pool` is null unless the settings lend threads.
  void run(std::span<const DLTensor> inputs, const Allocate& allocate, const KernelsThreadPool* pool) const;

 private:
  // How the model gets one of its inputs from those of the partition.
  struct Feed {
    size_t input;
    std::optional<size_t> element;  // see Builder::Input
  };
  // How one of the claim's outputs is made: it is an output of the model, or shape arithmetic.
  struct Product {
    size_t output;
    std::optional<Measure> measure;
  };
  // What each run adds to the tally. The host's nodes are counted, and the model's steps share the time as
  // they did in the first run.
  struct Ledger {
    struct Entry {
      uint64_t nodes = 0;
      double share = 0;
    };
    std::map<Counter*, Entry> entries;
    double winograd_share = 0;
  };
  using Tensors = std::span<const DLTensor* const>;

  void check(KernelsStatus status) const;
  const Ledger* run_first(Tensors inputs, Tensors outputs, const KernelsRunOptions& options) const;
  Ledger read_ledger(const KernelsReport* report) const;

  std::shared_ptr<const void> formulas_;
  std::unique_ptr<KernelsModel, decltype(&kernels_model_destroy)> model_{nullptr, kernels_model_destroy};
  std::vector<ValueId> inputs_;
  std::vector<Feed> feeds_;
  std::vector<Product> products_;
  std::vector<KernelsValue> measured_;  // their gauges are the model's last outputs
  std::vector<std::string> ops_;        // of the host's nodes
  std::vector<int32_t> origins_;        // for each of our nodes, an index into those or -1
  std::vector<std::string> backends_;
  Tally& tally_;
  mutable std::atomic<const Ledger*> ledger_{nullptr};  // known after the first run
};

}  // namespace kernels::adapters

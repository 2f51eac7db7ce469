// The counts of a host's nodes, by op and by the backend that ran them.
#pragma once

#include <functional>

#include "adapters/common/counter.hpp"

namespace kernels::adapters {

// Like a Counter, it takes no lock and lives as long as the process.
class Tally {
 public:
  // Nodes that stay with the host are counted under no backend.
  Counter& counter(std::string_view op, std::string_view backend = {});

  // Visits each op with its runs on a backend and a null reason, and with each reason and a null backend.
  using Visit =
      std::function<void(const char* op, const char* backend, const char* reason, const Counter::Total&)>;
  void each(const Visit& visit) const;

 private:
  struct Entry {
    std::string op, backend;
    Counter counter = {};
    std::atomic<Entry*> next{nullptr};
  };

  std::atomic<Entry*> first_{nullptr};
};

}  // namespace kernels::adapters

// Counts and times the calls of one of a host's ops: those that we computed, and those that we handed back,
// by reason.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace kernels::adapters {

// It takes no lock, which a fork could leave held, and lives as long as the process.
class Counter {
 public:
  struct Total {
    void add(uint64_t more_calls, double more_seconds) {
      calls.fetch_add(more_calls, std::memory_order_relaxed);
      if (more_seconds > 0) seconds.fetch_add(more_seconds, std::memory_order_relaxed);
    }

    std::atomic<uint64_t> calls{0};
    std::atomic<double> seconds{0};
  };

  Total& ran() { return ran_; }
  const Total& ran() const { return ran_; }

  Total& declined(std::string_view reason) {
    size_t position = 0;
    for (std::atomic<Reason*>* link = &first_;; ++position) {
      if (position == kMostReasons) reason = "other reasons";
      Reason* known = link->load();
      if (known == nullptr) {
        auto* added = new Reason{std::string(reason)};
        if (link->compare_exchange_strong(known, added)) return added->total;
        delete added;
      }
      if (known->text == reason) return known->total;
      link = &known->next;
    }
  }

  // Calls visit(reason, total).
  template <class Visit>
  void each_decline(const Visit& visit) const {
    for (const Reason* reason = first_.load(); reason != nullptr; reason = reason->next.load()) {
      visit(reason->text, reason->total);
    }
  }

 private:
  // The runtime's reasons name shapes, so there is no end to them.
  static constexpr size_t kMostReasons = 100;

  struct Reason {
    std::string text;
    Total total = {};
    std::atomic<Reason*> next{nullptr};
  };

  Total ran_;
  std::atomic<Reason*> first_{nullptr};
};

}  // namespace kernels::adapters

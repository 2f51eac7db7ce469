// Counts the calls of one of a host's ops: those that we computed, and those that we handed back, by reason.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace kernels::adapters {

// It takes no lock, which a fork could leave held, and lives as long as the process.
class Counter {
 public:
  void count_run(uint64_t calls = 1) { ran_.fetch_add(calls, std::memory_order_relaxed); }

  void count_decline(std::string_view reason) {
    size_t position = 0;
    for (std::atomic<Reason*>* link = &first_;; ++position) {
      if (position == kMostReasons) reason = "other reasons";
      Reason* known = link->load();
      if (known == nullptr) {
        auto* added = new Reason{std::string(reason)};
        if (link->compare_exchange_strong(known, added)) return;
        delete added;
      }
      if (known->text == reason) {
        ++known->calls;
        return;
      }
      link = &known->next;
    }
  }

  uint64_t ran() const { return ran_.load(); }

  // Calls visit(reason, calls).
  template <class Visit>
  void each_decline(const Visit& visit) const {
    for (const Reason* reason = first_.load(); reason != nullptr; reason = reason->next.load()) {
      visit(reason->text, reason->calls.load());
    }
  }

 private:
  // The runtime's reasons name shapes, so there is no end to them.
  static constexpr size_t kMostReasons = 100;

  struct Reason {
    std::string text;
    std::atomic<uint64_t> calls{1};
    std::atomic<Reason*> next{nullptr};
  };

  std::atomic<uint64_t> ran_{0};
  std::atomic<Reason*> first_{nullptr};
};

}  // namespace kernels::adapters

#include "adapters/common/graph/tally.hpp"

namespace kernels::adapters {

Counter& Tally::counter(std::string_view op, std::string_view backend) {
  for (std::atomic<Entry*>* link = &first_;;) {
    Entry* known = link->load();
    if (known == nullptr) {
      auto* added = new Entry{std::string(op), std::string(backend)};
      if (link->compare_exchange_strong(known, added)) return added->counter;
      delete added;
    }
    if (known->op == op && known->backend == backend) return known->counter;
    link = &known->next;
  }
}

void Tally::each(const Visit& visit) const {
  for (const Entry* entry = first_.load(); entry != nullptr; entry = entry->next.load()) {
    if (!entry->backend.empty())
      visit(entry->op.c_str(), entry->backend.c_str(), nullptr, entry->counter.ran());
    entry->counter.each_decline([&](const std::string& reason, const Counter::Total& total) {
      visit(entry->op.c_str(), nullptr, reason.c_str(), total);
    });
  }
}

}  // namespace kernels::adapters

#include "core/src/cache.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstring>
#include <utility>

#include "core/src/host.hpp"
#include "core/src/locks.hpp"
#include "core/src/status.hpp"
#include "ops/rules.hpp"

namespace kernels::core {
namespace {

// The devices' bound over the host's. By default it holds 10,000 of cuDNN's plans, which is a hundred layers
// with their gradients at over thirty input sizes.
constexpr size_t kDeviceLimitFactor = 16;

// All that a plan depends on, as words. It reads a call that has not been checked yet: one that it cannot
// describe is not cached, and planning then says what is wrong with it.
class KeyWriter {
 public:
  KeyWriter(const Registry& registry, const CheckedCall& call) : registry_(registry), call_(call) {}

  bool write() {
    const CheckedCall& call = call_;
    const KernelsOptions& options = *call.options;
    add(pair(call.layout, call.dtype));
    add(pair(static_cast<int32_t>(call.wanted), (options.allow_tf32 != 0) +
                                                    2 * (options.allow_nondeterministic != 0) +
                                                    4 * (options.allow_winograd != 0)));
    add(options.limit_workspace != 0 ? options.workspace_limit : SIZE_MAX);
    add(call.num_inputs | call.num_outputs << 8U | call.num_attrs << 16U |
        uint64_t{options.kernel != nullptr} << 24U | uint64_t{options.thread_pool != nullptr} << 25U);
    if (options.shared_filter != nullptr) return false;
    bool valid = add_text(call.op) && (options.kernel == nullptr || add_text(options.kernel));
    valid =
        valid && add_tensors({call.inputs, call.num_inputs}) && add_tensors({call.outputs, call.num_outputs});
    for (const KernelsAttr& attr : std::span(call.attrs, call.num_attrs)) valid = valid && add_attr(attr);
    return valid;
  }

  void add(uint64_t word) { *next_++ = word; }
  std::span<const uint64_t> words() const { return {words_.data(), next_}; }

  uint64_t hash() const {
    uint64_t hash = 0;
#pragma GCC unroll 8
    for (const uint64_t word : words()) hash = hash * 0x9e3779b97f4a7c15 + word;
    return hash;
  }

  static uint64_t pair(int32_t low, int32_t high) {
    return uint64_t{static_cast<uint32_t>(high)} << 32U | static_cast<uint32_t>(low);
  }

 private:
  bool fits(size_t count) const { return std::cmp_less_equal(count, words_.data() + kMostWords - next_); }

  // With its terminator, so that it needs no length.
  bool add_text(const char* text) {
    if (text == nullptr) return false;
    const size_t length = std::strlen(text);
    const size_t count = length / sizeof(uint64_t) + 1;
    if (!fits(count)) return false;
    next_[count - 1] = 0;
    std::memcpy(next_, text, length);
    next_ += count;
    return true;
  }

  bool add_tensors(std::span<const DLTensor* const> tensors) {
    uint64_t* next = next_;  // a local stays in a register
    for (const DLTensor* tensor : tensors) {
      if (tensor == nullptr) {
        *next++ = UINT64_MAX;
        continue;
      }
      const auto rank = static_cast<size_t>(tensor->ndim);
      if (rank > KERNELS_MAX_RANK || (tensor->shape == nullptr && rank > 0)) return false;
      // Where within an element the data starts.
      const uint64_t misalignment =
          (reinterpret_cast<uintptr_t>(tensor->data) + tensor->byte_offset) * CHAR_BIT &
          (tensor->dtype.bits - 1U) & 0xFFU;
      *next++ = pair(tensor->ndim * 2 + (tensor->strides != nullptr), std::bit_cast<int32_t>(tensor->dtype)) +
                (misalignment << 8U);
      *next++ = std::bit_cast<uint64_t>(tensor->device);
      next = copy_words(tensor->shape, rank, next);
      if (tensor->strides != nullptr) next = copy_words(tensor->strides, rank, next);
    }
    next_ = next;
    return true;
  }

  static uint64_t* copy_words(const int64_t* from, size_t count, uint64_t* to) {
    if (count != 4) return std::copy_n(from, count, to);
    std::memcpy(to, from, 4 * sizeof *to);  // the usual rank, in a few instructions
    return to + 4;
  }

  bool add_attr(const KernelsAttr& attr) {
    if (!add_text(attr.name)) return false;
    add(static_cast<uint64_t>(attr.kind));
    switch (attr.kind) {
      case KERNELS_ATTR_INTS:
      case KERNELS_ATTR_FLOATS:
        if (!fits(attr.count) || (attr.ints == nullptr && attr.count > 0)) return false;
        add(attr.count);
        next_ = copy_words(attr.ints, attr.count, next_);
        return true;
      case KERNELS_ATTR_STRING:
        return add_text(attr.text);
      case KERNELS_ATTR_FLOAT:
        if (!is_given_at_run_time(attr)) add(std::bit_cast<uint64_t>(attr.real));
        return true;
      default:
        add(static_cast<uint64_t>(attr.integer));
        return true;
    }
  }

  bool is_given_at_run_time(const KernelsAttr& attr) const {
    const auto found = registry_.ops().find(call_.op);
    return found != registry_.ops().end() && ops::run_time_attr(*found->second.op, attr.name) != nullptr;
  }

  const Registry& registry_;
  const CheckedCall& call_;
  // Texts and lists stop at kMostWords. All tensors, and the few words that go with a list, fit after that.
  static constexpr size_t kMostWords = 512;
  std::array<uint64_t, kMostWords + kWorkspaceSlot * (2 * KERNELS_MAX_RANK + 2) + 8> words_;
  uint64_t* next_ = words_.data();
};

const DLTensor* first_input(const CheckedCall& call) {
  for (const DLTensor* tensor : std::span(call.inputs, call.num_inputs)) {
    if (tensor != nullptr) return tensor;
  }
  return nullptr;
}

}  // namespace

bool PlanCache::Key::operator==(const Key& other) const {
  return words.size() == other.words.size() &&
         std::memcmp(words.data(), other.words.data(), words.size_bytes()) == 0;
}

std::shared_ptr<const Plan> PlanCache::plan_for(const KernelsRuntime& runtime, const CheckedCall& call,
                                                bool utility) {
  const Registry& registry = runtime.registry();
  const DLTensor* first = first_input(call);
  const Backend* backend =
      first == nullptr ? nullptr : find_backend(registry, call.backend, first->device, utility);
  const Threads threads = backend == nullptr ? Threads{} : runtime.threads_for(*backend, *call.options);
  KeyWriter writer(registry, call);
  writer.add(registry.id());
  writer.add(reinterpret_cast<uintptr_t>(backend));
  writer.add(KeyWriter::pair(threads.count, utility + 2 * threads.lent));
  const bool cacheable = writer.write() && backend != nullptr;
  const uint64_t hash = writer.hash();
  const Key key{writer.words(), hash};

  std::shared_ptr<const Plan> plan = cacheable ? find(key) : nullptr;
  if (!plan) {
    plan = std::make_shared<const Plan>(runtime, registry, call,
                                        PlanSettings{.utility = utility, .cached = true}, threads);
    if (cacheable) insert(key, plan, backend->on_host() ? host_ : devices_);
  }
  return plan;
}

std::shared_ptr<const Plan> PlanCache::find(const Key& key) {
  const std::lock_guard lock(locks().cache);
  const auto found = index_.find(key);
  if (found == index_.end()) {
    ++misses_;
    return nullptr;
  }
  ++hits_;
  Entries& entries = found->second->shelf->entries;
  entries.splice(entries.begin(), entries, found->second);
  return found->second->plan;
}

size_t PlanCache::limit_of(const Shelf& shelf) const {
  return &shelf == &host_ ? limit_ : std::min(limit_, SIZE_MAX / kDeviceLimitFactor) * kDeviceLimitFactor;
}

void PlanCache::insert(const Key& key, const std::shared_ptr<const Plan>& plan, Shelf& shelf) {
  Dropped dropped;
  dropped.entries.push_back({{key.words.begin(), key.words.end()},
                             key.hash,
                             plan,
                             plan->memory().own_bytes + key.words.size_bytes(),
                             &shelf});
  const auto entry = dropped.entries.begin();
  const std::lock_guard lock(locks().cache);
  // Another thread may have made the same plan meanwhile.
  if (entry->bytes > limit_of(shelf) || !index_.emplace(Key{entry->words, entry->hash}, entry).second) {
    return;
  }
  shelf.entries.splice(shelf.entries.begin(), dropped.entries);
  shelf.bytes += entry->bytes;
  trim(dropped);
}

PlanCache::Workspace::Workspace(const Context& context, size_t bytes)
    : block_(plan_cache().take_workspace(bytes)) {
  if (!block_.empty()) return;
  const auto release = [](void* data) { host_backend().deallocate(0, data, nullptr); };
  block_.push_back({{context.allocate(host_backend(), kHost, bytes, nullptr), release}, bytes});
}

PlanCache::Workspace::~Workspace() { plan_cache().keep_workspace(block_); }

// If none is large enough, one is dropped. So there are never more of them than calls have run at once.
PlanCache::HostBlocks PlanCache::take_workspace(size_t bytes) {
  HostBlocks taken, outgrown;
  const std::lock_guard lock(locks().cache);
  const auto fits = std::ranges::find_if(workspaces_, [&](const auto& idle) { return idle.bytes >= bytes; });
  if (fits != workspaces_.end()) {
    drop(fits, taken);
  } else if (!workspaces_.empty() && bytes <= limit_ / 2) {
    drop(std::prev(workspaces_.end()), outgrown);
  }
  return taken;
}

void PlanCache::keep_workspace(HostBlocks& block) noexcept {
  Dropped dropped;
  const size_t bytes = block.front().bytes;
  const std::lock_guard lock(locks().cache);
  if (bytes > limit_ / 2 || host_.entries.empty()) return;
  workspaces_.splice(workspaces_.begin(), block);
  workspace_bytes_ += bytes;
  host_.bytes += bytes;
  trim(dropped);
}

void PlanCache::drop(Entries::iterator entry, Entries& dropped) {
  index_.erase(Key{entry->words, entry->hash});
  entry->shelf->bytes -= entry->bytes;
  dropped.splice(dropped.end(), entry->shelf->entries, entry);
}

void PlanCache::drop(HostBlocks::iterator workspace, HostBlocks& dropped) {
  workspace_bytes_ -= workspace->bytes;
  host_.bytes -= workspace->bytes;
  dropped.splice(dropped.end(), workspaces_, workspace);
}

// Workspaces may have half of the bound, and go with the last plan.
void PlanCache::trim(Dropped& dropped) {
  const auto keep_workspaces = [&](size_t bytes) {
    while (workspace_bytes_ > bytes) drop(std::prev(workspaces_.end()), dropped.workspaces);
  };
  keep_workspaces(limit_ / 2);
  for (Shelf* shelf : {&host_, &devices_}) {
    while (shelf->bytes > limit_of(*shelf)) drop(std::prev(shelf->entries.end()), dropped.entries);
  }
  if (host_.entries.empty()) keep_workspaces(0);
}

void PlanCache::drop_plans_of(const Context& context) noexcept {
  Dropped dropped;
  const std::lock_guard lock(locks().cache);
  for (Shelf* shelf : {&host_, &devices_}) {
    for (auto next = shelf->entries.begin(); next != shelf->entries.end();) {
      const auto entry = next++;
      if (&entry->plan->context() == &context) drop(entry, dropped.entries);
    }
  }
  trim(dropped);
}

void PlanCache::set_limit(size_t bytes) noexcept {
  Dropped dropped;
  const std::lock_guard lock(locks().cache);
  limit_ = bytes;
  trim(dropped);
}

KernelsCacheInfo PlanCache::info() const noexcept {
  const std::lock_guard lock(locks().cache);
  return {.limit_bytes = limit_,
          .bytes = host_.bytes + devices_.bytes,
          .plans = index_.size(),
          .hits = hits_,
          .misses = misses_};
}

PlanCache& plan_cache() noexcept {
  // Never destroyed: by then a plugin's own libraries may have shut down, and other threads may still call.
  alignas(PlanCache) static std::array<std::byte, sizeof(PlanCache)> storage;
  static PlanCache* const cache = new (storage.data()) PlanCache;
  return *cache;
}

}  // namespace kernels::core

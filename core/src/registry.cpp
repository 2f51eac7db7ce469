#include "core/src/registry.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/src/host.hpp"
#include "core/src/status.hpp"

namespace kernels::core {
namespace {

// Far above the types that DLPack hands out.
constexpr int32_t kFirstPrivateDeviceType = 1 << 16;

uint64_t next_id() {
  static std::atomic<uint64_t> last{0};
  return ++last;
}

bool claims_device(const Backend& backend) { return (backend.flags & KERNELS_CLAIMS_DEVICE) != 0; }

// A tensor names its device but not its backend, so backends of one device type get each other's memory. That
// is safe on the host, where DLPack says what a handle is (CUDA and ROCm), or with one allocator.
bool can_share_memory(const Backend& a, const Backend& b) {
  return a.on_host() || a.device_type == kDLCUDA || a.device_type == kDLROCM || a.allocate == b.allocate;
}

ops::Names names_of(const std::vector<const Backend*>& backends) {
  ops::Names names;
  for (const Backend* backend : backends) names.emplace_back(backend->name);
  return names;
}

std::string loaded(const std::vector<const Backend*>& backends) {
  if (backends.empty()) return "No backend is loaded: `kernelctl plugins` says which plugins were found.";
  return "Loaded: " + ops::join(names_of(backends));
}

}  // namespace

Registry::Registry() : id_(next_id()) {
  for (const ops::Op& op : ops::builtin_ops()) ops_[op.name].op = &op;
}

Registry Registry::with(const Plugin& plugin) const {
  Registry next = *this;
  next.id_ = next_id();
  for (const Backend& backend : plugin.backends) next.add(backend);
  for (const ops::Op& op : plugin.ops) {
    OpEntry& entry = next.ops_[op.name];
    if (entry.op != nullptr && (!entry.op->yields_name || !entry.kernels.empty()))
      refuse("op ", op.name, " is already defined");
    entry.op = &op;
  }
  for (const ops::Op& op : plugin.ops) {
    if (!op.gradient.empty()) {
      in_context([&] { return cat("the gradient of ", op.name); }, [&] { next.op(op.gradient); });
    }
  }
  for (const ops::Op& op : plugin.ops) {
    in_context([&] { return cat("the parts of ", op.name); }, [&] { next.check_parts(op); });
  }
  for (const Registration& kernel : plugin.kernels) {
    in_context([&] { return cat("kernel ", kernel.name); }, [&] { next.add(kernel); });
  }
  for (auto& [name, entry] : next.ops_) {
    entry.kernels_of_parts.clear();
    if (!entry.op->main_parts.empty()) entry.kernels_of_parts = next.kernels_of_parts(*entry.op);
  }
  return next;
}

void Registry::check_parts(const ops::Op& whole) const {
  for (const ops::Names& parts : whole.needs) {
    for (const std::string& part : parts) {
      if (std::ranges::count(with_parts(op(part)), &whole) != 0) refuse(part, " leads back to ", whole.name);
    }
  }
}

void Registry::add(const Backend& backend) {
  for (const Backend* other : backends_) {
    if (ops::equal_ignoring_case(other->name, backend.name)) {
      refuse("backend ", backend.name, " is already defined by plugin ", other->plugin);
    }
    if (other->device_type != backend.device_type) continue;
    if (!can_share_memory(backend, *other)) {
      refuse("backend ", backend.name, " has memory of its own on device type ", backend.device_type,
             ", as backend ", other->name, " of plugin ", other->plugin,
             " has, and a tensor cannot say whose it is; give one of them a device type of its own, from ",
             kFirstPrivateDeviceType, " up");
    }
    if (claims_device(backend) && claims_device(*other)) {
      refuse("backend ", backend.name, " claims the device type that backend ", other->name,
             " has claimed; without KERNELS_CLAIMS_DEVICE it runs when it is named");
    }
  }
  const auto after = std::find_if(backends_.begin(), backends_.end(), [&](const Backend* other) {
    return std::string_view(other->name) > backend.name;
  });
  backends_.insert(after, &backend);
}

void Registry::add(const Registration& kernel) {
  const Backend& owner = backend(kernel.backend);
  std::vector<Entry>& entries = ops_.at(op(kernel.op).name).kernels;
  for (const auto& [other_backend, other] : entries) {
    const DTypeSet shared(other->dtypes & kernel.dtypes);
    if (other_backend == &owner && other->layout == kernel.layout && other->priority == kernel.priority &&
        shared.bits != 0) {
      refuse("it ties with kernel ", other->name, " of plugin ", other->plugin, " at priority ",
             kernel.priority, " for ", kernel.op, " on ", owner.name, " (", name_of(Layout{kernel.layout}),
             "; ", shared, "); give one another priority");
    }
  }
  entries.push_back({&owner, &kernel});
}

// Replaces the words that other libraries have for our ops.
static std::string in_our_words(std::string_view name) {
  constexpr std::array<std::array<std::string_view, 2>, 15> kWords{{{"batchnorm", "batch_norm"},
                                                                    {"instancenorm", "instance_norm"},
                                                                    {"groupnorm", "group_norm"},
                                                                    {"backward", "grad"},
                                                                    {"im2col", "unfold"},
                                                                    {"col2im", "fold"},
                                                                    {"maxpool", "pool"},
                                                                    {"avgpool", "pool"},
                                                                    {"averagepool", "pool"},
                                                                    {"convolution", "conv2d"},
                                                                    {"convtranspose2d", "conv2d_transpose"},
                                                                    {"conv_transpose2d", "conv2d_transpose"},
                                                                    {"conv_transpose3d", "conv3d_transpose"},
                                                                    {"convtranspose", "conv2d_transpose"},
                                                                    {"deconv", "conv2d_transpose"}}};
  std::string ours = ops::lowered(name);
  for (const auto& [theirs, word] : kWords) {
    if (const size_t at = ours.find(theirs); at != std::string::npos) ours.replace(at, theirs.size(), word);
  }
  return ours == "max_pool" || ours == "avg_pool" || ours == "pool" ? "pool2d" : ours;
}

const ops::Op& Registry::op(std::string_view name) const {
  if (const auto found = ops_.find(name); found != ops_.end()) return *found->second.op;
  // Few callers mean a pass, so one is suggested only for a slip in its own name.
  ops::Names known;
  for (const auto& [each, entry] : ops_) {
    const bool pass = (entry.op->schema.flags & KERNELS_OP_PASS) != 0;
    if (!pass || ops::edit_distance(each, name) <= 1) known.emplace_back(each);
  }
  fail(KERNELS_NOT_FOUND, "unknown op ", quote(name), ".", ops::suggestion(in_our_words(name), known));
}

const std::vector<Registry::Entry>& Registry::kernels(const ops::Op& op) const {
  static const auto* const none = new std::vector<Entry>;
  const auto found = ops_.find(op.name);
  return found != ops_.end() && found->second.op == &op ? found->second.kernels : *none;
}

const Backend* Registry::find_backend(const char* name) const {
  // The exact spelling first, since every call by name comes through here.
  for (const Backend* backend : backends_) {
    if (std::strcmp(backend->name, name) == 0) return backend;
  }
  for (const Backend* backend : backends_) {
    if (ops::equal_ignoring_case(backend->name, name)) return backend;
  }
  return nullptr;
}

const Backend& Registry::backend(const char* name) const {
  if (const Backend* found = find_backend(name)) return *found;
  fail(KERNELS_NOT_FOUND, "unknown backend ", quote(name), ".", ops::suggestion(name, names_of(backends_)),
       " ", loaded(backends_));
}

const Backend* Registry::find_backend_for(const DLDevice& device) const {
  const Backend* last = nullptr;
  size_t count = 0;
  for (const Backend* backend : backends_) {
    if (backend->device_type != type_of(normalized(device))) continue;
    if (claims_device(*backend)) return backend;
    last = backend;
    ++count;
  }
  // A device with a single backend needs no claim. On the host that would let `reference` run unasked.
  return count == 1 && !last->on_host() ? last : nullptr;
}

const Backend& Registry::backend_for(const DLDevice& device) const {
  if (const Backend* found = find_backend_for(device)) return *found;
  fail(KERNELS_NOT_FOUND, "no backend claims ", normalized(device), "; name one, or load its plugin. ",
       loaded(backends_));
}

std::vector<const ops::Op*> Registry::with_parts(const ops::Op& whole) const {
  std::vector<const ops::Op*> found = {&whole};
  for (size_t i = 0; i < found.size(); ++i) {
    for (const ops::Names& names : ops::concat(found[i]->needs, {found[i]->may_use})) {
      for (const std::string& name : names) {
        if (std::count(found.begin(), found.end(), &op(name)) == 0) found.push_back(&op(name));
      }
    }
  }
  return found;
}

std::vector<Registry::Entry> Registry::kernels_of_parts(const ops::Op& whole) const {
  // Planning asks this of each fused pass, so those have their answers ready.
  const auto listed = ops_.find(whole.name);
  if (listed != ops_.end() && listed->second.op == &whole && !listed->second.kernels_of_parts.empty())
    return listed->second.kernels_of_parts;
  std::vector<Entry> found;
  for (const ops::Op* part : with_parts(whole)) {
    if (part != &whole) found.insert(found.end(), kernels(*part).begin(), kernels(*part).end());
  }
  return found;
}

DTypeSet Registry::dtypes(const ops::Op& whole, const Backend* backend, Layout layout) const {
  DTypeSet set;
  if (backend == nullptr) {
    for (const Backend* each : backends_) set = set | dtypes(whole, each, layout);
    return set;
  }
  if (whole.name == zero_fill_kernel().op) return DTypeSet(zero_fill_kernel().dtypes);
  for (const auto& [owner, kernel] : kernels(whole)) {
    const bool fits = layout == Layout::ALL_LAYOUT || kernel->layout == KERNELS_ALL_LAYOUT ||
                      Layout{kernel->layout} == layout;
    if (owner == backend && fits) set.bits |= kernel->dtypes;
  }
  for (const ops::Names& passes : whole.needs) {
    KernelsDTypeSet shared = ~KernelsDTypeSet{0};
    for (const std::string& pass : passes) shared &= dtypes(op(pass), backend, layout).bits;
    set.bits |= shared;
  }
  return set;
}

void Registry::require_kernel(const ops::Op& whole, const Backend* backend, Layout layout,
                              DType dtype) const {
  const auto serves = [&](DTypeSet set) { return dtype == DType::any ? set.bits != 0 : set.contains(dtype); };
  const DTypeSet there = dtypes(whole, backend, layout);
  if (serves(there)) return;
  if (serves(dtypes(whole, backend, Layout::ALL_LAYOUT))) {
    fail(KERNELS_NOT_FOUND, "no kernel for layout ", name_of(layout),
         "; under ALL_LAYOUT the tensors are packed to one that has it");
  }
  if (there.bits != 0) fail(KERNELS_NOT_FOUND, "no kernel for ", dtype, "; registered: ", there);
  std::vector<const Backend*> others;
  std::copy_if(backends_.begin(), backends_.end(), std::back_inserter(others),
               [&](const Backend* other) { return serves(dtypes(whole, other, layout)); });
  ops::Names missing;
  for (const ops::Op* part : with_parts(whole)) {
    if (part != &whole && !part->lower && !serves(dtypes(*part, backend, layout))) {
      missing.push_back(part->name);
    }
  }
  fail(KERNELS_NOT_FOUND, "no kernel is registered. ",
       missing.empty() ? "" : "Missing passes: " + ops::join(missing) + ". ",
       others.empty() ? loaded(backends_) : "Backends that have one: " + ops::join(names_of(others)));
}

}  // namespace kernels::core

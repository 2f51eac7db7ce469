#include "adapters/common/graph/partition.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include "adapters/common/timing.hpp"

namespace kernels::adapters {
namespace {

constexpr int32_t kProfiledRuns = 15;

bool prints_profiles() {
  const char* setting = std::getenv("KERNELS_PROFILE");
  return setting != nullptr && std::string_view(setting) == "1";
}

// Its extents have the room of any tensor's, so that a descriptor can point to them.
struct Described {
  std::array<int64_t, KERNELS_MAX_RANK> shape;
  DLTensor tensor;

  void assign(DLDataType dtype, std::span<const int64_t> extents) {
    std::ranges::copy(extents, shape.begin());
    tensor = {nullptr, kHost, static_cast<int32_t>(extents.size()), dtype, shape.data()};
  }
};

// Ends of slices are often the largest integers, for which the largest extent does as well.
Described& carry(const DLTensor& measure, size_t element, Described& carrier) {
  const int64_t number = measure.dtype.bits == 32 ? static_cast<const int32_t*>(measure.data)[element]
                                                  : static_cast<const int64_t*>(measure.data)[element];
  const int64_t held = std::clamp<int64_t>(number, -KERNELS_MAX_EXTENT, KERNELS_MAX_EXTENT);
  if (held != number && number / (INT64_MAX / 2) == 0)
    throw Error(KERNELS_INVALID_ARGUMENT, "an extent exceeds 2^31 - 1");
  carrier.assign(to_dlpack(DType::float32),
                 std::array<int64_t, 3>{0, std::max<int64_t>(held, 0), std::max<int64_t>(-held, 0)});
  return carrier;
}

void store(const Number& number, DType dtype, void* data, size_t index) {
  if (dtype == DType::int64) static_cast<int64_t*>(data)[index] = number.integer();
  if (dtype == DType::int32) static_cast<int32_t*>(data)[index] = static_cast<int32_t>(number.integer());
  if (dtype == DType::float32) static_cast<float*>(data)[index] = static_cast<float>(number.real());
  if (dtype == DType::float64) static_cast<double*>(data)[index] = static_cast<double>(number.real());
}

template <class T>
size_t index_in(std::vector<T>& list, const T& item) {
  const size_t index = std::ranges::find(list, item) - list.begin();
  if (index == list.size()) list.push_back(item);
  return index;
}

}  // namespace

Partition::Partition(const HostGraph& graph, const Claim& claim, const GraphSettings& settings, Tally& tally,
                     const Partition* sibling)
    : backends_(settings.backends), tally_(tally) {
  Builder builder(settings.runtime, graph);
  for (const int32_t index : claim.nodes) {
    builder.translate(graph.nodes[index], settings.translator_of(graph.nodes[index]));
    origins_.resize(builder.nodes(), static_cast<int32_t>(ops_.size()));
    ops_.push_back(graph.nodes[index].op);
  }
  std::vector<KernelsValue> outputs;
  for (const ValueId value : claim.outputs) {
    Product& product = products_.emplace_back(Product{outputs.size()});
    if (builder.is_measure(value)) {
      for (const Number& number : product.measure.emplace(builder.measure(value)).numbers)
        number.list_measured(measured_);
    } else {
      outputs.push_back(builder.any_tensor(value).value);
    }
  }
  for (const KernelsValue value : measured_) outputs.push_back(builder.gauge(value).value);
  origins_.resize(builder.nodes(), -1);
  for (const auto& [value, element] : builder.inputs()) feeds_.push_back({index_in(inputs_, value), element});
  formulas_ = builder.formulas();
  if (outputs.empty()) return;  // it has only constants to give

  std::vector<const char*> backends;
  backends.reserve(backends_.size());
  for (const std::string& name : backends_) backends.push_back(name.c_str());
  const KernelsCompileOptions options{
      .struct_size = sizeof options,
      .backends = backends.data(),
      .num_backends = backends.size(),
      .options = &settings.options,
      .shares_arenas_with = sibling != nullptr ? sibling->model_.get() : nullptr};
  KernelsModel* model = nullptr;
  check(kernels_graph_compile(builder.graph(), outputs.data(), outputs.size(), &options, &model));
  model_.reset(model);
}

Partition::~Partition() { delete ledger_.load(); }

void Partition::check(KernelsStatus status) const {
  if (status == KERNELS_OK) return;
  // The message starts with the number of our node, in whose place the user gets the host's op.
  const char* message = kernels_last_error();
  constexpr std::string_view kNode = "node ";
  char* rest = nullptr;
  const size_t node = std::string_view(message).starts_with(kNode)
                          ? std::strtoul(message + kNode.size(), &rest, 10)
                          : SIZE_MAX;
  if (node >= origins_.size() || origins_[node] < 0) throw RunFailure(status, message, "");
  const std::string& op = ops_[origins_[node]];
  throw RunFailure(status, op + " node" + rest, op);
}

void Partition::run(std::span<const DLTensor> inputs, const Allocate& allocate,
                    const KernelsThreadPool* pool) const {
  const Stopwatch watch;
  std::vector<Described> carriers(feeds_.size());
  std::vector<const DLTensor*> fed;
  fed.reserve(feeds_.size());
  for (const auto& [input, element] : feeds_)
    fed.push_back(element ? &carry(inputs[input], *element, carriers[fed.size()]).tensor : &inputs[input]);

  std::vector<Described> results(products_.size() + measured_.size());
  std::vector<const DLTensor*> outputs;
  outputs.reserve(results.size());
  auto lists = std::tie(results, outputs);
  const auto describe = [](void* context, size_t index, const DLTensor* output) {
    auto& [described, pointers] = *static_cast<decltype(lists)*>(context);
    described[index].assign(output->dtype, {output->shape, output->shape + output->ndim});
    pointers.push_back(&described[index].tensor);
  };
  const KernelsRunOptions options{.struct_size = sizeof options, .thread_pool = pool};
  if (model_) check(kernels_model_infer(model_.get(), fed.data(), fed.size(), &options, describe, &lists));

  std::vector<const int64_t*> extents;
  for (const DLTensor* gauge : std::span(outputs).last(measured_.size())) extents.push_back(gauge->shape + 1);
  for (size_t i = 0; i < products_.size(); ++i) {
    if (const auto& measure = products_[i].measure) {
      const int64_t length = std::ssize(measure->numbers);
      void* data = allocate(i, measure->dtype, std::span(&length, measure->is_scalar ? 0 : 1));
      for (int64_t k = 0; k < length; ++k)
        store(measure->numbers[k].evaluate(measured_, extents.data()), measure->dtype, data, k);
    } else {
      DLTensor& tensor = results[products_[i].output].tensor;
      tensor.data = allocate(i, from_dlpack(tensor.dtype), {tensor.shape, tensor.shape + tensor.ndim});
    }
  }
  const Ledger* ledger = ledger_.load();
  if (ledger == nullptr) {
    ledger = run_first(fed, outputs, options);
  } else if (model_) {
    check(kernels_model_run(model_.get(), fed.data(), fed.size(), outputs.data(), outputs.size(), &options));
  }
  const double seconds = watch.seconds();
  for (const auto& [counter, entry] : ledger->entries) counter->ran().add(entry.nodes, entry.share * seconds);
  add_winograd_saving(ledger->winograd_share * seconds);
}

const Partition::Ledger* Partition::run_first(Tensors inputs, Tensors outputs,
                                              const KernelsRunOptions& options) const {
  std::optional<Ledger> read;
  auto context = std::pair(this, &read);
  const auto keep = [](void* given, const KernelsReport* report) {
    const auto& [partition, ledger] = *static_cast<decltype(context)*>(given);
    *ledger = partition->read_ledger(report);
  };
  const auto profile = [&](int32_t runs, void (*visit)(void*, const KernelsReport*)) {
    check(kernels_model_profile(model_.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                                &options, runs, visit, &context));
  };
  if (model_ && is_timed()) {
    profile(0, keep);
  } else if (model_) {
    check(kernels_model_run(model_.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                            &options));
    if (backends_.size() > 1)
      check(kernels_model_explain(model_.get(), inputs.data(), inputs.size(), keep, &context));
  }
  if (model_ && prints_profiles())
    profile(kProfiledRuns, [](void*, const KernelsReport* report) { std::fputs(report->table, stderr); });
  auto made = std::make_unique<const Ledger>(read ? *std::move(read) : read_ledger(nullptr));
  const Ledger* known = nullptr;
  return ledger_.compare_exchange_strong(known, made.get()) ? made.release() : known;
}

// A node counts for the backend that took it at the first size. One without a step of its own, such as a
// view, counts for that of the node before it. Without a report, all count for the CPU.
Partition::Ledger Partition::read_ledger(const KernelsReport* report) const {
  Ledger ledger;
  std::vector<const char*> backends(ops_.size());
  for (size_t i = 0; report != nullptr && i < report->num_nodes; ++i) {
    if (report->nodes[i]->step >= 0 && origins_[i] >= 0)
      backends[origins_[i]] = report->steps[report->nodes[i]->step]->backend;
  }
  const auto first = std::ranges::find_if(backends, std::identity());
  const char* backend = first != backends.end() ? *first : kLastBackend;
  for (size_t i = 0; i < ops_.size(); ++i)
    ++ledger.entries[&tally_.counter(ops_[i], backend = backends[i] != nullptr ? backends[i] : backend)]
          .nodes;
  if (report == nullptr || report->seconds == 0) return ledger;
  for (const KernelsStepReport* step : std::span(report->steps, report->num_steps)) {
    const double share = step->seconds / report->seconds;
    ledger.entries[&tally_.counter(step->op, step->backend)].share += share;
    ledger.winograd_share += share * winograd_share(step->declined);
  }
  return ledger;
}

}  // namespace kernels::adapters

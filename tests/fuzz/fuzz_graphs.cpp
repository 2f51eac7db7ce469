// Any op, with the attributes of one of its conformance cases, on whatever values the graph has so far. Most
// such nodes are wrong. Those that are accepted must run as they do op by op, or be refused where they are
// refused there.
#include "fuzz_graphs.hpp"

#include "conformance/backward_pool.hpp"
#include "conformance/networks.hpp"
#include "conformance/numbers.hpp"

namespace kernels::testing {
namespace {

using namespace conformance;

constexpr int64_t kMostElements = 20000;

const Runtime& runtime() {
  static const Runtime instance;
  return instance;
}

// A value, and what it holds op by op; that is absent if a node before it was refused at this size.
struct Twin {
  Graph::Value value;
  Tensor tensor;
};

// Small integers, and for indices zeros.
Tensor integers(const Shape& shape, DType dtype, Random& random) {
  std::vector<double> numbers(Array(dtype, shape).count());
  for (double& number : numbers)
    number = static_cast<double>(kFloats.contains(dtype) ? random.between(-2, 3) : 0);
  return runtime().copy_to(Array(dtype, shape, numbers).tensor(), kHost);
}

bool is_wrong_call(const Error& error) {
  return error.status() == KERNELS_INVALID_ARGUMENT || error.status() == KERNELS_NOT_FOUND;
}

class Fuzzer {
 public:
  // Returns whether the node was accepted.
  bool add(uint8_t which, uint8_t variant) {
    static const std::vector<std::string> ops = runtime().ops();
    Random random(which * 256 + variant);
    const Case drawn =
        generate_case(runtime(), {.op = ops[which % ops.size()], .dtype = DType::float64, .index = variant});
    if (find_attr(*drawn.schema, "random_u") != nullptr) return false;
    std::vector<Graph::Operand> operands;
    std::vector<Tensor> tensors;
    bool has_tensors = true;
    int inputs_with_unknowns = 0;
    for (const auto& input : drawn.inputs) {
      if (input && input->size() > kMostElements) return false;
      const Twin twin = input ? operand(*input, random) : Twin();
      operands.emplace_back(twin.value);
      tensors.push_back(twin.tensor);
      has_tensors &= !input || twin.tensor;
      inputs_with_unknowns += input && std::ranges::count(twin.value.shape(), kUnknown) > 0 ? 1 : 0;
    }
    std::vector<Tensor> expected;
    try {
      const Kernel kernel = runtime().op(drawn.id.op, "reference");
      for (const Tensor& form : has_tensors ? kernel.infer(tensors, drawn.attrs) : std::vector<Tensor>()) {
        if (form && form.size() > kMostElements) return false;
      }
      if (has_tensors) expected = kernel(tensors, drawn.attrs);
    } catch (const Error& error) {
      if (!is_wrong_call(error)) throw;
    }
    try {
      const std::vector<Graph::Value> results = graph_.call_all(drawn.id.op, operands, drawn.attrs);
      for (size_t i = 0; i < results.size(); ++i) {
        if (results[i]) twins_.push_back({results[i], expected.empty() ? Tensor() : expected[i]});
      }
      return true;
    } catch (const Error& error) {
      // The search for examples may fail where the unknown extents of several inputs depend on each other.
      if (!is_wrong_call(error) || (!expected.empty() && inputs_with_unknowns < 2))
        throw std::logic_error(std::string("a right node is refused: ") + error.what());
      return false;
    }
  }

  void run(uint8_t stages, uint8_t threads) const {
    std::vector<Twin> outputs(twins_.end() - std::min<int64_t>(3, std::ssize(twins_)), twins_.end());
    std::vector<Graph::Value> values;
    values.reserve(outputs.size());
    for (const Twin& output : outputs) values.push_back(output.value);
    const bool is_right =
        std::ranges::all_of(outputs, [](const Twin& output) { return static_cast<bool>(output.tensor); });
    std::vector<Tensor> actual;
    try {
      if (values.empty()) return;
      const Model model = graph_.compile(values, {.backends = {"cpu", "reference"},
                                                  .lent_threads = 1 + threads % 8,
                                                  .skipped_stages = stages < 128 ? stages : 0U,
                                                  .cache_bytes = 1024});
      if (is_right) actual = model(inputs_, {.thread_pool = &kBackwardPool});
      model.explain(inputs_);
    } catch (const Error& error) {
      if (is_right || !is_wrong_call(error)) throw;
    }
    for (size_t i = 0; i < actual.size(); ++i) {
      if (actual[i].shape() != outputs[i].tensor.shape() || actual[i].dtype() != outputs[i].tensor.dtype())
        throw std::logic_error("an output has another form than op by op");
      const Shape known = values[i].shape();
      if (!std::ranges::equal(known, actual[i].shape(), [](int64_t said, int64_t extent) {
            return said == kUnknown || said == extent;
          }))
        throw std::logic_error("an extent that was said to be known is another");
    }
  }

 private:
  // An earlier value of the same rank, a constant, or a new input with some unknown extents.
  Twin operand(const Operand& wanted, Random& random) {
    const auto earlier = std::ranges::find(twins_.rbegin(), twins_.rend(), wanted.shape.size(),
                                           [](const Twin& twin) { return twin.value.shape().size(); });
    if (earlier != twins_.rend() && random.percent(50)) return *earlier;
    const Tensor tensor = integers(wanted.shape, wanted.dtype, random);
    if (random.percent(40)) return {graph_.constant(tensor), tensor};
    Shape extents = wanted.shape;
    for (int64_t& extent : extents) extent = random.percent(50) ? kUnknown : extent;
    return {graph_.input(wanted.dtype, extents), inputs_.emplace_back(tensor)};
  }

  Graph graph_{runtime()};
  std::vector<Twin> twins_;
  std::vector<Tensor> inputs_;
};

}  // namespace

int fuzz_graph(std::span<const uint8_t> bytes) {
  if (bytes.size() < 4) return 0;
  // Random networks are all right, so they reach further into the stages, and their values can be compared.
  if (bytes.size() % 2 != 0) {
    const NetworkSpec spec{.seed = Random(std::string(bytes.begin() + 2, bytes.end())).bits(),
                           .has_non_finite = bytes[1] >= 192};
    const Verdict verdict = check_network(runtime(), spec,
                                          {.lent_threads = 1 + bytes[1] % 64,
                                           .thread_pool = &kBackwardPool,
                                           .skipped_stages = bytes[0] < 128 ? bytes[0] : 0U,
                                           .cache_bytes = 4096});
    if (verdict.outcome == Outcome::failed) throw std::logic_error(verdict.message + '\n' + verdict.kernels);
    return 0;
  }
  Fuzzer fuzzer;
  int accepted = 0;
  for (size_t i = 2; i < bytes.size(); i += 2) accepted += fuzzer.add(bytes[i], bytes[i + 1]) ? 1 : 0;
  fuzzer.run(bytes[0], bytes[1]);
  return accepted;
}

}  // namespace kernels::testing

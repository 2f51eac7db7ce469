// Times whole networks as graphs, against the same layers as prepared plans. docs/use/performance.md has the
// method.
#include <malloc.h>
#include <omp.h>

#include <CLI/CLI.hpp>
#include <atomic>
#include <iostream>
#include <numeric>
#include <random>

#include "networks.hpp"
#include "timing.hpp"

namespace {

using namespace kernels;
using bench::milliseconds;

constexpr double kMiB = 1 << 20;
// A cache line passes between two cores of one die in about 50 ns, and between two dies in about 200.
constexpr double kFarNanoseconds = 110;
const Shape kAnyImage{kUnknown, 3, kUnknown, kUnknown};

struct Settings {
  std::vector<std::string> parts{"speed", "sizes", "compile", "memory", "scaling"};
  std::string network;
  double seconds = 6;
  int64_t batch = 1, side = 224;
  uint32_t skipped_stages = 0;
};

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times.empty() ? NAN : times[times.size() / 2];
}

// Two threads hand a number back and forth.
bool cores_are_far() {
  constexpr int kTurns = 400;
  alignas(128) std::atomic<int> turn = 0;
  double start = 0;
#pragma omp parallel num_threads(2)
  for (int own = omp_get_thread_num(); own < 2 * kTurns; own += 2) {
    while (turn != own) {
    }
    if (own == kTurns) start = omp_get_wtime();
    turn = own + 1;
  }
  return (omp_get_wtime() - start) * 1e9 / kTurns > kFarNanoseconds;
}

class Bench {
 public:
  explicit Bench(Settings settings) : settings_(std::move(settings)) {}

  void speed() const {
    std::printf(
        "\nMedian ms on two threads. The plans have their norms folded and today's fusions.\n"
        "%-24s %-5s %6s %8s %8s %7s %10s %8s\n",
        "", "cores", "rounds", "plans", "graph", "gain", "one thread", "scaling");
    for (const int64_t batch : {1, 8}) {
      for (const char* name : {"mobilenet_v2", "mobilenet_v3", "efficientnet_b0"}) compare(name, batch, 224);
    }
    compare("lraspp", 1, 520);
    for (const char* name : {"resnet18", "resnet50"}) compare(name, 1, 224);
  }

  void sizes() const {
    std::printf("\nA size never seen before, from 160x160 to 288x288, over its second run.\n");
    for (const std::string name : {"mobilenet_v2", "efficientnet_b0", "resnet50"}) {
      if (!is_chosen(name)) continue;
      const bench::Network network = bench::make_network(runtime_, name, false);
      const Model model = compile(network, kAnyImage, {.threads = 2});
      std::vector<double> extra, again;
      for (int64_t i = 0; i < 200; ++i) {
        const Tensor x = image({1, 3, 160 + i * 37 % 128, 160 + i * 53 % 127});
        const double first = milliseconds([&] { model({x}); });
        again.push_back(milliseconds([&] { model({x}); }));
        extra.push_back(first - again.back());
      }
      std::printf("%-16s %4zu nodes: %.2f ms more than %.2f ms, which is %.1f us a node or %.0f%%\n",
                  name.c_str(), network.calls.size(), median(extra), median(again),
                  1e3 * median(extra) / network.calls.size(), 100 * median(extra) / median(again));
    }
  }

  void compiling() const {
    std::printf("\nCompiling, in ms.\n");
    const auto time = [&](const std::string& name, const bench::Network& network, const Tensor& x) {
      const Graph graph(runtime_);
      Graph::Value out;
      std::optional<Model> model;
      const double adding = milliseconds(
          [&] { out = bench::add_to_graph(graph, network, {kUnknown, x.shape()[1], kUnknown, kUnknown}); });
      const double compiling = milliseconds([&] { model = graph.compile({out}, {.threads = 2}); });
      std::printf("%-16s %5zu nodes: adding %6.1f, compiling %6.1f, the first run %6.1f\n", name.c_str(),
                  network.calls.size(), adding, compiling, milliseconds([&] { (*model)({x}); }));
    };
    time("resnet50", bench::make_network(runtime_, "resnet50", false), image({1, 3, 224, 224}));
    for (const int nodes : {2000, 20000}) {
      bench::Network network;
      for (int last = 0; last < nodes; last += 4) {
        const Tensor ones = image({16});
        network.calls.insert(
            network.calls.end(),
            {{"conv2d", {last}, {image({16, 16, 3, 3})}, {{"paddings", 1}}},
             {"batch_norm", {last + 1}, {ones, ones, ones, ones}, {{"is_test", true}, {"epsilon", 1}}},
             {"add", {last + 2, last}},
             {"tanh", {last + 3}}});
      }
      time("residual blocks", network, image({1, 16, 16, 16}));
    }
  }

  void memory() const {
    std::printf("\nMemory after 1,000 sizes from 32x32 to 256x256, at batch 1 to 4, in MiB.\n");
    for (const std::string name : {"mobilenet_v2", "efficientnet_b0", "resnet18"}) {
      if (!is_chosen(name)) continue;
      const bench::Network network = bench::make_network(runtime_, name, false);
      const auto heap = [] { return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd); };
      const double before = heap();
      const Model model = compile(network, kAnyImage, {.threads = 2});
      size_t live = 0;
      for (int64_t i = 0; i < 1000; ++i) {
        const Tensor x = image({i % 16 == 0 ? 1 + i / 16 % 4 : 1, 3, 32 + i * 37 % 225, 32 + i * 53 % 223});
        model({x});
        if (x.size() > 3 * 200 * 200) live = std::max(live, model.explain({x}).live_bytes);
      }
      const KernelsModelMemory held = model.memory();
      std::printf(
          "%-16s weights %.1f, constants %.1f (%.2fx); live values %.1f, arena %.1f (%.2fx); plans of %zu "
          "sizes %.1f; heap %.1f\n",
          name.c_str(), network.weight_bytes / kMiB, held.constant_bytes / kMiB,
          1.0 * held.constant_bytes / network.weight_bytes, live / kMiB, held.arena_bytes / kMiB,
          1.0 * held.arena_bytes / live, held.sizes, held.plan_bytes / kMiB, (heap() - before) / kMiB);
    }
  }

  void scaling() const {
    std::printf("\nThe efficiency of simulated threads, at batch 8.\n");
    for (const std::string name : {"mobilenet_v2", "mobilenet_v3", "efficientnet_b0", "resnet50"}) {
      if (!is_chosen(name)) continue;
      const bench::Network network = bench::make_network(runtime_, name, false);
      const Tensor x = image({8, 3, 224, 224});
      const auto span = [&](int threads) {
        const Model model = compile(network, x.shape(), {.lent_threads = threads});
        const std::vector<Tensor> outputs{runtime_.empty(model.infer({x})[0].shape(), DType::float32)};
        bench::TimingPool pool;
        const KernelsThreadPool lent = lend(pool);
        for (int i = 0; i < 7; ++i) pool.time([&] { model.run({x}, outputs, {.thread_pool = &lent}); });
        return pool.span();
      };
      const double alone = span(1);
      std::printf("%-16s one thread %6.1f ms; 16 threads %.0f%%; 64 threads %.0f%%\n", name.c_str(), alone,
                  100 * alone / 16 / span(16), 100 * alone / 64 / span(64));
    }
  }

  void cores() const { std::puts(cores_are_far() ? "far" : "near"); }

  void profile() const {
    const Tensor x = image({settings_.batch, 3, settings_.side, settings_.side});
    const Model model = compile(bench::make_network(runtime_, settings_.network, false), kAnyImage, {});
    std::cout << model.profile({x}, static_cast<int>(settings_.seconds * 20));
  }

 private:
  bool is_chosen(const std::string& name) const { return name.find(settings_.network) != std::string::npos; }

  // Channels last, with values between 0 and 1.
  Tensor image(const Shape& shape) const {
    Tensor tensor = runtime_.empty(shape, DType::float32, kHost, Layout::NHWC);
    std::minstd_rand random;
    std::generate_n(tensor.data<float>(), tensor.size(),
                    [&] { return std::uniform_real_distribution<float>()(random); });
    return tensor;
  }

  Model compile(const bench::Network& network, const Shape& extents, CompileOptions options) const {
    const Graph graph(runtime_);
    options.skipped_stages = settings_.skipped_stages;
    return graph.compile({bench::add_to_graph(graph, network, extents)}, options);
  }

  // The sides take turns. A round counts as near or far only if the cores were so before and after it.
  void compare(const std::string& name, int64_t batch, int64_t side) const {
    if (!is_chosen(name)) return;
    const Tensor x = image({batch, 3, side, side});
    const bench::Plans plans(runtime_, bench::make_network(runtime_, name, true), x, 2);
    const bench::Network network = bench::make_network(runtime_, name, false);
    const Model two = compile(network, kAnyImage, {.threads = 2}),
                one = compile(network, kAnyImage, {.threads = 1});
    const std::vector<Tensor> outputs = two({x});
    const std::array<std::function<void()>, 3> sides{[&] { plans.run(); }, [&] { two.run({x}, outputs); },
                                                     [&] { one.run({x}, outputs); }};
    std::array<std::array<std::vector<double>, 3>, 2> times;
    for (const double end = omp_get_wtime() + settings_.seconds; omp_get_wtime() < end;) {
      const bool is_far = cores_are_far();
      std::array<double, 3> round{};
      for (size_t i = 0; i < sides.size(); ++i) {
        sides[i]();
        round[i] = median({milliseconds(sides[i]), milliseconds(sides[i]), milliseconds(sides[i])});
      }
      for (size_t i = 0; i < sides.size() && (i > 0 || cores_are_far() == is_far); ++i)
        times[is_far][i].push_back(round[i]);
    }
    for (const bool is_far : {false, true}) {
      const auto& [before, after, alone] = times[is_far];
      if (before.empty()) continue;
      std::printf("%-16s %ldx%ld   %-5s %6zu %8.2f %8.2f %6.2fx %10.2f %7.2fx\n", name.c_str(), batch, side,
                  is_far ? "far" : "near", before.size(), median(before), median(after),
                  median(before) / median(after), median(alone), median(alone) / median(after));
    }
  }

  Settings settings_;
  Runtime runtime_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (Bench::*)() const> parts{
      {"speed", &Bench::speed},   {"sizes", &Bench::sizes},     {"compile", &Bench::compiling},
      {"memory", &Bench::memory}, {"scaling", &Bench::scaling}, {"profile", &Bench::profile},
      {"cores", &Bench::cores}};
  Settings settings;
  CLI::App app("Times whole networks as graphs. Set OMP_PROC_BIND=true.");
  app.add_option("parts", settings.parts, "By default all but profile and cores")
      ->check(CLI::IsMember(parts));
  app.add_option("--network", settings.network, "A part of a name; for profile, a whole one");
  app.add_option("--seconds", settings.seconds, "For each comparison")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_option("--batch", settings.batch, "For profile")->capture_default_str();
  app.add_option("--side", settings.side, "For profile")->capture_default_str();
  app.add_option("--skipped-stages", settings.skipped_stages, "A sum of KERNELS_STAGE_ values");
  CLI11_PARSE(app, argc, argv);
  const Bench bench(settings);
  for (const std::string& part : settings.parts) (bench.*parts.at(part))();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}

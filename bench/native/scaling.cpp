// Simulates many cores on one: a lent pool runs each task in turn, and times it. docs/use/performance.md has
// the method.
#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <map>
#include <numeric>

#include "cases.hpp"
#include "timing.hpp"

namespace {

using namespace kernels;

constexpr double kTarget = 0.7;
// Shorter calls are shown, but not held to the target.
constexpr double kLeastMilliseconds = 2;

struct Settings {
  std::vector<std::string> files{KERNELS_BENCH_DIRECTORY "/workloads.json",
                                 KERNELS_BENCH_DIRECTORY "/workloads_norm.json",
                                 KERNELS_BENCH_DIRECTORY "/workloads_scaling.json"};
  std::string layer, family, column, direction;
  int threads = 64;
  int repeats = 7;
  bool explain = false;
  Options options;
};

struct Timing {
  Plan plan;
  bench::TimingPool pool = {};
};

Timing simulate(const Runtime& runtime, const bench::Call& call, const Settings& settings, int threads) {
  Options options = settings.options;
  options.threads = options.lent_threads = threads;
  Timing timing{call.kernel.prepare(call.inputs, call.attrs, options)};
  const std::vector<Tensor> outputs = timing.plan.allocate_outputs();
  const size_t bytes = timing.plan.workspace_bytes();
  const Tensor workspace = runtime.empty({static_cast<int64_t>(bytes)}, DType::uint8);
  const KernelsThreadPool lent = lend(timing.pool);
  for (int i = 0; i < settings.repeats; ++i) {
    timing.pool.time(
        [&] { timing.plan.run(call.inputs, outputs, {nullptr, workspace.data(), bytes, &lent}); });
  }
  return timing;
}

bool passes(const std::string& filter, const std::string& name) {
  return name.find(filter) != std::string::npos;
}

// Returns how many cases miss the target.
int measure(const Settings& settings) {
  const Runtime runtime;
  std::map<std::string, std::vector<double>> times;
  int held = 0, missed = 0;
  std::printf("%-24s %-9s %-8s %9s %10s %10s\n", "layer", "column", "", "1 thread", "efficiency",
              "workspace");
  for (const std::string& file : settings.files) {
    for (const nlohmann::json& layer : bench::read_layers(file)) {
      const std::string name = layer["name"], family = bench::family_of(layer);
      for (const bench::Column& column : bench::kColumns) {
        if (!passes(settings.layer, name) || !passes(settings.family, family) ||
            !passes(settings.column, column.name))
          continue;
        for (const bench::Call& call : bench::calls_of(runtime, layer, column, true)) {
          if (!passes(settings.direction, call.direction)) continue;
          const Timing alone = simulate(runtime, call, settings, 1);
          const Timing many =
              settings.threads == 1 ? alone : simulate(runtime, call, settings, settings.threads);
          const double time = alone.pool.span(), efficiency = time / (settings.threads * many.pool.span());
          const bool counts = time > kLeastMilliseconds, misses = counts && efficiency < kTarget;
          held += counts ? 1 : 0;
          missed += misses ? 1 : 0;
          times[family + " " + column.name].push_back(std::log(time));
          std::printf("%-24s %-9s %-8s %6.2f ms %9.0f%% %6.1f MiB%s\n", name.c_str(), column.name,
                      call.direction, time, 100 * efficiency, many.plan.workspace_bytes() / 1048576.0,
                      misses ? "  under the target" : "");
          if (!settings.explain) continue;
          std::printf("    %s\n", many.plan.summary().c_str());
          many.pool.show_regions();
        }
      }
    }
  }
  for (const auto& [name, logs] : times) {
    std::printf("geometric mean on one thread, %-20s %.3f ms\n", name.c_str(),
                std::exp(std::accumulate(logs.begin(), logs.end(), 0.0) / logs.size()));
  }
  std::printf("%d of %d cases of over %.0f ms reach %.0f%% on %d simulated threads\n", held - missed, held,
              kLeastMilliseconds, 100 * kTarget, settings.threads);
  return missed;
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  CLI::App app("Simulates the CPU kernels on many cores. Each filter is a part of a name.");
  app.add_option("--workloads", settings.files, "Files of layers")->check(CLI::ExistingFile);
  app.add_option("--layer", settings.layer);
  app.add_option("--family", settings.family, "dense, depthwise, pooling, norm, unfold or slice");
  app.add_option("--column", settings.column, "f32-nchw, f32-nhwc, bf16-nhwc or f64-nchw");
  app.add_option("--direction", settings.direction, "forward or gradient");
  app.add_option("--threads", settings.threads)
      ->check(CLI::Range(1, int{KERNELS_MAX_THREADS}))
      ->capture_default_str();
  app.add_option("--repeats", settings.repeats)->check(CLI::PositiveNumber)->capture_default_str();
  app.add_flag("--winograd", settings.options.allow_winograd, "Allow Winograd");
  app.add_flag("--explain", settings.explain, "Show the kernels, and each region's tasks");
  CLI11_PARSE(app, argc, argv);
  return measure(settings) == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}

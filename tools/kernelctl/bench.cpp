// kernelctl bench: times a call on each kernel and backend that can take it, beside the floor.
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "floor.hpp"
#include "report.hpp"

namespace kernelctl {
namespace {

using kernels::Error;
using kernels::Tensor;

// The reference backend takes about a thousand times the floor, so it gets only small calls unless it is
// named.
constexpr double kMostReferenceFloor = 1e-3;

std::string in_three_digits(double number) {
  std::ostringstream text;
  text.precision(number < 1000 ? 3 : 0);
  text << (number < 1000 ? std::defaultfloat : std::fixed) << number;
  return text.str();
}

// Counted before any plugin loads, since OMP_PROC_BIND then binds this thread to one core.
const int kUsableCores = []() noexcept {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}();

class Bench {
 public:
  Bench(const kernels::Runtime& runtime, const Query& query)
      : runtime_(runtime), query_(query), call_(parse_call(runtime, query)) {
    const kernels::Kernel op = runtime.op(query.op);
    work_ = work_of(op.schema(), call_, op.infer(call_.inputs, call_.attrs, query.options));
    // The floor's copy needs as much again.
    const double memory = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(getpagesize());
    if (2 * work_.bytes > memory) {
      throw Error(KERNELS_OUT_OF_MEMORY, "the tensors have " + in_three_digits(work_.bytes / 1e9) +
                                             " GB, which is over half of this machine's memory");
    }
    runtime.set_threads(query.options.threads);
    const auto first = std::ranges::find_if(call_.inputs, [](const Tensor& input) { return !!input; });
    if (work_.flops > 0) {
      const int threads = query.options.threads > 0 ? query.options.threads : kUsableCores;
      arithmetic_seconds_ = work_.flops / peak_flops(first->dtype(), std::min(threads, kUsableCores));
    }
    report_.json = {{"op", query.op},
                    {"flops", work_.flops},
                    {"bytes", work_.bytes},
                    {"timed", Json::array()},
                    {"untimed", Json::array()}};
  }

  void time_backend(const std::string& backend) {
    try {
      if (const auto [is_available, why] = runtime_.probe(backend); !is_available)
        throw Error(KERNELS_UNAVAILABLE, why);
      const kernels::Kernel op = runtime_.find(query_.op, backend);
      const DLDevice device = runtime_.device(backend);
      const double floor = floor_on(device);
      if (backend == "reference" && query_.backend.empty() && floor > kMostReferenceFloor)
        throw Error(KERNELS_DECLINED, "it would take long; --backend reference times it");
      std::vector<Tensor> inputs;
      inputs.reserve(call_.inputs.size());
      for (const Tensor& like : call_.inputs) inputs.push_back(filled(runtime_, like, device));
      std::set<std::string> plans;
      for (const std::string& name : kernel_names(op, inputs))
        time_kernel(op, backend, name, inputs, floor, plans);
    } catch (const Error& error) {
      if (!query_.backend.empty()) throw;
      leave_out(backend, "", error.what());
    }
  }

  void print() {
    report_.table(timed_);
    report_.table(untimed_);
    report_.line("");
    report_.line(
        "The call has " + in_three_digits(work_.bytes / 1e6) + " MB" +
        (work_.flops > 0 ? " and " + in_three_digits(work_.flops / 1e9) + " GFLOP" : "") +
        ". The floor is a copy of as many bytes, or the arithmetic at the CPU's peak if that takes longer.");
    report_.print(query_.json);
    if (report_.json["timed"].empty()) throw Error(KERNELS_DECLINED, "no kernel can take this call");
  }

 private:
  double floor_on(DLDevice device) {
    if (device.device_type != kDLCPU) return copy_seconds(runtime_, device, work_.bytes, query_.seconds);
    if (!host_floor_)
      host_floor_ =
          std::max(arithmetic_seconds_, copy_seconds(runtime_, device, work_.bytes, query_.seconds));
    return *host_floor_;
  }

  // The first is empty, and leaves the choice to the runtime.
  Row kernel_names(const kernels::Kernel& op, const std::vector<Tensor>& inputs) const {
    if (!query_.options.kernel.empty()) return {query_.options.kernel};
    Row names{""};
    for (const kernels::Explanation& line : op.explain(inputs, call_.attrs, query_.options)) {
      if (line.outcome != KERNELS_STEP_PACKED && std::ranges::count(names, line.kernel) == 0)
        names.push_back(line.kernel);
    }
    return names;
  }

  // A name that leads to one of the earlier `plans` is passed over.
  void time_kernel(const kernels::Kernel& op, const std::string& backend, const std::string& name,
                   const std::vector<Tensor>& inputs, double floor, std::set<std::string>& plans) try {
    kernels::Options options = query_.options;
    options.kernel = name;
    Row kernels;
    std::string refusal;
    for (const kernels::Explanation& line : op.explain(inputs, call_.attrs, options)) {
      if (line.outcome == KERNELS_STEP_CHOSEN || line.outcome == KERNELS_STEP_PACKED)
        kernels.push_back(line.kernel);
      if (line.outcome == KERNELS_STEP_DECLINED && line.kernel == name) refusal = line.detail;
    }
    if (!refusal.empty() && std::ranges::count(kernels, name) == 0) return leave_out(backend, name, refusal);
    const kernels::Plan plan = op.prepare(inputs, call_.attrs, options);
    if (!plans.insert(plan.summary()).second) return;
    const DLDevice device = runtime_.device(backend);
    const std::vector<Tensor> outputs = plan.allocate_outputs();
    constexpr int64_t kRow = 1 << 10;
    const Tensor workspace = runtime_.empty({static_cast<int64_t>(plan.workspace_bytes()) / kRow + 1, kRow},
                                            kernels::DType::uint8, device);
    const kernels::RunOptions run{.workspace = workspace.dlpack().data,
                                  .workspace_bytes = plan.workspace_bytes()};
    const double seconds = median_seconds(
        [&] {
          plan.run(inputs, outputs, run);
          runtime_.synchronize(device);
        },
        query_.seconds);
    report_.json["timed"].push_back({{"backend", backend},
                                     {"kernels", kernels},
                                     {"is_default", name.empty()},
                                     {"seconds", seconds},
                                     {"floor_seconds", floor},
                                     {"workspace_bytes", plan.workspace_bytes()}});
    timed_.push_back({backend, join(kernels, " + ") + (name.empty() ? " (default)" : ""),
                      in_three_digits(1e3 * seconds), in_three_digits(1e3 * floor),
                      in_three_digits(seconds / floor) + "x"});
  } catch (const Error& error) {
    leave_out(backend, name, error.what());
  }

  void leave_out(const std::string& backend, const std::string& kernel, const std::string& reason) {
    report_.json["untimed"].push_back({{"backend", backend}, {"kernel", kernel}, {"reason", reason}});
    untimed_.push_back({backend, kernel, reason});
  }

  const kernels::Runtime& runtime_;
  const Query& query_;
  Call call_;
  Work work_;
  double arithmetic_seconds_ = 0;
  std::optional<double> host_floor_;
  Report report_;
  std::vector<Row> timed_{{"BACKEND", "KERNELS", "TIME, MS", "FLOOR, MS", "OVER THE FLOOR"}};
  std::vector<Row> untimed_{{"BACKEND", "KERNEL", "WHY IT IS NOT TIMED"}};
};

}  // namespace

void bench(const kernels::Runtime& runtime, const Query& query) {
  Bench bench(runtime, query);
  if (query.backend.empty()) {
    for (const kernels::BackendInfo& backend : runtime.backends()) bench.time_backend(backend.name);
  } else {
    bench.time_backend(query.backend);
  }
  bench.print();
}

}  // namespace kernelctl

// Runs a blueprint's stages in order. A chain is one parallel loop, in which no task waits for another.
#include <cfenv>
#include <chrono>
#include <numeric>

#include "core/graph/flows.hpp"

namespace kernels::graph {
namespace {

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class Execution {
 public:
  Execution(const Compiled& model, const Blueprint& blueprint, const std::vector<KernelsBuffer>& buffers,
            const KernelsRunOptions& options, double* seconds)
      : model_(model), blueprint_(blueprint), buffers_(buffers), options_(options), seconds_(seconds) {}

  void run(const Stage& stage) {
    const Site& site = model_.targets.sites[blueprint_.operations[stage.first].site];
    const KernelsThreadPool& pool = *site.team.pool_for_planning(options_.thread_pool);
    const double start = seconds_ != nullptr ? now() : 0;
    const size_t tasks = stage.cut ? std::min<size_t>(site.team.threads().count, stage.parts.size()) : 1;
    if (seconds_ != nullptr) work_.assign(tasks * kLongestChain, 0);
    if (stage.cut) {
      run_chain(stage, pool, tasks);
    } else {
      run(stage, stage.parts[0], 0, pool);
    }
    if (seconds_ == nullptr) return;
    core::call_plugin([&](KernelsMessage* why) {
      return site.backend->synchronize(model_.targets.devices[site.device].id.device_id, options_.stream,
                                       why);
    });
    const double elapsed = now() - start, total = std::accumulate(work_.begin(), work_.end(), 0.0);
    for (size_t i = 0; i < work_.size(); ++i) {
      if (work_[i] > 0) seconds_[stage.first + i % kLongestChain] += elapsed * work_[i] / total;
    }
  }

 private:
  // Each task has its own run of parts, so that it finds in its cache what it wrote in the chain before. When
  // it is done, it takes the last parts of tasks that have started and are behind.
  void run_chain(const Stage& stage, const KernelsThreadPool& pool, size_t tasks) {
    const int64_t parts = std::ssize(stage.parts);
    if (std::cmp_equal(parts, tasks))
      return for_each_task(pool, tasks,
                           [&](size_t task) { run(stage, stage.parts[task], task, core::kSerialPool); });
    std::vector<std::atomic<bool>> is_taken(parts);
    const auto begin = [&](size_t task) {
      return part_begin(parts, static_cast<int64_t>(tasks), static_cast<int64_t>(task));
    };
    for_each_task(pool, tasks, [&](size_t task) {
      const auto take = [&](int64_t part) {
        const bool is_ours = !is_taken[part].exchange(true, std::memory_order_relaxed);
        if (is_ours) run(stage, stage.parts[part], task, core::kSerialPool);
        return is_ours;
      };
      for (int64_t part = begin(task); part < begin(task + 1); ++part) take(part);
      for (size_t other = (task + 1) % tasks; other != task; other = (other + 1) % tasks) {
        for (int64_t part = begin(other + 1) - 1;
             is_taken[begin(other)].load(std::memory_order_relaxed) && take(part);)
          --part;
      }
    });
  }

  void run(const Stage& stage, const std::vector<Launch>& launches, size_t task,
           const KernelsThreadPool& pool) {
    for (const Launch& launch : launches) {
      const double start = seconds_ != nullptr ? now() : 0;
      const Operation& operation = blueprint_.operations[launch.operation];
      Slots slots;
      for (const auto& [slot, buffer, byte_offset] : launch.operands) {
        const bool is_scratch = blueprint_.buffers[buffer].kind == Buffer::Kind::scratch;
        slots[slot] = buffers_[buffer];
        slots[slot].byte_offset += byte_offset + (is_scratch ? task * blueprint_.scratch_bytes : 0);
      }
      in_context([&] { return describe(model_, operation); },
                 [&] {
                   launch.routine != nullptr
                       ? launch.routine->run(slots, operation.run_attrs, options_.stream, &pool)
                       : transfer(operation, slots);
                 });
      if (seconds_ != nullptr) work_[task * kLongestChain + launch.operation - stage.first] += now() - start;
    }
  }

  void transfer(const Operation& operation, const Slots& slots) const {
    const Site& site = model_.targets.sites[operation.site];
    const ops::ByteRange range = blueprint_.tensors[operation.inputs[0]].view.byte_range();
    if (range.begin == range.end) return;
    const auto start = [&](size_t slot) {
      return KernelsBuffer{slots[slot].data, slots[slot].byte_offset + range.begin};
    };
    core::call_plugin([&](KernelsMessage* why) {
      return site.backend->copy(model_.targets.devices[site.device].id.device_id, operation.transfer,
                                start(core::kFirstOutputSlot), start(0), range.end - range.begin,
                                options_.stream, why);
    });
  }

  const Compiled& model_;
  const Blueprint& blueprint_;
  const std::vector<KernelsBuffer>& buffers_;
  const KernelsRunOptions& options_;
  double* seconds_;
  std::vector<double> work_;  // of one stage, by task and operation
};

}  // namespace

void for_each_task(const KernelsThreadPool& pool, size_t tasks, const std::function<void(size_t)>& task) {
  struct Job {
    const std::function<void(size_t)>& task;
    femode_t mode = {};
    std::atomic<bool> has_failed = false;
    std::exception_ptr failure = nullptr;
  } job{task};
  if (tasks == 1) return task(0);
  fegetmode(&job.mode);
  pool.parallel_for(
      pool.context, tasks,
      [](void* argument, size_t index) {
        Job& shared = *static_cast<Job*>(argument);
        femode_t own;
        fegetmode(&own);
        fesetmode(&shared.mode);
        try {
          shared.task(index);
        } catch (...) {
          if (!shared.has_failed.exchange(true)) shared.failure = std::current_exception();
        }
        fesetmode(&own);
      },
      &job);
  if (job.failure) std::rethrow_exception(job.failure);
}

void execute(const Compiled& model, const Blueprint& blueprint, const std::vector<KernelsBuffer>& buffers,
             const KernelsRunOptions& options, double* seconds) {
  Execution execution(model, blueprint, buffers, options, seconds);
  for (const Stage& stage : blueprint.stages) execution.run(stage);
}

}  // namespace kernels::graph

// The program's own threads. Any class with such a parallel_for can be lent to libkernels.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

class ThreadPool {
 public:
  // `size` counts the thread that calls parallel_for, which takes tasks too.
  explicit ThreadPool(int size) {
    for (int i = 1; i < size; ++i) {
      workers_.emplace_back([this](const std::stop_token& stop) {
        std::unique_lock lock(mutex_);
        while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); })) run_task(*jobs_.front(), lock);
      });
    }
  }

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Several threads may call this at once.
  void parallel_for(size_t tasks, const std::function<void(size_t)>& task) {
    if (tasks == 0) return;
    Job job{task, tasks};
    std::unique_lock lock(mutex_);
    jobs_.push_back(&job);
    changed_.notify_all();
    while (job.started < tasks) run_task(job, lock);
    changed_.wait(lock, [&] { return job.ended == tasks; });
  }

 private:
  struct Job {
    const std::function<void(size_t)>& task;
    size_t tasks;
    size_t started = 0;
    size_t ended = 0;
  };

  void run_task(Job& job, std::unique_lock<std::mutex>& lock) {
    const size_t index = job.started++;
    if (job.started == job.tasks) std::erase(jobs_, &job);
    lock.unlock();
    job.task(index);
    lock.lock();
    if (++job.ended == job.tasks) changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Job*> jobs_;              // those with a task that has not started
  std::vector<std::jthread> workers_;  // last, so that they stop first
};

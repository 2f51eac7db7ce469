#include "core/src/locks.hpp"

#include <pthread.h>

#include <memory>

namespace kernels::core {
namespace {

Locks process_locks;

void lock_all() {
  process_locks.loader.lock();
  process_locks.cache.lock();
  process_locks.log.lock();
}

void unlock_all() {
  process_locks.log.unlock();
  process_locks.cache.unlock();
  process_locks.loader.unlock();
}

// The child's thread is not the owner that a recursive mutex has on record, so it cannot unlock it.
void renew_all() { std::construct_at(&process_locks); }

[[maybe_unused]] const int fork_handlers = pthread_atfork(lock_all, unlock_all, renew_all);

}  // namespace

Locks& locks() { return process_locks; }

}  // namespace kernels::core

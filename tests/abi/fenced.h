/* Memory that shows a host which reads more of a struct than a released ABI defines. */
#ifndef KERNELS_TESTS_FENCED_H
#define KERNELS_TESTS_FENCED_H

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A copy of `count` structs that ends against a page that faults. Each has `used` bytes of fields, and
 * garbage in the padding after them. */
static inline void* fenced(const void* structs, size_t count, size_t size, size_t used) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char* base = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED || mprotect(base + page, page, PROT_NONE) != 0) abort();
  memset(base, 0xA5, page);
  char* copy = base + page - count * size;
  for (size_t i = 0; i < count; ++i) memcpy(copy + i * size, (const char*)structs + i * size, used);
  return copy;
}

#define FENCED(type, structs, count, last_field) \
  ((type*)fenced(structs, count, sizeof(type), offsetof(type, last_field) + sizeof((structs)->last_field)))

/* Where the struct has grown, this takes its last field in ABI 1.0 and that in ABI 1.1. */
#ifdef abi_1_0
#define FENCED_GROWN(type, structs, count, in_1_0, in_1_1) FENCED(type, structs, count, in_1_0)
#else
#define FENCED_GROWN(type, structs, count, in_1_0, in_1_1) FENCED(type, structs, count, in_1_1)
#endif

#endif

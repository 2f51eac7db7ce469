// Paddle's headers include this file, but its wheel lacks oneDNN's. These are the few types that they name,
// each a shared pointer to a handle of oneDNN 3's C API, and the functions of that API which the glue calls.
#pragma once

#include <cstdint>
#include <memory>

extern "C" {
int dnnl_memory_desc_create_with_strides(void** made, int rank, const int64_t* shape, int data_type,
                                         const int64_t* strides);
int dnnl_memory_desc_destroy(void* description);
int dnnl_memory_desc_query(const void* description, int what, void* result);
const int* dnnl_version();  // major, minor, ...
}

namespace dnnl {

inline constexpr int kMajorVersion = 3;
inline constexpr int kFloat32 = 3;
// What dnnl_memory_desc_query tells: an int, or a pointer to an int64_t for each axis.
enum Query { kStrides = 14, kRank = 256, kShape = 257, kInnerBlocks = 263 };

struct engine {
  std::shared_ptr<void> handle;
};

struct stream {
  std::shared_ptr<void> handle;
};

struct memory {
  enum class format_tag { undef };
  enum class data_type {};
  struct desc {
    std::shared_ptr<void> handle;
  };
};

}  // namespace dnnl

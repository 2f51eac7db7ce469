// Paddle's headers include this file, but its wheel lacks oneDNN's. These are the few types that they name,
// each a shared pointer to a handle of oneDNN 3's C API.
#pragma once

#include <memory>

namespace dnnl {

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

// Turns problems into the arguments of their kernels.
#pragma once

#include "device.hpp"

namespace opencl {

using long3 = cl_long3;
#include "kernels/arguments.h"

using kernels::plugin::Problem;

template <class Arguments>
struct Described {
  Arguments arguments;
  cl_long items;
};

Described<Window> convolution(const Problem& problem);
Described<Window> pooling(const Problem& problem);
Described<Window> average(const Problem& problem);
Described<Program> program(const Problem& problem);
Described<Program> reduction(const Problem& problem);
Described<Lines> lines(const Problem& problem);
Described<Sets> sets(const Problem& problem);
Described<Product> product(const Problem& problem);
Described<Resampling> resampling(const Problem& problem);
Described<Conversion> conversion(const Problem& problem);
Described<Views> views(const Problem& problem);

}  // namespace opencl

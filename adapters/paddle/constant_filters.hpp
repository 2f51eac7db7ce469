// Which filters of a predictor never change, and their packed copies.
#pragma once

#include <optional>
#include <vector>

#include "adapters/common/constant_plans.hpp"
#include "adapters/paddle/boundary.hpp"

namespace kernels::paddle {

// Tells that this thread is running a predictor with these inputs or, without a list, that it is running
// none.
void set_predictor_inputs(std::optional<std::vector<std::string>> names);

// Null unless the filter is a parameter of the running predictor.
std::shared_ptr<adapters::ConstantPlans> plans_of(const Argument& filter);

// Frees the packed copies of the filters that are gone.
void free_unused_filters();

// Drops the packed copies of the filter at this address, if there is one.
void forget_filter(const void* data);

}  // namespace kernels::paddle

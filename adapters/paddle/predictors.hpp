// Takes the partitions of a predictor's program.
#pragma once

#include "adapters/common/graph/choice.hpp"
#include "adapters/common/graph/tally.hpp"
#include "adapters/paddle/program.hpp"

namespace kernels::paddle {

Division divide(const Program& program, adapters::GraphSettings settings);
void run_piece(const PieceRun& run);

// The counts of all predictors' nodes.
adapters::Tally& tally();

}  // namespace kernels::paddle

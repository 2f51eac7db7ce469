// Both passes in three steps for each chunk: sum its tiles, finish its sets, and map its tiles.
#include "norm/kernels.hpp"
#include "norm/sets.hpp"

namespace kernels::cpu::norm {
namespace {

// Squares of float32 lose digits below this, which shows unless epsilon is larger.
constexpr double kLeastEpsilon = 1e-30;
// A tile's squares of any float32 values times this cannot overflow.
constexpr float kOverflowScale = 0x1p-72F;

template <class Real, bool kPlain>
class Norm final : public Kernel {
 public:
  Norm(const Problem& problem, const Plan& plan)
      : plan_(plan),
        x_(ImageView::of(problem.input(0))),
        y_grad_(plan.gradient ? ImageView::of(problem.input(5)) : x_),
        out_(problem.has_output(0) ? ImageView::of(problem.output(0)) : x_),
        config_(norm_loops<Real>(plan_.dtype, plan_.planes, plan_.gradient)),
        has_parameter_gradients_(plan_.gradient && (problem.has_output(1) || problem.has_output(2))),
        sums_(!plan_.use_global_stats || has_parameter_gradients_),
        tasks_(problem.threads(), plan_.chunks() * plan_.parts, plan_.cost() / plan_.parts) {
    if (plan_.parts > 1) {
      sets_ = {problem.threads(), plan_.samples() * plan_.groups,
               (tuning::kNormChannelCost + tuning::kNormPartCost * plan_.parts * plan_.repeats) *
                   plan_.summing.columns_per_group};
    }
    const int finishers = (plan_.parts > 1 ? sets_ : tasks_).workers();
    if (has_parameter_gradients_ && plan_.samples() > 1) {
      shared_size_ = round_up(2 * plan_.channels, kCacheLine / sizeof(double));
      channels_ = {problem.threads(), plan_.channels,
                   2 * sizeof(double) * tuning::kPartialSumCost * finishers};
    }
    Arena one, all;
    const Tables<Real> measured(plan_, one);
    tables_bytes_ = one.bytes();
    all.reserve(tables_bytes_ * (plan_.parts > 1 ? plan_.chunks() : tasks_.workers()));
    sums_at_ = all.reserve(tasks_.workers() * 3 * plan_.most_columns() * sizeof(Real));
    scaled_at_ =
        all.reserve(plan_.gradient ? 0 : tasks_.workers() * 3 * plan_.most_columns() * sizeof(double));
    shared_at_ = all.reserve(finishers * shared_size_ * sizeof(double));
    workspace_bytes = all.bytes();
    detail = plan_.describe();
  }

  void run(const Run& run) const override {
    const Sets<Real, kPlain> sets(plan_, config_, run);
    plan_.parts == 1 ? run_whole_chunks(run, sets) : run_parts(run, sets);
    if (shared_size_ == 0) return;
    channels_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      double* totals = shared(run, 0);
      for (int worker = 1; worker < (plan_.parts > 1 ? sets_ : tasks_).workers(); ++worker) {
        const double* own = shared(run, worker);
        for (int64_t i = 2 * begin; i < 2 * end; ++i) totals[i] += own[i];
      }
      for (int64_t i = begin; i < end; ++i) sets.set_parameter_gradients(i, totals[2 * i], totals[2 * i + 1]);
    });
  }

 private:
  // A chunk is mapped while it is in its worker's cache.
  void run_whole_chunks(const Run& run, const Sets<Real, kPlain>& sets) const {
    tasks_.run([&](int64_t begin, int64_t end, int worker) {
      const Tables<Real> own = tables(run, worker, true);
      double* gradients = opened_shared(run, worker);
      for (int64_t index = begin; index < end; ++index) {
        const Chunk chunk = plan_.chunk(index);
        sum(run, sets, chunk, 0, own, worker);
        sets.finish(chunk, chunk.groups, own, gradients);
        map(run, chunk, 0, own);
      }
    });
  }

  void run_parts(const Run& run, const Sets<Real, kPlain>& sets) const {
    const int64_t parts = plan_.parts;
    tasks_.run([&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) {
        sum(run, sets, plan_.chunk(task / parts), task % parts, tables(run, task / parts, task % parts == 0),
            worker);
      }
    });
    sets_.run([&](int64_t begin, int64_t end, int worker) {
      double* gradients = opened_shared(run, worker);
      for (int64_t index = 0; index < plan_.chunks(); ++index) {
        const Chunk chunk = plan_.chunk(index);
        const Range groups = Range{begin, end}.moved(-chunk.sample * plan_.groups).within(chunk.groups);
        if (!groups.empty()) sets.finish(chunk, groups, tables(run, index), gradients);
      }
    });
    tasks_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t task = begin; task < end; ++task)
        map(run, plan_.chunk(task / parts), task % parts, tables(run, task / parts));
    });
  }

  // Idle lanes of a map are computed too, and garbage in them could be slow. So its first user clears it.
  Tables<Real> tables(const Run& run, int64_t slot, bool clears = false) const {
    Arena arena(run.workspace<std::byte>() + slot * tables_bytes_);
    const Tables<Real> found(plan_, arena);
    if (clears && !plan_.planes) std::fill(found.map.centre, found.map.slope + plan_.most_columns(), Real{0});
    return found;
  }

  double* shared(const Run& run, int worker) const {
    return reinterpret_cast<double*>(run.workspace<std::byte>() + shared_at_) + worker * shared_size_;
  }
  double* opened_shared(const Run& run, int worker) const {
    std::fill_n(shared(run, worker), shared_size_, 0);
    return shared_size_ == 0 ? nullptr : shared(run, worker);
  }

  void sum(const Run& run, const Sets<Real, kPlain>& sets, const Chunk& chunk, int64_t part,
           const Tables<Real>& tables, int worker) const {
    const int64_t room = plan_.most_columns(), columns = plan_.columns(plan_.summing, chunk);
    Real* scratch = reinterpret_cast<Real*>(run.workspace<std::byte>() + sums_at_) + worker * 3 * room;
    const TileSums<Real> sums{scratch, scratch + room, scratch + 2 * room};
    for (Real* table : {sums.shift, sums.first, sums.second}) {
      std::fill(table + columns, table + round_up(columns, kNormColumnGranule), Real{0});
    }
    if (plan_.gradient) sets.fill_shifts(chunk, sums.shift);
    Images whole{.x = {run.input(0), x_}, .y_grad = {run.input(5), y_grad_}, .ahead = plan_.summing_ahead};
    const Range tiles = sums_ ? plan_.tiles_of(plan_.summing, part) : Range();
    const auto sum_into = [&](const NormTotals& totals) {
      int64_t count = 0;
      for (int64_t index = tiles.begin; index < tiles.end; ++index) {
        const NormTile tile = plan_.tile(plan_.summing, chunk, index, whole);
        config_.sum(tile, sums);
        config_.merge(sums, tile.rows * tile.length, totals, count, columns);
        count += tile.rows * tile.length;
      }
      return count;
    };
    const NormTotals totals = tables.totals(part);
    const int64_t count = sum_into(totals);
    tables.count(part) = static_cast<double>(count);
    if (plan_.gradient || count == 0 || std::is_same_v<Real, double>) return;

    // Sums that are not finite may only have overflowed, and are then taken again, scaled down. Whether a
    // column holds a NaN or an infinity shows in its sums at a scale of 0, which meet no slow subnormal
    // numbers.
    double* const spare =
        reinterpret_cast<double*>(run.workspace<std::byte>() + scaled_at_) + worker * 3 * room;
    const NormTotals scaled{spare, spare + room, spare + 2 * room};
    const auto sum_at = [&](float scale) {
      if (std::exchange(whole.scale, scale) != scale) sum_into(scaled);
    };
    for (int64_t column = 0; column < columns; ++column) {
      const double squares = totals.second[column];
      if (plan_.epsilon < kLeastEpsilon && squares < kLeastEpsilon * count)
        sum_in_float64(whole, chunk, tiles, column, totals);
      if (std::isfinite(squares)) continue;
      if (whole.scale != kOverflowScale && !std::isfinite(totals.origin[column] + totals.first[column])) {
        sum_at(0);
        if (std::isnan(scaled.second[column])) continue;
      }
      sum_at(kOverflowScale);
      totals.origin[column] = scaled.origin[column] / kOverflowScale;
      totals.first[column] = scaled.first[column] / kOverflowScale;
      totals.second[column] = scaled.second[column] / kOverflowScale / kOverflowScale;
    }
  }

  // Welford's algorithm, for a column whose squares are too small for float32.
  void sum_in_float64(const Images& whole, const Chunk& chunk, Range tiles, int64_t column,
                      const NormTotals& totals) const {
    double count = 0, mean = 0, squares = 0;
    for (int64_t index = tiles.begin; index < tiles.end; ++index) {
      const NormTile tile = plan_.tile(plan_.summing, chunk, index, whole);
      for (int64_t i = 0; i < tile.rows * tile.length; ++i) {
        const double x = config_.read(tile.x.data, column * tile.x.column_stride +
                                                       i / tile.length * tile.x.row_stride + i % tile.length);
        const double gap = x - mean;
        mean += gap / ++count;
        squares += gap * (x - mean);
      }
    }
    totals.origin[column] = mean;
    totals.first[column] = 0;
    totals.second[column] = squares;
  }

  void map(const Run& run, const Chunk& chunk, int64_t part, const Tables<Real>& tables) const {
    if (!run.problem().has_output(0)) return;
    const bool maps_gradient = plan_.gradient && plan_.use_global_stats;
    const Image x{run.input(0), x_}, y_grad{run.input(5), y_grad_};
    const Images whole{.x = maps_gradient ? y_grad : x,
                       .y_grad = y_grad,
                       .out = {run.output(0), out_},
                       .ahead = plan_.mapping_ahead};
    const Range tiles = plan_.tiles_of(plan_.mapping, part);
    for (int64_t index = tiles.begin; index < tiles.end; ++index) {
      const NormTile tile = plan_.tile(plan_.mapping, chunk, index, whole);
      (maps_gradient ? config_.affine_map : config_.map)(tile, tables.map);
    }
  }

  Plan plan_;
  ImageView x_, y_grad_, out_;
  NormConfig<Real> config_;
  bool has_parameter_gradients_;
  bool sums_;
  ParallelLoop tasks_, sets_, channels_;
  int64_t shared_size_ = 0;  // of a worker's sums for the parameters' gradients
  int64_t tables_bytes_, sums_at_, scaled_at_, shared_at_;
};

bool has_narrow_entries(const Problem& problem) {
  for (size_t i = 1; i <= 4; ++i) {
    if (problem.has_input(i) && problem.input(i).dtype.bits == 16) return true;
    if (problem.has_output(i) && problem.output(i).dtype.bits == 16) return true;
  }
  return false;
}

template <class Real>
KernelPtr make(const Problem& problem) {
  const Plan plan(problem);
  if (plan.parts == 1 && plan.repeats == 1 && !has_narrow_entries(problem))
    return std::make_unique<Norm<Real, true>>(problem, plan);
  return std::make_unique<Norm<Real, false>>(problem, plan);
}

}  // namespace
}  // namespace kernels::cpu::norm

kernels::cpu::KernelPtr kernels::cpu::make_norm(const Problem& problem) {
  if (problem.dtype() == DType::float64) return norm::make<double>(problem);
  return norm::make<float>(problem);
}

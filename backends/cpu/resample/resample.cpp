// A tile of the result is made in *stages*, each of which maps one axis. The axes that shrink go first and
// those that grow go last, so that what lies between the stages is small and stays in cache.
#include "platform/arena.hpp"
#include "resample/kernels.hpp"
#include "resample/stages.hpp"
#include "tile/image.hpp"
#include "tile/pack.hpp"

namespace kernels::cpu {
namespace {

// The planes, which are the samples, or with channels first their channels; then depth, height and width.
constexpr size_t kMappedRank = 4, kRowAxis = 3;
using MappedBox = std::array<Range, kMappedRank>;
using MappedStrides = std::array<int64_t, kMappedRank>;

class AxisMaps final : public Kernel {
 public:
  explicit AxisMaps(const Problem& problem)
      : dtype_(problem.dtype()), cell_(problem.layout() == Layout::NHWC ? problem.input(0).shape[1] : 1) {
    std::array<AxisMap, 3> maps = AxisMap::of(problem);
    source_[0] = result_[0] = {0, problem.input(0).shape[0] * problem.input(0).shape[1] / cell_};
    for (size_t axis = 1; axis < kMappedRank; ++axis)
      std::tie(source_[axis].end, result_[axis].end) =
          std::pair(maps[axis - 1].sources, maps[axis - 1].size());
    cut_tiles(maps, problem.threads());
    add_stages(maps);
    const double bytes = 1.0 * size_of(dtype_) * (elements(source_) + elements(result_));
    const int64_t tiles = tilings_[0].count() * tilings_[1].count() * tilings_[2].count();
    loop_ = {problem.threads(), tiles, 2 * bytes / tiles};
    workspace_bytes = loop_.workspace_bytes(scratch_bytes());
    state_bytes = sizeof *this + (hulls_[1].capacity() + hulls_[2].capacity()) * sizeof(Range);
    for (const Stage& stage : stages_) state_bytes += stage.loop->bytes();
  }

  void run(const Run& run) const override {
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      std::byte* scratch = ParallelLoop::workspace_of<std::byte>(worker, run.workspace(), scratch_bytes());
      for (int64_t tile = begin; tile < end; ++tile) run_tile(run, tile, scratch);
    });
  }

 private:
  struct Stage {
    size_t axis;
    bool maps;  // or else it only converts between the tensors' dtype and the compute type
    std::unique_ptr<AxisStage> loop;
  };

  int64_t elements(const MappedBox& box) const { return box[0].size() * dense_strides(box)[0]; }
  MappedStrides dense_strides(const MappedBox& box) const {
    MappedStrides strides{0, 0, 0, cell_};
    for (size_t axis = kRowAxis; axis > 0; --axis) strides[axis - 1] = strides[axis] * box[axis].size();
    return strides;
  }
  bool has_short_runs() const {
    return std::cmp_less(cell_ * size_of(compute_type(dtype_)), machine().vector_bytes);
  }
  size_t scratch_bytes() const { return std::min<size_t>(stages_.size() - 1, 2) * buffer_bytes_; }

  // A tile has whole rows, and as many as fit the cache and leave some tiles for each thread.
  void cut_tiles(const std::array<AxisMap, 3>& maps, int threads) {
    const int64_t real_bytes = static_cast<int64_t>(size_of(compute_type(dtype_)));
    const int64_t row = cell_ * std::max(source_[kRowAxis].end, result_[kRowAxis].end);
    const int64_t rows = result_[0].end * result_[1].end * result_[2].end;
    // Where rows are added, fewer pass between the stages than a tile has.
    const int64_t growth = std::max<int64_t>(1, result_[2].end / source_[2].end);
    int64_t room = tuning::resampled_tile_bytes() / real_bytes / row;
    if (has_short_runs()) room = growth * std::max(room, tuning::kLeastResampledRows);
    room = std::min(room, ceil_div(rows, tuning::kTilesPerThread * threads));
    largest_ = result_;
    for (size_t axis = kRowAxis; axis-- > 0;) {
      // Layers that are added share their sources, as rows do.
      if (axis == 1 && has_short_runs())
        room = std::max(room, tuning::kLeastResampledRows * (result_[1].end / source_[1].end));
      tilings_[axis] = Tiling::even(result_[axis].end, room);
      room = tilings_[axis].count() > 1 || (axis == 1 && tilings_[2].count() > 1)
                 ? 1
                 : room / tilings_[axis].size;
      largest_[axis] = tilings_[axis][0];
      for (int64_t tile = 0; axis > 0 && tile < tilings_[axis].count(); ++tile)
        hulls_[axis].push_back(maps[axis - 1].sources_of(tilings_[axis][tile]));
    }
  }

  void add_stages(std::array<AxisMap, 3>& maps) {
    std::vector<size_t> order;
    for (const size_t axis : {1, 2, 3}) {
      if (result_[axis].end <= source_[axis].end && !maps[axis - 1].is_identity()) order.push_back(axis);
    }
    // Moving between lanes costs more than adding rows, so it goes before they grow in number.
    for (const size_t axis : has_short_runs() ? std::array{3, 2, 1} : std::array{1, 2, 3}) {
      if (result_[axis].end > source_[axis].end) order.push_back(axis);
    }
    const DType real = compute_type(dtype_);
    MappedBox box = largest_;
    for (const size_t axis : {1, 2}) box[axis] = std::ranges::max(hulls_[axis], {}, &Range::size);
    box[kRowAxis] = source_[kRowAxis];
    const auto add = [&](size_t axis, bool is_map, std::unique_ptr<AxisStage> loop) {
      if (!stages_.empty())
        buffer_bytes_ = std::max(buffer_bytes_, round_up(elements(box) * size_of(real), kCacheLine));
      if (is_map) box[axis] = largest_[axis];
      stages_.push_back({axis, is_map, std::move(loop)});
    };
    const auto convert = [&](DType from, DType to) {
      add(2, false, make_run_stage(AxisMap::identity(1), from, to));
    };
    for (const size_t axis : order) {
      const DType from = stages_.empty() ? dtype_ : real, to = axis == order.back() ? dtype_ : real;
      if (auto lanes =
              axis == kRowAxis && has_short_runs() ? make_lane_stage(maps[2], cell_, real) : nullptr) {
        if (from != real) convert(from, real);
        add(axis, true, std::move(lanes));
        if (to != real) convert(real, to);
      } else {
        add(axis, true, make_run_stage(std::move(maps[axis - 1]), from, to));
      }
    }
    if (order.empty()) convert(dtype_, dtype_);
  }

  // Some elements of a tensor or of a buffer.
  struct Part {
    std::byte* data;
    MappedBox box;
    MappedStrides strides;
    int64_t element_bytes;
  };

  Part part_of(const void* tensor, const MappedBox& whole, const MappedBox& box) const {
    Part part{static_cast<std::byte*>(const_cast<void*>(tensor)), box, dense_strides(whole),
              static_cast<int64_t>(size_of(dtype_))};
    for (size_t axis = 0; axis < kRowAxis; ++axis)
      part.data += box[axis].begin * part.strides[axis] * part.element_bytes;
    return part;
  }

  void run_tile(const Run& run, int64_t tile, std::byte* scratch) const {
    MappedBox wanted = result_, needed = source_;
    for (size_t axis = kRowAxis; axis-- > 0;) {
      wanted[axis] = tilings_[axis].take(tile);
      needed[axis] = axis == 0 ? wanted[0] : hulls_[axis][wanted[axis].begin / tilings_[axis].size];
    }
    Part from = part_of(run.input(0), source_, needed);
    for (size_t i = 0; i < stages_.size(); ++i) {
      MappedBox box = from.box;
      const size_t axis = stages_[i].axis;
      if (stages_[i].maps) box[axis] = wanted[axis];
      // The next stage can read a row or a layer where it lies.
      if (stages_[i].maps && i + 1 < stages_.size() && axis < kRowAxis && box[axis].size() == 1 &&
          stages_[i].loop->copies(box[axis].begin)) {
        from.box = box;
        continue;
      }
      const Part to = i + 1 == stages_.size()
                          ? part_of(run.output(0), result_, wanted)
                          : Part{scratch + (from.data == scratch ? buffer_bytes_ : 0), box,
                                 dense_strides(box), static_cast<int64_t>(size_of(compute_type(dtype_)))};
      apply(stages_[i], from, to);
      from = to;
    }
  }

  // A tile with several planes has whole volumes, but reads only the layers and rows that it needs.
  static void apply(const Stage& stage, const Part& from, const Part& to) {
    const size_t axis = stage.axis;
    const int64_t planes = from.box[0].size(), layers = axis > 1 ? from.box[1].size() : 1;
    Slabs slabs{.count = 1,
                .from_step = from.strides[axis],
                .to_step = to.strides[axis],
                .run = to.strides[axis],
                .first_source = from.box[axis].begin,
                .positions = to.box[axis]};
    if (axis == 1) slabs.run = to.box[2].size() * to.strides[2];
    if (!stage.maps)
      std::tie(slabs.run, slabs.first_source, slabs.positions) =
          std::tuple(to.box[2].size() * to.strides[2], 0, Range{0, 1});
    if (axis == kRowAxis)
      std::tie(slabs.count, slabs.from_pitch, slabs.to_pitch) =
          std::tuple(to.box[2].size(), from.strides[2], to.strides[2]);
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (int64_t layer = 0; layer < layers; ++layer) {
        slabs.from = from.data + (plane * from.strides[0] + layer * from.strides[1]) * from.element_bytes;
        slabs.to = to.data + (plane * to.strides[0] + layer * to.strides[1]) * to.element_bytes;
        stage.loop->apply(slabs);
      }
    }
  }

  DType dtype_;
  int64_t cell_;  // the elements at one position of a row
  MappedBox source_{}, result_{}, largest_{};
  std::array<Tiling, kRowAxis> tilings_;
  std::array<std::vector<Range>, kRowAxis> hulls_;  // the sources that each tile along an axis reads
  std::vector<Stage> stages_;
  int64_t buffer_bytes_ = 0;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_axis_maps(const Problem& problem) { return std::make_unique<AxisMaps>(problem); }

}  // namespace kernels::cpu

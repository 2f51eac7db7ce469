// The three passes as plain matrix products with an unfolded image. Beside a few positions, packing the
// filter would take many times as long as using it, so these read it, or write its gradient, where it lies.
#include "conv/dense/algorithms.hpp"
#include "conv/dense/filter_repair.hpp"
#include "conv/dense/unfolded_image.hpp"
#include "conv/finite.hpp"
#include "microkernels/thin_product.hpp"
#include "platform/arena.hpp"
#include "program/epilogue.hpp"

namespace kernels::cpu::dense {
namespace {

// An image as it lies in the workspace.
ImageView staged(const ImageView& image) {
  return ImageView::dense(Layout::NHWC, image.channels, image.extents);
}

int64_t elements_of(const ImageView& image) { return image.channels * volume(image.extents); }

// All of an image, with that form for its tile.
ImageBlock whole(const ImageView& image) {
  ImageBlock block;
  for (size_t axis = 0; axis < kAxes; ++axis)
    block.axes[axis] = {image.extents[axis], axis, 1, staged(image).strides[axis]};
  block.axes[kChannel] = {image.channels, kChannel, 1, 1};
  return block;
}

// The tasks of the groups' products: each has some rows and some columns of one.
class ProductTasks {
 public:
  ProductTasks(const Layer& layer, Tiling rows, Tiling columns, int64_t depth)
      : rows_(rows),
        columns_(columns),
        loop_(layer.threads, layer.groups * rows.count() * columns.count(),
              tuning::kMultiplyAddCost * (rows.size + tuning::kPackingRows) * columns.size * depth) {}

  int workers() const { return loop_.workers(); }
  // Calls visit(group, rows, columns, worker).
  template <class Visit>
  void run(const Visit& visit) const {
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      for (int64_t item = begin; item < end; ++item) {
        int64_t group = item;
        const Range rows = rows_.take(group), columns = columns_.take(group);
        visit(group, rows, columns, worker);
      }
    });
  }

 private:
  Tiling rows_, columns_;
  ParallelLoop loop_;
};

// Equal parts of at most about `most`, as many for each thread, that start at cache lines.
Tiling shared_among(int threads, int64_t extent, int64_t most) {
  const int64_t parts = round_up(ceil_div(extent, most), threads);
  return {extent, std::min(extent, round_up(ceil_div(extent, parts), kCacheLine / sizeof(float)))};
}

// The forward pass unfolds its source and takes dot products with the filter's rows. The input gradient adds
// up scaled rows of the filter, and folds those sums.
class Unfolded final : public Kernel {
 public:
  explicit Unfolded(const Layer& layer)
      : layer_(layer),
        gemm_(gemm_config(layer.dtype)),
        image_(layer),
        source_(layer.problem, 0, layer.prologues[0], layer.source()),
        target_(layer.problem, layer.epilogue, layer.target(), layer.target_dtype),
        tasks_(layer, Tiling::even(image_.rows(), tuning::kUnfoldedRows),
               shared_among(layer.threads, layer.is_transposed() ? image_.group_columns() : layer.group_out(),
                            tuning::kUnfoldedColumns),
               layer.is_transposed() ? layer.group_out() : image_.group_columns()) {
    Arena arena;
    matrix_at_ = arena.reserve(gemm_.bytes(image_.size()));
    source_at_ = arena.reserve(layer.is_transposed() ? gemm_.bytes(elements_of(layer.source())) : 0);
    results_at_ = arena.reserve(gemm_.bytes(elements_of(layer.target())));
    sums_at_ = arena.reserve(target_.sums_bytes());
    workspace_bytes = arena.bytes();
    state_bytes = sizeof *this + source_.state_bytes() + target_.state_bytes();
    detail = std::to_string(image_.rows()) + " rows of " + std::to_string(image_.group_columns()) + " terms";
  }

  void run(const Run& run) const override {
    auto* const workspace = run.workspace<std::byte>();
    std::byte* const results = workspace + results_at_;
    const Block pixels{{{layer_.target().channels, layer_.has_bias ? 1 : 0, 1},
                        {volume(layer_.target().extents), 0, layer_.target().channels}}};
    BlockCopier::copying(layer_.dtype, gemm_.dtype)(layer_.has_bias ? run.input(2) : kZeros.data(), results,
                                                    pixels);
    layer_.is_transposed() ? add_scaled_rows(run, workspace) : add_dot_products(run, workspace);
    target_.open(workspace + sums_at_);
    target_.finish(run, results, whole(layer_.target()), workspace + sums_at_);
    target_.close(run, workspace + sums_at_, 0, 1);
  }

 private:
  const std::byte* weights(const Run& run, int64_t channel, int64_t column) const {
    return run.input<std::byte>(1) + (channel * image_.group_columns() + column) * size_of(layer_.dtype);
  }

  void add_dot_products(const Run& run, std::byte* workspace) const {
    std::byte *const matrix = workspace + matrix_at_, *const results = workspace + results_at_;
    image_.unfold(run, source_, matrix);
    const ThinLoop multiply = dot_products(layer_.dtype);
    const int64_t terms = image_.group_columns();
    const Tiling blocks{terms,
                        gemm_.lanes * Tiling::even(ceil_div(terms, gemm_.lanes), tuning::kProductDepth).size};
    tasks_.run([&](int64_t group, Range rows, Range columns, int /*worker*/) {
      const int64_t channel = group * layer_.group_out() + columns.begin;
      for (int64_t i = 0; i < blocks.count(); ++i) {
        multiply({matrix + gemm_.bytes(rows.begin * image_.pitch() + group * terms + blocks[i].begin),
                  weights(run, channel, blocks[i].begin),
                  results + gemm_.bytes(rows.begin * layer_.out_channels + channel), rows.size(),
                  columns.size(), blocks[i].size(), image_.pitch(), terms, layer_.out_channels, 1, true});
      }
    });
    // Padding has been multiplied as zeros, which a weight that is not finite turns into NaN.
    const int64_t count = elements_of(layer_.target());
    if (!multiplies_padding(layer_) || finiteness_test(gemm_.dtype)(results, count)) return;
    const SpareMemory direct_sums(gemm_.bytes(count));
    sum_directly(layer_, run, direct_sums.data());
    BlockCopier::replacing_nans(gemm_.dtype)(direct_sums.data(), results, {{{count, 1, 1}}});
  }

  void add_scaled_rows(const Run& run, std::byte* workspace) const {
    std::byte *const matrix = workspace + matrix_at_, *const source = workspace + source_at_;
    source_.pack(run, whole(layer_.source()), source);
    const ThinLoop multiply = scaled_rows(layer_.dtype);
    const int64_t terms = image_.group_columns(), channels = layer_.group_out();
    tasks_.run([&](int64_t group, Range rows, Range columns, int /*worker*/) {
      multiply({source + gemm_.bytes(rows.begin * layer_.out_channels + group * channels),
                weights(run, group * channels, columns.begin),
                matrix + gemm_.bytes(rows.begin * image_.pitch() + group * terms + columns.begin),
                rows.size(), columns.size(), channels, layer_.out_channels, terms, image_.pitch(), 1, false});
    });
    image_.fold(matrix, workspace + results_at_, staged(layer_.target()));
  }

  Layer layer_;
  GemmConfig gemm_;
  UnfoldedImage image_;
  Prologue source_;
  Epilogue target_;
  ProductTasks tasks_;
  int64_t matrix_at_, source_at_, results_at_, sums_at_;
};

// The rows of its product are the result's channels, and the steps are the positions.
class UnfoldedFilterGrad final : public Repairable {
 public:
  explicit UnfoldedFilterGrad(const Layer& layer)
      : gemm_(gemm_config(layer.dtype)),
        tensor_bytes_(static_cast<int64_t>(size_of(layer.dtype))),
        group_out_(layer.group_out()),
        image_(layer),
        input_(layer.problem, 0, layer.prologues[0], layer.in_image),
        out_grad_(layer.problem, 1, layer.prologues[1], layer.out_image),
        unpacker_(BlockCopier::copying(gemm_.dtype, layer.dtype)),
        in_place_(layer.dtype == gemm_.dtype && image_.group_columns() % gemm_.lanes == 0),
        tasks_(layer, Tiling::even(group_out_, kRows),
               shared_among(layer.threads, image_.group_columns(), tuning::kUnfoldedColumns), image_.rows()) {
    for (int64_t row = 0; row < image_.rows(); ++row)
      steps_.push_back({row * layer.out_channels, row * image_.pitch()});
    Arena arena;
    matrix_at_ = arena.reserve(gemm_.bytes(image_.size() + gemm_.lanes));
    out_grad_at_ = arena.reserve(gemm_.bytes(elements_of(layer.out_image)));
    tiles_at_ = arena.reserve(in_place_ ? 0 : gemm_.bytes(tasks_.workers() * kRows * kTilePitch));
    workspace_bytes = arena.bytes();
    state_bytes =
        sizeof *this + steps_.capacity() * sizeof(Offsets) + input_.state_bytes() + out_grad_.state_bytes();
    detail = std::to_string(image_.rows()) + " rows of " + std::to_string(image_.group_columns()) + " terms";
  }

  bool try_run(const Run& run) const override {
    auto* const workspace = run.workspace<std::byte>();
    image_.unfold(run, input_, workspace + matrix_at_);
    out_grad_.pack(run, whole(out_grad_.image()), workspace + out_grad_at_);
    const int64_t terms = image_.group_columns();
    tasks_.run([&](int64_t group, Range channels, Range columns, int worker) {
      channels = channels.moved(group * group_out_);
      std::byte* const place =
          run.output<std::byte>(0) + (channels.begin * terms + columns.begin) * tensor_bytes_;
      std::byte* const tile =
          in_place_ ? place : workspace + tiles_at_ + gemm_.bytes(worker * kRows * kTilePitch);
      std::array<Offsets, kRows> rows;
      for (int64_t i = 0; i < channels.size(); ++i)
        rows[i] = {channels.begin + i, i * (in_place_ ? terms : kTilePitch)};
      for (int64_t column = 0, vectors; column < columns.size(); column += vectors * gemm_.lanes) {
        vectors = gemm_.next_vectors(ceil_div(columns.size() - column, gemm_.lanes));
        gemm_.multiply({.a = workspace + out_grad_at_,
                        .b = workspace + matrix_at_ + gemm_.bytes(group * terms + columns.begin + column),
                        .c = tile + gemm_.bytes(column),
                        .start = kZeros.data(),
                        .rows = std::span(rows).first(channels.size()),
                        .steps = steps_,
                        .vectors = vectors});
      }
      if (!in_place_)
        unpacker_(tile, place, {{{columns.size(), 1, 1}, {channels.size(), kTilePitch, terms}}});
    });
    return true;
  }

 private:
  static constexpr int64_t kRows = 24;  // a multiple of every MR
  static constexpr int64_t kTilePitch = tuning::kUnfoldedColumns + kCacheLine / sizeof(float);

  GemmConfig gemm_;
  int64_t tensor_bytes_, group_out_;
  UnfoldedImage image_;
  Prologue input_, out_grad_;
  BlockCopier unpacker_;
  bool in_place_;
  ProductTasks tasks_;
  std::vector<Offsets> steps_;
  int64_t matrix_at_, out_grad_at_, tiles_at_;
};

}  // namespace

KernelPtr make_unfolded(const Layer& layer) {
  if (layer.direction != Direction::filter_grad) return std::make_unique<Unfolded>(layer);
  const auto make = [](const Layer& own) { return std::make_unique<UnfoldedFilterGrad>(own); };
  return multiplies_padding(layer) ? repairing(layer, make, Detection::by_scanning) : make(layer);
}

}  // namespace kernels::cpu::dense

// Moving values by index, for unpool and its gradient.
#include "pool/pool.hpp"

namespace kernels::gpu {
namespace {

template <class Index>
using OneLane = KernelTraits<void, Index, void, 1, false>;

// What atomicMax takes.
template <class Index>
using Claim = std::conditional_t<sizeof(Index) == 4, int, long long>;

template <class Index>
struct Indices {
  const void* data;
  bool are_long;

  GPU_INLINE int64_t operator[](Index offset) const {
    return are_long ? static_cast<const int64_t*>(data)[offset] : static_cast<const int32_t*>(data)[offset];
  }
};

// Each value claims its output with its own position plus one. The largest claim is the last value's, in
// whatever order the threads run.
template <class IndexType>
struct ClaimOutputs {
  using Index = IndexType;

  ThreadMapping<OneLane<Index>> mapping;
  Indices<Index> indices;
  Index out_plane;
  Claim<Index>* claims;

  GPU_INLINE void operator()(Index item) const {
    const int64_t target = indices[item];
    if (target < 0 || target >= out_plane) return;
    const auto place = mapping.locate(item);
    Claim<Index>* claim = claims + mapping.channels(place, out_plane).offset(static_cast<Index>(target));
#ifdef __CUDA_ARCH__
    atomicMax(claim, static_cast<Claim<Index>>(place.position + 1));
#else
    *claim = most<Claim<Index>>(*claim, place.position + 1);
#endif
  }
};

// out = source[indices - origin], or zero where that is outside the plane.
template <class Word, class IndexType>
struct Gather {
  using Index = IndexType;

  ThreadMapping<OneLane<Index>> mapping;
  Indices<Index> indices;
  int64_t origin;
  Index source_plane;
  const Word* source;
  Word* out;

  GPU_INLINE void operator()(Index item) const {
    const int64_t index = indices[item];
    Word value{};
    if (index >= origin && index - origin < source_plane) {
      value = source[mapping.channels(mapping.locate(item), source_plane)
                         .offset(static_cast<Index>(index - origin))];
    }
    out[item] = value;
  }
};

template <class Index>
void gather(const Run& run, const ThreadMapping<OneLane<Index>>& mapping, Indices<Index> indices,
            int64_t origin, int64_t source_plane) {
  with_word(static_cast<int64_t>(size_of(run.problem().dtype())), [&](auto word) {
    using Word = decltype(word);
    if constexpr (sizeof(Word) >= 2 && sizeof(Word) <= 8) {
      launch(Queue::of(run), mapping.items(),
             Gather<Word, Index>{mapping, indices, origin, static_cast<Index>(source_plane),
                                 run.input<Word>(0), run.output<Word>(0)});
    }
  });
}

}  // namespace

IndexingPass::IndexingPass(const Problem& problem, const DLTensor& indexed)
    : planes(Planes::merged(indexed.shape[0], indexed.shape[1], problem.layout())),
      indices_plane(plugin::element_count(problem.input(1)) / (planes.batch * planes.channels)),
      indexed_plane(plugin::element_count(indexed) / (planes.batch * planes.channels)),
      long_indices(problem.input(1).dtype.bits == 64),
      narrow(fits_narrow({plugin::element_count(problem.input(1)), plugin::element_count(indexed)})) {}

size_t IndexScatter::workspace_bytes() const {
  return planes.batch * planes.channels * indexed_plane * (narrow ? sizeof(int32_t) : sizeof(int64_t));
}

void IndexScatter::run(const Run& run) const {
  fill_zero(Queue::of(run), run.workspace(), workspace_bytes());
  with_index(narrow, [&](auto index) {
    using Index = decltype(index);
    const ThreadMapping<OneLane<Index>> values(planes, indices_plane);
    launch(Queue::of(run), values.items(),
           ClaimOutputs<Index>{values,
                               {run.input(1), long_indices},
                               static_cast<Index>(indexed_plane),
                               run.workspace<Claim<Index>>()});
    gather<Index>(run, {planes, indexed_plane}, {run.workspace(), !narrow}, 1, indices_plane);
  });
}

void IndexGather::run(const Run& run) const {
  with_index(narrow, [&](auto index) {
    gather<decltype(index)>(run, {planes, indices_plane}, {run.input(1), long_indices}, 0, indexed_plane);
  });
}

}  // namespace kernels::gpu

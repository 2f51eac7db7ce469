// Shares the work along one axis of a tensor among the threads of a block. The tensor is a row-major
// [outer, extent, inner], and a *strand* is the packs that lie along the middle axis. Where inner is 1, the
// lanes of a pack belong to one line of that axis, and otherwise each belongs to another.
#pragma once

#include "common/traits.hpp"

namespace kernels::gpu {

struct Strands {
  // A thread should get `packs_per_thread` packs of its strand, or more if there are too few threads.
  Strands(int64_t outer_count, int64_t line_length, int64_t inner_count, int64_t lane_count,
          int block_threads, int packs_per_thread);

  // The lanes that fill an access, if the tensor is made of whole packs of them. Otherwise 1.
  static int64_t lanes_for(DType dtype, int64_t line_length, int64_t inner_count);

  bool are_rows() const { return inner == 1; }
  int64_t count() const { return are_rows() ? outer : outer * inner / lanes; }
  int64_t packs() const { return are_rows() ? extent / lanes : extent; }
  int64_t blocks() const { return ceil_divide(count(), threads / sharers); }

  int64_t outer, extent, inner;
  int64_t lanes;
  int threads;
  int sharers;  // the threads that take the packs of one strand in turn; a power of two
};

template <class Index>
class StrandMapping {
 public:
  struct Place {
    Index strand;
    Index first;  // the position of its first pack
    Index packs;  // 0 for a thread that has no strand
    int sharer;
  };

  explicit StrandMapping(const Strands& strands)
      : sharers(strands.sharers),
        apart(strands.are_rows() ? 1 : strands.threads / strands.sharers),
        step(static_cast<Index>(strands.are_rows() ? strands.lanes : strands.inner)),
        per_block(strands.threads / strands.sharers),
        side_by_side_(strands.are_rows() ? 1 : strands.inner / strands.lanes),
        slab_(static_cast<Index>(strands.extent * strands.inner)),
        lanes_(static_cast<Index>(strands.lanes)),
        count_(static_cast<Index>(strands.count())),
        packs_(static_cast<Index>(strands.packs())),
        sharer_shift_(std::countr_zero(static_cast<unsigned>(apart))),
        strand_shift_(strands.are_rows() ? std::countr_zero(static_cast<unsigned>(sharers)) : 0) {}

  GPU_INLINE Place locate(Index block, int thread) const {
    const Index strand = block * per_block + (thread >> strand_shift_ & (per_block - 1));
    Index slab = least<Index>(strand, count_ - 1);
    const Index column = side_by_side_.take(slab);
    return {strand, slab * slab_ + column * lanes_, strand < count_ ? packs_ : 0,
            thread >> sharer_shift_ & (sharers - 1)};
  }

  // Block::reduce over the threads of each strand.
  template <int threads, class T, class Merge>
  GPU_INLINE void reduce(const Block<threads>& block, PerThread<T, threads>& values, T* exchange,
                         const Merge& merge) const {
    block.reduce(values, sharers, apart, exchange, merge);
  }

  int sharers;
  int apart;   // between the numbers of a strand's threads
  Index step;  // between its packs
  int per_block;

 private:
  Divisor<Index> side_by_side_;
  Index slab_, lanes_, count_, packs_;
  int sharer_shift_, strand_shift_;
};

}  // namespace kernels::gpu

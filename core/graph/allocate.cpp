// The stage that gives each buffer its place in an arena. Buffers that are not needed at the same time share
// memory, and an elementwise result takes that of an input which is not read again.
#include <algorithm>
#include <set>

#include "core/graph/blueprint.hpp"
#include "ops/rules.hpp"

namespace kernels::graph {
namespace {

// An arena may exceed the live values by this share of them, as one over it, if that saves time.
constexpr int64_t kSpareShare = 5;

int64_t padded(int64_t bytes) {
  return ops::checked_add(bytes, KERNELS_WORKSPACE_ALIGNMENT - 1) / KERNELS_WORKSPACE_ALIGNMENT *
         KERNELS_WORKSPACE_ALIGNMENT;
}

// The parts of a chain run in any order, so what one of them needs outside its scratch memory is needed
// throughout.
void find_lifetimes(Blueprint& blueprint) {
  for (const Stage& stage : blueprint.stages) {
    for (const std::vector<Launch>& part : stage.parts) {
      for (const Launch& launch : part) {
        for (const Launch::Operand& operand : launch.operands) {
          Buffer& buffer = blueprint.buffers[operand.buffer];
          const bool is_scratch = buffer.kind == Buffer::Kind::scratch;
          buffer.first = std::min(buffer.first, is_scratch ? launch.operation : stage.first);
          buffer.last = std::max(buffer.last, is_scratch ? launch.operation : stage.end - 1);
        }
      }
    }
  }
}

// The buffer of an input that an operation may overwrite with its first output, if there is one.
std::optional<size_t> dying_input(const Blueprint& blueprint, int32_t index) {
  const Operation& operation = blueprint.operations[index];
  if (operation.outputs[0] == kAbsent) return {};
  const Value& out = blueprint.tensors[operation.outputs[0]].view;
  const auto fills_arena_buffer = [&](const Value& view) {
    const Buffer& buffer = blueprint.buffers[view.slot];
    return buffer.kind == Buffer::Kind::arena && view.is_dense_in_any_order() &&
           view.dense_bytes() == buffer.bytes;
  };
  for (const TensorId candidate : operation.inputs) {
    const size_t buffer = candidate == kAbsent ? out.slot : blueprint.tensors[candidate].view.slot;
    bool may_overwrite = buffer != out.slot && blueprint.buffers[buffer].last == index &&
                         blueprint.buffers[out.slot].first == index;
    for (size_t i = 0; may_overwrite && i < operation.inputs.size(); ++i) {
      const Value* view =
          operation.inputs[i] == kAbsent ? nullptr : &blueprint.tensors[operation.inputs[i]].view;
      if (view != nullptr && view->slot == buffer)
        may_overwrite =
            view->has_form_of(out) && ops::may_alias(*operation.call->op, 0, i) && fills_arena_buffer(*view);
    }
    if (may_overwrite && fills_arena_buffer(out)) return buffer;
  }
  return {};
}

// Places buffers in the order of time. Each goes to the smallest gap that fits, at the end whose neighbour
// lives longer, so that the gaps that open later join up.
class Arena {
 public:
  // The arena starts with this size, and grows if no gap fits.
  explicit Arena(int64_t bytes)
      : used_{{-1, {0, INT32_MAX}}, {bytes, {bytes, INT32_MAX}}}, gaps_{{bytes, 0}} {}

  int64_t bytes() const { return used_.rbegin()->first; }

  int64_t take(int64_t size, int32_t last) {
    auto gap = gaps_.lower_bound({size, 0});
    if (gap == gaps_.end()) {
      const int64_t begin = std::prev(used_.end(), 2)->second.end, end = ops::checked_add(begin, size);
      gaps_.erase({bytes() - begin, begin});
      used_.erase(bytes());
      used_[end] = {end, INT32_MAX};
      gap = gaps_.insert({size, begin}).first;
    }
    const auto [room, begin] = *gap;
    gaps_.erase(gap);
    const auto above = used_.find(begin + room);
    const bool goes_low = std::prev(above)->second.last >= above->second.last;
    const int64_t offset = goes_low ? begin : begin + room - size;
    used_[offset] = {offset + size, last};
    if (room > size) gaps_.insert({room - size, goes_low ? begin + size : begin});
    return offset;
  }

  void release(int64_t offset) {
    const auto own = used_.find(offset);
    const int64_t begin = std::prev(own)->second.end, end = std::next(own)->first;
    gaps_.erase({offset - begin, begin});
    gaps_.erase({end - own->second.end, own->second.end});
    used_.erase(own);
    gaps_.insert({end - begin, begin});
  }

 private:
  struct Use {
    int64_t end;
    int32_t last;
  };

  std::map<int64_t, Use> used_;                 // by offset, with a wall at each end
  std::set<std::pair<int64_t, int64_t>> gaps_;  // size and offset
};

// Returns the size of the arena, and the most bytes that are in use at one time.
std::pair<int64_t, int64_t> place_buffers(const std::vector<Buffer*>& buffers) {
  // Buffers start before others of the same operation end, and the largest start first.
  std::vector<std::tuple<int32_t, bool, int64_t, size_t>> events;
  for (size_t i = 0; i < buffers.size(); ++i) {
    events.emplace_back(buffers[i]->first, false, -padded(buffers[i]->bytes), i);
    events.emplace_back(buffers[i]->last, true, padded(buffers[i]->bytes), i);
  }
  std::ranges::sort(events);
  int64_t live = 0, peak = 0;
  for (const auto& [time, ends, freed, i] : events)
    peak = std::max(peak, live = ops::checked_add(live, -freed));
  Arena arena(peak);
  for (const auto& [time, ends, freed, i] : events) {
    if (ends) arena.release(buffers[i]->offset);
    if (!ends) buffers[i]->offset = arena.take(-freed, buffers[i]->last);
  }
  return {arena.bytes(), peak};
}

// Where threads split each tensor evenly, each keeps writing the same cache lines if all tensors in one
// stretch of memory have the same middle. Otherwise it takes lines from another core, which on two dies costs
// a twentieth of a light network's time. This puts buffers in the middle of shelves, if those fit in `room`,
// and returns their size.
std::optional<int64_t> centre_buffers(std::vector<Buffer*> buffers, int64_t room) {
  constexpr size_t kMostShelves = 64;
  struct Shelf {
    int64_t middle;
    std::map<int32_t, int32_t> first_by_last = {};  // the lifetimes of its buffers
  };
  std::ranges::stable_sort(buffers, std::greater(), &Buffer::bytes);
  const auto half = [](const Buffer* buffer) { return padded((buffer->bytes + 1) / 2); };
  std::vector<Shelf> shelves;
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  for (const Buffer* buffer : buffers) {
    auto shelf = std::ranges::find_if(shelves, [&](const Shelf& other) {
      const auto next = other.first_by_last.lower_bound(buffer->first);
      return next == other.first_by_last.end() || next->second > buffer->last;
    });
    if (shelf == shelves.end()) {
      shelf = shelves.insert(shelf, {bytes + half(buffer)});
      bytes += 2 * half(buffer);
      if (bytes > room || shelves.size() > kMostShelves) return {};
    }
    shelf->first_by_last[buffer->last] = buffer->first;
    offsets.push_back(shelf->middle - half(buffer));
  }
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i]->offset = offsets[i];
  return bytes;
}

}  // namespace

void allocate(const Targets& targets, Blueprint& blueprint) {
  find_lifetimes(blueprint);
  std::vector<Buffer>& buffers = blueprint.buffers;
  const bool reuses = targets.runs(KERNELS_STAGE_ALLOCATE);
  std::map<size_t, size_t> owners;  // for a buffer that is written in place, the first that had its memory
  int64_t threads = 0;
  for (const Stage& stage : blueprint.stages) {
    Operation& operation = blueprint.operations[stage.first];
    if (stage.cut)
      threads = std::max(
          threads, std::min<int64_t>(stage.cut->parts(), targets.sites[operation.site].team.threads().count));
    const std::optional<size_t> input =
        reuses && !stage.cut ? dying_input(blueprint, stage.first) : std::nullopt;
    if (!input) continue;
    const size_t output = blueprint.tensors[operation.outputs[0]].view.slot;
    const size_t owner = owners.contains(*input) ? owners[*input] : *input;
    owners[output] = owner;
    buffers[owner].last = buffers[output].last;
    operation.is_in_place = true;
  }

  const auto place_all = [&](Buffer::Kind kind, size_t device, int64_t start) {
    std::vector<Buffer*> chosen;
    for (size_t i = 0; i < buffers.size(); ++i) {
      Buffer& buffer = buffers[i];
      if (buffer.kind != kind || buffer.device != device || buffer.last < 0 || buffer.bytes == 0 ||
          owners.contains(i))
        continue;
      if (!reuses) buffer.last = INT32_MAX;
      chosen.push_back(&buffer);
    }
    auto sizes = place_buffers(chosen);
    if (kind == Buffer::Kind::arena && device == kHostDevice && threads > 1)
      sizes.first =
          centre_buffers(chosen, sizes.second + (start + sizes.second) / kSpareShare).value_or(sizes.first);
    for (Buffer* buffer : chosen) buffer->offset += start;
    return sizes;
  };
  blueprint.scratch_bytes = place_all(Buffer::Kind::scratch, kHostDevice, 0).first;
  for (size_t device = 0; device < targets.devices.size(); ++device) {
    const int64_t start = device == kHostDevice ? ops::checked_multiply(threads, blueprint.scratch_bytes) : 0;
    const auto [bytes, live] = place_all(Buffer::Kind::arena, device, start);
    blueprint.arena_bytes.push_back(ops::checked_add(start, bytes));
    blueprint.live_bytes += start + live;
  }
  for (const auto& [buffer, owner] : owners) buffers[buffer].offset = buffers[owner].offset;
}

}  // namespace kernels::graph

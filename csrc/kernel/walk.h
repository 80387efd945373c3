// Takes a group of rows through their real steps, a block at a time.
//
// Each row has its own cursor, which passes over skipped steps. A tick advances every unfinished
// row by one real step, whatever its time. With the longest rows first, the unfinished ones are
// always the first few, so the products stay dense and a skipped step costs nothing.
#pragma once

#include "kernel/tiles.h"
#include "runtime/schedule.h"

namespace twogate {
namespace {

INLINE bool flag(const Flags& flags, Index t, Index row) {
  return flags.data[t * flags.time_stride + row * flags.row_stride];
}

INLINE bool masked(const Steps& steps, Index t, Index row) {
  return steps.mask.data && !flag(steps.mask, t, row);
}

struct Visit {   // one row at one real step
  Index place;   // its index along the sequence arrays' first axis
  Index row;
  bool crossed;  // an episode boundary lies between this step and the row's previous visit
};

struct Walk {
  Row* rows;
  Index* cursors;  // per row: the time of its latest visit
  Visit* visits;   // of the current block, tick after tick
  Index* ticks;    // of the current block: how many rows each has
  Index capacity;  // visits per block
  Steps steps;
  bool descending;
  Index row_count, unfinished, ticks_done, tick_count, visit_count;

  INLINE void place(Arena& arena, Index most_rows, Index block_visits) {
    capacity = block_visits;
    rows = arena.take<Row>(most_rows);
    cursors = arena.take<Index>(most_rows);
    visits = arena.take<Visit>(capacity);
    ticks = arena.take<Index>(capacity);
  }

  INLINE void begin(const Steps& all, const Schedule& schedule, const Row* sorted, Index group,
                    bool from_the_end) {
    steps = all;
    descending = from_the_end;
    unfinished = row_count = assign_rows(schedule, sorted, steps.batch, group, rows);
    ticks_done = 0;
    for (Index i = 0; i < row_count; ++i) cursors[i] = descending ? length(rows[i].index) : -1;
  }

  // Lists the next block's visits. False once every row is finished.
  OUT_OF_LINE bool next_block() {
    tick_count = visit_count = 0;
    while (unfinished) {
      // The same rows go on until the shortest of them ends, or the block is full.
      const Index left = rows[unfinished - 1].steps - ticks_done;
      const Index count = least(left, (capacity - visit_count) / unfinished);
      if (steps.mask.data || steps.starts.data || steps.offsets)
        for (Index i = 0; i < unfinished; ++i) advance(i, count);
      else advance_plainly(count);
      for (Index tick = 0; tick < count; ++tick) ticks[tick_count + tick] = unfinished;
      tick_count += count, ticks_done += count, visit_count += count * unfinished;
      if (count < left) break;
      while (unfinished && rows[unfinished - 1].steps == ticks_done) --unfinished;
    }
    return tick_count > 0;
  }

  // Copies `width` features at each of the block's visits into a row of `to`.
  template <class T>
  OUT_OF_LINE void gather(Rows<T> to, const Array& array, Index width) const {
    const Array from = array;
    for (Index v = 0; v < visit_count; ++v)
      read_row(to[v], from, visits[v].place, visits[v].row, width);
  }

  // Where the tick after the one at `visit` lies in a time-major array, if the rows move in step.
  template <class T>
  INLINE Span next_tick(const Array& array, const Visit& visit, Index rows) const {
    if (!array.data || array.row_stride < 0 || array.row_stride > array.outer_stride) return {};
    const Index ahead = (descending ? -array.outer_stride : array.outer_stride) * Index{sizeof(T)};
    return {reinterpret_cast<std::uintptr_t>(row_of<T>(array, visit.place, visit.row)) + ahead,
            rows * array.row_stride * sizeof(T)};
  }

  // Whether an episode starts at or before a row's first real step, cutting off the initial state.
  bool begins_with_reset(const Row& row) const {
    for (Index t = 0; steps.starts.data && row.steps && t < steps.time; ++t) {
      if (flag(steps.starts, t, row.index)) return true;
      if (!masked(steps, t, row.index)) break;
    }
    return false;
  }

  // Zeroes `width` features at each of the group's skipped steps.
  template <class T>
  void clear_skipped(const Array& array, Index width) const {
    if (steps.offsets) return;  // a packed sequence has none
    for (Index i = row_count - 1; i >= 0 && rows[i].steps < steps.time; --i) {
      const Index row = rows[i].index, end = length(row);
      for (Index t = steps.mask.data ? 0 : end; t < steps.time; ++t)
        if (t >= end || masked(steps, t, row)) clear(row_of<T>(array, t, row), width);
    }
  }

 private:
  INLINE Index length(Index row) const { return steps.lengths ? steps.lengths[row] : steps.time; }

  // Lists all visits in the next `count` ticks, where no step has a flag.
  INLINE void advance_plainly(Index count) {
    const Index stride = descending ? -1 : 1, per_tick = unfinished;
    Visit* const first = visits + visit_count;
    for (Index i = 0; i < per_tick; ++i) {
      const Index row = rows[i].index;
      Index t = cursors[i];
      for (Index tick = 0; tick < count; ++tick)
        first[tick * per_tick + i] = {t += stride, row, false};
      cursors[i] = t;
    }
  }

  // Lists row i's visits in the next `count` ticks.
  INLINE void advance(Index i, Index count) {
    const Steps all = steps;  // a copy, which the stores below cannot be suspected of changing
    const Index row = rows[i].index, stride = descending ? -1 : 1, per_tick = unfinished;
    const Index end = descending ? 0 : all.time - 1;
    Visit* visit = visits + visit_count + i;
    Index t = cursors[i];
    for (Index tick = ticks_done, last = tick + count; tick < last; ++tick, visit += per_tick) {
      const Index from = t;
      t += stride;
      if (all.mask.data) {
        // Bounded, in case another thread changes the mask after its steps were counted.
        if (from == end) t = end;
        while (t != end && masked(all, t, row)) t += stride;
      }
      bool crossed = false;
      if (all.starts.data && tick)
        for (Index s = least(from, t) + 1; s <= greatest(from, t); ++s)
          crossed |= flag(all.starts, s, row);
      *visit = {all.offsets ? all.offsets[t] : t, row, crossed};
    }
    cursors[i] = t;
  }
};

}  // namespace
}  // namespace twogate

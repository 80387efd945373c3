// The sequence driver, forward: any cell, through whole sequences.
#pragma once

#include "kernel/across.h"
#include "kernel/pass.h"

namespace twogate {
namespace {

// One thread's buffers, and its way through a group of rows.
template <class T, class Cell>
struct ForwardWorker {
  const Layer& layer;
  const Forward& call;
  Walk walk;
  Rows<T> x, from_x;  // per visit of a block
  Rows<T> state[2], from_h, fed, dropout, inner_input, unrecorded;  // per row
  Rows<T> vectors;
  T** kept;
  void* rounded;

  INLINE ForwardWorker(const Layer& layer, const Forward& call, const Schedule& schedule,
                       Arena& arena)
      : layer(layer), call(call) {
    const Index rows = schedule.group_rows, visits = block_visits(schedule, 64);
    const Index H = layer.hidden, P = layer.output;
    walk.place(arena, rows, visits);
    x = arena.rows<T>(visits, layer.input);
    from_x = arena.rows<T>(visits, Cell::gates * H);
    from_h = arena.rows<T>(rows, Cell::gates * H);
    fed = state[0] = arena.rows<T>(rows, P);
    state[1] = arena.rows<T>(rows, H);
    inner_input = arena.rows<T>(rows, H);
    unrecorded = arena.rows<T>(rows, Cell::planes * H);
    vectors = place_vectors<T, Cell>(layer, arena);
    kept = arena.take<T*>(rows);
    rounded = place_rounded(layer, arena, visits, 0);
    dropout = {};
    if (call.dropout.data) fed = arena.rows<T>(rows, P), dropout = arena.rows<T>(rows, P);
  }

  OUT_OF_LINE FLATTEN void run(int direction, const ForwardMap<T>* maps, Poller&& poller) {
    const Array y = features_from<T>(call.y, direction * layer.output);
    const Array& record = call.record[direction];
    for (Index i = 0; i < walk.row_count; ++i) {
      const Row& row = walk.rows[i];
      const bool cut_off = !walk.descending && walk.begins_with_reset(row);
      for (int part = 0; part < Cell::states; ++part) {
        const Array initial = cut_off ? Array{} : call.initial[part];
        read_row(state[part][i], initial, direction, row.index, size_of(layer, part));
      }
      if (dropout.data) read_row(dropout[i], call.dropout, direction, row.index, layer.output);
      kept[i] = unrecorded[i];
    }
    walk.clear_skipped<T>(y, layer.output);
    read_vectors<T, Cell>(vectors, layer, direction);

    ForwardStep<T> step{.rows = 0, .hidden = layer.hidden, .f = activations_of<T>(layer),
                        .training = call.training, .backwards = false,
                        .from_x = from_x, .from_h = from_h, .h = state[0], .c = state[1],
                        .fed = fed, .kept = kept,
                        .inner = maps[inner_map].map.outputs ? maps + inner_map : nullptr,
                        .inner_input = inner_input, .vectors = vectors,
                        .planes_offset = planes_offset<Cell>(layer), .rounded = rounded,
                        .across = false};
    while (walk.next_block()) {
      // The input map does not wait for the state, so a whole block shares one reading of it.
      const Visit* visits = walk.visits;
      walk.gather(x, call.x, layer.input);
      maps[input_map].apply(from_x, x, walk.visit_count, false, rounded);
      step.from_x = from_x;
      for (Index tick = 0; tick < walk.tick_count; ++tick) {
        const Index rows = step.rows = walk.ticks[tick];
        if (poller.stops_before(rows)) return;
        if (call.steps.starts.data || record.data) prepare(direction, visits, rows);
        if (dropout.data) multiply_rows(fed, state[0], dropout, rows, layer.output);
        const Span upcoming = walk.next_tick<T>(record.data ? record : y, *visits, rows);
        if (rows > tile_rows && (record.data || !upcoming.bytes))  // the product does not fetch y
          for (Index i = 0; i < rows; ++i)
            prefetch(row_of<T>(y, visits[i].place, visits[i].row), layer.output);
        if (Cell::recurrent_gates)
          maps[recurrent_map].apply(from_h, fed, rows, step.backwards, rounded, upcoming);
        Cell::forward(step);
        for (Index i = 0; i < rows; ++i)
          copy(row_of<T>(y, visits[i].place, visits[i].row), state[0][i], layer.output);
        visits += rows;
        step.from_x = step.from_x.from(rows);
        step.backwards = !step.backwards;
      }
    }

    for (Index i = 0; i < walk.row_count; ++i) {
      const Index row = walk.rows[i].index;
      for (int part = 0; part < Cell::states; ++part)
        copy(row_of<T>(call.final[part], direction, row), state[part][i], size_of(layer, part));
    }
  }

  // Zeroes the state of rows that enter a new episode, and points `kept` into the record.
  INLINE void prepare(int direction, const Visit* visits, Index rows) {
    const Array& record = call.record[direction];
    for (Index i = 0; i < rows; ++i) {
      if (record.data) kept[i] = row_of<T>(record, visits[i].place, visits[i].row);
      if (call.training) kept[i] += state_offset<Cell>(layer);
      for (int part = 0; part < Cell::states; ++part) {
        if (visits[i].crossed) clear(state[part][i], size_of(layer, part));
        if (!call.training) continue;
        copy(kept[i], state[part][i], size_of(layer, part));
        kept[i] += size_of(layer, part);
      }
    }
  }
};

template <class T, class Cell>
using ForwardMaps = Maps<T, Cell, ForwardMap<T>>;

// Points `maps` into the buffer of a layer that is packed for good, and returns its size.
template <class T, class Cell>
INLINE std::size_t place_packed(ForwardMaps<T, Cell>& maps, const Layer& layer, void* packed) {
  Arena arena{packed};
  maps.place(layer, arena, nullptr, [](const Linear<T>&, int) { return true; });
  return arena.used;
}

template <class T, class Cell>
std::size_t pack(const Layer& layer, void* packed) {
  ForwardMaps<T, Cell> maps;
  const std::size_t bytes = place_packed(maps, layer, packed);
  if (packed) pack_all(maps, layer.directions, {1, nullptr, nullptr});
  return bytes;
}

template <class T, class Cell>
void forward(const Layer& layer, const Forward& call) {
  using Worker = ForwardWorker<T, Cell>;
  const Schedule schedule = schedule_for<T, Cell>(layer, call.steps, call.threads.count, false);
  const Threads threads = threads_for(schedule, call.threads);

  ForwardMaps<T, Cell> maps;
  if (layer.packed) place_packed(maps, layer, const_cast<void*>(layer.packed));
  Arena one_worker{nullptr};
  constexpr bool may_go_across = sizeof(T) == 4 && lanes<T> >= 8 && !layer_norm<Cell>;
  const bool across = may_go_across && schedule.steps >= least_steps_to_pack &&
                      suits_across<T>(layer, call);
  if (across) AcrossWorker<T, Cell>{layer, call, one_worker};
  else Worker{layer, call, schedule, one_worker};
  Row* sorted;
  char* buffers;
  const NarrowKernels* const narrow = bfloat16_products_for(layer, schedule);
  const auto lay_out = [&](Arena arena) {
    if (!layer.packed)
      maps.place(layer, arena, narrow, [&](const Linear<T>& map, int) {
        return schedule.steps >= least_steps_to_pack || map.inputs < lanes<T>;
      });
    sorted = arena.take<Row>(call.steps.batch);
    buffers = arena.take<char>(threads.count * one_worker.used);
    return arena.used;
  };
  const Scratch scratch(lay_out({nullptr}));
  lay_out({scratch.data});

  // A lone sequence meets these maps one row at a time, however it is cut into chunks.
  for (int d = 0; d < layer.directions; ++d)
    maps.of[d][recurrent_map].any_order = maps.of[d][inner_map].any_order = call.steps.batch == 1;
  if (!layer.packed) pack_all(maps, layer.directions, threads);
  if constexpr (may_go_across) {
    const Index chunks = divide_up(call.steps.batch, across_rows<T>);
    if (across)
      return for_tasks(threads, layer.directions * chunks, [&](int thread, Index task) {
        const int direction = task >= chunks;
        Arena arena{buffers + thread * one_worker.used};
        AcrossWorker<T, Cell>(layer, call, arena)
            .run(direction, task % chunks * across_rows<T>, maps.of[direction], {threads, schedule});
      });
  }
  sort_rows(call.steps, sorted);
  for_tasks(threads, layer.directions * schedule.groups, [&](int thread, Index task) {
    const int direction = task >= schedule.groups;
    Arena arena{buffers + thread * one_worker.used};
    Worker worker(layer, call, schedule, arena);
    worker.walk.begin(call.steps, schedule, sorted, task - direction * schedule.groups,
                      runs_in_reverse(layer, direction));
    worker.run(direction, maps.of[direction], {threads, schedule});
  });
}

}  // namespace
}  // namespace twogate

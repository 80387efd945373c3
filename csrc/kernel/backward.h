// The sequence driver, backward through time: the forward walk in the opposite order.
#pragma once

#include "kernel/gradient.h"
#include "kernel/pass.h"

namespace twogate {
namespace {

// A GradientSum for each map, and with layer_norm for each vector, under its Parameter's number.
template <class Cell>
constexpr int sum_count = layer_norm<Cell> ? int{parameter_count} : int{map_count};
static_assert(int{map_count} == int{bias_ih});

// One thread's buffers, and its way through a group of rows.
template <class T, class Cell>
struct BackwardWorker {
  const Layer& layer;
  const Backward& call;
  Walk walk;
  Rows<T> inputs[map_count], doutputs[map_count], dy;  // per visit of a block
  Rows<T> dstate[2], dropout, spare;                   // per row
  Rows<T> vectors, dvectors;
  const T** kept;
  void* rounded;

  INLINE BackwardWorker(const Layer& layer, const Backward& call, const Schedule& schedule,
                        Arena& arena)
      : layer(layer), call(call) {
    const Index rows = schedule.group_rows, visits = block_visits(schedule, 128);
    walk.place(arena, rows, visits);
    for (int which = 0; which < map_count; ++which) {
      const Linear<T> map = map_of<T, Cell>(layer, layer.weights[0], which);
      const bool shared = which == recurrent_map && Cell::shares_gradient;
      const bool lent = which == inner_map && layer_norm<Cell>;  // to the cell, as scratch
      inputs[which] = arena.rows<T>(visits, greatest(map.inputs, lent ? layer.hidden : 0));
      doutputs[which] = shared ? doutputs[input_map] : arena.rows<T>(visits, map.outputs);
    }
    dy = arena.rows<T>(visits, layer.output);
    vectors = place_vectors<T, Cell>(layer, arena);
    dvectors = place_vectors<T, Cell>(layer, arena);
    kept = arena.take<const T*>(rows);
    const Index most_outputs = greatest(Cell::gates * layer.hidden, layer.output);
    rounded = place_rounded(layer, arena, visits, most_outputs);
    for (int part = 0; part < 2; ++part) dstate[part] = arena.rows<T>(rows, size_of(layer, part));
    spare = arena.rows<T>(rows, greatest(layer.hidden, layer.output));
    dropout = call.dropout.data ? arena.rows<T>(rows, layer.output) : Rows<T>{};
  }

  OUT_OF_LINE FLATTEN void run(int direction, const BackwardMap<T>* maps, GradientSum<T>* sums,
                               Poller& poller) {
    for (Index i = 0; i < walk.row_count; ++i) {
      const Index row = walk.rows[i].index;
      for (int part = 0; part < Cell::states; ++part)
        read_row(dstate[part][i], call.dfinal[part], direction, row, size_of(layer, part));
      if (dropout.data) read_row(dropout[i], call.dropout, direction, row, layer.output);
    }
    const Array& dx = call.dx[direction];
    if (dx.data) walk.clear_skipped<T>(dx, layer.input);
    read_vectors<T, Cell>(vectors, layer, direction);

    bool backwards = false;
    while (walk.next_block()) {
      const Visit* visits = walk.visits;
      if (layer_norm<Cell>) clear(dvectors.data, parameter_count * dvectors.pitch);
      for (Index tick = 0, first = 0; tick < walk.tick_count; first += walk.ticks[tick++]) {
        if (poller.stops_before(walk.ticks[tick])) return;
        step(direction, maps, first, walk.ticks[tick], backwards = !backwards);
      }

      // The rest does not hold up the recurrence, so it is done for the whole block at once.
      const Rows<T> x = inputs[input_map];
      if (sums[input_map].total.weight) walk.gather(x, call.x, layer.input);
      for (int which = 0; which < map_count; ++which)
        sums[which].add(inputs[which], doutputs[which], walk.visit_count, rounded);
      for (int vector = map_count; vector < sum_count<Cell>; ++vector)
        sums[vector].add({}, dvectors.from(vector), 1, nullptr);
      if (!dx.data) continue;
      maps[input_map].apply(x, doutputs[input_map], walk.visit_count, false, false, rounded);
      for (Index v = 0; v < walk.visit_count; ++v)
        copy(row_of<T>(dx, visits[v].place, visits[v].row), x[v], layer.input);
    }

    for (Index i = 0; i < walk.row_count; ++i) {
      const Row& row = walk.rows[i];
      if (walk.descending && walk.begins_with_reset(row)) cut_off(i);
      for (int part = 0; part < Cell::states; ++part) {
        const Array& to = call.dinitial[part];
        if (to.data)
          copy(row_of<T>(to, direction, row.index), dstate[part][i], size_of(layer, part));
      }
    }
  }

  // No gradient crosses the start of an episode.
  INLINE void cut_off(Index i) {
    for (int part = 0; part < Cell::states; ++part) clear(dstate[part][i], size_of(layer, part));
  }

  // One tick, whose visits begin at `first` in the block.
  void step(int direction, const BackwardMap<T>* maps, Index first, Index rows, bool backwards) {
    const Index P = layer.output, tape_width = record_width<Cell>(layer, true);
    const Array given_dy = features_from<T>(call.dy, direction * P);
    const Rows<T> fed = inputs[recurrent_map].from(first);
    const Rows<T> dfrom_h = doutputs[recurrent_map].from(first);
    for (Index i = 0; i < rows; ++i) {
      const Visit& visit = walk.visits[first + i];
      const T* tape = row_of<T>(call.tape[direction], visit.place, visit.row);
      kept[i] = tape + planes_offset<Cell>(layer);
      prefetch(tape, tape_width);  // hardware cannot foresee the order in which a cell reads it
      if (Cell::recurrent_gates) copy(fed[i], tape + state_offset<Cell>(layer), P);
      read_row(dy[i], given_dy, visit.place, visit.row, P);
      if (visit.crossed) cut_off(i);
    }
    if (Cell::recurrent_gates && dropout.data) multiply_rows(fed, fed, dropout, rows, P);
    Cell::backward(BackwardStep<T>{
        .rows = rows, .hidden = layer.hidden, .output = P, .f = activations_of<T>(layer),
        .backwards = backwards, .kept = kept, .fed = fed, .dropout = dropout, .dy = dy,
        .dh = dstate[0], .dc = dstate[1],
        .dfrom_x = doutputs[input_map].from(first), .dfrom_h = dfrom_h,
        .inner = maps[inner_map].map.outputs ? maps + inner_map : nullptr,
        .inner_input = inputs[inner_map].from(first),
        .dinner_output = doutputs[inner_map].from(first), .spare = spare,
        .vectors = vectors, .dvectors = dvectors, .planes_offset = planes_offset<Cell>(layer),
        .rounded = rounded});
    if (!Cell::recurrent_gates) return;
    const bool last = first + rows == walk.visit_count && !walk.unfinished;
    if (last && !call.dinitial[0].data) return;  // for a single step, a fifth of the work
    const bool direct = !dropout.data;
    const Span upcoming = walk.next_tick<T>(call.tape[direction], walk.visits[first], rows);
    maps[recurrent_map].apply(direct ? dstate[0] : spare, dfrom_h, rows, direct, backwards, rounded,
                              upcoming);
    if (direct) return;
    each_run<T>(rows, P, [&](Index i, auto j) {
      store(dstate[0][i] + j, load(dstate[0][i] + j) + load(spare[i] + j) * load(dropout[i] + j));
    });
  }
};

// Each share of a direction has fixed groups and its own sums, which are added up in a fixed order.
// So the gradients do not depend on which thread took what.
template <class T, class Cell>
void backward(const Layer& layer, const Backward& call) {
  using Worker = BackwardWorker<T, Cell>;
  const Schedule schedule = schedule_for<T, Cell>(layer, call.steps, call.threads.count, true);
  const Threads threads = threads_for(schedule, call.threads);
  const Index shares = schedule.shares, tasks = layer.directions * shares;

  constexpr int count = sum_count<Cell>;
  Maps<T, Cell, BackwardMap<T>> maps;
  Arena one_worker{nullptr};
  Worker{layer, call, schedule, one_worker};
  Row* sorted;
  char* buffers;
  GradientSum<T>* sums;  // (direction, share, count)
  const NarrowKernels* const narrow = bfloat16_products_for(layer, schedule);
  const auto lay_out = [&](Arena arena) {
    maps.place(layer, arena, narrow, [&](const Linear<T>& map, int which) {
      if (which == input_map && !call.dx[0].data) return false;
      if (which == recurrent_map && call.steps.time == 1 && !call.dinitial[0].data) return false;
      return schedule.steps >= least_steps_to_pack || map.inputs % lanes<T> != 0;
    });
    sorted = arena.take<Row>(call.steps.batch);
    buffers = arena.take<char>(threads.count * one_worker.used);
    sums = arena.take<GradientSum<T>>(tasks * count);
    for (Index task = 0; task < tasks; ++task) {
      for (int which = 0; which < count; ++which) {
        GradientSum<T> sum;
        const Weights& wanted = call.dweights[task / shares];
        const Linear<T> total = which < map_count ? map_of<T, Cell>(layer, wanted, which)
                                                  : vector_of<T, Cell>(layer, wanted, which);
        sum.place(arena, total, task % shares == 0, narrow);
        if (arena.base) sums[task * count + which] = sum;
      }
    }
    return arena.used;
  };
  const Scratch scratch(lay_out({nullptr}));
  lay_out({scratch.data});

  sort_rows(call.steps, sorted);
  pack_all(maps, layer.directions, threads);
  for_tasks(threads, tasks, [&](int thread, Index task) {
    const int direction = task >= shares;
    Arena arena{buffers + thread * one_worker.used};
    Worker worker(layer, call, schedule, arena);
    Poller poller(threads, schedule);
    for (Index group = task % shares; group < schedule.groups; group += shares) {
      if (poller.stops_before(0)) return;
      worker.walk.begin(call.steps, schedule, sorted, group, !runs_in_reverse(layer, direction));
      worker.run(direction, maps.of[direction], sums + task * count, poller);
    }
  });
  for_tasks(threads, tasks, [&](int, Index task) {  // now a slice of the outputs, from every share
    const Index slice = task % shares;
    for (Index share = 0; share < shares; ++share) {
      for (int which = 0; which < count; ++which) {
        const GradientSum<T>& sum = sums[(task - slice + share) * count + which];
        const Index outputs = sum.total.outputs;
        sum.reduce_into_total(outputs * slice / shares, outputs * (slice + 1) / shares, !share);
      }
    }
  });
}

}  // namespace
}  // namespace twogate

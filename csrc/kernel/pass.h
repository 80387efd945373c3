// What the forward and backward passes set up alike.
#pragma once

#include "kernel/cell.h"
#include "kernel/walk.h"
#include "runtime/threads.h"

namespace twogate {
namespace {

// Packing costs about as much as applying a map to this many rows saves.
constexpr Index least_steps_to_pack = 20;

INLINE const NarrowKernels* bfloat16_products_for(const Layer& layer, const Schedule& schedule) {
  return schedule.steps >= least_steps_to_pack ? layer.bfloat16_products : nullptr;
}

// A layer's maps, as ForwardMap or BackwardMap.
template <class T, class Cell, class Map>
struct Maps {
  Map of[2][map_count];  // per direction

  // Gives room in `arena` to each map for which packs(map) is true. With `bfloat16_products`, that
  // is for its weights in bfloat16.
  template <class Packs>
  INLINE void place(const Layer& layer, Arena& arena, const NarrowKernels* bfloat16_products,
                    Packs packs) {
    for (int d = 0; d < layer.directions; ++d) {
      UNROLLED for (int which = 0; which < map_count; ++which) {
        Map& map = of[d][which] = {};
        map.map = map_of<T, Cell>(layer, layer.weights[d], which);
        if (!map.map.outputs) continue;
        if (layer.narrow[d][weight_ih].kernels) map.narrow = narrow_map_of<Cell>(layer, d, which);
        else if (!packs(map.map, which)) continue;
        else if (bfloat16_products) map.narrow.matrix = {bfloat16_products, bfloat16, {}, {}, {}};
        map.place(arena);
      }
    }
  }

  void pack(int direction, int which) const {
    const Map& map = of[direction][which];
    if (map.panels || map.narrow) map.pack();
  }
};

template <class Maps>
INLINE void pack_all(const Maps& maps, int directions, const Threads& threads) {
  for_tasks(threads, directions * map_count, [&](int, Index task) {
    maps.pack(static_cast<int>(task / map_count), static_cast<int>(task % map_count));
  });
}

template <class T, class Cell>
INLINE Schedule schedule_for(const Layer& layer, const Steps& steps, int threads, bool backward) {
  constexpr Index activation_cost = 16, visit_cost = 256;  // in multiply-adds of the same duration
  const Index units = Cell::gates * layer.hidden;
  const Index weights = units * (layer.input + (Cell::recurrent_gates ? layer.output : 0));
  const Index cost = (backward ? 2 : 1) * weights + activation_cost * units + visit_cost;
  // Going backward, each thread has its own copy of the gradients to fill and add up.
  const Index least_share = backward ? 64 : 1;
  return plan_schedule(steps, layer.directions, threads, cost, least_share, tile_rows);
}

INLINE Threads threads_for(const Schedule& schedule, const Threads& offered) {
  const bool brief = double(schedule.steps) * schedule.step_cost < cost_between_polls;
  return {schedule.workers, offered.borrowed, brief ? nullptr : offered.interrupt};
}

// Counts a worker's visits, and asks now and then whether the call has been stopped.
struct Poller {
  Interrupt* interrupt;
  Index visit_cost, left = cost_between_polls;

  INLINE Poller(const Threads& threads, const Schedule& schedule)
      : interrupt(threads.interrupt), visit_cost(schedule.step_cost) {}

  INLINE bool stops_before(Index visits) {
    if (__builtin_expect((left -= visits * visit_cost) > 0, true)) return false;
    if (is_interrupted(interrupt)) return true;
    left = cost_between_polls;
    return false;
  }
};

// Visits per block: at least one tick's, and no more than there are.
INLINE Index block_visits(const Schedule& schedule, Index wanted) {
  return greatest(schedule.group_rows, least(wanted, schedule.steps));
}

INLINE bool runs_in_reverse(const Layer& layer, int direction) {
  return layer.reverse || direction;
}

template <class T>
INLINE Activations<T> activations_of(const Layer& layer) {
  return {layer.activation, layer.gate_slope != 0, static_cast<T>(layer.gate_slope)};
}

// to = a * b
template <class T>
INLINE void multiply_rows(Rows<T> to, Rows<T> a, Rows<T> b, Index rows, Index width) {
  each_run<T>(rows, width, [&](Index i, auto j) {
    store(to[i] + j, load(a[i] + j) * load(b[i] + j));
  });
}

}  // namespace
}  // namespace twogate

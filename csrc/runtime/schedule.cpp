#include "runtime/schedule.h"

#include <algorithm>

namespace twogate {
namespace {

// About 60 microseconds of work: below that, waking a thread costs more than it saves.
constexpr double least_cost_per_thread = 2e6;
// With fewer rows, a step's time goes to reading the weights, and splitting does not shorten it.
constexpr Index least_rows_per_thread = 4;
// Enough to repay reading the weights from memory, and few enough for the states to stay in cache.
constexpr Index most_rows = 64;

Index divide_up(Index n, Index by) { return (n + by - 1) / by; }

Index real_steps(const Steps& steps, Index row) {
  const Index length = steps.lengths ? steps.lengths[row] : steps.time;
  if (!steps.mask.data) return length;
  const std::uint8_t* mask = steps.mask.data + row * steps.mask.row_stride;
  Index count = 0;
  for (Index t = 0; t < length; ++t) count += mask[t * steps.mask.time_stride] != 0;
  return count;
}

}  // namespace

int repaid_threads(double cost, int threads) {
  return static_cast<int>(std::max(1.0, std::min<double>(cost / least_cost_per_thread, threads)));
}

Schedule plan_schedule(const Steps& steps, int directions, int threads, Index step_cost,
                       Index least_share, Index tile_rows) {
  const Index batch = steps.batch;
  Index total = 0;
  for (Index row = 0; row < batch; ++row) total += real_steps(steps, row);
  const int workers = repaid_threads(double(total) * directions * step_cost, threads);
  if (workers == 1 && batch <= most_rows) return {total, 1, batch, batch, 1, 1, step_cost};

  // An odd number of threads is filled only by giving each a share of both directions.
  const Index wanted = workers % directions ? workers : workers / directions;
  const Index possible = std::min(batch / least_rows_per_thread, total / least_share);
  const Index shares = std::clamp<Index>(possible, 1, wanted);
  const Index groups = divide_up(divide_up(batch, most_rows), shares) * shares;
  // Whole tiles are worth some unevenness between the groups, but not more than an eighth.
  const auto largest_group = [&](Index run) { return divide_up(batch, groups * run) * run; };
  Index run = tile_rows;
  while (run > 2 && 8 * largest_group(run) > 9 * largest_group(2)) run /= 2;
  return {total, groups, largest_group(run), run, shares,
          static_cast<int>(std::min<Index>(workers, shares * directions)), step_cost};
}

void sort_rows(const Steps& steps, Row* rows) {
  for (Index row = 0; row < steps.batch; ++row) rows[row] = {row, real_steps(steps, row)};
  if (!steps.lengths && !steps.mask.data) return;
  std::sort(rows, rows + steps.batch, [](const Row& a, const Row& b) {
    return a.steps != b.steps ? a.steps > b.steps : a.index < b.index;
  });
}

// Assigning in serpentine order gives every group about the same number of steps.
Index assign_rows(const Schedule& schedule, const Row* sorted, Index batch, Index group,
                  Row* rows) {
  Index count = 0;
  for (Index round = 0; round * schedule.groups * schedule.run < batch; ++round) {
    const Index slot = round % 2 ? schedule.groups - 1 - group : group;
    const Index first = (round * schedule.groups + slot) * schedule.run;
    for (Index i = first; i < std::min(first + schedule.run, batch); ++i) rows[count++] = sorted[i];
  }
  return count;
}

}  // namespace twogate

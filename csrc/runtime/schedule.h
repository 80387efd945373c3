// How a call's rows are split into groups, each taken through the whole sequence by one thread.
#pragma once

#include "problem.h"

namespace twogate {

struct Row {
  Index index;  // in the batch
  Index steps;  // real ones
};

struct Schedule {
  Index steps;       // real ones, over all rows
  Index groups;      // per direction
  Index group_rows;  // the most in a group
  Index run;         // rows are assigned to the groups in runs of this many
  Index shares;      // threads per direction
  int workers;
  Index step_cost;   // as given
};

// How many of the threads are worth waking for so many multiply-adds.
int repaid_threads(double cost, int threads);

// `step_cost` is in multiply-adds per row, direction and step. A thread gets at least
// `least_share` real steps. Where it can be, a group is a multiple of `tile_rows`.
Schedule plan_schedule(const Steps& steps, int directions, int threads, Index step_cost,
                       Index least_share, Index tile_rows);

// Fills `rows` (batch), longest first.
void sort_rows(const Steps& steps, Row* rows);

// Copies a group's rows from the sorted ones, still longest first, and returns their number.
Index assign_rows(const Schedule& schedule, const Row* sorted, Index batch, Index group, Row* rows);

}  // namespace twogate

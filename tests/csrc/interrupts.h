// Calls that would not end for hours, stopped after a few polls.
#pragma once

#include "runtime/interrupt.h"
#include "trial.h"

class AfterPolls final : public twogate::Interrupt {
 public:
  explicit AfterPolls(int polls) : Interrupt({}), polls_(polls) {}

 private:
  bool should_stop() override {
    const twogate::Scratch nested(1 << 24);  // must not take the memory of the call around it
    return --polls_ < 0;
  }

  int polls_;
};

inline bool stops(const twogate::Kernels& kernels, Random& random) {
  const Index hidden = random.among({8, 40}), batch = random.among({1, 32, 70});
  const Index time = Index{1} << 40;
  twogate::Layer layer{};
  layer.directions = 1, layer.input = layer.hidden = layer.output = hidden;
  const Index width = kernels.record_width(layer, true);
  std::vector<float> zeros(std::max(batch, hidden) * width), y(batch * hidden), state(y.size(), NAN);
  layer.weights[0].at[weight_ih] = layer.weights[0].at[weight_hh] = zeros.data();
  // With one long row, the caller may have to poll while it waits for another thread.
  std::vector<Index> lengths(batch, 0);
  lengths[0] = time;
  const twogate::Steps steps{time, batch, random.chance(0.5) ? lengths.data() : nullptr, {}, {}, {}};
  AfterPolls interrupt(random.among({0, 1, 3}));
  const twogate::Threads threads{random.among({1, 2, 3}),
                                 random.chance(0.5) ? on_new_threads : nullptr, &interrupt};
  const twogate::Array read{zeros.data(), 0, width, 1}, ending{state.data(), 0, hidden, 1};
  if (random.chance(0.5)) {
    twogate::Backward call{};
    call.steps = steps, call.x = call.tape[0] = read, call.dinitial[0] = ending;
    call.threads = threads;
    kernels.backward(layer, call);
  } else {
    twogate::Forward call{};
    call.steps = steps, call.x = read, call.y = {y.data(), 0, hidden, 1}, call.final[0] = ending;
    call.steps.lengths = nullptr;  // clearing the short rows' outputs would take as long
    call.threads = threads;
    kernels.forward(layer, call);
  }
  return interrupt.stopped() && std::isnan(state[0]);
}

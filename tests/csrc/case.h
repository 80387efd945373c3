// One generated call, as plain values: sizes, steps, weights, inputs and upstream gradients.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <initializer_list>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "dual.h"
#include "problem.h"

using twogate::Activation, twogate::Index;
using enum twogate::Parameter;
using Values = std::vector<Dual>;  // row-major; the values are exact in float32

// Not the standard distributions, which differ between libraries.
struct Random {
  std::mt19937_64 bits;

  Index below(Index count) { return static_cast<Index>(bits() % count); }
  bool chance(double p) { return below(1000) < 1000 * p; }
  double signed_unit() { return below(1 << 21) / double(1 << 20) - 1; }
  template <class T>
  T among(std::initializer_list<T> options) {
    return options.begin()[below(options.size())];
  }
  Values values(Index count, double scale, int along = -1) {
    Values drawn(count);
    for (Dual& each : drawn) {
      each.value = static_cast<float>(scale * signed_unit());
      if (along >= 0) each.slopes[along] = chance(0.5) ? 1 : -1;
    }
    return drawn;
  }
};

inline void require(const char* name, double got, double right, double bound) {
  if (!(std::abs(got - right) <= bound))
    throw std::runtime_error(std::string(name) + " has " + std::to_string(got) + " for " +
                             std::to_string(right));
}

struct CellCase {
  std::string name;
  int gates, states;

  bool layer_norm() const { return name.ends_with("layer_norm"); }
  bool is(const char* kind) const { return name.starts_with(kind); }
};

inline const CellCase all_cells[] = {
    {"gru", 3, 1}, {"gru_reset_before", 3, 1}, {"lstm", 4, 2}, {"rnn", 1, 1},
    {"gru_layer_norm", 3, 1}, {"lstm_layer_norm", 4, 2},
    {"mingru_linear", 2, 1}, {"mingru_positive", 2, 1},
};

struct Case {
  CellCase cell;
  twogate::Layer layer{};  // without its cell and weights
  Index time, batch;
  bool packed_sequence;
  std::vector<Index> lengths;              // (batch), or empty
  std::vector<std::uint8_t> mask, starts;  // (time, batch), or empty
  Values weights[2][parameter_count];      // per direction
  Values x, dy;                            // (time, batch, features)
  Values initial[2], dfinal[2], dropout;   // (directions, batch, size); empty ones are absent

  explicit Case(Random& random) {
    draw_sizes(random);
    draw_steps(random);
    const Index units = gates() * layer.hidden, rows = layer.directions * batch;
    const bool bias = random.chance(0.7);
    Index counts[parameter_count] = {};
    counts[weight_ih] = units * layer.input, counts[bias_ih] = bias * units;
    if (!cell.is("mingru"))
      counts[weight_hh] = units * layer.output, counts[bias_hh] = bias * units;
    counts[weight_hr] = layer.projected * layer.output * layer.hidden;
    if (cell.layer_norm()) counts[gain_ih] = counts[gain_hh] = units;
    if (cell.layer_norm() && states() == 2)
      counts[gain_c] = layer.hidden, counts[bias_c] = bias * layer.hidden;
    const double scale = 1 / std::sqrt(std::max({layer.input, layer.hidden, layer.output}));
    for (int d = 0; d < layer.directions; ++d)
      for (int i = 0; i < parameter_count; ++i) {
        weights[d][i] = random.values(counts[i], scale, along_weights);
        if (i < bias_ih)  // exact in float16 too
          for (Dual& each : weights[d][i]) each.value = std::rint(each.value * 2048) / 2048;
      }
    x = random.values(time * batch * layer.input, 2, along_x);
    if (random.chance(0.9)) dy = random.values(time * batch * layer.directions * layer.output, 1);
    for (int part = 0; part < states(); ++part) {
      if (random.chance(0.8)) initial[part] = random.values(rows * width(part), 1, along_state);
      if (random.chance(0.8)) dfinal[part] = random.values(rows * width(part), 1);
    }
    if (random.chance(0.3))
      for (Index i = 0; i < rows * layer.output; ++i) dropout.push_back(random.chance(0.8) * 1.25);
  }

  int gates() const { return cell.gates; }
  int states() const { return cell.states; }
  Index width(int part) const { return part ? layer.hidden : layer.output; }
  bool real(Index t, Index row) const {
    return (lengths.empty() || t < lengths[row]) && (mask.empty() || mask[t * batch + row]);
  }

 private:
  void draw_sizes(Random& random) {
    // Below, at and above the widths of vectors, panels, tiles and blocks.
    const auto size = [&] {
      return random.among<Index>({1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 33, 48, 49, 64, 131});
    };
    cell = all_cells[random.below(std::size(all_cells))];
    layer.activation = random.chance(0.5) ? Activation::tanh : Activation(random.below(3));
    layer.gate_slope = cell.is("rnn") ? 0 : random.among({0.0, 0.0, 0.25, 0.875});
    if (cell.is("mingru")) layer.activation = Activation::linear, layer.gate_slope = 0;
    layer.directions = 1 + random.chance(0.4);
    layer.reverse = layer.directions == 1 && random.chance(0.3);
    layer.projected = cell.is("lstm") && random.chance(0.3);
    do {
      layer.input = size(), layer.hidden = size();
      layer.output = layer.projected ? size() : layer.hidden;
      time = random.among<Index>({0, 1, 1, 2, 3, 5, 12, 19, 70, 140});
      batch = random.among<Index>({0, 1, 1, 2, 3, 4, 5, 7, 9, 18, 35, 70, 150});
      // Normalising a few values magnifies their rounding errors without bound.
    } while (time * batch * gates() * layer.hidden * (layer.input + layer.output + 16) > 4e6 ||
             (cell.layer_norm() && std::min({layer.input, layer.hidden, layer.output}) < 5));
  }

  void draw_steps(Random& random) {
    packed_sequence = time && batch && random.chance(0.15);
    if (packed_sequence || random.chance(0.4))
      for (Index row = 0; row < batch; ++row) lengths.push_back(random.below(time + 1));
    if (packed_sequence) {  // longest first, and none empty
      std::sort(lengths.begin(), lengths.end(), std::greater());
      for (Index& length : lengths) length = std::max<Index>(length, 1);
      lengths[0] = time;
      return;
    }
    for (auto [flags, share] : {std::pair{&mask, 0.7}, {&starts, 0.2}})
      if (random.chance(0.3))
        for (Index i = 0; i < time * batch; ++i) flags->push_back(random.chance(share));
  }
};

// The cells' equations, one number at a time. They share no code with the kernels.
#pragma once

#include "case.h"

struct Reference {
  Values y, final[2];
  double nearest_kink = 1;  // of relu or the hard sigmoid: rounding can flip a gradient there

  explicit Reference(const Case& given) : call(given), layer(given.layer) {
    y.resize(call.time * call.batch * layer.directions * layer.output);
    for (int d = 0; d < layer.directions; ++d)
      for (Index row = 0; row < call.batch; ++row) run_row(d, row);
  }

 private:
  const Case& call;
  const twogate::Layer& layer;

  static Values part_of(const Values& all, Index index, Index width, double absent) {
    if (all.empty()) return Values(width, absent);
    return {all.begin() + index * width, all.begin() + (index + 1) * width};
  }

  static Values times(Values a, const Values& b) {
    for (std::size_t i = 0; i < a.size(); ++i) a[i] = a[i] * b[i];
    return a;
  }

  static Values linear(const Values& matrix, const Values& bias, const Values& x) {
    Values out = bias.empty() ? Values(matrix.size() / x.size()) : bias;
    for (std::size_t i = 0; i < out.size(); ++i)
      for (std::size_t j = 0; j < x.size(); ++j) out[i] = out[i] + matrix[i * x.size() + j] * x[j];
    return out;
  }

  static Values normalised(Values v, const Values& gain, const Values& bias) {
    Dual mean, variance = 1e-5;
    for (const Dual& each : v) mean = mean + each * (1.0 / v.size());
    for (const Dual& each : v)
      variance = variance + (each - mean) * (each - mean) * (1.0 / v.size());
    const double root = std::sqrt(variance.value);
    const Dual scale = variance.through(1 / root, -0.5 / (root * variance.value));
    for (std::size_t i = 0; i < v.size(); ++i)
      v[i] = (v[i] - mean) * scale * gain[i] + (bias.empty() ? Dual() : bias[i]);
    return v;
  }

  static Values affine(const Values& matrix, const Values& gain, const Values& bias,
                       const Values& x) {
    return gain.empty() ? linear(matrix, bias, x) : normalised(linear(matrix, {}, x), gain, bias);
  }

  Dual ramp(const Dual& v) {
    if (v.value) nearest_kink = std::min(nearest_kink, std::abs(v.value));
    return v.value > 0 ? v : Dual();
  }

  Dual gate(const Dual& v) {
    const Dual line = v * layer.gate_slope + 0.5;
    if (layer.gate_slope) return ramp(1 - ramp(1 - line));
    const double s = 1 / (1 + std::exp(-v.value));
    return v.through(s, s * (1 - s));
  }

  Dual act(const Dual& v) {
    if (layer.activation != Activation::tanh)
      return layer.activation == Activation::relu ? ramp(v) : v;
    const double t = std::tanh(v.value);
    return v.through(t, 1 - t * t);
  }

  void step(const Values* w, const Values& x, const Values& keep, Values& h, Values& c) {
    const Index H = layer.hidden;
    const Values a = affine(w[weight_ih], w[gain_ih], w[bias_ih], x), kept = times(h, keep);
    const Values b = affine(w[weight_hh], w[gain_hh], w[bias_hh], kept);
    const auto sum = [&](int plane, Index j) { return a[plane * H + j] + b[plane * H + j]; };
    if (call.cell.is("mingru")) {
      for (Index j = 0; j < H; ++j) {
        Dual n = a[H + j];
        if (call.cell.is("mingru_positive")) n = ramp(0 - n).value > 0 ? gate(n) : n + 0.5;
        h[j] = gate(a[j]) * h[j] + (1 - gate(a[j])) * n;
      }
    } else if (call.cell.is("rnn")) {
      for (Index j = 0; j < H; ++j) h[j] = act(sum(0, j));
    } else if (call.cell.is("lstm")) {
      h.resize(H);
      for (Index j = 0; j < H; ++j)
        c[j] = gate(sum(1, j)) * c[j] + gate(sum(0, j)) * act(sum(2, j));
      const Values shown = call.cell.layer_norm() ? normalised(c, w[gain_c], w[bias_c]) : c;
      for (Index j = 0; j < H; ++j) h[j] = gate(sum(3, j)) * act(shown[j]);
      if (layer.projected) h = linear(w[weight_hr], {}, h);
    } else {
      Values r(H);
      for (Index j = 0; j < H; ++j) r[j] = gate(sum(0, j));
      const Values from_h =
          call.cell.is("gru_reset_before")
              ? part_of(linear(w[weight_hh], w[bias_hh], times(r, kept)), 2, H, 0)
              : times(r, part_of(b, 2, H, 0));
      for (Index j = 0; j < H; ++j) {
        const Dual z = gate(sum(1, j));
        h[j] = z * h[j] + (1 - z) * act(a[2 * H + j] + from_h[j]);
      }
    }
  }

  void run_row(int d, Index row) {
    const Index place = d * call.batch + row;
    const bool reverse = d || layer.reverse;
    const Values keep = part_of(call.dropout, place, layer.output, 1);
    Values state[2];
    for (int part : {0, 1}) state[part] = part_of(call.initial[part], place, call.width(part), 0);
    std::vector<Index> episodes(call.time);
    for (Index t = 0, count = 0; t < call.time && !call.starts.empty(); ++t)
      episodes[t] = count += call.starts[t * call.batch + row];
    Index episode = reverse ? -1 : 0;  // going backward, the initial state is the last episode's
    for (Index i = 0; i < call.time; ++i) {
      const Index t = reverse ? call.time - 1 - i : i, visit = t * call.batch + row;
      if (!call.real(t, row)) continue;
      if (episode >= 0 && episode != episodes[t])
        for (Values& part : state) std::fill(part.begin(), part.end(), Dual());
      episode = episodes[t];
      step(call.weights[d], part_of(call.x, visit, layer.input, 0), keep, state[0], state[1]);
      std::copy(state[0].begin(), state[0].end(),
                y.begin() + (visit * layer.directions + d) * layer.output);
    }
    for (int part = 0; part < call.states(); ++part)
      final[part].insert(final[part].end(), state[part].begin(), state[part].end());
  }
};

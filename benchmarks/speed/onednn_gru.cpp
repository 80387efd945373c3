// oneDNN's reset-after GRU, with its weights already in the layouts that it prefers.
#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>

using namespace dnnl;
using tag = memory::format_tag;
using Arguments = std::unordered_map<int, memory>;

struct Gru {
  engine cpu{engine::kind::cpu, 0};
  stream queue{cpu};
  primitive forward, backward;
  Arguments forward_arguments, backward_arguments;

  memory reordered(memory given, const memory::desc& wanted) {
    memory made(wanted, cpu);
    reorder(given, made).execute(queue, given, made);
    return made;
  }
};

// Sequences are time-major. The matrices are (gates * hidden, inputs), with gates in the order
// update, reset, candidate, and `bias` ends with that of the recurrent candidate.
// With `dy`, a run also writes `dw_hh`, as (hidden, gates * hidden), among its other gradients.
extern "C" Gru* make(long batch, long time, long inputs, long hidden, float* x, float* y,
                     float* w_ih, float* w_hh, float* bias, float* dy, float* dw_hh) {
  const auto floats = [](memory::dims dims, tag layout) {
    return memory::desc(dims, memory::data_type::f32, layout);
  };
  const auto matrix = [&](long columns, tag layout) {
    return floats({1, 1, columns, 3, hidden}, layout);
  };
  Gru* gru = new Gru;
  const engine& cpu = gru->cpu;
  const auto of_x = floats({time, batch, inputs}, tag::tnc);
  const auto of_y = floats({time, batch, hidden}, tag::tnc);
  const auto of_bias = floats({1, 1, 4, hidden}, tag::ldgo);
  const auto any_ih = matrix(inputs, tag::any), any_hh = matrix(hidden, tag::any);
  const auto onward = rnn_direction::unidirectional_left2right;
  const auto with_weights = [&](const auto& plan) {
    const memory ih(matrix(inputs, tag::ldgoi), cpu, w_ih), hh(matrix(hidden, tag::ldgoi), cpu, w_hh);
    return Arguments{{DNNL_ARG_SRC_LAYER, memory(of_x, cpu, x)},
                     {DNNL_ARG_DST_LAYER, memory(of_y, cpu, y)},
                     {DNNL_ARG_BIAS, memory(of_bias, cpu, bias)},
                     {DNNL_ARG_WEIGHTS_LAYER, gru->reordered(ih, plan.weights_layer_desc())},
                     {DNNL_ARG_WEIGHTS_ITER, gru->reordered(hh, plan.weights_iter_desc())}};
  };
  const lbr_gru_forward::primitive_desc plan(
      cpu, dy ? prop_kind::forward_training : prop_kind::forward_inference, onward, of_x, {},
      any_ih, any_hh, of_bias, of_y, {});
  gru->forward = lbr_gru_forward(plan);
  gru->forward_arguments = with_weights(plan);
  if (!dy) return gru;

  const lbr_gru_backward::primitive_desc back(
      cpu, prop_kind::backward, onward, of_x, {}, any_ih, any_hh, of_bias, of_y, {}, of_x, {},
      any_ih, matrix(hidden, tag::ldigo), of_bias, of_y, {}, plan);
  gru->backward = lbr_gru_backward(back);
  Arguments& arguments = gru->backward_arguments = with_weights(back);
  arguments[DNNL_ARG_WORKSPACE] = gru->forward_arguments[DNNL_ARG_WORKSPACE] =
      memory(plan.workspace_desc(), cpu);
  arguments[DNNL_ARG_DIFF_DST_LAYER] = memory(of_y, cpu, dy);
  arguments[DNNL_ARG_DIFF_SRC_LAYER] = memory(of_x, cpu);
  arguments[DNNL_ARG_DIFF_WEIGHTS_LAYER] = memory(back.diff_weights_layer_desc(), cpu);
  arguments[DNNL_ARG_DIFF_WEIGHTS_ITER] = memory(back.diff_weights_iter_desc(), cpu, dw_hh);
  arguments[DNNL_ARG_DIFF_BIAS] = memory(of_bias, cpu);
  return gru;
}

extern "C" void run(Gru* gru) {
  gru->forward.execute(gru->queue, gru->forward_arguments);
  if (gru->backward) {
    for (int sum : {DNNL_ARG_DIFF_WEIGHTS_LAYER, DNNL_ARG_DIFF_WEIGHTS_ITER, DNNL_ARG_DIFF_BIAS}) {
      const memory& gradient = gru->backward_arguments[sum];
      std::fill_n(static_cast<char*>(gradient.get_data_handle()), gradient.get_desc().get_size(), 0);
    }
    gru->backward.execute(gru->queue, gru->backward_arguments);
  }
  gru->queue.wait();
}

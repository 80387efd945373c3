// Compiled once per instruction set: the table of that set's kernels, under the name KERNELS.
#include "kernel/backward.h"
#include "kernel/cells/gru.h"
#include "kernel/cells/layer_norm.h"
#include "kernel/cells/lstm.h"
#include "kernel/cells/min_gru.h"
#include "kernel/cells/rnn.h"
#include "kernel/forward.h"

namespace twogate {
namespace {

template <class... Cell>
struct CellList {
  static constexpr int count = sizeof...(Cell);
  static constexpr CellInfo info[] = {
      {Cell::name, Cell::gates, Cell::recurrent_gates, Cell::states, layer_norm<Cell>}...};

  // Calls body(T{}, Cell{}) with the layer's number type and cell.
  template <class Body>
  static INLINE void specialise(const Layer& layer, Body body) {
    const auto with_cell = [&](auto cell) {
      layer.float64 ? body(double{}, cell) : body(float{}, cell);
    };
    int index = 0;
    ((layer.cell == index++ ? with_cell(Cell{}) : void()), ...);
  }
};

using Cells = CellList<GruResetAfter, GruResetBefore, Lstm<false>, Rnn, LayerNormGru, LayerNormLstm,
                       MinGru<false>, MinGru<true>>;

std::size_t pack_any(const Layer& layer, void* packed) {
  std::size_t bytes = 0;
  Cells::specialise(layer,
                    [&]<class T, class Cell>(T, Cell) { bytes = pack<T, Cell>(layer, packed); });
  return bytes;
}

Index record_width_any(const Layer& layer, bool training) {
  Index width = 0;
  Cells::specialise(
      layer, [&]<class T, class Cell>(T, Cell) { width = record_width<Cell>(layer, training); });
  return width;
}

void forward_any(const Layer& layer, const Forward& call) {
  Cells::specialise(layer, [&]<class T, class Cell>(T, Cell) { forward<T, Cell>(layer, call); });
}

void backward_any(const Layer& layer, const Backward& call) {
  Cells::specialise(layer, [&]<class T, class Cell>(T, Cell) { backward<T, Cell>(layer, call); });
}

}  // namespace

extern const Kernels KERNELS{Cells::info,      Cells::count, pack_any,
                             record_width_any, forward_any,  backward_any};

}  // namespace twogate

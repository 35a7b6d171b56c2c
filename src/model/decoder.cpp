#include "model/decoder.h"

namespace noria {
namespace {

void make_logits(Pass& pass, const LogitsSink& sink) {
  const Architecture& model = pass.model;
  const Matrix input = pass.active(pass.workspace.normed, model.hidden);
  pass.norm(model.final_norm, pass.active(pass.workspace.residual, model.hidden), input);
  Operand packed;
  const Matrix window = pass.workspace.logits(pass.rows);
  size_t first_token = 0;
  const auto deliver_until = [&](size_t end) {
    const Matrix logits = window.column_range(0, end - first_token);
    finish_logits(pass, first_token, logits);
    sink(first_token, pass.backend.fetch(logits));
    first_token = end;
  };
  for (const Tiling::Entry& tile : pass.tiles_of(model.head)) {
    if (tile.first_row + tile.part.rows > first_token + window.columns) deliver_until(tile.first_row);
    pass.multiply(input, packed, model.head, tile,
                  window.column_range(tile.first_row - first_token, tile.part.rows));
  }
  deliver_until(model.vocabulary);
}

void announce_spilled_pages(Pass& pass) {
  const std::span<const Row> rows = pass.tokens;
  std::vector<const KvCache*> spilled;
  for (size_t i = 0; i < rows.size(); ++i) {
    const KvCache* sequence = rows[i].sequence;
    if ((i == 0 || sequence != rows[i - 1].sequence) && sequence->has_spilled()) spilled.push_back(sequence);
  }
  for (size_t layer = 0; layer < pass.model.layers.size(); ++layer) {
    for (const KvCache* sequence : spilled) pass.store.pages().announce(*sequence, layer);
  }
}

void announce_weights(Pass& pass, bool makes_logits) {
  const Architecture& model = pass.model;
  const auto announce = [&](WeightId first, WeightId end) {
    for (WeightId matrix = first; matrix < end; ++matrix) pass.store.dense().announce(matrix);
  };
  // Past the last mixer, only rows that ask for logits have any use for the weights.
  const WeightId tail = model.layers.back().mixer_output.front().matrix;
  if (pass.store.dense().pending() == 0) announce(0, tail);
  if (makes_logits) announce(tail, model.matrices.dense.size());
  announce(0, tail);  // So the disk works on into the next pass.
}

void run(Pass& pass, const LogitsSink& sink, Fidelity fidelity) {
  const Architecture& model = pass.model;
  std::vector<size_t> asking;
  for (size_t row = 0; row < pass.rows; ++row) {
    if (pass.tokens[row].wants_logits) asking.push_back(row);
  }
  announce_spilled_pages(pass);
  if (fidelity == Fidelity::exact) announce_weights(pass, !asking.empty());

  embed(pass);
  upload_angles(pass);
  for (size_t layer = 0; layer + 1 < model.layers.size(); ++layer) {
    start_layer(pass, layer);
    finish_layer(pass, layer);
  }
  start_layer(pass, model.layers.size() - 1);
  if (asking.empty()) return;
  if (asking.size() < pass.rows) {
    for (const Matrix kept : {pass.workspace.residual, pass.workspace.normed, pass.workspace.mixed})
      pass.backend.keep_rows(kept, asking);
    pass.rows = asking.size();
  }
  finish_layer(pass, model.layers.size() - 1);
  make_logits(pass, sink);
}

}  // namespace

void Decoder::forward(const RowLayout& layout, const Workspace& workspace, const LogitsSink& sink,
                      Fidelity fidelity) {
  Pass& pass = pass_.emplace(PassParts{model_, vectors_, store_, backend_, workspace}, layout, fidelity);
  try {
    store_.begin_pass();
    run(pass, sink, fidelity);
    backend_.finish();
  } catch (...) {
    store_.cancel();
    throw;
  }
  if (fidelity == Fidelity::exact) operations_ += pass.operations;
}

double Decoder::progress() const {
  return static_cast<double>(pass_ ? pass_->dense_tiles_done() : 0) /
         static_cast<double>(store_.dense().tiling().tiles().size());
}

}  // namespace noria

#include "model/decoder.h"

#include <algorithm>

namespace noria {
namespace {

// Several rows at a time, since each upload costs a device some microseconds.
void upload(Pass& pass, Matrix destination,
            const std::function<void(const Row&, std::span<float>)>& make_row) {
  const size_t step = divide_up(64 * KiB, destination.columns);
  std::vector<float> values(std::min(step, destination.rows) * destination.columns);
  for (size_t first = 0; first < destination.rows; first += step) {
    const Matrix part = destination.row_range(first, std::min(step, destination.rows - first));
    for (size_t row = 0; row < part.rows; ++row)
      make_row(pass.layout.rows()[first + row], std::span(values).subspan(row * part.columns, part.columns));
    pass.backend.upload(values, part);
  }
}

void embed(Pass& pass) {
  const Architecture& model = pass.model;
  const Matrix residual = pass.active(pass.workspace.residual, model.hidden);
  upload(pass, residual, [&](const Row& row, std::span<float> values) {
    model.token_embedding.read_row(row.token, values);
    for (float& value : values) value *= model.embedding_scale;
  });
  if (const auto& table = model.position_embedding) {
    const Matrix positions = pass.active(pass.workspace.branch, model.hidden);
    for (const Row& row : pass.layout.rows()) table->expect_row(row.position);
    upload(pass, positions,
           [&](const Row& row, std::span<float> values) { table->read_row(row.position, values); });
    pass.backend.add(residual, positions);
  }
  for (size_t i = 0; i < model.ropes.size(); ++i) {
    upload(pass, pass.angles(i),
           [&](const Row& row, std::span<float> values) { model.ropes[i].angles(row.position, values); });
  }
}

Matrix normed(const Pass& pass, const Norm& norm) {
  const Matrix output = pass.active(pass.workspace.normed, pass.model.hidden);
  pass.norm(norm, pass.active(pass.workspace.residual, pass.model.hidden), output);
  return output;
}

void start_layer(Pass& pass, size_t index) {
  const Layer& layer = pass.model.layers[index];
  normed(pass, layer.mixer_norm);
  std::visit([&](const auto& mixer) { mix(pass, mixer, index); }, layer.mixer);
}

void finish_layer(Pass& pass, size_t index) {
  const Layer& layer = pass.model.layers[index];
  const Workspace& room = pass.workspace;
  const Matrix branch = pass.active(room.branch, pass.model.hidden);
  const auto add_branch = [&](const std::optional<Norm>& norm) {
    if (norm) pass.norm(*norm, branch, branch);
    pass.backend.add(pass.active(room.residual, branch.columns), branch);
  };
  pass.project(layer.mixer_output, pass.active(room.mixed, pass.model.inputs(layer.mixer_output)), branch);
  add_branch(layer.after_mixer);

  const Matrix input =
      layer.mlp_norm ? normed(pass, *layer.mlp_norm) : pass.active(room.normed, branch.columns);
  if (layer.experts) {
    consult(pass, *layer.experts, index);
  } else if (layer.mlp) {
    pass.mlp(*layer.mlp, input, branch);
  }
  add_branch(layer.after_mlp);
}

void make_logits(Pass& pass, const LogitsSink& sink) {
  const Architecture& model = pass.model;
  const Matrix input = normed(pass, model.final_norm);
  Operand packed;
  const Matrix window = pass.workspace.logits(pass.rows);
  size_t first_token = 0;
  const auto deliver_until = [&](size_t end) {
    const Matrix logits = window.column_range(0, end - first_token);
    const auto part_of = [&](std::optional<WeightId> id) {
      return pass.vectors[id].column_range(first_token, logits.columns);
    };
    if (model.head.bias) pass.backend.add(logits, part_of(model.head.bias));
    if (model.logit_scales)
      pass.backend.activate(logits, {Activation::Kind::identity}, part_of(model.logit_scales), logits);
    if (model.logit_cap > 0)
      pass.backend.activate(logits, {Activation::Kind::soft_cap, model.logit_cap}, {}, logits);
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
  const std::span<const Row> rows = pass.layout.rows();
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

void run(Pass& pass, const LogitsSink& sink) {
  const Architecture& model = pass.model;
  std::vector<size_t> asking;
  for (size_t row = 0; row < pass.rows; ++row) {
    if (pass.layout.rows()[row].wants_logits) asking.push_back(row);
  }
  for (const Row& row : pass.layout.rows()) model.token_embedding.expect_row(row.token);
  announce_spilled_pages(pass);
  if (pass.fidelity == Fidelity::exact) announce_weights(pass, !asking.empty());

  embed(pass);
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
  Pass& pass = pass_.emplace(Pass{model_, vectors_, store_, backend_, workspace, layout, fidelity});
  try {
    store_.begin_pass();
    run(pass, sink);
    backend_.finish();
  } catch (...) {
    store_.cancel();
    throw;
  }
  if (fidelity == Fidelity::exact) operations_ += pass.operations;
}

double Decoder::progress() const {
  return static_cast<double>(pass_ ? pass_->dense_tiles_done : 0) /
         static_cast<double>(store_.dense().tiling().tiles().size());
}

}  // namespace noria

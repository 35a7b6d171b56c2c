#include "train/loss.h"

#include <cmath>
#include <cstring>

namespace noria {
namespace {

using Softmax = LogitShares::Row;

std::vector<Softmax> sweep_head(MicroPass& pass, Tape& tape, Matrix input, bool goes_back) {
  Backend& backend = pass.backend;
  const Linear& head = pass.model.head;
  const Matrix kept = tape.take(pass.rows, LogitShares::row_floats);
  upload_rows(backend, kept, [&](size_t row, std::span<float> values) {
    const Softmax start{static_cast<float>(pass.batch.labels[row].token)};
    memcpy(values.data(), &start, sizeof start);
  });
  pass.tiles.announce(head.matrix);
  for (const Tiling::Entry& entry : pass.tiles_of(head)) {
    const Tape::Mark mark = tape.mark();
    const Matrix logits = pass.active(pass.workspace.wide, entry.part.rows);
    const Operand packed = backend.pack(input, entry.part.view(), pass.workspace.operand);
    Tile tile = pass.lease(head, entry, goes_back ? 2 * pass.rows : pass.rows);
    backend.multiply(packed, tile, logits);
    finish_logits(pass, entry.first_row, logits);
    if (!goes_back) {
      backend.step_back(LogitShares{logits, entry.first_row, kept, logits});
      continue;
    }
    const Matrix shares = tape.gradient(logits);
    backend.step_back(LogitShares{logits, entry.first_row, kept, shares, tape.gradient(input)});
    tape.unwind(mark);
    backend.multiply_back(shares, std::move(tile), tape.operand(), tape.gradient(input));
  }
  if (goes_back)
    tape.clear(tape.gradient(pass.active(pass.workspace.wide, pass.tiles_of(head).front().part.rows)));
  const Matrix host = backend.fetch(kept);
  std::vector<Softmax> rows;
  for (size_t row = 0; row < host.rows; ++row) rows.push_back(load_unaligned<Softmax>(host.row(row)));
  return rows;
}

double sum_of(const Softmax& row) { return row.others + std::exp(double{row.logit} - row.largest); }

// How the label's logit follows its row of the head.
float slope_at(const Pass& pass, size_t token, float logit) {
  const Architecture& model = pass.model;
  const float capped = model.logit_cap > 0 ? logit / model.logit_cap : 0;
  return (1 - capped * capped) * (model.logit_scales ? pass.vectors.on_host(model.logit_scales)[token] : 1);
}

// `gradient` has the other tokens' rows of the head, weighed but not yet divided by the sum.
void add_labels(MicroPass& pass, std::span<const Softmax> rows, float weight, Matrix gradient) {
  const Weight& head = pass.model.matrix(pass.model.head);
  std::vector<Pick> picks;
  for (const Softmax& row : rows)
    picks.push_back({static_cast<uint32_t>(picks.size()), static_cast<float>(weight / sum_of(row))});
  const Matrix pulls = pass.active(pass.workspace.branch, gradient.columns);
  upload_rows(pass.backend, pulls, [&](size_t row, std::span<float> values) {
    const size_t token = pass.batch.labels[row].token;
    const float factor = -picks[row].factor * rows[row].others * slope_at(pass, token, rows[row].logit);
    head.read_row(token, values);
    for (float& value : values) value *= factor;
  });
  pass.backend.mix_rows(gradient, std::move(picks), gradient);
  pass.backend.add(gradient, pulls);
}

}  // namespace

void add_losses(MicroPass& pass, Tape& tape, std::optional<float> weight, double& total) {
  const Architecture& model = pass.model;
  std::vector<Pick> picks;
  for (const MicroBatch::Label label : pass.batch.labels) {
    picks.push_back({static_cast<uint32_t>(label.row)});
    if (weight) model.matrix(model.head).expect_row(label.token);
  }
  const Matrix residual = pass.active(pass.workspace.residual, model.hidden);
  pass.rows = picks.size();
  const Matrix labelled = pass.active(pass.workspace.branch, model.hidden);
  const Matrix input = pass.active(pass.workspace.normed, model.hidden);
  pass.mix_rows(residual, std::move(picks), labelled);
  pass.norm(model.final_norm, labelled, input);
  const std::vector<Softmax> rows = sweep_head(pass, tape, input, weight.has_value());
  for (const Softmax& row : rows) total += std::log(sum_of(row)) + (double{row.largest} - row.logit);
  if (weight) add_labels(pass, rows, *weight, tape.gradient(input));
}

}  // namespace noria

#include "train/sweeper.h"

#include <cmath>

#include "train/loss.h"
#include "train/taped_pass.h"

namespace noria {
namespace {

size_t angle_columns(const Architecture& model) {
  size_t columns = 0;
  for (const Rope& rope : model.ropes) columns += rope.width();
  return columns;
}

// The way back needs a layer's last product only to go through a norm or a router's weights.
const Linear* unneeded_product(const Layer& layer) {
  return layer.mlp && !layer.experts && !layer.after_mlp ? &layer.mlp->output.back() : nullptr;
}

}  // namespace

size_t Sweeper::fixed_bytes(const Architecture& model, size_t longest) {
  return LayerPages::fixed_bytes(model) + longest * 2 * angle_columns(model) * sizeof(float);
}

Sweeper::Sweeper(const TrainLayout& layout, const Vectors& vectors, WeightStore& store, Backend& backend,
                 Stash& stash)
    : model_(layout.described.model),
      stash_(stash),
      workspace_(model_, backend, layout.rows),
      parts_{model_, vectors, store, backend, workspace_},
      tape_(model_, backend, workspace_, layout.tape),
      tiles_(store),
      pages_(model_, backend, layout.rows) {
  const size_t columns = angle_columns(model_);
  if (columns == 0) return;
  angle_memory_ = backend.allocate(layout.longest * 2 * columns * sizeof(float));
  angles_ = {reinterpret_cast<float*>(angle_memory_.get()), layout.longest, 2 * columns, 2 * columns};
  upload_rows(backend, angles_, [&](size_t position, std::span<float> values) {
    for (const Rope& rope : model_.ropes) {
      rope.angles(position, values);
      for (size_t i = 0; i < rope.width(); ++i)
        values[columns + i] = i < rope.width() / 2 ? values[i] : -values[i];
      values = values.subspan(rope.width());
    }
  });
}

StepResult Sweeper::run(std::span<const MicroBatch> batches, Optimiser* optimiser,
                        const std::function<Both<Placement>()>& placement) {
  const size_t layers = model_.layers.size();
  goes_back_ = optimiser != nullptr;
  result_ = {};
  for (const MicroBatch& batch : batches) {
    result_.tokens += batch.rows.size();
    result_.labels += batch.labels.size();
  }
  // The way back takes about twice as long.
  done_ = 0;
  work_ = static_cast<double>((goes_back_ ? 3 * layers + 1 : layers + 1) * result_.tokens);
  const size_t visits = goes_back_ ? 2 * layers + 1 : layers + 1;
  const auto stage_of = [&](size_t visit) { return visit <= layers ? visit : 2 * layers - visit; };
  double squares = 0;
  for (size_t visit = 0; visit < visits; ++visit) {
    const size_t stage = stage_of(visit);
    if (const Both<Placement> wanted = placement(); wanted != parts_.store.placement()) {
      tiles_.cancel();
      parts_.store.place(wanted);
    }
    tiles_.enter(Stage::of(model_, stage),
                 visit + 1 < visits ? std::optional(Stage::of(model_, stage_of(visit + 1))) : std::nullopt);
    for (const MicroBatch& batch : batches) {
      visit < layers ? forward(stage, batch) : visit == layers ? score(batch) : backward(stage, batch);
      done_ += static_cast<double>((visit > layers ? 2 : 1) * batch.rows.size());
    }
    parts_.backend.finish();
    tiles_.leave();
    if (visit > layers) squares += optimiser->keep_gradients(stage, tape_.take_adapter_gradients());
    if (!std::isfinite(result_.loss)) throw Diverged("the loss is not finite");
  }
  if (!std::isfinite(squares)) throw Diverged("the gradient is not finite");
  result_.loss /= static_cast<double>(result_.labels);
  result_.gradient_norm = std::sqrt(squares);
  return result_;
}

void Sweeper::forward(size_t layer, const MicroBatch& batch) {
  MicroPass pass(parts_, batch, tiles_, pages_);
  announce(layer, nullptr);
  if (layer == 0) {
    embed(pass);
    stash_.write(input_of(0, batch), pass.backend, residual(batch));
  } else {
    stash_.read(input_of(layer, batch), pass.backend, residual(batch));
  }
  place_angles(batch, false);
  start_layer(pass, layer);
  finish_layer(pass, layer);
  stash_.write(input_of(layer + 1, batch), pass.backend, residual(batch));
  result_.operations += pass.operations;
}

// The gradient takes the place of the head's input, and stays there on its way back.
void Sweeper::score(const MicroBatch& batch) {
  const size_t place = input_of(model_.layers.size(), batch);
  stash_.read(place, parts_.backend, residual(batch));
  if (!goes_back_) {
    MicroPass pass(parts_, batch, tiles_, pages_);
    add_losses(pass, tape_, std::nullopt, result_.loss);
    tape_.unwind({});
    result_.operations += pass.operations;
    return;
  }
  TapedPass pass(parts_, batch, tiles_, pages_, tape_, nullptr);
  tape_.clear(tape_.gradient(residual(batch)));
  add_losses(pass, tape_, 1 / static_cast<float>(result_.labels), result_.loss);
  pass.go_back();
  stash_.write(place, pass.backend, tape_.gradient(residual(batch)));
  result_.operations += pass.operations;
}

void Sweeper::backward(size_t layer, const MicroBatch& batch) {
  const Linear* skipped = unneeded_product(model_.layers[layer]);
  const size_t place = input_of(model_.layers.size(), batch);
  TapedPass pass(parts_, batch, tiles_, pages_, tape_, skipped);
  announce(layer, skipped);
  stash_.read(input_of(layer, batch), pass.backend, residual(batch));
  stash_.read(place, pass.backend, tape_.gradient(residual(batch)));
  place_angles(batch, true);
  start_layer(pass, layer);
  finish_layer(pass, layer);
  pass.go_back();
  if (layer > 0) stash_.write(place, pass.backend, tape_.gradient(residual(batch)));
  result_.operations += pass.operations;
}

void Sweeper::place_angles(const MicroBatch& batch, bool both_ways) {
  if (!angles_) return;
  std::vector<Pick> picks;
  picks.reserve(batch.rows.size());
  for (const Row& row : batch.rows) picks.push_back({static_cast<uint32_t>(row.position)});
  const Matrix own = workspace_.angles.row_range(0, picks.size());
  if (both_ways)
    parts_.backend.mix_rows(angles_.column_range(own.columns, own.columns), picks, tape_.gradient(own));
  parts_.backend.mix_rows(angles_.column_range(0, own.columns), std::move(picks), own);
}

void Sweeper::announce(size_t layer, const Linear* skipped) {
  const Stage stage = Stage::of(model_, layer);
  for (WeightId matrix = stage.first; matrix < stage.end; ++matrix) {
    if (skipped == nullptr || matrix != skipped->matrix) tiles_.announce(matrix);
  }
}

Matrix Sweeper::residual(const MicroBatch& batch) const {
  return workspace_.residual.row_range(0, batch.rows.size());
}

size_t Sweeper::input_of(size_t stage, const MicroBatch& batch) const {
  return Optimiser::stashed_floats(model_) +
         ((goes_back_ ? stage * result_.tokens : 0) + batch.first_row) * model_.hidden;
}

}  // namespace noria

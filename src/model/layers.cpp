// The way of a row from its token to its logits.

#include "model/pass.h"

namespace noria {
namespace {

void upload(Pass& pass, Matrix destination,
            const std::function<void(const Row&, std::span<float>)>& make_row) {
  upload_rows(pass.backend, destination,
              [&](size_t row, std::span<float> values) { make_row(pass.tokens[row], values); });
}

Matrix normed(Pass& pass, const Norm& norm) {
  const Matrix output = pass.active(pass.workspace.normed, pass.model.hidden);
  pass.norm(norm, pass.active(pass.workspace.residual, pass.model.hidden), output);
  return output;
}

}  // namespace

void embed(Pass& pass) {
  const Architecture& model = pass.model;
  for (const Row& row : pass.tokens) model.token_embedding.expect_row(row.token);
  const Matrix residual = pass.active(pass.workspace.residual, model.hidden);
  upload(pass, residual, [&](const Row& row, std::span<float> values) {
    model.token_embedding.read_row(row.token, values);
    for (float& value : values) value *= model.embedding_scale;
  });
  if (const auto& table = model.position_embedding) {
    const Matrix positions = pass.active(pass.workspace.branch, model.hidden);
    for (const Row& row : pass.tokens) table->expect_row(row.position);
    upload(pass, positions,
           [&](const Row& row, std::span<float> values) { table->read_row(row.position, values); });
    pass.add(residual, positions);
  }
}

void upload_angles(Pass& pass) {
  const Architecture& model = pass.model;
  for (size_t i = 0; i < model.ropes.size(); ++i) {
    upload(pass, pass.angles(i),
           [&](const Row& row, std::span<float> values) { model.ropes[i].angles(row.position, values); });
  }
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
    pass.add(pass.active(room.residual, branch.columns), branch);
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

void finish_logits(Pass& pass, size_t first_token, Matrix logits) {
  const Architecture& model = pass.model;
  const auto part_of = [&](std::optional<WeightId> id) {
    return pass.vectors[id].column_range(first_token, logits.columns);
  };
  if (model.head.bias) pass.add(logits, part_of(model.head.bias));
  if (model.logit_scales)
    pass.activate(logits, {Activation::Kind::identity}, part_of(model.logit_scales), logits);
  if (model.logit_cap > 0) pass.activate(logits, {Activation::Kind::soft_cap, model.logit_cap}, {}, logits);
}

}  // namespace noria

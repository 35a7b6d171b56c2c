#include "engine/loaded_model.h"

#include "base/os.h"

namespace noria {

LoadedModel::LoadedModel(const Blueprint& blueprint, Heartbeat& heartbeat)
    : blueprint(blueprint),
      backend(make_backend(blueprint.device, blueprint.options.threads, heartbeat)),
      pages(*backend, blueprint.budget.needs().kv_layers, blueprint.budget.window_bytes(),
            blueprint.options.spill_folder),
      store(blueprint.tilings, *backend, heartbeat),
      decoder(blueprint.model, store, *backend) {}

Both<Placement> LoadedModel::placement_for(const Footprint& footprint, size_t cap) const {
  const size_t rows = round_up(footprint.rows, Budget::row_step);
  cap = std::min(cap, blueprint.budget.tile_room(footprint.held_bytes + footprint.draft_bytes, rows));
  return blueprint.place(footprint.held_bytes, rows, backend->device_page_bytes(), cap, most_segments_);
}

void LoadedModel::fit(Footprint footprint) {
  footprint.rows = round_up(footprint.rows, Budget::row_step);
  // A workspace that is larger than needed stays if it costs no weights.
  Footprint as_it_is = footprint;
  as_it_is.rows = workspace.rows;
  const bool uncapped = valve_.cap() >= host_room(store.placement()) + Mapping::huge_page;
  if (workspace.rows > footprint.rows && uncapped &&
      workspace.rows <= blueprint.budget.pass_rows(footprint.held_bytes + footprint.draft_bytes) &&
      placement_for(as_it_is) == placement_for(footprint)) {
    footprint = as_it_is;
  }
  if (now() >= valve_due_) {
    valve_due_ = now() + PressureValve::period_seconds;
    const size_t allowed = host_room(placement_for(footprint));
    valve_.update(os::available_memory(), store.filled_room(), allowed);
    is_short_ = valve_.cap() < allowed;
  }
  // What shrinks goes first.
  if (footprint.rows != workspace.rows) workspace = Workspace();
  store.pages().resize(footprint.reads_spilled ? blueprint.budget.window_bytes() : 0);
  while (true) {
    const Both<Placement> placement = placement_for(footprint, valve_.cap());
    const size_t segments = placement.dense.device_segments + placement.experts.device_segments;
    try {
      store.place(placement);
      if (footprint.rows != workspace.rows) workspace = Workspace(blueprint.model, *backend, footprint.rows);
      return;
    } catch (const DeviceIsFull&) {
      if (segments == 0) throw;
      most_segments_ = segments * 7 / 8;
    }
  }
}

}  // namespace noria

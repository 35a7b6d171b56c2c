#include "engine/runner.h"

#include <deque>

#include "base/os.h"

namespace noria {
namespace {

constexpr double valve_period_seconds = 0.25;

void add_difference(PassStats& total, const PassStats& before, const PassStats& after) {
  for (const auto field : {&PassStats::bytes_read, &PassStats::bytes_copied, &PassStats::expert_bytes_used,
                           &PassStats::expert_bytes_missed}) {
    total.*field += after.*field - before.*field;
  }
  for (const auto field : {&PassStats::operations, &PassStats::seconds, &PassStats::disk_seconds,
                           &PassStats::waiting_seconds, &PassStats::bus_seconds, &PassStats::matmul_seconds,
                           &PassStats::attention_seconds, &PassStats::other_seconds}) {
    total.*field += after.*field - before.*field;
  }
}

}  // namespace

Runner::Runner(const Blueprint& blueprint)
    : blueprint_(blueprint),
      backend_(make_backend(blueprint.device, blueprint.options.threads, heartbeat_)),
      store_(blueprint.tilings, *backend_, heartbeat_),
      decoder_(blueprint.model, store_, *backend_) {
  heartbeat_.listen([this] { report(false); });
}

void Runner::on_progress(std::function<void(const Progress&)> listener) { listener_ = std::move(listener); }

void Runner::report(bool ended) {
  if (!listener_ || progress_.ended || (ended && progress_.seconds == 0)) return;
  progress_.share = decoder_.progress();
  progress_.seconds = now() - pass_start_;
  progress_.ended = ended;
  listener_(progress_);
}

void Runner::run(const Schedule& schedule) {
  const PassStats before = counters();
  progress_ = {schedule.rows, schedule.prompt_rows, schedule.prompt_left};
  pass_start_ = before.seconds;
  try {
    fit(schedule.rows, schedule.held_bytes);
    forward(schedule);
  } catch (...) {
    report(true);
    throw;
  }
  PassStats& total = schedule.prompt_rows > 0 ? stats_.prefill : stats_.decode;
  ++total.passes;
  total.rows += schedule.rows;
  add_difference(total, before, counters());
}

void Runner::fit(size_t rows, size_t held_bytes) {
  const auto place = [&](size_t workspace_rows, size_t cap) {
    return blueprint_.place(held_bytes, workspace_rows, backend_->device_page_bytes(), cap, most_segments_);
  };
  rows = round_up(rows, Budget::row_step);
  // A workspace that is larger than needed stays if it costs no weights.
  const bool uncapped = valve_.cap() >= host_room(store_.placement()) + Mapping::huge_page;
  if (workspace_.rows > rows && uncapped && workspace_.rows <= blueprint_.budget.pass_rows(held_bytes) &&
      place(workspace_.rows, SIZE_MAX) == place(rows, SIZE_MAX)) {
    rows = workspace_.rows;
  }
  if (now() >= valve_due_) {
    valve_due_ = now() + valve_period_seconds;
    valve_.update(os::available_memory(), store_.filled_room(), host_room(place(rows, SIZE_MAX)));
  }
  // What shrinks goes first.
  if (rows != workspace_.rows) workspace_ = Workspace();
  while (true) {
    const Both<Placement> placement = place(rows, valve_.cap());
    const size_t segments = placement.dense.device_segments + placement.experts.device_segments;
    try {
      store_.place(placement);
      if (rows != workspace_.rows) workspace_ = Workspace(blueprint_.model, *backend_, rows);
      return;
    } catch (const DeviceIsFull&) {
      if (segments == 0) throw;
      most_segments_ = segments * 7 / 8;
    }
  }
}

void Runner::forward(const Schedule& schedule) {
  const size_t vocabulary = blueprint_.model.vocabulary;
  std::vector<Row> rows;
  std::vector<size_t> last_rows;
  std::vector<std::pair<size_t, float*>> destinations;  // Of the logits of each row that asks.
  std::deque<std::pair<size_t, Scorer::Row>> scored;
  size_t asking = 0;
  for (const auto [job, count] : schedule.shares) {
    for (size_t i = 0; i < count; ++i) {
      const size_t position = job->cache.length() + i;
      const size_t earlier = destinations.size();
      if (!job->prompt_logits.empty())
        destinations.emplace_back(asking, &job->prompt_logits[position * vocabulary]);
      if (job->samples_at(position)) {
        job->logits.resize(vocabulary);
        destinations.emplace_back(asking, job->logits.data());
      }
      const bool scores = job->scorer && job->scorer->wants(position);
      if (scores) scored.emplace_back(asking, Scorer::Row(*job->scorer, position, job->tokens[position + 1]));
      const bool asks = scores || destinations.size() > earlier;
      asking += asks ? 1 : 0;
      const auto parent = i > 0 ? std::optional(rows.size() - 1) : std::nullopt;
      rows.push_back({static_cast<size_t>(job->tokens[position]), position, &job->cache, parent, asks});
    }
    last_rows.push_back(rows.size() - 1);
  }

  const RowLayout layout(rows);
  decoder_.forward(layout, workspace_, [&](size_t first_token, Matrix logits) {
    for (const auto& [row, destination] : destinations) {
      std::copy_n(logits.row(row), logits.columns, destination + first_token);
    }
    for (auto& [row, score] : scored) score.add(first_token, {logits.row(row), logits.columns});
  });
  report(true);
  for (const auto& file : blueprint_.catalogue.stock.files()) file->check_unchanged();
  for (const size_t row : last_rows) layout.commit(row);
}

PassStats Runner::counters() const {
  const Reader::Totals reads = store_.read_totals();
  const BusyTime busy = backend_->busy_time();
  const Both<TileQueue::Totals> tiles = store_.totals();
  return {.bytes_read = reads.bytes,
          .bytes_copied = busy.bytes_copied,
          .expert_bytes_used = tiles.experts.announced_bytes,
          .expert_bytes_missed = tiles.experts.missed_bytes,
          .operations = decoder_.operations(),
          .seconds = now(),
          .disk_seconds = reads.busy_seconds,
          .waiting_seconds = tiles.dense.waiting_seconds + tiles.experts.waiting_seconds,
          .bus_seconds = busy.bus,
          .matmul_seconds = busy.matmul,
          .attention_seconds = busy.attention,
          .other_seconds = busy.other};
}

}  // namespace noria

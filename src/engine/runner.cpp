#include "engine/runner.h"

#include <utility>

#include "engine/pass_rows.h"

namespace noria {
namespace {

// Fewer would waste much of a product's speed.
constexpr size_t least_prompt_rows = 192;

constexpr std::array counts{&PassStats::passes,
                            &PassStats::rows,
                            &PassStats::drafted,
                            &PassStats::accepted,
                            &PassStats::tokens,
                            &PassStats::bytes_read,
                            &PassStats::bytes_copied,
                            &PassStats::expert_bytes_used,
                            &PassStats::expert_bytes_missed};
constexpr std::array reading_times{&PassStats::seconds, &PassStats::disk_seconds};
constexpr std::array computing_times{&PassStats::operations,        &PassStats::waiting_seconds,
                                     &PassStats::bus_seconds,       &PassStats::matmul_seconds,
                                     &PassStats::attention_seconds, &PassStats::other_seconds,
                                     &PassStats::draft_seconds};

template <class Fields>
void add(PassStats& total, const Fields& fields, const PassStats& after, const PassStats& before = {}) {
  for (const auto field : fields) total.*field += after.*field - before.*field;
}

}  // namespace

Runner::Runner(const Blueprint& blueprint)
    : model_(blueprint, heartbeat_), costs_(blueprint.plan), speculator_(model_, costs_, heartbeat_) {
  heartbeat_.listen([this] { report(false); });
}

void Runner::on_progress(std::function<void(const Progress&)> listener) { listener_ = std::move(listener); }

void Runner::report(bool ended) {
  // Nothing may interrupt a commit.
  if (std::exchange(progress_.ended, progress_.ended || ended)) return;
  if (!listener_ || (ended && progress_.seconds == 0)) return;
  progress_.share = model_.decoder.progress();
  progress_.seconds = now() - pass_start_;
  in_listener_ = true;
  listener_(progress_);
  in_listener_ = false;
}

size_t Runner::prompt_rows_beside_answers() const {
  return std::max(least_prompt_rows, last_work_.row_operations > 0 ? 2 * costs_.free_rows(last_work_) : 0);
}

void Runner::run(Schedule& schedule, PrefixCache& prefixes) {
  const PassStats before = counters();
  progress_ = {schedule.rows, schedule.prompt_rows, schedule.prompt_left};
  pass_start_ = before.seconds;
  PassStats pass{.passes = 1};
  PassStats drafted;
  try {
    model_.fit(speculator_.reserve(schedule));
    for (const Schedule::Share& share : schedule.shares) {
      if (share.job->restores) share.job->cache.restore();
      share.job->restores = false;
    }
    const double start = now();
    draft();
    drafted = counters();
    pass.draft_seconds = drafted.seconds - start;
    forward(schedule, prefixes, pass);
  } catch (...) {
    model_.backend->abandon();
    report(true);
    throw;
  }
  const PassStats after = counters();
  add(pass, counts, after, before);
  add(pass, reading_times, after, before);
  add(pass, computing_times, after, drafted);
  PassStats& total = schedule.prompt_rows > 0 ? stats_.prefill : stats_.decode;
  add(total, counts, pass);
  add(total, reading_times, pass);
  add(total, computing_times, pass);
  if (schedule.prompt_rows == 0) stats_.draft = speculator_.source();

  last_work_ = speculator_.work();
  speculator_.learn(pass);
  pass.seconds = after.seconds - drafted.seconds;
  costs_.observe(last_work_, pass, schedule.prompt_rows == 0 && !speculator_.built_a_draft());
}

void Runner::draft() {
  in_listener_ = false;
  try {
    speculator_.draft();
  } catch (const Error&) {
    if (in_listener_ || !speculator_.drop_failed_drafter()) throw;
  }
}

void Runner::make_room(size_t held_bytes) {
  Schedule nothing;
  nothing.rows = nothing.prompt_rows = 1;
  nothing.held_bytes = held_bytes;
  model_.fit(speculator_.reserve(nothing));
}

void Runner::forward(const Schedule& schedule, PrefixCache& prefixes, PassStats& pass) {
  PassRows rows(schedule, model_.blueprint.model.vocabulary, speculator_.logits());
  const RowLayout layout(rows.all());
  progress_.rows = pass.rows = rows.all().size();
  pass.drafted = pass.rows - schedule.rows;
  model_.decoder.forward(layout, model_.workspace,
                         [&](size_t first_token, Matrix logits) { rows.deliver(first_token, logits); });
  report(true);
  for (const auto& file : model_.blueprint.catalogue.stock.files()) file->check_unchanged();
  const PassRows::Outcome outcome = rows.commit(layout, prefixes);
  pass.accepted = outcome.accepted;
  pass.tokens = schedule.prompt_rows > 0 ? schedule.prompt_rows : outcome.tokens;
}

PassStats Runner::counters() const {
  const Reader::Totals reads = model_.store.read_totals();
  const BusyTime busy = model_.backend->busy_time();
  const Both<TileQueue::Totals> tiles = model_.store.totals();
  return {.bytes_read = reads.bytes,
          .bytes_copied = busy.bytes_copied,
          .expert_bytes_used = tiles.experts.announced_bytes,
          .expert_bytes_missed = tiles.experts.missed_bytes,
          .operations = model_.decoder.operations(),
          .seconds = now(),
          .disk_seconds = reads.busy_seconds,
          .waiting_seconds = tiles.dense.waiting_seconds + tiles.experts.waiting_seconds +
                             model_.store.page_waiting_seconds(),
          .bus_seconds = busy.bus,
          .matmul_seconds = busy.matmul,
          .attention_seconds = busy.attention,
          .other_seconds = busy.other};
}

}  // namespace noria

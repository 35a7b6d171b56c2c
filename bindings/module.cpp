#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <tuple>

#include "base/sizes.h"
#include "gguf.h"
#include "listener.h"
#include "noria/engine.h"
#include "noria/machine.h"
#include "noria/train.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace noria {

void bind_compress(nb::module_& module);
void bind_train(nb::module_& module);

namespace {

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using Floats = nb::ndarray<float, nb::c_contig, nb::device::cpu>;

bool allocation_failed() {
  const std::exception_ptr cause = std::current_exception();
  // GCC may give up on a noexcept function before the exception can be looked at.
  if (!cause) return std::uncaught_exceptions() > 0 && errno == ENOMEM;
  try {
    std::rethrow_exception(cause);
  } catch (const std::bad_alloc&) {
    return true;
  } catch (...) {
    return false;
  }
}

// nlohmann/json's destructor and nanobind's conversions allocate, and cannot pass on a failure. That ends the
// process as any other error of a command does, and not with a core dump.
const std::terminate_handler earlier_handler = std::set_terminate([] {
  if (allocation_failed()) {
    std::ignore = std::fputs("noria: the machine ran out of memory\n", stderr);
    std::_Exit(EXIT_FAILURE);
  }
  earlier_handler();
});

// A message may quote a file name or a header that is not UTF-8.
void raise_message(void* type, const char* message) {
  const auto size = static_cast<Py_ssize_t>(strlen(message));
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message, size, "replace"));
  PyErr_SetObject(static_cast<PyObject*>(type), text.ptr());
}

template <class Thrown>
void translate_to(const nb::object& type) {
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* payload) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Thrown& error) {
          raise_message(payload, error.what());
        }
      },
      type.ptr());
}

void bind_errors(nb::module_& module) {
  const auto add = [&](const char* name, const char* meaning, PyObject* base) {
    const std::string whole = nb::cast<std::string>(module.attr("__name__")) + "." + name;
    nb::object type = nb::steal(PyErr_NewExceptionWithDoc(whole.c_str(), meaning, base, nullptr));
    module.attr(name) = type;
    return type;
  };
  const nb::object any =
      add("NoriaError", "Bad input, an unsupported model or a failed read.", PyExc_RuntimeError);
  translate_to<Error>(any);
  translate_to<std::system_error>(any);
  // The last one is tried first.
  translate_to<Shortage>(
      add("ShortageError", "The budget or the disk has no room for a sound request.", any.ptr()));
  translate_to<Diverged>(
      add("DivergedError", "A training step's loss or gradient is not finite.", any.ptr()));
}

void bind_plan(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<size_t, size_t, unsigned, size_t, size_t>(), "memory"_a = 0, "host_bytes"_a = 0,
           "threads"_a = 0, "context"_a = 0, "pass_rows"_a = 0)
      .def_rw("memory", &Options::memory)
      .def_rw("host_bytes", &Options::host_bytes)
      .def_rw("family", &Options::family)
      .def_rw("device", &Options::device)
      .def_rw("vram", &Options::vram)
      .def_rw("draft", &Options::draft)
      .def_rw("draft_model", &Options::draft_model)
      .def_rw("draft_rows", &Options::draft_rows)
      .def_rw("spill_folder", &Options::spill_folder)
      .def_rw("adapter", &Options::adapter)
      .def_rw("assume_card", &Options::assume_card);

  nb::class_<Plan>(module, "Plan")
      .def_ro("family", &Plan::family)
      .def_ro("format", &Plan::format)
      .def_ro("layers", &Plan::layers)
      .def_ro("vocabulary", &Plan::vocabulary)
      .def_ro("parameters", &Plan::parameters)
      .def_ro("weight_bytes", &Plan::weight_bytes)
      .def_ro("operations_per_token", &Plan::operations_per_token)
      .def_ro("memory_bytes", &Plan::memory_bytes)
      .def_ro("minimum_memory_bytes", &Plan::minimum_memory_bytes)
      .def_ro("all_resident_memory_bytes", &Plan::all_resident_memory_bytes)
      .def_ro("threads", &Plan::threads)
      .def_ro("context", &Plan::context)
      .def_ro("model_context", &Plan::model_context)
      .def_ro("kv_context", &Plan::kv_context)
      .def_ro("forgets", &Plan::forgets)
      .def_ro("pass_rows", &Plan::pass_rows)
      .def_ro("resident_bytes", &Plan::resident_bytes)
      .def_ro("read_bytes_per_token", &Plan::read_bytes_per_token)
      .def_ro("ring_bytes", &Plan::ring_bytes)
      .def_ro("workspace_bytes", &Plan::workspace_bytes)
      .def_ro("overhead_bytes", &Plan::overhead_bytes)
      .def_ro("adapter_bytes", &Plan::adapter_bytes)
      .def_ro("kv_bytes_per_token", &Plan::kv_bytes_per_token)
      .def_ro("expert_share", &Plan::expert_share)
      .def_ro("expert_bytes", &Plan::expert_bytes)
      .def_ro("expert_cache_bytes", &Plan::expert_cache_bytes)
      .def_ro("vram_expert_bytes", &Plan::vram_expert_bytes)
      .def_ro("device", &Plan::device)
      .def_ro("card", &Plan::card)
      .def_ro("card_is_assumed", &Plan::card_is_assumed)
      .def_ro("vram_bytes", &Plan::vram_bytes)
      .def_ro("minimum_vram_bytes", &Plan::minimum_vram_bytes)
      .def_ro("vram_resident_bytes", &Plan::vram_resident_bytes)
      .def_ro("vram_kv_bytes", &Plan::vram_kv_bytes)
      .def_ro("bus_bytes_per_token", &Plan::bus_bytes_per_token)
      .def_ro("cpu_rows", &Plan::cpu_rows)
      .def_ro("notice", &Plan::notice);

  module.def("make_plan", &make_plan, "folder"_a, "options"_a);
  module.def("vocabulary_size", &vocabulary_size, "folder"_a, "family"_a = "");
  module.def("final_norm_of", &final_norm_of, "folder"_a, "family"_a = "");
  module.def("format_size", &format_size, "bytes"_a);
  module.def("weight_files", &weight_files, "folder"_a);
}

std::vector<std::vector<std::pair<Token, float>>> top_by_token(const Scores& scores) {
  std::vector<std::vector<std::pair<Token, float>>> rows(scores.logprobs.size());
  for (size_t i = 0; i < scores.top.size(); ++i)
    rows[i / (scores.top.size() / rows.size())].emplace_back(scores.top[i].token, scores.top[i].logprob);
  return rows;
}

void bind_scoring(nb::module_& module) {
  nb::class_<LogitsFile>(module, "LogitsFile")
      .def(nb::init<std::filesystem::path, bool>(), "path"_a, "writable"_a)
      .def("sync", &LogitsFile::sync, WithoutGil());

  using SharedFile = std::shared_ptr<LogitsFile>;
  nb::class_<Scoring>(module, "Scoring")
      .def(nb::init<size_t, size_t, SharedFile, SharedFile, size_t>(), "first"_a, "top"_a = 0,
           "record"_a = nb::none(), "reference"_a = nb::none(), "first_row"_a = 0);

  nb::class_<Scores>(module, "Scores")
      .def_ro("logprobs", &Scores::logprobs)
      .def_ro("is_top", &Scores::is_top)
      .def_prop_ro("top", &top_by_token)
      .def_ro("total", &Scores::total)
      .def_ro("divergences", &Scores::divergences)
      .def_ro("agrees", &Scores::agrees);
}

void bind_results(nb::module_& module) {
  nb::enum_<Finish>(module, "Finish")
      .value("not_yet", Finish::not_yet)
      .value("end_token", Finish::end_token)
      .value("max_tokens", Finish::max_tokens)
      .value("context", Finish::context);

  nb::class_<Answer>(module, "Answer")
      .def_ro("tokens", &Answer::tokens)
      .def_ro("finish", &Answer::finish)
      .def_ro("scores", &Answer::scores)
      .def_ro("logprobs", &Answer::logprobs)
      .def_ro("paused", &Answer::paused);

  nb::class_<PassStats>(module, "PassStats")
      .def_ro("passes", &PassStats::passes)
      .def_ro("rows", &PassStats::rows)
      .def_ro("drafted", &PassStats::drafted)
      .def_ro("accepted", &PassStats::accepted)
      .def_ro("tokens", &PassStats::tokens)
      .def_ro("draft_seconds", &PassStats::draft_seconds)
      .def_ro("bytes_read", &PassStats::bytes_read)
      .def_ro("bytes_copied", &PassStats::bytes_copied)
      .def_ro("expert_bytes_used", &PassStats::expert_bytes_used)
      .def_ro("expert_bytes_missed", &PassStats::expert_bytes_missed)
      .def_ro("bus_seconds", &PassStats::bus_seconds)
      .def_ro("operations", &PassStats::operations)
      .def_ro("seconds", &PassStats::seconds)
      .def_ro("disk_seconds", &PassStats::disk_seconds)
      .def_ro("waiting_seconds", &PassStats::waiting_seconds)
      .def_ro("matmul_seconds", &PassStats::matmul_seconds)
      .def_ro("attention_seconds", &PassStats::attention_seconds)
      .def_ro("other_seconds", &PassStats::other_seconds);

  nb::class_<Stats>(module, "Stats")
      .def_ro("prefill", &Stats::prefill)
      .def_ro("decode", &Stats::decode)
      .def_ro("reused_tokens", &Stats::reused_tokens)
      .def_ro("spilled_bytes", &Stats::spilled_bytes)
      .def_ro("draft", &Stats::draft);

  nb::class_<Progress>(module, "Progress")
      .def_ro("rows", &Progress::rows)
      .def_ro("prompt_rows", &Progress::prompt_rows)
      .def_ro("prompt_left", &Progress::prompt_left)
      .def_ro("share", &Progress::share)
      .def_ro("seconds", &Progress::seconds)
      .def_ro("ended", &Progress::ended);
}

void step_interruptibly(Engine& engine, const nb::object& listener) {
  engine.on_progress(interruptible<Progress>(listener));
  const std::shared_ptr<Engine> forget_listener(&engine, [](Engine* used) { used->on_progress({}); });
  const nb::gil_scoped_release no_gil;
  engine.step();
}

std::span<float> span_of(const std::optional<Floats>& array) {
  return array ? std::span(array->data(), array->size()) : std::span<float>();
}

void bind_engine(nb::module_& module) {
  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<>())
      .def_rw("repetition_penalty", &Sampling::repetition_penalty)
      .def_rw("repetition_window", &Sampling::repetition_window)
      .def_rw("presence_penalty", &Sampling::presence_penalty)
      .def_rw("frequency_penalty", &Sampling::frequency_penalty)
      .def_rw("logit_bias", &Sampling::logit_bias)
      .def_rw("temperature", &Sampling::temperature)
      .def_rw("top_k", &Sampling::top_k)
      .def_rw("top_p", &Sampling::top_p)
      .def_rw("min_p", &Sampling::min_p)
      .def_rw("seed", &Sampling::seed);

  nb::class_<Engine>(module, "Engine")
      .def(nb::init<const std::filesystem::path&, const Options&>(), "folder"_a, "options"_a)
      .def(
          "submit",
          [](Engine& engine, std::vector<Token> prompt, std::optional<size_t> max_tokens,
             const Sampling& sampling, std::vector<Token> end_tokens, const std::optional<Floats>& logits,
             std::optional<Scoring> scoring, std::vector<size_t> shared_lengths,
             std::optional<size_t> logprobs, const std::optional<Floats>& next_logits) {
            return engine.submit({std::move(prompt), max_tokens, sampling, std::move(end_tokens),
                                  span_of(logits), std::move(scoring), std::move(shared_lengths), logprobs,
                                  span_of(next_logits)});
          },
          "prompt"_a, "max_tokens"_a.none(), "sampling"_a, "end_tokens"_a, "logits"_a.noconvert().none(),
          "scoring"_a.none(), "shared_lengths"_a, "logprobs"_a = nb::none(),
          "next_logits"_a.noconvert() = nb::none(),
          "The caller keeps both arrays alive until the request has ended or been cancelled.")
      .def("step", &step_interruptibly, "listener"_a)
      .def("take", &Engine::take, "id"_a)
      .def("cancel", &Engine::cancel, "id"_a)
      .def(
          "save_prefix",
          [](Engine& engine, const std::vector<Token>& tokens, const std::filesystem::path& file) {
            return engine.save_prefix(tokens, file);
          },
          "tokens"_a, "file"_a, WithoutGil())
      .def("load_prefix", &Engine::load_prefix, "file"_a, "offset"_a, WithoutGil())
      .def(
          "allow",
          [](Engine& engine, Engine::RequestId id, const nb::bytes& mask) {
            engine.allow(id, {static_cast<const uint8_t*>(mask.data()), mask.size()});
          },
          "id"_a, "mask"_a)
      .def("peek", &Engine::peek, "id"_a, "first"_a)
      .def("resume", &Engine::resume, "id"_a)
      .def("give_up", &Engine::give_up, "bytes"_a)
      .def("make_room", &Engine::make_room, "bytes"_a)
      .def_prop_ro("plan", &Engine::plan, nb::rv_policy::copy)
      .def_prop_ro("stats", &Engine::stats)
      .def_prop_ro("end_tokens", &Engine::end_tokens);
}

void bind_machine(nb::module_& module) {
  nb::class_<CardLimits>(module, "CardLimits")
      .def_ro("bus_bytes_per_s", &CardLimits::bus_bytes_per_s)
      .def_ro("memory_bytes_per_s", &CardLimits::memory_bytes_per_s)
      .def_ro("operations_per_s", &CardLimits::operations_per_s);

  module.def("measure_card", &measure_card, "device"_a, "format"_a, "seconds"_a, WithoutGil());
  module.def("available_memory", &available_memory);
  module.def("resident_memory", &resident_memory);
  module.def("peak_resident_memory", &peak_resident_memory);
  module.def("thread_count", &thread_count, "threads"_a = 0);
  module.def("instruction_set", &instruction_set);
  module.def("instruction_sets", &instruction_sets);
  module.def("on_windows_mount", &on_windows_mount, "path"_a);
  module.def("measure_disk", &measure_disk, "files"_a, "seconds"_a, WithoutGil());
  module.def("measure_memory", &measure_memory, "bytes"_a, "threads"_a, "seconds"_a, WithoutGil());
  module.def("measure_arithmetic", &measure_arithmetic, "format"_a, "threads"_a, "seconds"_a, WithoutGil());
}

}  // namespace
}  // namespace noria

NB_MODULE(_core, module) {
  // Objects that a daemon thread or a traceback still holds at exit are no leak.
  nb::set_leak_warnings(false);
  noria::bind_errors(module);
  noria::bind_plan(module);
  noria::bind_compress(module);
  noria::bind_scoring(module);
  noria::bind_results(module);
  noria::bind_engine(module);
  noria::bind_train(module);
  noria::bind_machine(module);
  noria::bind_gguf(module);
}

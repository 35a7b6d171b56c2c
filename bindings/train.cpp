#include "noria/train.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "listener.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace noria {

void bind_train(nb::module_& module) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

  nb::class_<TrainOptions>(module, "TrainOptions")
      .def(nb::init<size_t, double, std::vector<std::string>, uint64_t, double, double, size_t, size_t,
                    std::string>(),
           "rank"_a, "alpha"_a, "targets"_a, "seed"_a, "weight_decay"_a, "clip"_a, "max_length"_a,
           "step_tokens"_a, "base_name"_a);

  nb::class_<Example>(module, "Example")
      .def(nb::init<std::vector<Token>, std::vector<Token>>(), "tokens"_a, "labels"_a);

  nb::class_<StepResult>(module, "StepResult")
      .def_ro("loss", &StepResult::loss)
      .def_ro("gradient_norm", &StepResult::gradient_norm)
      .def_ro("tokens", &StepResult::tokens)
      .def_ro("labels", &StepResult::labels)
      .def_ro("bytes_read", &StepResult::bytes_read)
      .def_ro("operations", &StepResult::operations)
      .def_ro("seconds", &StepResult::seconds);

  nb::class_<TrainPlan>(module, "TrainPlan")
      .def_ro("context", &TrainPlan::context)
      .def_ro("vocabulary", &TrainPlan::vocabulary)
      .def_ro("end_tokens", &TrainPlan::end_tokens)
      .def_ro("trained_parameters", &TrainPlan::trained_parameters)
      .def_ro("targets", &TrainPlan::targets)
      .def_ro("operations_per_token", &TrainPlan::operations_per_token)
      .def_ro("memory_bytes", &TrainPlan::memory_bytes)
      .def_ro("minimum_memory_bytes", &TrainPlan::minimum_memory_bytes)
      .def_ro("pass_rows", &TrainPlan::pass_rows)
      .def_ro("resident_bytes", &TrainPlan::resident_bytes)
      .def_ro("holds_layers", &TrainPlan::holds_layers)
      .def_ro("read_bytes_per_step", &TrainPlan::read_bytes_per_step)
      .def_ro("spilled_bytes", &TrainPlan::spilled_bytes)
      .def_ro("device", &TrainPlan::device)
      .def_ro("vram_bytes", &TrainPlan::vram_bytes)
      .def_ro("minimum_vram_bytes", &TrainPlan::minimum_vram_bytes)
      .def_ro("notice", &TrainPlan::notice);

  nb::class_<Trainer>(module, "Trainer")
      .def(nb::init<const std::filesystem::path&, const Options&, const TrainOptions&>(), "folder"_a,
           "options"_a, "training"_a)
      .def(
          "step",
          [](Trainer& trainer, const std::vector<Example>& examples, double learning_rate,
             const nb::object& listener) {
            const nb::gil_scoped_release no_gil;
            return trainer.step(examples, learning_rate, interruptible<double>(listener));
          },
          "examples"_a, "learning_rate"_a, "listener"_a)
      .def(
          "evaluate",
          [](Trainer& trainer, const std::vector<Example>& examples, const nb::object& listener) {
            const nb::gil_scoped_release no_gil;
            return trainer.evaluate(examples, interruptible<double>(listener));
          },
          "examples"_a, "listener"_a)
      .def("save_adapter", &Trainer::save_adapter, "folder"_a, WithoutGil())
      .def("save_state", &Trainer::save_state, "folder"_a, WithoutGil())
      .def("load_state", &Trainer::load_state, "folder"_a, WithoutGil())
      .def_prop_ro("steps", &Trainer::steps)
      .def_prop_ro("plan", &Trainer::plan, nb::rv_policy::copy);

  module.def("make_train_plan", &make_train_plan, "folder"_a, "options"_a, "training"_a);
}

}  // namespace noria

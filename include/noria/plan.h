#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "noria/error.h"

namespace noria {

// A zero means "choose for me".
struct Options {
  // The bound on resident memory, in bytes. By default it is what is available, less a margin.
  size_t memory = 0;

  // The part of `memory` that the calling program keeps for itself.
  size_t host_bytes = 0;

  // By default, one for each physical core.
  unsigned threads = 0;

  // The most tokens in a sequence. By default it is the model's.
  size_t context = 0;

  // The most rows in a pass. It changes speed and memory, never a result.
  size_t pass_rows = 0;

  // "cpu"; "cuda" or "cuda:N" for all arithmetic on a card; or "auto" for whatever is fastest.
  std::string device = "auto";

  // The bound on what is taken on the card, context included. By default it is what is free, less a margin.
  size_t vram = 0;

  // For make_plan: take `vram` as given, even if there is no such card.
  bool assume_card = false;

  // A model_type to run the checkpoint as, whatever its config says: "llama" for a plain Llama by another
  // name.
  std::string family{};

  // Where guesses at the next tokens come from: "none", "lookup", "self", "model", or "auto" for whichever of
  // those is fastest. On the CPU they change speed, never a result.
  std::string draft = "auto";

  // A small model with the same vocabulary. "model" needs it, and "auto" may use it.
  std::filesystem::path draft_model{};

  // The drafts in each pass. By default, as many as are measured to pay.
  size_t draft_rows = 0;

  // Where KV goes that the budget has no room for. By default, or if this is in RAM, /var/tmp.
  std::filesystem::path spill_folder{};

  // A folder with a PEFT LoRA for this model. It is held in memory, as floats, and is not merged.
  std::filesystem::path adapter{};
};

// What goes where while one request decodes, early in its context.
struct Plan {
  std::string family;
  std::string format;  // That of most of the weights, such as "BF16".
  size_t layers = 0;
  size_t vocabulary = 0;
  size_t parameters = 0;
  size_t weight_bytes = 0;
  size_t operations_per_token = 0;  // Attention aside.

  size_t memory_bytes = 0;
  size_t minimum_memory_bytes = 0;
  size_t all_resident_memory_bytes = 0;  // The budget from which nothing is streamed.
  unsigned threads = 0;
  size_t context = 0;
  size_t model_context = 0;  // Larger than `context` when the budget is what limits it.
  size_t kv_context = 0;     // A longer sequence spills its KV to a disk.
  bool forgets = false;      // It has windows or recurrent layers: see Request::shared_lengths.
  size_t pass_rows = 0;

  size_t resident_bytes = 0;
  size_t read_bytes_per_token = 0;
  size_t ring_bytes = 0;
  size_t workspace_bytes = 0;
  size_t overhead_bytes = 0;
  size_t adapter_bytes = 0;  // Part of `overhead_bytes`, or of the card's memory.
  size_t kv_bytes_per_token = 0;

  // For a mixture of experts. The figures for each token suppose that all are chosen equally often.
  double expert_share = 0;  // What a token uses of them.
  size_t expert_bytes = 0;
  size_t expert_cache_bytes = 0;  // Part of `resident_bytes`.

  std::string device = "cpu";  // Or "cuda:N", and then the following are set.
  std::string card;
  bool card_is_assumed = false;
  size_t vram_bytes = 0;
  size_t minimum_vram_bytes = 0;
  size_t vram_resident_bytes = 0;
  size_t vram_expert_bytes = 0;  // Part of `vram_resident_bytes`.
  size_t vram_kv_bytes = 0;      // KV past this goes to RAM.
  size_t bus_bytes_per_token = 0;
  size_t cpu_rows = 0;  // Up to this many rows, the CPU multiplies the weights that are not on the card.

  std::string notice;  // Why a card that is present is not used.
};

// Wherever a `folder` is asked for, a GGUF file will do, or a folder that holds one GGUF model.

// Needs only a GGUF's header or the folder's config.json, and uses the weights' headers if all of their files
// are there. Throws for a model that Noria does not run, and for a budget below the minimum.
Plan make_plan(const std::filesystem::path& folder, const Options& options = {});

// From config.json alone. It lets a caller size a tokenizer's share of the budget.
size_t vocabulary_size(const std::filesystem::path& folder, const std::string& family = "");

// The scales of the last norm. They are the same at any precision, so they tell which model an adapter is
// for.
std::vector<float> final_norm_of(const std::filesystem::path& folder, const std::string& family = "");

// The files that hold a folder's weights, as its index names them, whether or not they exist.
// For a GGUF file, the absolute paths of its parts that are whole.
std::vector<std::string> weight_files(const std::filesystem::path& folder);

}  // namespace noria

#include "compress/recipe.h"

#include <algorithm>

#include "checkpoint/json.h"
#include "checkpoint/quantisations/noria.h"
#include "model/family.h"

namespace noria {
namespace {

using Claim = Catalogue::Claim;
using Role = Catalogue::Role;

constexpr double most_mean_bits = 4.6;  // At 4 bits.

const char* name_of(Level level) { return level == Level::four_bits ? "4bit" : "8bit"; }

std::vector<Claim> claims_of(const Family& family, Catalogue& catalogue, Architecture& model) {
  std::vector<Claim> claims;
  catalogue.claims = &claims;
  model = family.describe(catalogue, 0);
  catalogue.claims = nullptr;
  return claims;
}

// Rounding twice loses quality, so it must at least save bytes.
void refuse_if_small_already(const Architecture& model, Level level) {
  const Format main = model.main_format();
  const auto fits = [&](const Weight& matrix) {
    return matrix.format.is_plain() || (matrix.format == Format::of<Fp8>() && level == Level::four_bits);
  };
  for (const auto* matrices : {&model.matrices.dense, &model.matrices.experts}) {
    const auto found = std::find_if_not(matrices->begin(), matrices->end(), fits);
    if (found == matrices->end()) continue;
    fail("this model is quantised already (", found->format.name(), "), and Noria makes a ", name_of(level),
         " copy only of weights that have ", level == Level::four_bits ? "FP8, " : "",
         "16 or 32 bits; run it as it is", main == Format::of<Fp8>() ? ", or choose 4bit" : "");
  }
}

// A DeltaNet's decay and write strength have one output for each head, and their errors add up over tokens.
bool is_recurrent_gate(const Architecture& model, const Wanted& wanted) {
  return std::any_of(model.layers.begin(), model.layers.end(), [&](const Layer& layer) {
    const auto* net = std::get_if<DeltaNet>(&layer.mixer);
    return net != nullptr && wanted.stacked == 0 && wanted.columns == model.hidden &&
           wanted.rows == model.matrix(net->input.back()).outputs();
  });
}

// An FP8 tensor that is kept is widened, exactly, since a copy has no place for its scales.
Conversion kept(const Claim& claim) {
  const auto& [name, outputs, inputs, stacked] = claim.wanted;
  const Shape matrix = claim.layout == Layout::output_major ? Shape{outputs, inputs} : Shape{inputs, outputs};
  return {name,
          claim.weight,
          std::max<size_t>(stacked, 1),
          claim.weight.format.is_plain() ? claim.weight.format : Format::of<F32>(),
          claim.weight.layout != claim.layout,
          claim.shape.value_or(claim.wanted.each(matrix))};
}

Conversion compressed(const Claim& claim, Format format) {
  const auto& [name, outputs, inputs, stacked] = claim.wanted;
  return {name,
          claim.weight,
          std::max<size_t>(stacked, 1),
          format,
          claim.weight.layout == Layout::input_major,
          claim.wanted.each({outputs, format.row_bytes(inputs)})};
}

double mean_bits(const std::vector<Conversion>& conversions, const Conversion& head) {
  size_t bytes = head.bytes();
  size_t weights = head.weights();
  for (const Conversion& conversion : conversions) {
    if (conversion.format.is_plain()) continue;
    bytes += conversion.bytes();
    weights += conversion.weights();
  }
  return 8 * static_cast<double>(bytes) / static_cast<double>(weights);
}

}  // namespace

Format usual_format(Level level) {
  return level == Level::four_bits ? Format::of<Iq4Nl>() : Format::of<Q8_0>();
}

std::string Conversion::written_name() const {
  return format.is_plain() ? name : compressed_name(name, format);
}

Weight Conversion::source_matrix(size_t index) const {
  Weight matrix = source;
  for (Extent& extent : matrix.extents) extent.offset += index * extent.pitch.bytes(matrix.rows);
  return matrix;
}

Recipe::Recipe(const std::filesystem::path& folder, Level level, const std::string& declared_family,
               Weights weights) {
  const Family family(read_model_config(folder), declared_family);
  Catalogue catalogue(family.config());
  const auto files = tensor_files(folder);
  const auto exists = [&](const std::string& name) { return std::filesystem::exists(folder / name); };
  if (weights == Weights::required || (!files.empty() && std::all_of(files.begin(), files.end(), exists)))
    catalogue.stock = Stock(folder);
  Architecture model;
  const std::vector<Claim> claims = claims_of(family, catalogue, model);
  refuse_if_small_already(model, level);

  const Format usual = usual_format(level);
  Json settings{{"quant_method", "noria"},
                {"format_version", copy_format_version},
                {"level", name_of(level)},
                {"format", usual.name()}};
  std::vector<std::string> gates;
  size_t last_table = 0;
  for (const Claim& claim : claims) {
    if (claim.role == Role::table) last_table = conversions.size();
    const bool fits = claim.role == Role::ordinary && claim.wanted.columns % usual.column_unit() == 0;
    const bool is_gate = fits && is_recurrent_gate(model, claim.wanted);
    if (is_gate) gates.push_back(claim.wanted.name.substr(0, claim.wanted.name.rfind('.')));
    conversions.push_back(fits && !is_gate ? compressed(claim, usual) : kept(claim));
  }
  if (!gates.empty()) settings["modules_to_not_convert"] = gates;

  // At 4 bits a head loses more than all the layers gain over NF4, so it gets 5. One that is tied stays as it
  // is, being the embedding too. So does one after a LayerNorm: GPT-2's suffers badly even at 8 bits.
  if (!model.tied && model.final_norm.kind == NormKind::rms && model.hidden % usual.column_unit() == 0) {
    Conversion head = compressed(claims[last_table], level == Level::four_bits ? Format::of<Q5_0>() : usual);
    if (level == Level::eight_bits || mean_bits(conversions, head) <= most_mean_bits) {
      settings["tensor_formats"] = Json::object({{head.name, head.format.name()}});
      conversions[last_table] = std::move(head);
    }
  }
  quantization_config = settings.dump();

  size_t before = 0;
  size_t after = 0;
  for (const Conversion& conversion : conversions) {
    before += conversion.matrices * conversion.source.bytes();
    after += conversion.bytes();
  }
  if (after >= before) {
    fail("a ", name_of(level),
         " copy of this model would be no smaller: too few of its matrices have a multiple of ",
         usual.column_unit(), " inputs");
  }
}

}  // namespace noria

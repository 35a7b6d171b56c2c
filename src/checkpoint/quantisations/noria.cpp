#include "checkpoint/quantisations/noria.h"

#include "checkpoint/quantisation.h"

namespace noria {
namespace {

constexpr std::array stored_formats{Format::of<Iq4Nl>(), Format::of<Q5_0>(), Format::of<Q8_0>()};

Format read_format(const Config& settings, const std::string& key) {
  for (const Format format : stored_formats) {
    if (format.name() == settings.text(key)) return format;
  }
  settings.refuse(key);
}

// A tensor's name tells its format. The config's formats serve a plan that has no weights.
class NoriaQuantisation final : public Quantisation {
 public:
  explicit NoriaQuantisation(const Config& settings)
      : Quantisation(settings),
        usual_(read_format(settings, "format")),
        own_formats_(settings.object("tensor_formats")) {}

  Weight take(Stock& stock, const Wanted& wanted) const override {
    const Format format = stored_format(stock, wanted)
                              .value_or(names(wanted) ? read_format(own_formats_, wanted.name) : usual_);
    wanted.require_whole_runs(wanted.columns, format);
    const size_t row_bytes = format.row_bytes(wanted.columns);
    const StoredTensor blocks =
        stock.take(compressed_name(wanted.name, format), wanted.each({wanted.rows, row_bytes}), {"U8"});
    return {format,
            Layout::output_major,
            wanted.rows,
            wanted.columns,
            {{blocks.file, blocks.offset, {row_bytes}}}};
  }

  bool names(const Wanted& wanted) const override { return own_formats_.has(wanted.name); }

 private:
  static std::optional<Format> stored_format(const Stock& stock, const Wanted& wanted) {
    for (const Format format : stored_formats) {
      if (stock.find(compressed_name(wanted.name, format)) != nullptr) return format;
    }
    return std::nullopt;
  }

  bool is_stored(const Stock& stock, const Wanted& wanted) const override {
    return stored_format(stock, wanted).has_value();
  }

  bool can_hold(const Wanted& wanted) const override { return wanted.columns % usual_.column_unit() == 0; }

  Format usual_;
  Config own_formats_;
};

}  // namespace

std::unique_ptr<Quantisation> noria_quantisation(const Config& settings) {
  if (settings.count("format_version") > copy_format_version) {
    settings.refuse("format_version",
                    concat("but this Noria reads only up to version ", copy_format_version, "; upgrade it"));
  }
  return std::make_unique<NoriaQuantisation>(settings);
}

}  // namespace noria

#include "checkpoint/quantisation.h"

namespace noria {
namespace {

class Mxfp4Quantisation final : public Quantisation {
 public:
  using Quantisation::Quantisation;

  Weight take(Stock& stock, const Wanted& wanted) const override {
    constexpr size_t block_bytes = Mxfp4::block_bytes[0];
    const size_t blocks = wanted.columns / Mxfp4::block_values;
    wanted.require_whole_runs(wanted.columns, Format::of<Mxfp4>());
    const StoredTensor codes =
        stock.take(wanted.name + "_blocks", wanted.each({wanted.rows, blocks, block_bytes}), {"U8"});
    const StoredTensor scales =
        stock.take(wanted.name + "_scales", wanted.each({wanted.rows, blocks}), {"U8"});
    return {Format::of<Mxfp4>(),
            Layout::output_major,
            wanted.rows,
            wanted.columns,
            {{codes.file, codes.offset, {blocks * block_bytes}}, {scales.file, scales.offset, {blocks}}}};
  }

 private:
  bool is_stored(const Stock& stock, const Wanted& wanted) const override {
    return stock.find(wanted.name + "_blocks") != nullptr;
  }
};

}  // namespace

std::unique_ptr<Quantisation> mxfp4_quantisation(const Config& settings) {
  return std::make_unique<Mxfp4Quantisation>(settings);
}

}  // namespace noria

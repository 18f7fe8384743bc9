// Weights on their way to a GPU, and back. The host's form is kept, for dequantize and to_arrays.
#include "ops/lut_matmul/cuda/entries.hpp"

namespace tilery {
namespace ops::lut_matmul {
namespace {

void copy_planes(const gpu::Queue& queue, const Codes& codes, std::byte* to) {
  const std::array<const void*, kPlaneCount> planes{
      codes.lines, codes.tables, codes.scales, codes.subscale_bytes,
      codes.mins,  codes.zeros,  codes.order};
  const cuda::PlaneOffsets offsets(codes);
  codes.for_each_plane(codes.n, codes.k, [&](const Plane& plane) {
    if (plane.packed_bytes == 0) return;
    gpu::copy(queue, to + offsets.of_plane[plane.index], planes[plane.index], plane.packed_bytes);
  });
  gpu::wait(queue);
}

}  // namespace
}  // namespace ops::lut_matmul

LutWeights ops::lut_matmul::with_records(const LutWeights& weights, int device,
                                         std::shared_ptr<const std::byte> records) {
  auto packed = std::make_shared<detail::PackedCodes>(weights.packed());
  packed->device = device;
  packed->records = std::move(records);
  return LutWeights(std::move(packed));
}

int LutWeights::device() const { return packed_->device; }

LutWeights LutWeights::to(int device) const {
  using namespace ops::lut_matmul;
  if (device == packed_->device) return *this;
  if (device == kOnHost) return with_records(*this, kOnHost, nullptr);
  Checks("LutWeights.to")
      .require(experts() == 0, "the weights have ", experts(),
               " experts, which run only on the CPU");
  const gpu::OpenQueue queue(Checks("LutWeights.to"), device, nullptr);
  const auto records = std::static_pointer_cast<std::byte>(
      gpu::allocate(queue, cuda::all_record_bytes(packed_->codes), gpu::Lifetime::kept));
  if (format() == 1) {
    cuda::write_records(queue, *packed_, records.get());
  } else {
    copy_planes(queue, packed_->codes, records.get());
  }
  return with_records(*this, device, records);
}

}  // namespace tilery

// The chip, as each of the vendor's queries reports it.
#include <map>

#include "job.hpp"
#include "tilery_cann/host/base.hpp"

using platform_ascendc::CoreMemType;
using platform_ascendc::PlatformAscendC;
using platform_ascendc::SocVersion;
using tilery::cann::chip;

void PlatformAscendC::GetCoreMemSize(CoreMemType memory, uint64_t& bytes) const {
  switch (memory) {
    case CoreMemType::L0_A: bytes = chip().l0a_bytes; break;
    case CoreMemType::L0_B: bytes = chip().l0b_bytes; break;
    case CoreMemType::L0_C: bytes = chip().l0c_bytes; break;
    case CoreMemType::L1: bytes = chip().l1_bytes; break;
    case CoreMemType::L2: bytes = chip().l2_bytes; break;
    case CoreMemType::UB: bytes = chip().ub_bytes; break;
    default: bytes = 0;  // The catalogue does not have the others.
  }
}

uint32_t PlatformAscendC::GetCoreNumAiv() const { return chip().vector_cores; }

uint32_t PlatformAscendC::GetCoreNumAic() const { return chip().cube_cores; }

uint32_t PlatformAscendC::GetLibApiWorkSpaceSize() const {
  return chip().library_workspace_bytes();
}

NpuArch PlatformAscendC::GetCurNpuArch() const { return static_cast<NpuArch>(chip().arch); }

SocVersion PlatformAscendC::GetSocVersion() const {
  switch (GetCurNpuArch()) {
    case NpuArch::DAV_1001: return SocVersion::ASCEND910;
    case NpuArch::DAV_2002: return SocVersion::ASCEND310P;
    case NpuArch::DAV_2201: return SocVersion::ASCEND910B;  // A 910_93 reports this too.
    case NpuArch::DAV_3002: return SocVersion::ASCEND310B;
    case NpuArch::DAV_3003: return SocVersion::KIRINX90;
    case NpuArch::DAV_3113: return SocVersion::KIRIN9030;
    case NpuArch::DAV_3510: return SocVersion::ASCEND950;
    default: return SocVersion::RESERVED_VERSION;
  }
}

uint32_t PlatformAscendC::CalcTschBlockDim(uint32_t slices, uint32_t aic, uint32_t aiv) const {
  if (aic == 0 || aiv == 0 || aic > aiv) return slices;
  const uint32_t ratio = aiv / aic;
  const uint32_t blocks = Ops::Base::CeilDiv(slices, ratio);
  return ratio == 2 && blocks > aic ? 0 : blocks;
}

PlatformAscendC* platform_ascendc::PlatformAscendCManager::GetInstance(const char* /*chip*/) {
  static PlatformAscendC platform(nullptr);
  return &platform;
}

void fe::PlatFormInfos::GetLocalMemSize(LocalMemType memory, uint64_t& bytes) const {
  PlatformAscendC(nullptr).GetCoreMemSize(static_cast<CoreMemType>(memory), bytes);
  if (memory == LocalMemType::UB || memory == LocalMemType::L1) bytes += chip().held_back_bytes();
}

uint32_t fe::PlatFormInfos::GetCoreNum() const { return chip().vector_cores; }

bool fe::PlatFormInfos::GetPlatformRes(const std::string& section, const std::string& key,
                                       std::string& value) const {
  using std::to_string;
  const std::map<std::string, std::string> file = {
      {"version/SoC_version", chip().name},
      {"version/Short_SoC_version", chip().family},
      {"version/NpuArch", to_string(chip().arch)},
      {"SoCInfo/ai_core_cnt", to_string(chip().cube_cores)},
      {"SoCInfo/cube_core_cnt", to_string(chip().cube_cores)},
      {"SoCInfo/vector_core_cnt", to_string(chip().vector_cores)},
      {"SoCInfo/l2_size", to_string(chip().l2_bytes)},
      {"AICoreSpec/ub_size", to_string(chip().ub_bytes + chip().held_back_bytes())},
      {"AICoreSpec/l1_size", to_string(chip().l1_bytes + chip().held_back_bytes())},
      {"AICoreSpec/l0_a_size", to_string(chip().l0a_bytes)},
      {"AICoreSpec/l0_b_size", to_string(chip().l0b_bytes)},
      {"AICoreSpec/l0_c_size", to_string(chip().l0c_bytes)},
      {"AICoreSpec/ubblock_size", "32"},
  };
  const auto found = file.find(section + "/" + key);
  if (found != file.end()) value = found->second;
  return found != file.end();
}

namespace Ops::Base {

uint32_t GetAivCoreNum(const void* /*context*/) { return chip().vector_cores; }

uint32_t GetAicCoreNum(const void* /*context*/) { return chip().cube_cores; }

uint32_t GetUbSize(const void* /*context*/) { return chip().ub_bytes; }

uint32_t GetWorkspaceSize(const void* /*context*/) { return chip().library_workspace_bytes(); }

bool IsRegbaseSocVersion(const void* /*context*/) {
  return chip().arch == 3510 || chip().arch == 5102;
}

}  // namespace Ops::Base

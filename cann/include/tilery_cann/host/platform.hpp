// What a tiling function may ask about the chip.
#pragma once

#include <cstdint>
#include <string>

enum class NpuArch : uint32_t {
  DAV_1001 = 1001,
  DAV_2002 = 2002,
  DAV_2201 = 2201,
  DAV_3002 = 3002,
  DAV_3003 = 3003,
  DAV_3113 = 3113,
  DAV_3510 = 3510,
  DAV_5102 = 5102,
  DAV_RESV = 0xFFFF,
};

namespace fe {

enum class LocalMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM };

class PlatFormInfos {
 public:
  void GetLocalMemSize(LocalMemType memory, uint64_t& bytes) const;
  uint32_t GetCoreNum() const;
  bool GetPlatformRes(const std::string& section, const std::string& key, std::string& value) const;
  bool GetPlatformResWithLock(const std::string& section, const std::string& key,
                              std::string& value) const {
    return GetPlatformRes(section, key, value);
  }
};

}  // namespace fe

namespace platform_ascendc {

enum class CoreMemType { L0_A, L0_B, L0_C, L1, L2, UB, HBM, FB, BT };

enum class SocVersion {
  ASCEND910 = 0,
  ASCEND910B = 1,
  ASCEND310P = 2,
  ASCEND310B = 3,
  ASCEND950 = 4,
  ASCEND910_95 = 4,
  ASCEND910_55 = 5,
  ASCEND910_93 = 6,
  KIRINX90 = 7,
  KIRIN9030 = 8,
  RESERVED_VERSION = 99999,
};

class PlatformAscendC {
 public:
  explicit PlatformAscendC(fe::PlatFormInfos* /*platform*/) {}

  void GetCoreMemSize(CoreMemType memory, uint64_t& bytes) const;
  uint32_t GetCoreNumAiv() const;
  uint32_t GetCoreNumAic() const;
  uint32_t GetCoreNum() const { return GetCoreNumAiv(); }  // Only vector kernels run here.
  uint32_t GetLibApiWorkSpaceSize() const;
  SocVersion GetSocVersion() const;
  NpuArch GetCurNpuArch() const;
  uint32_t GetVecRegLen() const { return 256; }
  uint32_t CalcTschBlockDim(uint32_t slices, uint32_t aic, uint32_t aiv) const;
  uint32_t CalcTschNumBlocks(uint32_t slices, uint32_t aic, uint32_t aiv) const {
    return CalcTschBlockDim(slices, aic, aiv);
  }
};

struct PlatformAscendCManager {
  static PlatformAscendC* GetInstance(const char* chip = nullptr);
};

}  // namespace platform_ascendc

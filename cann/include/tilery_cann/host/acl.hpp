// The little of the device runtime that tiling functions ask for.
#pragma once

#include <cstdint>

using aclError = int;
constexpr aclError ACL_SUCCESS = 0;

// No toolkit is installed, so the query fails.
inline aclError aclsysGetVersionNum(const char* /*package*/, int32_t* /*version*/) { return 1; }

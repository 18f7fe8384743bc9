// Names as people type them.
#pragma once

#include <string>
#include <string_view>

namespace tilery {

// In lower case, and without spaces, hyphens or underscores.
std::string simplified(std::string_view name);

// Whether whoever wrote `written` most likely meant `name`: the two differ by one slip of the
// fingers, by their number, or by an affix such as "num".
bool is_misspelling(std::string_view written, std::string_view name);

}  // namespace tilery

// Places in the author's code. Python turns their addresses into source lines.
#pragma once

#include <cstdint>
#include <string>

#include "json.hpp"

namespace tilery::cann {

// The innermost few calls that led into the runner. Equal stacks are equal sites.
enum class Site : int32_t {};

// Loads the author's code, whose addresses are the ones that sites keep.
void* load_module(const std::string& path);

// The offset of an address in that code, or -1. A signal handler may call this.
int64_t offset_in_module(const void* address);

// Follows frame pointers, which both the runner and the author's code are built to keep.
Site here();

// Stand for "file.cpp:12", and for the name of the buffer that was made there, in a message.
std::string line_of(Site site);
std::string buffer_made_at(Site site);

// Stands for the line of the kernel's entry, in a message about what no line does.
constexpr const char* kEntryLine = "{line []}";

Json offsets_of(Site site);

}  // namespace tilery::cann

// In emulation, every instruction set runs.
#pragma once

namespace fusewright::x86 {

inline bool HasAvx2() { return true; }
inline bool HasAvxVnni() { return true; }
inline bool HasAvx512Vnni() { return true; }

}  // namespace fusewright::x86

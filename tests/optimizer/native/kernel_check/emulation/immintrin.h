// The x86 intrinsics that the kernels use, for any CPU. SIMDe has most of them.
#pragma once

// Its portable forms, so that every host checks the same code.
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
// Inlined into every unrolled tile, they would take minutes to compile.
#define SIMDE_NO_INLINE

#include <simde/x86/avx2.h>
#include <simde/x86/avx512/adds.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/extract.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/packs.h>
#include <simde/x86/avx512/packus.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/set.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/storeu.h>
#include <simde/x86/fma.h>

#include <cmath>
#include <cstdint>
#include <cstring>

namespace emulation {

template <typename Result, typename From, typename To, typename Vector>
[[gnu::noinline]] Result ConvertLanes(Vector vector, To convert(From)) {
  From from[sizeof vector / sizeof(From)];
  To to[sizeof(Result) / sizeof(To)];
  static_assert(sizeof from / sizeof *from == sizeof to / sizeof *to);
  std::memcpy(from, &vector, sizeof from);
  for (size_t i = 0; i < sizeof to / sizeof *to; ++i) to[i] = convert(from[i]);
  Result result;
  std::memcpy(&result, to, sizeof to);
  return result;
}

inline float ToFloat(int32_t value) { return static_cast<float>(value); }
inline uint8_t LowByte(uint32_t value) { return static_cast<uint8_t>(value); }
template <typename To, typename From>
To Widen(From value) {
  return value;
}

// x86 gives INT32_MIN for NaN and for all that is out of range, and the kernels rely on it.
inline int32_t Round(float value) {
  return std::fabs(value) < 0x1p31f ? static_cast<int32_t>(std::nearbyint(value)) : INT32_MIN;
}

}  // namespace emulation

// SIMDe lacks these, or leaves the result undefined out of range.
#undef _mm256_cvtps_epi32
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepu8_epi16
#define _mm256_cvtps_epi32(a) emulation::ConvertLanes<__m256i>(a, emulation::Round)
#define _mm512_cvtps_epi32(a) emulation::ConvertLanes<__m512i>(a, emulation::Round)
#define _mm512_cvtepi32_ps(a) emulation::ConvertLanes<__m512>(a, emulation::ToFloat)
#define _mm512_cvtepi32_epi8(a) emulation::ConvertLanes<__m128i>(a, emulation::LowByte)
#define _mm512_cvtepu8_epi32(a) \
  emulation::ConvertLanes<__m512i>(a, emulation::Widen<int32_t, uint8_t>)
#define _mm512_cvtepu16_epi32(a) \
  emulation::ConvertLanes<__m512i>(a, emulation::Widen<int32_t, uint16_t>)
#define _mm512_cvtepu8_epi16(a) \
  emulation::ConvertLanes<__m512i>(a, emulation::Widen<int16_t, uint8_t>)

// AVX-VNNI is another encoding of the same instructions.
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

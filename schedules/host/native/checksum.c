/* The CRC-32 of a whole file, as fast as memory gives it. */
#include <stdio.h>
#include <string.h>

#include "runtime.h"

enum { DIGITS = 8, LANES = 4, LANE_BYTES = 16, STRIDE = LANES * LANE_BYTES };

#if defined(__x86_64__)
#include <cpuid.h>
#include <wmmintrin.h>

static bool has_instructions(void) {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_PCLMUL;
}

/* Each 64 bytes are multiplied on into the next, which keeps the remainder, until 64 are left. */
__attribute__((target("pclmul"))) static uint32_t of_strides(const unsigned char *bytes,
                                                             size_t count) {
  /* x^(512 - 32) and x^(512 + 32), modulo the polynomial, with their bits reflected. */
  const __m128i powers = _mm_set_epi64x(0x1C6E41596, 0x154442BD4);
  __m128i lanes[LANES];
  memcpy(lanes, bytes, STRIDE);
  lanes[0] ^= _mm_cvtsi32_si128(-1);
  while (--count) {
    bytes += STRIDE;
    for (size_t i = 0; i < LANES; i++)
      lanes[i] = _mm_clmulepi64_si128(lanes[i], powers, 0x00) ^
                 _mm_clmulepi64_si128(lanes[i], powers, 0x11) ^
                 _mm_loadu_si128((const void *)(bytes + i * LANE_BYTES));
  }
  unsigned char rest[STRIDE];
  memcpy(rest, lanes, STRIDE);
  return topi_crc32(UINT32_MAX, rest, STRIDE);
}

#else
#include <sys/auxv.h>

enum { CRC_BIT = 7 };

static bool has_instructions(void) { return getauxval(AT_HWCAP) >> CRC_BIT & 1; }

static uint32_t of_strides(const unsigned char *bytes, size_t count) {
  uint32_t state = UINT32_MAX;
  for (size_t done = 0; done < count * STRIDE; done += sizeof(uint64_t)) {
    uint64_t word;
    memcpy(&word, bytes + done, sizeof word);
    __asm__(".arch_extension crc\ncrc32x %w0, %w0, %x1" : "+r"(state) : "r"(word));
  }
  return ~state;
}
#endif

uint32_t topi_checksum(const unsigned char *bytes, size_t size) {
  size_t strides = has_instructions() ? size / STRIDE : 0;
  uint32_t start = strides ? of_strides(bytes, strides) : 0;
  return topi_crc32(start, bytes + strides * STRIDE, size - strides * STRIDE);
}

int check_file(const unsigned char *file, size_t size, char *error) {
  char found[DIGITS + 1];
  const char *recorded = (const char *)file + size - DIGITS;
  (void)snprintf(found, sizeof found, "%08x", topi_checksum(file, size - DIGITS));
  if (!memcmp(found, recorded, DIGITS)) return TOPI_OK;
  return fail(error, TOPI_BAD_VALUE, "it is damaged: its checksum is '%s', but it records '%.8s'",
              found, recorded);
}

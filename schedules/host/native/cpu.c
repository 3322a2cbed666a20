/* Which instructions this CPU lacks. It is asked itself: /proc/cpuinfo omits the newest, and under
 * an emulator it describes the host.
 */
#include <string.h>

#include "runtime.h"

#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
enum { YMM = 0x6, ZMM = 0xE6, TILES = 3 << 17, APX = 1 << 19 }; /* bits of XCR0 */
enum { HAS_XGETBV = 27, AVX10_LEAF = 0x24 };

typedef struct {
  const char *name;
  uint32_t leaf, subleaf, word, bit, states;
} Feature;

#define X86_64(...) {__VA_ARGS__},
#define AARCH64(...)
static const Feature FEATURES[] = {
#include "cpu_features.def"
};

/* A virtual machine takes microseconds over each question, so the last answer is kept. */
typedef struct {
  uint32_t leaf, subleaf, words[4];
} Answer;

static uint32_t ask(Answer *last, uint32_t leaf, uint32_t subleaf, uint32_t word) {
  if (last->leaf != leaf || last->subleaf != subleaf) {
    *last = (Answer){leaf, subleaf, {0}};
    uint32_t *words = last->words; /* they stay 0 for a leaf that the CPU does not have */
    __get_cpuid_count(leaf, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]);
  }
  return last->words[word];
}

static uint32_t saved_states(Answer *last) {
  uint32_t low = 0, high = 0;
  if (ask(last, 1, 0, ECX) >> HAS_XGETBV & 1) __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

uint64_t topi_cpu_lacking(void) {
  Answer last = {0};
  uint32_t saved = saved_states(&last);
  uint64_t lacking = 0;
  for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++) {
    const Feature *feature = &FEATURES[i];
    bool has = ask(&last, feature->leaf, feature->subleaf, feature->word) >> feature->bit & 1;
    if (has && !strcmp(feature->name, "avx10.2")) has = (ask(&last, AVX10_LEAF, 0, EBX) & 255) >= 2;
    if (!has || (saved & feature->states) != feature->states) lacking |= UINT64_C(1) << i;
  }
  return lacking;
}

#else
#include <sys/auxv.h>

enum { HWCAP = 16, HWCAP2 = 26 };

typedef struct {
  const char *name;
  uint32_t word, bit;
} Feature;

#define X86_64(...)
#define AARCH64(...) {__VA_ARGS__},
static const Feature FEATURES[] = {
#include "cpu_features.def"
};

uint64_t topi_cpu_lacking(void) {
  uint64_t lacking = 0;
  for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++)
    if (!(getauxval(FEATURES[i].word) >> FEATURES[i].bit & 1)) lacking |= UINT64_C(1) << i;
  return lacking;
}
#endif

_Static_assert(sizeof FEATURES / sizeof *FEATURES < 64, "a feature is a bit of one word");

void append_features(char *error, uint64_t features) {
  const char *between = "";
  for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++) {
    if (!(features >> i & 1)) continue;
    append(error, "%s%s", between, FEATURES[i].name);
    between = ", ";
  }
}

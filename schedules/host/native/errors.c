/* Messages, written into a buffer of TOPI_ERROR_BYTES. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime.h"

int fail(char *error, int status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  (void)vsnprintf(error, TOPI_ERROR_BYTES, format, values);
  va_end(values);
  return status;
}

void append(char *error, const char *format, ...) {
  size_t length = strlen(error);
  va_list values;
  va_start(values, format);
  (void)vsnprintf(error + length, TOPI_ERROR_BYTES - length, format, values);
  va_end(values);
}

/* With commas between its thousands, whatever the locale. */
void append_grouped(char *error, double number) {
  char digits[320];
  int length = snprintf(digits, sizeof digits, "%.0f", number);
  for (int i = 0; i < length; i++)
    append(error, i && (length - i) % 3 == 0 ? ",%c" : "%c", digits[i]);
}

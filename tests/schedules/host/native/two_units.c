/* Compiled twice, once with -DSECOND, as strict C or as C++. The halves share one error. */
#include <topi_ext.h>

#ifdef __cplusplus
extern "C"
#endif
    void fail_elsewhere(void);

#ifdef SECOND
void fail_elsewhere(void) { topi_close(topi_open("no such model")); }
#else
int main(void) {
  fail_elsewhere();
  return puts(topi_error()) < 0;
}
#endif

/* Keeps Go's runtime and the program that has loaded it out of each other's way. */
#ifndef HOST_H
#define HOST_H

#include <fenv.h>

/* Set in a forked child, where the runtime has lost its threads and would hang. */
extern int host_forked;

/* Gives this thread the default rounding, with denormals and no traps, until
 * fesetenv(saved). Results must not depend on the program's modes. */
void host_default_floats(fenv_t *saved);

/* Moves the program's signal handlers to the alternate stack: on a goroutine's
 * they would overrun it. The runtime does so only for those it finds when loaded. */
void host_protect_handlers(void);

#endif

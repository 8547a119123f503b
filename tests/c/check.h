/* What the test programs share. They run as three ranks; each case forms a group of its own. */
#include <ringfold.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, ringfold_last_error());    \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define REQUIRE_OK(call) REQUIRE((call) == RINGFOLD_OK)
#define REQUIRE_ERROR(call, status, text)                                                          \
    REQUIRE((call) == (status) && strstr(ringfold_last_error(), text))

static ringfold_group *join(void) {
    ringfold_group *group = NULL;
    REQUIRE_OK(ringfold_init(&group));
    REQUIRE(ringfold_size(group) == 3 && ringfold_local_size(group) == 3);
    REQUIRE(ringfold_local_rank(group) == ringfold_rank(group) && ringfold_epoch(group) == 1);
    return group;
}
